"""Runs a step compiled, and says whether it goes wrong."""

import math
from collections.abc import Sequence

from eagerdbg._tf import messages
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import Handle
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.guard.step.scores import Scores
from eagerdbg.trace.events import FaultKind, Spike
from eagerdbg.training import variables
from eagerdbg.training.variables import Health


def fault_of(
    step: ReplayableStep, trained: Sequence[Handle], spike: Spike | None
) -> tuple[FaultKind | None, float | None]:
    """The kind of its fault, if it has one, and its loss, if that is known. Its variables stay as they were."""
    health = Health()
    health.note_trained(trained)
    health.note_first_values(step.state)
    step.state.restore()
    try:
        with pause.paused():
            outputs, loss = step.results_and_loss()
        after = step.state.again()
    except messages.OP_ERRORS:
        return FaultKind.ERROR, None
    finally:
        step.state.restore()
    loss = Scores.of(outputs).likely_loss() if loss is None else loss
    only_gives_gradients = step.top.backward and not step.writes_to(trained)
    is_spoiled = health.spoiled(after)[0] or (only_gives_gradients and not all(map(variables.is_finite, outputs)))
    if is_spoiled or not math.isfinite(loss or 0.0):
        return FaultKind.NON_FINITE, loss
    if spike is not None and loss is not None and loss > spike.factor * spike.level:
        return FaultKind.SPIKE, loss
    return None, loss
