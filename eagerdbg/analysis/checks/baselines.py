"""Compares a model's loss with that of giving the same answer for every row."""

import math
import statistics
from collections.abc import Iterator

from eagerdbg.analysis.checks import loss_terms
from eagerdbg.analysis.checks.loss_terms import CrossEntropy, Distance, Family
from eagerdbg.analysis.checks.step_graph import StepGraph
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.values import highest, lowest, mean
from eagerdbg.trace.records import Tensor

#: A model has learned something if its loss is below this share of a constant answer's.
_SKILL = 0.9
#: A trace has no variances. The values of a batch span about this many standard deviations.
_DEVIATIONS = 4
#: That estimate is rough, so a model gets the credit only for this many times less.
_MARGIN = 1.5


def spread(tensor: Tensor) -> float:
    return highest(tensor) - lowest(tensor)


def _entropy(term: CrossEntropy) -> float:
    if term.family is not Family.BINARY:
        return math.log((term.output.shape or (1,))[-1])
    share = mean(term.targets) if term.targets else 0.5
    return (
        -sum(probability * math.log(probability) for probability in (share, 1 - share))
        if 0 < share < 1
        else math.log(2)
    )


def _squared_error(graph: StepGraph, term: Distance) -> float:
    for op in (term.op, *graph.users(term.op)):
        if op.type == "Abs":
            # As for errors that are normally distributed.
            return mean(op.outputs[0]) ** 2 * math.pi / 2
        if loss_terms.is_square(op) and op.outputs[0].shape:
            return mean(op.outputs[0])
    return math.nan


def _pairs(graph: StepGraph) -> Iterator[tuple[float, float]]:
    for term in loss_terms.cross_entropies(graph):
        yield mean(term.last.outputs[0]), _entropy(term)
    for distance in loss_terms.distances(graph):
        yield _MARGIN * _squared_error(graph, distance), (spread(distance.targets) / _DEVIATIONS) ** 2


def share(graphs: list[StepGraph]) -> float:
    """The loss of the best term as a share of a constant answer's, on average. NaN if no term is of a known kind."""
    found = [[loss / baseline for loss, baseline in _pairs(graph) if loss >= 0 and baseline > 0] for graph in graphs]
    return statistics.fmean(map(min, found)) if all(found) else math.nan


def has_learned(loss: Loss) -> bool:
    return share(loss.graphs[-2:]) < _SKILL
