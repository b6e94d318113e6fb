"""Checks for a term that enters the loss with the wrong sign, so that the loss has no lower bound."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import loss_terms, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import StepGraph, is_linear_layer, made_by, makers
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.op_types import ADDITIONS, BOUNDS, PICKS, PRODUCTS, RESHAPES_AND_CASTS
from eagerdbg.analysis.values import number
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

#: Their result rises with their first input.
_KEEP_SIGN = RESHAPES_AND_CASTS | PICKS | {"Mean", "Sum"}
_QUOTIENTS = frozenset({"RealDiv", "DivNoNan"})
#: The size of a term has to grow by this factor, to show that the optimizer is at work on it.
_GROWTH = 1.05


class _Term(NamedTuple):
    op: Op
    #: Whether the loss falls as the op's result rises.
    is_negated: bool = False
    #: The negative numbers that it is multiplied by. One that changes from step to step is a reward.
    factors: tuple[float, ...] = ()


def _scaled(graph: StepGraph, term: _Term) -> Iterator[tuple[Tensor, float]]:
    """Takes a product or a quotient. Gives its learned operand, with a number of the sign that the other has."""
    first, second = term.op.inputs
    for tensor, other in [(first, second)] if term.op.type in _QUOTIENTS else [(first, second), (second, first)]:
        made = made_by(tensor)
        if graph.is_learned(other):
            # As a variance divides a squared error.
            if made and loss_terms.is_square(made) and values.lowest(other) > 0:
                yield tensor, 1
        elif not math.isnan(factor := values.scalar(other)):
            yield tensor, factor
        elif values.lowest(other) >= 0 and (values.highest(other) <= 1 or term.op.type in _QUOTIENTS):
            yield tensor, 1  # A mask or one-hot labels. Other weights may be advantages.


def _parts(graph: StepGraph, term: _Term) -> Iterator[_Term]:
    """The terms that this one is a weighted sum of."""
    op = term.op
    signed: list[tuple[Tensor, float]] = []
    if op.type in ADDITIONS or op.type in ("AddN", "Pack", "Sub"):
        signed = [(tensor, -1 if op.type == "Sub" and at else 1) for at, tensor in enumerate(op.inputs)]
    elif op.type in _KEEP_SIGN or op.type == "Neg":
        signed = [(op.inputs[0], -1 if op.type == "Neg" else 1)]
    elif (op.type == "Mul" or op.type in _QUOTIENTS) and not loss_terms.is_square(op):
        signed = list(_scaled(graph, term))
    for tensor, factor in signed:
        if factor and graph.is_learned(tensor) and (made := made_by(tensor)):
            factors = (*term.factors, factor) if factor < 0 else term.factors
            yield _Term(made, term.is_negated != (factor < 0), factors)


def _learned_makers(graph: StepGraph, op: Op) -> list[Op]:
    return [made for tensor in op.inputs if graph.is_learned(tensor) and (made := made_by(tensor))]


def _is_free(graph: StepGraph, op: Op) -> bool:
    """Whether the model can make the op's input as large as it likes. A sample does not move away from its mean."""

    def is_linear(made: Op) -> bool:
        passes_on = made.type in PICKS or made.type in ADDITIONS or made.type in _QUOTIENTS
        return not is_linear_layer(made) and (passes_on or made.type in ("Cast", "Mul", "Split", "Sub"))

    near = list(walk(_learned_makers(graph, op), lambda made: _learned_makers(graph, made) if is_linear(made) else []))
    ends = [made for made in near if is_linear_layer(made) or made.type == "ReadVariableOp"]
    is_read = any(tensor.variable and graph.is_learned(tensor) for made in (op, *near) for tensor in made.inputs)
    is_sample = any(made.type == "Mul" and _is_noise(graph, made) for made in near)
    return bool(ends or is_read) and not is_sample and not any(made.type in ("Mean", "Sum") for made in near)


def _is_noise(graph: StepGraph, op: Op) -> bool:
    starts = [made for tensor in op.inputs if not graph.is_learned(tensor) and (made := made_by(tensor))]
    return any("Random" in made.type for made in walk(starts, makers, limit=8))


def _is_of_probability(graph: StepGraph, log: Op) -> bool:
    def earlier(op: Op) -> list[Op]:
        is_plain = op.type in _KEEP_SIGN or op.type in BOUNDS or op.type in ("AddV2", "ClipByValue", "Mul", "Sub")
        return _learned_makers(graph, op) if is_plain and not is_linear_layer(op) else []

    return any(op.type in ("Sigmoid", "Softmax") for op in walk(_learned_makers(graph, log), earlier, limit=12))


def _ratio_to_learned(graph: StepGraph, log: Op) -> Op | None:
    """The quotient in `log(target / guess)`."""
    op = made_by(log.inputs[0])
    return op if op and op.type in _QUOTIENTS and not graph.is_learned(op.inputs[0]) else None


def _wrong_terms(graph: StepGraph) -> Iterator[tuple[_Term, str]]:
    """Each with what it is."""
    entropies = {entropy.last.index: entropy for entropy in loss_terms.cross_entropies(graph)}

    def parts(term: _Term) -> Iterator[_Term]:
        return iter(()) if term.op.index in entropies or term.op.type in PRODUCTS else _parts(graph, term)

    for term in walk(map(_Term, graph.ends), parts, key=lambda term: (term.op.index, term.is_negated)):
        op = term.op
        if op.index in entropies:
            if term.is_negated:
                yield term, "a cross-entropy is subtracted"
        elif op.type == "Log" and (ratio := _ratio_to_learned(graph, op)):
            if term.is_negated and _is_of_probability(graph, ratio):
                yield term, "a KL divergence is subtracted"
        elif op.type == "LogSoftmax" or (op.type == "Log" and _is_of_probability(graph, op)):
            if not term.is_negated:
                yield term, "a log-probability is added"
        elif term.is_negated and (op.type == "Exp" or loss_terms.is_square(op)) and _is_free(graph, op):
            yield term, f"{op.name} is subtracted"


def _has_an_adversary(graph: StepGraph, term: Op, others: set[str]) -> bool:
    """Whether the term depends on weights that another loss trains, which keeps it in bounds."""
    return any(tensor.variable in others for op in graph.before([term], makers) for tensor in op.inputs)


def _runaway(trace: Trace, loss: Loss) -> Problem | None:
    runs: dict[tuple[tuple[object, ...], tuple[float, ...]], list[Op]] = {}
    words = {}
    for graph in loss.graphs:
        wrong = list(_wrong_terms(graph))
        keys = {op.index: key for key, op in graph.by_position.items()} if wrong else {}
        for term, what in wrong:
            if term.op.index in keys:
                key = keys[term.op.index], term.factors
                runs.setdefault(key, []).append(term.op)
                words[key] = what
    rivals = [other for other in training.losses(trace) if other.takes_turns and other.variables != loss.variables]
    others = {name for other in rivals for name in other.variables}
    for key, ops in runs.items():
        sizes = [abs(values.mean(op.outputs[0])) for op in ops]
        has_grown = len(ops) == len(loss.graphs) and sizes[-1] > _GROWTH * sizes[0] and sizes[-1] >= sizes[1]
        if has_grown and not _has_an_adversary(loss.graphs[-1], ops[-1], others):
            message = (
                f"{words[key]}, so the loss has no lower bound; that term went from {number(sizes[0])} "
                f"to {number(sizes[-1])} in {len(loss.curve):,} steps"
            )
            fix = "check the sign of this term: a loss is a negative log-likelihood, plus a KL divergence"
            return problem(ProblemKind.UNBOUNDED_LOSS, "likely", line_of(trace, ops[-1]), message, fix)
    return None


def unbounded_loss(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        if len(loss.curve) > 1 and (found := _runaway(trace, loss)):
            yield found
