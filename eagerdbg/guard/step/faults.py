"""A step that went wrong, with all that it takes to show it to a recording."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.sources import PipelineFailure
from eagerdbg.experiment.rows import Groups
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.guard.step.trials import Repeatable
from eagerdbg.trace.events import FaultKind, Spike
from eagerdbg.training.step_numbers import FitPosition
from eagerdbg.training.variables import Health, Snapshot


class Saving(Protocol):
    """Writes into the folder of a fault's trace what `eagerdbg replay` needs, and reads it back.

    Each gives the command that works on the folder, and raises if the file is of no use.
    """

    def save_step(self, folder: Path, step: ReplayableStep, shares: Sequence[ReplicaBatch], health: Health) -> str: ...

    def save_element(self, folder: Path, failure: PipelineFailure, step: int) -> str: ...


class ShownStep(Repeatable, Protocol):
    @property
    def state(self) -> Snapshot:
        """From before the step."""

    @property
    def replicas(self) -> int: ...

    @property
    def batch(self) -> Sequence[TfTensor]: ...

    @property
    def groups(self) -> Sequence[Sequence[TfTensor]]:
        """The batch's tensors, by replica or by pull."""

    @property
    def computed_outside(self) -> Sequence[TfTensor]:
        """What a trial is fed as the real run had it, although it may depend on the batch."""

    def show(self, shares: Sequence[ReplicaBatch], next_step: Callable[[], None]) -> None:
        """Tell the op stream of its ops. Raises what they raise."""


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    step: ShownStep
    number: int
    place: FitPosition | None = None
    spike: Spike | None = None
    #: If the fault did not come again in a replay, why that may be.
    why_not_repeated: str | None = None
    #: Then also the batch of the step before, and the step from before which the state is.
    batch_before: Sequence[TfTensor] = ()
    state_from: int | None = None
    #: Batches on which the same step has gone well, each as its `groups`.
    healthy: Sequence[Groups] = ()
    #: False for a call that makes several steps, of which the guard cannot undo one alone.
    is_one_step: bool = True
    notes: Sequence[str] = ()
    #: How many calls of a step came before its own; None if its state is not from just before that.
    calls: int | None = None
    #: If that call made other steps first: the number of its first, and the state before it.
    call_start: tuple[int, Snapshot] | None = None

    @property
    def has_state_before_it(self) -> bool:
        """False if its state is from before some earlier step."""
        return self.state_from in (None, self.number)
