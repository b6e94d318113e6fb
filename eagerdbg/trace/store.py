"""What a dump format has to provide to be read as a Trace."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eagerdbg.trace import protos, tags
from eagerdbg.trace.records import Array, Element, Frame, Health, OpError
from eagerdbg.trace.sites import Site
from eagerdbg.trace.tfrecord import Damage

#: One row per op. From `serial` on, this is the layout of `layout.HEADER`.
ROW = np.dtype(
    [
        ("offset", "<i8"),
        ("time", "<f8"),
        ("serial", "<i8"),
        ("step", "<i8"),
        ("element", "<i8"),
        ("forward", "<i8"),
        ("site", "<u4"),
        ("number", "<i4"),
        ("duration", "<f4"),
        ("input_count", "<u2"),
        ("flags", "u1"),
    ]
)
#: One per input of each op, in the order of the rows: the layout of `layout.LINK`.
LINK = np.dtype([("serial", "<i8"), ("slot", "<i4")])


@dataclass
class Details:
    """What one op's record holds beyond its row. Tensors are keyed by slot."""

    stack: Callable[[], tuple[Frame, ...]] = tuple
    health: dict[int, Health] = field(default_factory=dict)
    values: dict[int, Callable[[], Array]] = field(default_factory=dict)
    #: Why a value is missing, where the mode does not explain it.
    missing: dict[int, str] = field(default_factory=dict)
    variance: dict[int, float] = field(default_factory=dict)
    error: OpError | None = None


class Store(ABC):
    """The ops of one process, as columns for searching and as records for reading."""

    #: In order of execution, with rising serial numbers.
    rows: Array
    links: Array
    sites: Mapping[int, Site]
    #: The run's settings and environment; has at least "mode".
    run: dict[str, Any]
    damage: list[Damage]

    @abstractmethod
    def details(self, row: int) -> Details: ...

    def sources(self) -> Mapping[str, tuple[str, ...]]:
        """The stored lines of source files, by path."""
        return {}

    def events(self, kind: str) -> list[dict[str, Any]]:
        """What happened besides ops."""
        return []

    def event(self, kind: str, event_id: int) -> dict[str, Any] | None:
        return None

    def element(self, element_id: int) -> Element | None:
        body = self.event("element", element_id)
        try:
            return None if body is None else tags.element(str(body["stage"]), body["index"], body["tag"])
        except protos.MALFORMED:
            return None
