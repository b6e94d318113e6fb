"""Runs a step again with something changed, and says whether its fault comes again."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from eagerdbg._tf.types import TfTensor
from eagerdbg.experiment import trial
from eagerdbg.experiment.rows import Changes
from eagerdbg.experiment.trial import Outcome
from eagerdbg.trace.events import FaultKind, Spike
from eagerdbg.training.variables import Health

#: Gives the value that a weight is to have in a trial.
Reweigh = Callable[[TfTensor], TfTensor]


class Ending(NamedTuple):
    """How one run of a step has ended."""

    #: Whether its loss and all that has to stay finite have done so.
    is_finite: bool
    loss: float | None = None
    error: Exception | None = None

    def fault(self, spike: Spike | None) -> FaultKind | None:
        """`spike` has the level above which a loss is one."""
        if self.error is not None:
            return FaultKind.ERROR
        if not self.is_finite:
            return FaultKind.NON_FINITE
        if spike is not None and self.loss is not None and self.loss > spike.factor * spike.level:
            return FaultKind.SPIKE
        return None


class Repeatable(Protocol):
    def again(self, health: Health, changes: Changes, reweigh: Reweigh | None = None) -> Ending | None:
        """Run it from the state before it, and change none of the program's variables. None if it cannot be run."""


class StepTrial:
    def __init__(self, step: Repeatable, health: Health, spike: Spike | None) -> None:
        self._step = step
        self._health = health
        self._spike = spike
        #: The control: the step as it is.
        self.unchanged = step.again(health, {}) or Ending(is_finite=True)
        #: None if it goes well, or cannot be run.
        self.fault = self.unchanged.fault(spike)

    def outcome(self, changes: Changes, reweigh: Reweigh | None = None) -> Outcome:
        ending = self._step.again(self._health, changes, reweigh)
        if ending is None:
            return Outcome.COULD_NOT_RUN
        if ending.fault(self._spike) is None:
            return Outcome.NO_FAULT
        if self.unchanged.error is not None and ending.error is not None:
            return trial.of_error(ending.error, self.unchanged.error)
        return Outcome.FAULT if ending.fault(self._spike) is self.fault else Outcome.COULD_NOT_RUN
