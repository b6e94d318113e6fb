"""The guard's one algorithm: hold the steps since a good state; on a fault, rewind, find the step, and replay it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import TfTensor, Variable
from eagerdbg.errors import NonFiniteError
from eagerdbg.guard import replay
from eagerdbg.trace import folders
from eagerdbg.training.variables import Snapshot, State

__tracebackhide__ = True


def loss_is_finite(result: Any) -> bool:
    """Judged by a step's scalar results: larger ones, such as masked logits, may hold infinities by design."""
    for part in tf.nest.flatten(result, expand_composites=True):
        if isinstance(part, tf.Tensor) and part.dtype.is_floating and not part.shape.rank:
            part = part.numpy()
        if isinstance(part, float | np.generic) and not isinstance(part, str | bytes) and not np.isfinite(part):
            return False
    return True


@dataclass(frozen=True)
class Step:
    batch: Any
    #: Trains on the batch, and gives the loss.
    run: Callable[[], Any]
    #: What the program set just before, such as a learning rate.
    assigned: Sequence[tuple[Variable, TfTensor]] = ()


class Window:
    """The state as it is now, and the steps that follow."""

    def __init__(self, state: State, first_step: int) -> None:
        self.start = state.snapshot()
        self.steps: list[Step] = []
        self._state, self._first_step = state, first_step

    def _find_step(self) -> tuple[int, Snapshot, bool]:
        """The position of the first step to fail again, or else of the last; the state before it; whether it failed."""
        self.start.restore()
        for position, step in enumerate(self.steps):
            for variable, value in step.assigned:
                variable.assign(value)
            before = self._state.snapshot()
            with pause.paused():
                loss = step.run()
            if not (loss_is_finite(loss) and self._state.is_finite()):
                return position, before, True
        return position, before, False

    def explain(self, dump_dir: folders.PathLike, search: bool = True) -> NonFiniteError:
        """Without `search`, the first step is known to be at fault. The state is left as it was before that step."""
        position, before, failed = self._find_step() if search else (0, self.start, True)
        step = self.steps[position]
        error = replay.replay(step.run, step.batch, before, self._first_step + position, dump_dir, reproduced=failed)
        if not failed and position > 0 and error.trace_path is not None:
            replay.save_batch(error.trace_path / "batch_before.npz", self.steps[position - 1].batch)
        return error
