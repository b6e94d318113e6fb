"""The answer of `why`."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from eagerdbg._python.display import Displayed
from eagerdbg.analysis.notes import Note
from eagerdbg.analysis.overview import Gap
from eagerdbg.analysis.why.causes.cause import CauseKind
from eagerdbg.trace import tags
from eagerdbg.trace.events import Mismatch
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Source, Tensor

Status = Literal["found", "clean", "unknown"]
#: Where no element is named: one of the batch is at fault, or the batch as a whole, or nothing in it.
#: It is "beside" the point if the value has been followed to a constant or a variable that had it before the step.
BatchRole = Literal["one_of", "whole", "innocent", "beside"]


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Finding(Displayed):
    status: Status
    #: What happened, in one sentence.
    summary: str
    #: The op that made the value or raised the error. If no op made it, the first op that saw it.
    origin: Op | None = None
    #: The user's line to look at.
    file: str | None = None
    line: int | None = None
    #: The ops from the origin to the damage.
    path: tuple[Op, ...] = field(default=(), repr=False)
    #: The variable or the result that the value reached.
    damage: Tensor | None = field(default=None, repr=False)
    cause: str | None = None
    #: What to change; for "unknown", how to observe what is missing.
    fix: str | None = None
    #: The sources of the batch in which it happened.
    batch: tuple[Source, ...] = field(default=(), repr=False)
    #: The rows of that batch that are at fault, where that can be told, and the sources of the elements at fault.
    rows: tuple[int, ...] = ()
    sources: tuple[Source, ...] = ()
    #: The candidates, where none could be singled out.
    suspects: tuple[Source, ...] = field(default=(), repr=False)
    #: Whether a trial has confirmed `sources`.
    proved: bool = False
    #: The one part of those elements that is at fault, such as a column.
    part: str | None = field(default=None, repr=False)
    #: What trials of the step have shown, in one sentence.
    tried: str | None = field(default=None, repr=False)
    notes: tuple[Note, ...] = field(default=(), repr=False)
    #: The text of the line.
    code: str = field(default="", repr=False)
    #: The user's line that created the Keras layer in which it happened, and the text of that line.
    built_at: Place | None = None
    #: For an error in a pipeline: the stage, and the line that built it.
    stage: str | None = None
    stage_at: Place | None = None
    #: Where no op is to blame: what `diagnose` finds.
    problems: tuple[Problem, ...] = field(default=(), repr=False)
    #: The op on the path that gave the loss, if the path goes on from there to a weight.
    _loss: Op | None = field(default=None, repr=False, compare=False)
    _built_at_code: str = field(default="", repr=False)
    _stage_code: str = field(default="", repr=False)
    _batch_role: BatchRole = field(default="one_of", repr=False)
    #: Whether the weights had grown out of all proportion.
    _diverged: bool = field(default=False, repr=False)
    _only_seen: bool = field(default=False, repr=False, compare=False)
    _cause_kind: CauseKind | None = field(default=None, repr=False, compare=False)
    #: The gap, or the difference between a compiled function and its ops, that the finding tells of.
    _gap: Gap | None = field(default=None, repr=False, compare=False)
    _mismatch: Mismatch | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        facts = {
            "line": self.file and f"{self.file}:{self.line}",
            "layer built at": self.built_at,
            "stage": self.stage and f"{self.stage} at {self.stage_at}",
            "input": self.sources and tags.describe(self.sources),
            "suspects": self.suspects and tags.describe(self.suspects),
            "part": self.part,
            "tried": self.tried,
            "cause": self.cause,
            "fix": self.fix,
        }
        lines = [f"{self.status}: {self.summary}", *(f"  {label}: {text}" for label, text in facts.items() if text)]
        lines += [
            f"  problem: {problem.kind} at {problem.file}:{problem.line}: {problem.message}"
            for problem in self.problems
        ]
        return "\n".join([*lines, *(f"  note: {note}" for note in self.notes)])


def not_all_observed(gap: Gap, so_far: str = "nothing recorded went wrong") -> Finding:
    return with_gap(Finding("unknown", f"{so_far}, but not all was observed"), gap)


def with_gap(finding: Finding, gap: Gap) -> Finding:
    """Makes what was not observed its cause."""
    return dataclasses.replace(with_plain_cause(finding, f"not observed: {gap.text}", gap.remedy), _gap=gap)


def with_plain_cause(finding: Finding, cause: str, fix: str | None) -> Finding:
    """Gives it a cause that is of no `CauseKind`."""
    return dataclasses.replace(finding, cause=cause, fix=fix, _cause_kind=None)


def with_note(finding: Finding, note: Note) -> Finding:
    return dataclasses.replace(finding, notes=(*finding.notes, note))


def with_path(finding: Finding, ops: Iterable[Op], loss: Op) -> Finding:
    """Gives it a path that goes through this op, which gave the loss."""
    return dataclasses.replace(finding, path=tuple(ops), _loss=loss)


def loss_on_path(finding: Finding) -> Op | None:
    return finding._loss


def gap_of(finding: Finding) -> Gap | None:
    return finding._gap


def mismatch_of(finding: Finding) -> Mismatch | None:
    return finding._mismatch


def origin_only_saw_it(finding: Finding) -> bool:
    """Whether the value came to the origin from outside the recorded ops."""
    return finding._only_seen


def batch_role(finding: Finding) -> BatchRole:
    return finding._batch_role


def built_at_code(finding: Finding) -> str:
    return finding._built_at_code


def stage_code(finding: Finding) -> str:
    return finding._stage_code


def has_diverged(finding: Finding) -> bool:
    return finding._diverged


def cause_kind(finding: Finding) -> CauseKind | None:
    return finding._cause_kind


def placed_as(finding: Finding, **told: Any) -> Finding:
    """Gives a finding with the status, the ops and the lines of this one. Its only texts and sources are `told`."""
    return Finding(
        status=finding.status,
        origin=finding.origin,
        file=finding.file,
        line=finding.line,
        path=finding.path,
        _loss=finding._loss,
        damage=finding.damage,
        rows=finding.rows,
        proved=finding.proved,
        tried=finding.tried,
        built_at=finding.built_at,
        _built_at_code=finding._built_at_code,
        stage=finding.stage,
        stage_at=finding.stage_at,
        _stage_code=finding._stage_code,
        _batch_role=finding._batch_role,
        _only_seen=finding._only_seen,
        **told,
    )
