"""Decides what a fault leads to: an error, or a dropped batch."""

import dataclasses
import functools
import shutil
from collections.abc import Callable
from pathlib import Path

from eagerdbg._python import notices
from eagerdbg._tf import messages
from eagerdbg._tf.data import leftovers
from eagerdbg._tf.ops import pause
from eagerdbg.analysis import trends
from eagerdbg.analysis.checks import long_runs
from eagerdbg.analysis.why import guard_faults
from eagerdbg.analysis.why.finding import Finding, has_diverged
from eagerdbg.errors import NonFiniteError
from eagerdbg.guard.history.progress import Progress
from eagerdbg.guard.history.step_log import StepLog
from eagerdbg.guard.options import OnFault, Options
from eagerdbg.guard.search import arrays, evidence, proof
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.guard.search.held_signals import HeldSignals
from eagerdbg.guard.search.saved_files import SavedFiles
from eagerdbg.guard.search.skip_limit import SkipLimit
from eagerdbg.guard.step import inputs
from eagerdbg.guard.step.faults import Fault
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.guard.step.trials import StepTrial
from eagerdbg.op_callbacks import stream
from eagerdbg.trace import folders, resume_point, tags
from eagerdbg.trace.events import FaultKind, GuardFault, Proof
from eagerdbg.trace.history import MarkKind
from eagerdbg.training.variables import Health
from eagerdbg.views import finding_view, summary, terminal

__tracebackhide__ = True

#: Only the first faults that are skipped keep their folders.
SKIPS_SAVED = 5
_INTERRUPTED = "The search for the cause was interrupted"
_HEADLINES = {
    FaultKind.NON_FINITE: "training went non-finite",
    FaultKind.SPIKE: "the loss spiked",
    FaultKind.ERROR: "an op raised",
}


def text_of(finding: Finding) -> list[str]:
    with notices.showing("all of the finding"):
        return [terminal.render(line, colour=False) for line in finding_view.view(finding).lines()]
    return str(finding).splitlines()


def _in_brief(finding: Finding) -> str:
    named = finding.sources or finding.suspects or finding.batch
    label = "input" if finding.sources else "suspects" if finding.suspects else "batch"
    parts = [finding.summary]
    parts += [f"at {summary.place(finding.file, finding.line)}"] if finding.file else []
    parts += [f"{label}: {tags.describe(named)}"] if named else []
    return "; ".join(parts)


@dataclasses.dataclass(frozen=True)
class Case:
    """A fault that has been looked into."""

    fault: Fault
    naming: inputs.Naming
    evidence: Evidence

    @property
    def step(self) -> int:
        origin = self.evidence.finding.origin
        return self.fault.number if origin is None else origin.step

    @property
    def headline(self) -> str:
        return f"{_HEADLINES[self.fault.kind]} in step {self.step}"


@dataclasses.dataclass(frozen=True)
class Verdict:
    fault: Fault
    #: Whether training goes on without its step.
    is_dropped: bool
    #: Why it does not, although the user has asked for that.
    refusal: str | None = None


class Verdicts:
    def __init__(
        self, options: Options, health: Health, signals: HeldSignals, log: StepLog, progress: Progress
    ) -> None:
        self._options = options
        self._health = health
        self.signals = signals
        self._log = log
        self._run_record = log.record
        self._progress = progress
        self.skipped = 0
        #: Whether a signal or Ctrl-C has kept a fault from ending training with its error.
        self.has_untold_fault = False
        self._limit = SkipLimit("steps")

    def _rise(self, is_wanted: bool) -> trends.Rise | None:
        latest = self._log.latest
        found = trends.rises(self._log.history(), long_runs.RISE) if is_wanted and latest else []
        return next((rise for rise in found if latest and rise.series == latest.number), None)

    def _event(self, fault: Fault, naming: inputs.Naming) -> GuardFault:
        epoch, batch = (fault.place.epoch, fault.place.batch) if fault.place else (None, None)
        is_split = len(naming.shares) > 1 and fault.step.replicas > 1
        notes = [f"the batch's own sources are not known: {naming.gap}"] if naming.gap else []
        notes += fault.notes
        diverged = self._health.diverged(fault.step.state, fault.number)
        rise = self._rise(is_wanted=bool(diverged) or not self.skipped)
        if rise is not None:  # The weights were looked at only now and then, and the loss in every step.
            diverged = [dataclasses.replace(each, earliest=rise.step, latest=rise.step) for each in diverged]
        event = GuardFault(
            fault.kind, fault.number, epoch, batch, is_split, fault.why_not_repeated, fault.spike, notes, diverged
        )
        event = dataclasses.replace(event, change=rise.change if rise else None)
        try:
            return dataclasses.replace(event, proof=self._proof(fault, naming))
        except messages.OUT_OF_MEMORY:
            return dataclasses.replace(event, notes=[*notes, "memory ran out in the trials of its inputs"])
        except Exception as error:  # The line and the cause are still worth having.
            note = f"the trials of its inputs failed, which is a bug of eagerdbg ({messages.first_line(error)})"
            return dataclasses.replace(event, notes=[*notes, note])

    def _proof(self, fault: Fault, naming: inputs.Naming) -> Proof | None:
        trial = StepTrial(fault.step, self._health, fault.spike)
        return proof.prove(fault.step, naming.shares, trial, fault.healthy) if trial.fault is fault.kind else None

    def _unexplained(self, fault: Fault, cause: str) -> Case:
        """Its trace has no ops, and gives the batch and the state a folder."""
        event = GuardFault(fault.kind, fault.number, None, None, False, cause, None, (), ())
        found = evidence.gather(lambda own: stream.event(event), evidence.Setting(self._options.dump_dir, fault.number))
        finding = Finding("unknown", f"step {fault.number} went wrong", cause=cause)
        return Case(fault, inputs.Naming([]), Evidence(finding, found.path))

    def look_into(self, fault: Fault) -> Case:
        self.signals.let_in()
        try:
            naming = inputs.Naming(fault.step.groups)
            show = evidence.showing(fault.step, naming.shares, self._event(fault, naming), is_replay=False)
            found = evidence.gather(show, evidence.Setting(self._options.dump_dir, fault.number))
        except Exception as error:  # The step, and the state before it, are still worth having.
            cause = f"eagerdbg failed to explain it, which is a bug of eagerdbg ({messages.first_line(error)})"
            cause = "memory ran out while it was run op by op" if isinstance(error, messages.OUT_OF_MEMORY) else cause
            return self._unexplained(fault, cause)
        if found.path is not None and guard_faults.came_from_another_worker(found.finding):
            # That worker's folder is the one to find.
            shutil.rmtree(found.path, ignore_errors=True)
            found = Evidence(guard_faults.without_trace(found.finding), None)
        return Case(fault, naming, found)

    def save(self, case: Case) -> SavedFiles:
        fault = case.fault
        writers: dict[str, Callable[[Path], str | None]] = {
            inputs.BATCH_FILE: lambda file: arrays.save_batch(file, fault.step.batch),
            "state.npz": lambda file: arrays.save_state(file, fault.step.state, self._health),
        }
        if fault.calls is not None:
            writers[resume_point.FILE] = functools.partial(self._save_resume_point, case, fault.calls)
        if fault.batch_before:
            writers["batch_before.npz"] = lambda file: arrays.save_batch(file, fault.batch_before)
        if isinstance(step := fault.step, ReplayableStep) and step.is_runnable:
            save_step = self._options.saving.save_step
            writers[folders.STEP_FILE] = lambda file: save_step(file.parent, step, case.naming.shares, self._health)
        rows = case.evidence.finding.rows
        aside = f" (see row {rows[0]} of {inputs.BATCH_FILE})" if len(rows) == 1 else ""
        what = "The state, the batch and the trace are"
        files = SavedFiles.written(case.evidence.path, writers, self._options.dump_dir, what, aside)
        if files.path is not None:
            self._run_record.move_to(files.path)
        return files

    def _save_resume_point(self, case: Case, calls: int, file: Path) -> None:
        fault = case.fault
        step, state = fault.call_start or (fault.number, fault.step.state)
        name = "state.npz" if fault.call_start is None else "resume.npz"
        if fault.call_start is not None:
            arrays.save_state(file.with_name(name), state, self._health)
        self._progress.save(file, state, name, calls, step, has_diverged(case.evidence.finding))

    def _skip(self, case: Case) -> None:
        finding = case.evidence.finding
        path = case.evidence.path
        parts = [f"skipped step {case.step}: {_in_brief(finding)}"]
        parts += [finding.cause] if finding.status == "unknown" and finding.cause else []
        parts += case.fault.notes
        if not case.fault.has_state_before_it:
            parts.append(f"training goes on from the state before step {case.fault.state_from}")
        if self.skipped <= SKIPS_SAVED:
            parts += self.save(case).brief
        elif path is not None:
            shutil.rmtree(path, ignore_errors=True)
        notices.notice("; ".join(parts))

    def _error(self, verdict: Verdict, case: Case) -> NonFiniteError:
        fault = verdict.fault
        good = fault.number if fault.state_from is None else fault.state_from
        lines = [case.headline, *text_of(case.evidence.finding)]
        if verdict.refusal:
            lines.append(f"{verdict.refusal}.")
        lines.append(f"The state is the last good one, from before step {good}.")
        files = self.save(case)
        error = NonFiniteError("\n".join([*lines, *files.lines]), case.evidence.finding, case.evidence.path, case.step)
        files.keep_with(error)
        leftovers.end_all_at_exit()
        return error

    def decide(self, fault: Fault, may_drop: bool = True) -> Verdict:
        """This is quick, as it does not look for the cause."""
        if self._options.on_fault is not OnFault.SKIP or not may_drop:
            return Verdict(fault, is_dropped=False)
        if not fault.is_one_step:
            return Verdict(fault, False, "It was not skipped, as the guard cannot undo that step alone")
        if often := self._limit.reached_at(fault.number):
            refusal = f"Skipping has stopped, as {often} went wrong: the model has diverged, or most of the data is bad"
            return Verdict(fault, False, refusal)
        return Verdict(fault, is_dropped=True)

    def announce(self, verdict: Verdict) -> None:
        """Find the cause and tell of it: in a notice if the step is dropped, and else by raising NonFiniteError."""
        fault = verdict.fault
        self.skipped += verdict.is_dropped
        self._run_record.note_fault(fault.number)
        try:
            with pause.paused():
                case = self.look_into(fault)
                kind = MarkKind.SKIP if verdict.is_dropped else MarkKind.FAULT
                self._log.mark(kind, case.step, _in_brief(case.evidence.finding))
                if verdict.is_dropped:
                    return self._skip(case)
                error = self._error(verdict, case)
        except BaseException:
            self.has_untold_fault |= not verdict.is_dropped
            undone = "; that step has been undone" if fault.has_state_before_it else ""
            notices.notice(f"{_HEADLINES[fault.kind]} in step {fault.number}{undone}. {_INTERRUPTED}")
            raise
        raise error

    def search_broken_off(self, step: int) -> None:
        """`step` is the one after which the fault was noticed."""
        self.has_untold_fault = True
        self._run_record.note_fault(step)
        notices.notice(f"training went wrong by step {step}, and the variables are as it left them. {_INTERRUPTED}")
