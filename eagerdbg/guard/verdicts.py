"""Decides what a fault leads to: an error, or a dropped batch."""

import collections
import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path

from eagerdbg._python import notices
from eagerdbg._tf import messages
from eagerdbg.analysis.why import guard_faults
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.errors import NonFiniteError
from eagerdbg.guard import arrays, evidence, inputs
from eagerdbg.guard.evidence import Evidence
from eagerdbg.guard.faults import Fault
from eagerdbg.guard.graph_step import GraphStep
from eagerdbg.guard.options import OnFault, Options
from eagerdbg.guard.saved import archive, writer
from eagerdbg.trace import tags
from eagerdbg.trace.events import FaultKind, GuardFault
from eagerdbg.training.variables import Health
from eagerdbg.views import finding_view, summary, terminal

__tracebackhide__ = True

#: Skipping ends at so many faults in a row, or when more than half of the recent steps have had one.
_MOST_IN_A_ROW, _RECENT_STEPS = 10, 100
_SKIPS_SAVED = 5
_HEADLINES = {
    FaultKind.NON_FINITE: "training went non-finite",
    FaultKind.SPIKE: "the loss spiked",
    FaultKind.ERROR: "an op raised",
}


def text_of(finding: Finding) -> list[str]:
    return [terminal.render(line, colour=False) for line in finding_view.view(finding).lines()]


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


class Verdicts:
    def __init__(self, options: Options, health: Health) -> None:
        self._options, self._health = options, health
        self.skipped = 0
        self._recent: collections.deque[int] = collections.deque(maxlen=_RECENT_STEPS)

    def _event(self, fault: Fault, naming: inputs.Naming) -> GuardFault:
        epoch, batch = (fault.place.epoch, fault.place.batch) if fault.place else (None, None)
        is_split = len(naming.shares) > 1 and fault.step.replicas > 1
        notes = [f"the batch's own sources are not known: {naming.gap}"] if naming.gap else []
        diverged = self._health.diverged(fault.step.state, fault.number)
        return GuardFault(
            fault.kind, fault.number, epoch, batch, is_split, fault.departure, fault.spike, notes, diverged
        )

    def look_into(self, fault: Fault) -> Case:
        try:
            naming = inputs.Naming(fault.step.groups)
            show = evidence.showing(fault.step, naming.shares, self._event(fault, naming))
            found = evidence.gather(show, evidence.Setting(self._options.dump_dir, fault.number))
        except Exception as error:  # The step, and the state before it, are still worth having.
            cause = f"eagerdbg failed to explain it, which is a bug of eagerdbg ({messages.first_line(error)})"
            finding = Finding("unknown", f"step {fault.number} went wrong", cause=cause)
            return Case(fault, inputs.Naming([]), Evidence(finding, None))
        if found.path is not None and guard_faults.came_from_another_worker(found.finding):
            # That worker's folder is the one to find.
            shutil.rmtree(found.path, ignore_errors=True)
            found = Evidence(guard_faults.without_trace(found.finding), None)
        return Case(fault, naming, found)

    def save(self, case: Case) -> list[str]:
        """Gives the lines that say where things are."""
        fault, path = case.fault, case.evidence.path
        if path is None:
            return []
        files: dict[str, Callable[[Path], None]] = {
            inputs.BATCH_FILE: lambda file: arrays.save_batch(file, fault.step.batch),
            "state.npz": lambda file: arrays.save_state(file, fault.step.state, self._health),
        }
        if fault.batch_before:
            files["batch_before.npz"] = lambda file: arrays.save_batch(file, fault.batch_before)
        if isinstance(step := fault.step, GraphStep) and step.is_runnable:
            files[archive.FILE_NAME] = lambda file: writer.save(path, step, case.naming.shares, self._health)
        lost = []
        for name, write in files.items():
            try:
                write(path / name)
            except Exception as error:  # The finding matters more than any of these.
                lost.append(f"{name} was not saved: {getattr(error, 'strerror', None) or messages.first_line(error)}")
        place = summary.short_path(self._options.dump_dir.publish(path))
        rows = case.evidence.finding.rows
        row = f" (see row {rows[0]} of {inputs.BATCH_FILE})" if len(rows) == 1 else ""
        held = "The trace is" if lost else "The state, the batch and the trace are"
        return [f"{held} in {place}{row}", *lost]

    def _keeps_coming(self, step: int) -> str | None:
        self._recent.append(step)
        last = list(self._recent)[-_MOST_IN_A_ROW:]
        if len(last) == _MOST_IN_A_ROW and 0 <= step - last[0] < _MOST_IN_A_ROW:
            return f"{_MOST_IN_A_ROW} steps in a row"
        count = sum(0 <= step - each < _RECENT_STEPS for each in self._recent)
        return f"{count} of the last {_RECENT_STEPS} steps" if 2 * count > _RECENT_STEPS else None

    def _skip(self, case: Case) -> None:
        finding, path = case.evidence.finding, case.evidence.path
        self.skipped += 1
        named = finding.sources or finding.batch
        parts = [f"skipped step {case.step}: {finding.summary}"]
        parts += [f"at {summary.place(finding.file, finding.line)}"] if finding.file else []
        parts += [f"{'input' if finding.sources else 'batch'}: {tags.describe(named)}"] if named else []
        if path is not None and self.skipped <= _SKIPS_SAVED:
            self.save(case)
            parts.append(f"saved in {summary.run_place(path)}")
        elif path is not None:
            shutil.rmtree(path, ignore_errors=True)
        notices.notice("; ".join(parts))

    def skips(self, case: Case) -> str | bool:
        """True if the batch has been dropped; else False, or the reason that it could not be."""
        if self._options.on_fault is not OnFault.SKIP:
            return False
        if not case.fault.can_be_dropped:
            return "It was not skipped, as the guard cannot undo that step alone"
        if often := self._keeps_coming(case.step):
            return f"Skipping has stopped, as {often} went wrong: the model has diverged, or most of the data is bad"
        self._skip(case)
        return True

    def __call__(self, fault: Fault) -> None:
        """Returns if the step is to be dropped."""
        case = self.look_into(fault)
        if (skipped := self.skips(case)) is True:
            return
        good = fault.number if fault.state_from is None else fault.state_from
        kept = f"The state is the last good one, from before step {good}."
        lines = [case.headline, *text_of(case.evidence.finding), *([f"{skipped}."] if skipped else [])]
        message = "\n".join([*lines, kept, *self.save(case)])
        raise NonFiniteError(message, case.evidence.finding, case.evidence.path, case.step)
