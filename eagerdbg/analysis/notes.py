"""A remark beside an answer, which does not change its status."""

import enum
from dataclasses import dataclass


class NoteKind(enum.StrEnum):
    VANISHING = enum.auto()
    EXPLODING = enum.auto()
    DEAD_RELU = enum.auto()
    NO_GRADIENT = enum.auto()
    #: A function gives other results compiled than op by op.
    COMPILED = enum.auto()
    #: A kernel has let a label or an id out of range pass.
    INDEX_OUT_OF_RANGE = enum.auto()
    #: Another op from which the value may have come.
    CANDIDATE = enum.auto()
    #: Damage that matters less than the finding's own.
    LESSER = enum.auto()
    UNDECIDED = enum.auto()
    ENDING = enum.auto()
    NOT_OBSERVED = enum.auto()
    GUARD = enum.auto()


#: Where `diagnose` has found a problem, that says more than these do.
GRADIENT_NOTES = frozenset({NoteKind.VANISHING, NoteKind.EXPLODING, NoteKind.DEAD_RELU, NoteKind.NO_GRADIENT})


@dataclass(frozen=True)
class Note:
    #: A `NoteKind`.
    kind: str
    #: A layer, a variable or an op.
    subject: str
    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return self.message if self.file is None else f"{self.message} ({self.file}:{self.line})"
