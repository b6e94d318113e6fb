"""Adds the step and the input to an error that comes out of a pipeline or of a step's op, or skips the element."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._tf import messages
from eagerdbg.data_mode.compiled import skipping, sources
from eagerdbg.data_mode.compiled.sources import PipelineFailure
from eagerdbg.guard.history.progress import Progress
from eagerdbg.guard.history.step_log import StepLog
from eagerdbg.guard.options import OnFault, Options
from eagerdbg.guard.search import arrays, evidence, verdicts
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.guard.search.held_signals import HeldSignals
from eagerdbg.guard.search.saved_files import SavedFiles
from eagerdbg.guard.search.skip_limit import SkipLimit
from eagerdbg.op_callbacks import failed_stages
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import dump_dirs, folders, resume_point, tags
from eagerdbg.trace.events import ProofKind
from eagerdbg.trace.history import MarkKind
from eagerdbg.training.variables import Snapshot

__tracebackhide__ = True

#: These say nothing about the step's values.
_CIRCUMSTANCES = (
    tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.DeadlineExceededError, tf.errors.OutOfRangeError,
    tf.errors.ResourceExhaustedError, tf.errors.UnavailableError, tf.errors.UnimplementedError,
)  # fmt: skip
#: A program may catch such errors by the thousand. After the first few, they get at most this share of its time.
_ALWAYS_EXPLAINED, _SHARE_OF_TIME = 3, 0.05


class Failures:
    def __init__(self, options: Options, signals: HeldSignals, log: StepLog, progress: Progress) -> None:
        self._options = options
        self._signals = signals
        self._log = log
        self._run_record = log.record
        self._progress = progress
        self._count = 0
        self._not_before = 0.0
        #: The folder of the last error. If there is a later one, the program has caught this.
        self._last_path: Path | None = None
        #: The sources of the elements that have been skipped. Each comes again in every epoch.
        self.skipped: set[bytes] = set()
        #: For each iterator, by the moment of its opening, and each of its stages.
        self._limits = collections.defaultdict[tuple[int, object], SkipLimit](lambda: SkipLimit("elements"))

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

    def note(self, error: Exception, found: Evidence, files: SavedFiles, step: int) -> None:
        if found.path is not None:
            self._run_record.move_to(found.path)
            if self._last_path is not None:
                dump_dirs.discard(self._last_path)
            self._last_path = found.path
        self._log.mark(MarkKind.FAULT, step, found.finding.summary)
        files.keep_with(error)
        error.add_note("\n".join(["", *verdicts.text_of(found.finding), *files.lines]))

    def _evidence(self, failure: PipelineFailure, error: Exception, step: int) -> Evidence:
        failed_stages.add(error, failure.stage.name)

        def show(own: Recorder) -> Exception:
            failure.replay()
            return error

        return evidence.gather(show, evidence.Setting(self._options.dump_dir, step))

    def _save(self, failure: PipelineFailure, found: Evidence, step: int, calls: int | None = None) -> SavedFiles:
        """With `calls`, the number of the calls of a step that have ended, training can be resumed from there."""
        writers: dict[str, Callable[[Path], str | None]] = {}
        if failure.making:
            writers[folders.STEP_FILE] = lambda file: self._options.saving.save_element(file.parent, failure, step)
        state = Snapshot({}) if calls is None else self._progress.state()
        health = self._progress.health
        if calls is not None and state.values and not health.spoiled(state)[0]:
            writers["state.npz"] = lambda file: arrays.save_state(file, state, health)
            is_exact = self._log.latest is None or self._log.latest.has_wait
            save = self._progress.save
            writers[resume_point.FILE] = lambda file: save(file, state, "state.npz", calls, step, False, is_exact)
        what = "The element and the trace are" if failure.making else "The trace is"
        return SavedFiles.written(found.path, writers, self._options.dump_dir, what)

    def _why_not_skipped(self, failure: PipelineFailure, step: int) -> str | None:
        if obstacle := skipping.obstacle(failure):
            return obstacle
        assert failure.pipeline is not None
        # A reader counts from the start of each file. With no position, all errors of one step count as in a row.
        files = [source.file for source in tags.sources(failure.tag)] if failure.making is None else []
        limit = self._limits[failure.pipeline.opened_at, (failure.stage.place, failure.stage.name, *files)]
        often = limit.reached_at(step if failure.index is None else failure.index)
        return often and f"{often} have failed"

    def _skip(self, failure: PipelineFailure, error: Exception, step: int) -> None:
        known = tags.of(tags.sources(failure.tag))
        if known in self.skipped:
            return
        self.skipped.add(known)
        self._run_record.note_fault(step)
        is_named = failure.proof is None or failure.proof.how is ProofKind.INPUTS
        what = ("" if is_named else "an element made of ") + tags.describe(tags.sources(known))
        if lost := skipping.also_lost(failure):
            what += f", with {lost}"
        parts = [f"skipped {what}: it fails in {failure.stage.brief} ({messages.first_line(failure.error)})"]
        if len(self.skipped) <= verdicts.SKIPS_SAVED:
            files = self._save(failure, self._evidence(failure, error, step), step)
            parts += files.brief
            if files.path is not None:
                self._run_record.move_to(files.path)
        self._log.mark(MarkKind.ELEMENT, step, parts[0])
        notices.notice("; ".join(parts))

    def in_pipeline(self, error: Exception, step: int, calls: int | None, obstacle: str | None = None) -> bool:
        """Whether its element is skipped, which it is not if there is an `obstacle`."""
        is_skipping = self._options.on_fault is OnFault.SKIP and not isinstance(error, _CIRCUMSTANCES)
        if not (self.is_worth_a_look(error) or (is_skipping and obstacle is None)):
            return False
        self._signals.let_in()
        with self.timed():
            failure = sources.explain(error)
            if is_skipping:
                obstacle = obstacle or (self._why_not_skipped(failure, step) if failure else "no element was found")
                if failure is not None and obstacle is None:
                    self._skip(failure, error, step)
                    return True
                error.add_note(f"eagerdbg: this error was not skipped, as {obstacle}")
            if failure is not None:
                error.add_note(f"eagerdbg: an element failed in {failure.stage.name}, before step {step}")
                found = self._evidence(failure, error, step)
                self.note(error, found, self._save(failure, found, step, calls), step)
        return False
