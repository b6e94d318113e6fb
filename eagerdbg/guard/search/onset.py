"""Finds the step that has thrown the weights off, where the NaN has come only some steps after it."""

import math
import statistics

from eagerdbg._tf import messages
from eagerdbg.guard.capture.window import Call, Window
from eagerdbg.guard.search.window_runs import WindowRuns
from eagerdbg.guard.step.assignment import Assigned
from eagerdbg.guard.step.training_graph import Role
from eagerdbg.trace.events import Spike

#: How many times the level of the other steps its loss has to be.
_FACTOR = 100.0


def _losses_without(window: Window, runs: WindowRuns, left_out: Call) -> dict[Call, float]:
    """The call that is left out runs too, for its loss and to use up its draws, and is then undone."""
    losses = {}
    runs.go_back(runs.start)
    for entry in window.entries:
        if isinstance(entry, Assigned):
            runs.state.load(entry.values)
            continue
        before = runs.snapshot() if entry is left_out else None
        _, loss = runs.compiled(entry.watched, entry.watched.graph.top, entry.inputs)
        if before is not None:
            runs.state.load(before)
        if entry.watched is left_out.watched:
            losses[entry] = math.nan if loss is None else loss
    return losses


def find(window: Window, runs: WindowRuns, call: Call) -> tuple[Call, Spike] | None:
    """`call` is where the loss has jumped. Gives it if without it the others keep their usual loss."""
    graphs = [watched.graph for watched in window.watched.values()]
    if call.watched.graph.role is not Role.UPDATES:
        return None
    if any(graph.may_make_several_steps or graph.talks_to_workers for graph in graphs):
        return None
    try:
        losses = _losses_without(window, runs, call)
    except messages.OUT_OF_MEMORY:
        raise
    except messages.OP_ERRORS:
        return None
    own = losses.pop(call)
    if not losses or not all(map(math.isfinite, losses.values())) or window.health.spoiled(runs.state.snapshot())[0]:
        return None
    level = statistics.median(map(abs, losses.values()))
    # In a run that diverges by itself, the next step only takes the place of the one that is left out.
    later = [loss for other, loss in losses.items() if other.number > call.number]
    is_cured = max(later, default=0.0) < _FACTOR * level < own
    return (call, Spike(own, level, _FACTOR)) if is_cured and level > 0 else None
