"""The thread beside a guarded run: it writes the history and the status, and says when something is amiss."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable

import psutil

from eagerdbg._python import notices
from eagerdbg._python.signal_listener import SignalListener
from eagerdbg.analysis.checks import long_runs
from eagerdbg.data_mode.compiled.pipelines import registry
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.errors import NonFiniteError
from eagerdbg.guard.history.stalls import Stalls, Wait
from eagerdbg.guard.history.step_log import StepLog
from eagerdbg.guard.history.strains import InputWaits, MemoryUse
from eagerdbg.op_callbacks.recording import run
from eagerdbg.trace.history import MarkKind
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.status import State, Status
from eagerdbg.training.step_numbers import StepNumbers
from eagerdbg.views import diagnosis_view, summary

#: It looks often while steps are slow, to see what they wait for, and seldom where it would show in their time.
_OFTEN, _SELDOM = 0.07, 0.5
#: From so many seconds without a step, it knows what to say on a signal.
_IDLE = 1.5
#: Reading the whole history gets this share of the time.
_SHARE_FOR_CURVES = 0.003
#: A loss that is up by less may yet come down, so that is said only at the end.
_SURE_RISE = 30.0


class Monitor:
    def __init__(self, log: StepLog, numbers: StepNumbers, stall: float | None) -> None:
        self._log = log
        self._numbers = numbers
        self.stalls = Stalls(log, stall)
        self._limit = stall
        self._input = InputWaits(log)
        self._memory = MemoryUse(log)
        #: Gives the functions that are traced again and again.
        self.retracing: Callable[[], Iterable[Problem]] = tuple
        self.skipped: Callable[[], int] = int
        self._marked: dict[object, Problem] = {}
        self._of_curves: list[Problem] = []
        self._told: set[object] = set()
        self._wait: Wait | None = None
        self._is_on = self._is_stalled = self._is_news = False
        self._status_due = self._curves_due = 0.0
        self._pid = os.getpid()
        self._started = psutil.Process().create_time()
        self._thread: threading.Thread | None = None

    def start(self, with_thread: bool) -> None:
        """With no thread, nothing notices a stall, and `after_step` has to be called."""
        self._is_on = True
        if with_thread:
            self._signals = SignalListener()
            self._thread = threading.Thread(target=self._run, name="eagerdbg monitor", daemon=True)
            self._thread.start()
        self._log.record.set_status(self._status(State.TRAINING))

    def after_step(self) -> None:
        if self._is_on and self._thread is None and time.monotonic() > self._status_due:
            with unseen():
                self._log.write()
                self._memory.note()
                self._report()

    def _status(self, state: State, step: int | None = None, error: str | None = None) -> Status:
        log = self._log
        return Status(
            state=state,
            step=self._numbers.latest if step is None else step,
            host=socket.gethostname(),
            pid=self._pid,
            started=self._started,
            last_step_at=log.last_end and time.time() - (time.monotonic() - log.last_end),
            updated=time.time(),
            loss=log.last_loss,
            seconds_per_step=log.recent[-1][0] if log.recent else None,
            skipped=self.skipped(),
            waiting_for=self._wait.what if self._wait and self._is_stalled else None,
            problems=[*self._of_curves, *self._marked.values()],
            error=error,
            has_watchdog=self._thread is not None,
        )

    def _tell(self, problem: Problem) -> None:
        if (key := (problem.kind, problem.file, problem.line, problem.fix)) not in self._told:
            self._told.add(key)
            where = diagnosis_view.where(problem)
            notices.notice(f"{problem.kind}: {where}: {problem.message}; fix: {problem.fix}")

    def _found(self, *problems: Problem | None) -> None:
        for problem in filter(None, problems):
            if self._marked.get(key := (problem.kind, problem.file, problem.line)) != problem:
                self._marked[key] = problem
                self._log.mark(MarkKind.PROBLEM, self._numbers.latest, problem=problem)
                self._tell(problem)

    def _say_wait(self, wait: Wait, opening: str = "") -> None:
        since = f"no step for {summary.duration(self.stalls.idle)}"
        notices.notice(f"{opening}{since}: step {self._numbers.latest} waits for {wait.what.text}")

    def _watch_for_stall(self) -> None:
        was_stalled = self._is_stalled
        self._wait = self.stalls.look() if self.stalls.idle > min(_IDLE, (self._limit or _IDLE) / 2) else None
        self._is_stalled = self._wait is not None and (self._wait.is_stall or was_stalled)
        if self._wait is not None:
            self._signals.hold_termination()
        if self._wait is not None and self._is_stalled and not was_stalled:
            what = self._wait.what
            self._log.mark(MarkKind.STALL, self._numbers.latest, f"waited for {what.text}")
            if (key := (what.stage, what.file, what.line, tuple(what.sources))) not in self._told:
                self._told.add(key)
                self._say_wait(self._wait)
        if self._is_stalled != was_stalled:
            self._status_due = 0.0
            self._is_news = True

    def _read_curves(self, factor: float) -> None:
        began = time.monotonic()
        self._of_curves = list(long_runs.of_curves(self._log.history(), factor))
        self._curves_due = began + max((time.monotonic() - began) / _SHARE_FOR_CURVES, 2.0)

    def _report(self) -> None:
        self._status_due = time.monotonic() + 1.0
        self._found(self._memory.growth(), *self._memory.buffers(), *self.retracing())
        if time.monotonic() > self._curves_due:
            self._read_curves(_SURE_RISE)
            for problem in self._of_curves:
                self._tell(problem)
        self._log.record.set_status(self._status(State.STALLED if self._is_stalled else State.TRAINING))
        self._log.record.upload_if_due(is_urgent=self._is_news)
        self._is_news = False

    def _look(self) -> None:
        self._log.write()
        self._watch_for_stall()
        if self.stalls.validation is None and not self._is_stalled:
            self._found(self._input.look())
        self._memory.note()
        if time.monotonic() > self._status_due:
            self._report()

    def _heard(self, numbers: set[int]) -> None:
        for number in numbers & {signal.SIGINT, signal.SIGTERM}:
            if self._wait is not None:
                self._say_wait(self._wait, f"{signal.Signals(number).name}, with ")
                if number == signal.SIGINT and self._log.thread in registry.pulling and self._is_stalled:
                    notices.notice(f"Ctrl-C takes effect only when that wait is over; `kill {self._pid}` ends it now")
        if signal.SIGTERM in numbers or self._wait is None:
            self._signals.release_termination(has_come=signal.SIGTERM in numbers)

    def _run(self) -> None:
        while self._is_on:
            is_slow = self._log.is_slow and not self._is_stalled
            self._heard(self._signals.wait(_OFTEN if is_slow else _SELDOM))
            try:
                # Our first op would start TensorFlow's runtime, whose devices the program may not have set up yet.
                has_begun = self._log.latest is not None or bool(registry.logged)
                with unseen() if has_begun else contextlib.nullcontext():
                    self._look()
            except Exception as error:  # The program goes on, and so does the history.
                if type(error) not in self._told:
                    self._told.add(type(error))
                    notices.notice(f"the guard failed to look at the run, which is a bug of eagerdbg ({error!r})")
        self._heard(self._signals.wait(0))

    def stop(self, error: BaseException | None) -> None:
        if not self._is_on or os.getpid() != self._pid:
            return
        self._is_on = False
        if self._thread is not None:
            self._signals.wake()
            self._thread.join()
            self._signals.close()
        self._log.write()
        self._memory.note()
        self._found(self._memory.growth(), *self.retracing())
        self._read_curves(long_runs.RISE)
        is_fault = isinstance(error, NonFiniteError)
        for problem in () if is_fault else self._of_curves:
            self._tell(problem)
        ending = run.describe_error(error)
        text = (
            None if ending is None else f"{ending.type}: {ending.message.strip()}".partition("\n")[0].removesuffix(": ")
        )
        step = error.step if isinstance(error, NonFiniteError) else None
        self._log.record.set_status(self._status(State.FAILED if ending else State.ENDED, step, text))
        self._log.record.close(self._numbers.total, error)
