"""Adds the step and the input to an error that comes out of a pipeline or of a step's op."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from eagerdbg.data_mode.compiled import sources
from eagerdbg.guard.history.run_record import RunRecord
from eagerdbg.guard.search import evidence, verdicts
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.guard.search.held_signals import HeldSignals
from eagerdbg.op_callbacks import failed_stages
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import dump_dirs, tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.views import summary

__tracebackhide__ = True

#: These say nothing about the step's values.
_CIRCUMSTANCES = (
    tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.DeadlineExceededError, tf.errors.OutOfRangeError,
    tf.errors.ResourceExhaustedError, tf.errors.UnavailableError, tf.errors.UnimplementedError,
)  # fmt: skip
#: A program may catch such errors by the thousand. After the first few, they get at most this share of its time.
_ALWAYS_EXPLAINED, _SHARE_OF_TIME = 3, 0.05


class Failures:
    def __init__(self, dump_dir: DumpDir, signals: HeldSignals, run_record: RunRecord) -> None:
        self._dump_dir = dump_dir
        self._signals = signals
        self._run_record = run_record
        self._count = 0
        self._not_before = 0.0
        #: The folder of the last error. If there is a later one, the program has caught this.
        self._last_path: Path | None = None

    def is_worth_a_look(self, error: Exception) -> bool:
        is_due = self._count < _ALWAYS_EXPLAINED or time.monotonic() > self._not_before
        return is_due and not isinstance(error, _CIRCUMSTANCES)

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._count += 1
            self._not_before = started + (time.monotonic() - started) / _SHARE_OF_TIME

    def note(self, error: Exception, found: Evidence, where: list[str]) -> None:
        if self._last_path is not None:
            dump_dirs.discard(self._last_path)
        self._last_path = vars(error)["_eagerdbg_path"] = found.path
        self._run_record.give_way()
        error.add_note("\n".join(["", *verdicts.text_of(found.finding), *where]))

    def path_for(self, error: BaseException | None) -> Path | None:
        return getattr(error, "_eagerdbg_path", None)

    def in_pipeline(self, error: Exception, step: int) -> bool:
        """Whether it has turned out to be an element's."""
        self._signals.let_in()
        with self.timed():
            if (failure := sources.explain(error)) is None:
                return False
            named = tags.describe(tags.sources(failure.tag))
            error.add_note(f"eagerdbg: an element failed in {failure.stage.name}, before step {step}: {named}")
            failed_stages.add(error, failure.stage.name)

            def show(own: Recorder) -> Exception:
                failure.replay()
                return error

            found = evidence.gather(show, evidence.Setting(self._dump_dir, step))
            place = found.path and summary.short_path(self._dump_dir.publish(found.path))
            self.note(error, found, [f"The trace is in {place}"] if place else [])
        return True
