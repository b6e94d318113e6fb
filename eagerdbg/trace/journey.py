"""What became of one element in each stage of a pipeline."""

import enum
from dataclasses import dataclass, field

from eagerdbg._python.display import Printed
from eagerdbg.trace.records import Array, Health


class Fate(enum.StrEnum):
    DELIVERED = "delivered"
    DROPPED = "dropped"
    FAILED = "failed"
    #: It could not be followed to the end.
    UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class Component:
    """One tensor of an element. In a batch, it is the element's own row."""

    #: Its keys or positions in the element, such as "0" or "1/label"; empty if the element is one tensor.
    name: str
    dtype: str
    #: A ragged axis has None.
    shape: tuple[int | None, ...] | None
    health: Health | None
    #: Of a ragged or sparse tensor, its flat values. None where a recording has kept none.
    value: Array | None = field(repr=False)


@dataclass(frozen=True, eq=False)
class StageResult:
    """The element after one stage. If the stage dropped it or failed on it, the element as it went in."""

    stage: str
    file: str | None
    line: int | None
    components: tuple[Component, ...]
    notes: tuple[str, ...] = ()
    error: str | None = None
    #: Whether the stage made what is paired with the element, as the mask of an image is.
    is_partner: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Journey(Printed):
    """One element on its way through a pipeline."""

    #: The file, line, record or row.
    source: str
    stages: tuple[StageResult, ...]
    fate: Fate
    notes: tuple[str, ...] = ()
    #: False if the pipeline may go on beyond the last of the stages.
    complete: bool = True

    @property
    def dropped_by(self) -> str | None:
        return self.stages[-1].stage if self.fate is Fate.DROPPED else None
