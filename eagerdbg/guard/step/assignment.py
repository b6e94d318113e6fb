"""A NaN that the program has put in a variable itself, between two steps."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.experiment.rows import Changes
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.trials import Reweigh
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.trace.records import Frame
from eagerdbg.training.variables import Health, Snapshot


@dataclass(frozen=True)
class Assigned:
    """What other code has put in the variables between two calls."""

    values: Snapshot
    #: The user's line that wrote each, by the identity of its handle.
    lines: dict[int, tuple[str, int]]


@dataclass(frozen=True)
class AssignmentStep:
    assigned: Assigned
    handle: Handle
    state: Snapshot
    replicas: int = 1
    batch: Sequence[TfTensor] = ()
    groups: Sequence[Sequence[TfTensor]] = ()
    computed_outside: Sequence[TfTensor] = ()

    def again(self, health: Health, changes: Changes, reweigh: Reweigh | None = None) -> None:
        return None

    def show(self, shares: Sequence[ReplicaBatch], next_step: Callable[[], None]) -> None:
        """The ops that computed the value were not watched, so this is one op."""
        _, value = self.assigned.values.values[id(self.handle)]
        frame = Frame(*self.assigned.lines[id(self.handle)], "<module>")
        location = Location((frame,), "", threading.current_thread().name, backward=False)
        inputs = [self.handle, value]
        attrs = ("dtype", tensors.dtype_number(value))
        updated = [(self.handle, value)]
        stream.publish(
            ExecutedOp("AssignVariableOp", inputs, attrs, (), updated, None, math.nan, location, None, None, {})
        )
