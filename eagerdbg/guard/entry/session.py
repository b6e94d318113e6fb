"""What the parts of one guard share."""

import weakref
from collections.abc import Callable, Sequence

from eagerdbg._python import notices
from eagerdbg._tf.types import Handle
from eagerdbg.guard.history.loss_level import LossLevel
from eagerdbg.guard.history.monitor import Monitor
from eagerdbg.guard.history.progress import Progress
from eagerdbg.guard.history.run_record import RunRecord
from eagerdbg.guard.history.settings import Settings
from eagerdbg.guard.history.step_log import StepLog
from eagerdbg.guard.options import Options
from eagerdbg.guard.search.failures import Failures
from eagerdbg.guard.search.held_signals import HeldSignals
from eagerdbg.guard.search.verdicts import Verdicts
from eagerdbg.training import variables
from eagerdbg.training.phases import Phase, Phases
from eagerdbg.training.step_numbers import FitPosition, StepNumbers
from eagerdbg.training.variables import Health


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.health = Health()
        self.numbers = StepNumbers()
        self.signals = HeldSignals()
        self.log = StepLog(RunRecord(options.dump_dir))
        self.settings = Settings(self.log)
        self.monitor = Monitor(self.log, self.numbers, options.stall)
        self.progress = Progress(self.health)
        self.verdicts = Verdicts(options, self.health, self.signals, self.log, self.progress)
        self.failures = Failures(options, self.signals, self.log, self.progress)
        self.monitor.skipped = lambda: self.verdicts.skipped
        self._is_open = False
        #: The batch that `fit` is training on.
        self.place: FitPosition | None = None
        self.fits = Phases()
        #: The one that is under way.
        self.fit: Phase | None = None
        #: By the identity of a weight of each model.
        self.levels: dict[int, LossLevel] = {}
        #: Variables to guard besides those that the steps are seen to use.
        self.extra_state: Callable[[], Sequence[Handle]] = tuple
        self.checks_each_step = False
        self._told: set[str] = set()

    def begin(self) -> None:
        """Open the run's record, unless that has been done."""
        if not self._is_open:
            self._is_open = True
            self.log.record.open()
            # A guarded function ends when it is collected, which is no moment to wait for a thread.
            self.monitor.start(with_thread=not self.checks_each_step)

    def end(self, error: BaseException | None) -> None:
        """Close the run's record, once the guard is off. `error` is what the guarded code has ended on."""
        self.monitor.stop(error)

    def level(self, anchor: object) -> LossLevel:
        assert self.options.spike is not None
        if id(anchor) not in self.levels:
            self.levels[id(anchor)] = LossLevel(self.options.spike)
            weakref.finalize(anchor, self.levels.pop, id(anchor), None)
        return self.levels[id(anchor)]

    def tell_once(self, text: str, subject: str | None = None) -> None:
        if (subject or text) not in self._told:
            self._told.add(subject or text)
            notices.notice(text)

    def tell_of_score(self, name: str, step: int | None) -> None:
        when = f"by step {self.numbers.latest}" if step is None else f"in step {step}"
        text = f"{name} went NaN or infinite {when}. The weights and the training loss are finite, so training goes on"
        self.tell_once(text, subject=name)

    def tell_of_totals(self, handles: Sequence[Handle], step: int | None) -> None:
        """In `fit`, the logs have better names for these."""
        for handle in handles if self.place is None else ():
            self.tell_of_score(variables.name_of(handle), step)
