"""Checks for hidden layers whose activation passes no gradient."""

import collections
import math
from collections.abc import Iterator

from eagerdbg.analysis.checks import baselines, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import is_linear_layer, maker
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.analysis.op_types import RELUS
from eagerdbg.trace import events, layout, query
from eagerdbg.trace.backward import BackwardPass
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Health, Op
from eagerdbg.trace.sites import scope_of
from eagerdbg.trace.trace import Trace

_DEAD = 0.98
_SATURATED = 0.9
#: Sound first weights leave next to none at an end.
_SATURATED_FROM_THE_START = 0.6
_FEWEST_VALUES = 16
_MAX_RELUS_READ = 1000


def _layer_activations(trace: Trace, *types: str) -> Iterator[tuple[Loss, list[Op]]]:
    """The runs of each. A ReLU in a hinge loss, or a gate, is not among them."""
    for loss in training.losses(trace):
        for graph, runs in loss.runs_of(*types):
            op = runs[-1]
            is_activation = is_linear_layer(maker(op.inputs[0])) or (graph.is_hidden(op) and "Relu" in op.type)
            if graph.is_learned(op.outputs[0]) and is_activation:
                yield loss, runs


def _dead_percent(healths: list[Health]) -> int | None:
    """Takes some outputs of a ReLU. Gives how many in 100 of their values are zero, if that makes it dead."""
    share = sum(health.zero_count or 0 for health in healths) / sum(health.size for health in healths)
    return math.floor(100 * share) if share >= _DEAD else None


def dead_units(trace: Trace) -> Iterator[Problem]:
    for _, runs in _layer_activations(trace, *RELUS):
        healths = [health for op in runs[-2:] if (health := op.outputs[0].health)]
        if sum(health.size for health in healths) >= _FEWEST_VALUES and (percent := _dead_percent(healths)):
            message = f"{percent}% of the outputs of {runs[-1].name} are zero, so it passes no gradient"
            fix = "lower the learning rate, start from random weights and zero biases, or use a leaky ReLU"
            yield problem(ProblemKind.DEAD_UNITS, "likely", line_of(trace, runs[-1]), message, fix)
            return  # The layers after it are starved by it.


def notes(trace: Trace, passes: list[BackwardPass]) -> Iterator[Note]:
    """Each ReLU outside the pipelines that has been dead in every run since the first of these passes."""
    relus = query.select(trace, lambda site: site.type in RELUS and site.phase == "forward")
    relus = relus[query.column(trace, "step")[relus] >= passes[0].step]
    relus = relus[query.column(trace, "element")[relus] == layout.ABSENT]
    percents = collections.defaultdict(list)
    for index in relus[-_MAX_RELUS_READ:]:
        op = trace.ops[index]
        health = op.outputs[0].health if op.outputs else None
        if health and health.size > 1 and health.zero_count is not None:
            percents[scope_of(op.name) or op.name, op.file, op.line].append(_dead_percent([health]) or 0)
    for (subject, file, line), seen in percents.items():
        if all(seen):
            message = f"the ReLU of {subject} is dead: {min(seen)}% of its outputs are zero"
            yield Note(NoteKind.DEAD_RELU, subject, message, file, line)


def _is_stuck_at_an_end(loss: Loss, op: Op, shares: list[float]) -> bool:
    """Units also saturate as a model grows sure of what it has learned, in this run or before it."""
    is_hidden = loss.graphs[-1].is_hidden(op)
    if is_hidden and shares[-1] >= _SATURATED and (shares[0] >= _SATURATED or not baselines.has_learned(loss)):
        return True
    if min(shares) < _SATURATED_FROM_THE_START or loss.is_later_phase:
        return False
    skill = baselines.share(loss.graphs[:1])
    return skill >= 1 or (is_hidden and math.isnan(skill))


def saturated(trace: Trace) -> Iterator[Problem]:
    shares: dict[int, list[float]] = collections.defaultdict(list)
    for process in query.processes(trace):
        for seen in process.events(events.Saturation):
            if (index := process.index_of_serial(seen.op)) is not None:
                shares[id(query.site_of(trace, index))].append(seen.share)
    for loss, runs in _layer_activations(trace, "Sigmoid", "Tanh"):
        op = runs[-1]
        seen_at_site = shares[id(query.site_of(trace, op.index))] or [0]
        share = seen_at_site[-1]
        if _is_stuck_at_an_end(loss, op, seen_at_site) and math.prod(op.outputs[0].shape or ()) >= _FEWEST_VALUES:
            message = (
                f"{math.floor(100 * share)}% of the outputs of {op.name} are at an end of its range, where it is flat"
            )
            fix = "start from smaller weights, lower the learning rate, or normalize before the activation"
            yield problem(ProblemKind.SATURATED, "likely", line_of(trace, op), message, fix)
            return
