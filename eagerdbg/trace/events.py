"""What a trace holds besides ops. The field names are the keys of docs/trace-format.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

#: A file and a line.
Place = tuple[str, int]
#: The serial number of an op, and a slot.
Link = tuple[int, int]


@dataclass(frozen=True)
class Event:
    kind: ClassVar[str]
    #: The recorder fills this in.
    step: int = field(default=0, kw_only=True)

    def body(self) -> dict[str, Any]:
        """For `json.dumps` with `default=vars`."""
        # `in` is a keyword.
        return {key.removesuffix("_"): value for key, value in vars(self).items()}


@dataclass(frozen=True)
class Notice(Event):
    kind = "notice"
    text: str
    #: Whether the recording ends here, before the program does.
    stopped: bool = False


@dataclass(frozen=True)
class StageBuilt(Event):
    kind = "stage"
    id: int
    name: str
    place: Place
    spec: str
    size: int | None
    inputs: Sequence[int]


@dataclass(frozen=True)
class StageCounts(Event):
    kind = "counts"
    #: For each stage: its id, then its calls, reads, deliveries and seconds since the last such event.
    added: Sequence[tuple[int, int, int, int, float]]


@dataclass(frozen=True)
class ElementSeen(Event):
    """A stage's function was called on an element, or one left its pipeline."""

    kind = "element"
    stage: str
    place: Place
    index: int | None
    tag: str


@dataclass(frozen=True)
class ElementReturned(Event):
    """A stage's function returned a NaN or an infinity."""

    kind = "returned"
    id: int
    bad: Sequence[Link | None]
    bad_inputs: int


@dataclass(frozen=True)
class ElementFailed(Event):
    kind = "failed"
    #: The id of the main pipeline's stage.
    in_: int
    stage: str
    place: Place
    index: int | None
    tag: str
    error: str


@dataclass(frozen=True)
class ElementDropped(Event):
    kind = "dropped"
    stage: str | None
    tag: str | None
    error: str


@dataclass(frozen=True)
class BadArrayRows(Event):
    kind = "arrays"
    #: The argument of `fit`, and the row.
    bad: Sequence[tuple[str, int]]


@dataclass(frozen=True)
class GradientSource:
    variable: str | None
    link: Link | None
    connected: bool
    gradient: Link | None


@dataclass(frozen=True)
class Backward(Event):
    """One call of `tape.gradient`."""

    kind = "backward"
    #: How many ops had been recorded when it ended.
    after: int
    targets: Sequence[Link | None]
    #: The link of a forward op's output, then that of its gradient.
    outputs: Sequence[tuple[int, int, int, int]]
    sources: Sequence[GradientSource]


@dataclass(frozen=True)
class RunError:
    type: str
    message: str
    notes: Sequence[str] = ()
    place: Place | None = None
    #: The messages of the exceptions that it was raised from; None in a trace that does not say.
    earlier: Sequence[str] | None = None


@dataclass(frozen=True)
class End(Event):
    kind = "end"
    ops: int
    error: RunError | None
