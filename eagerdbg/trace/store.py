"""What a dump format has to provide to be read as a Trace."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from eagerdbg.trace import layout
from eagerdbg.trace.events import Event, Run
from eagerdbg.trace.records import Array, Frame, Health, OpError
from eagerdbg.trace.sites import Site
from eagerdbg.trace.tfrecord import Damage

E = TypeVar("E", bound=Event)

_HEADER = [(name, f"<{code}") for name, code in zip(layout.Header._fields, layout.HEADER.format[1:], strict=True)]
#: One row per op: where its record is and when it ended, then its header as it is stored.
ROW = np.dtype([("offset", "<i8"), ("time", "<f8"), *_HEADER])
ROW_START = struct.Struct("<qd")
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
    #: See trace/order.py. NaN for an output that has the values of the op's input.
    order: dict[int, float] = field(default_factory=dict)
    error: OpError | None = None


class Store(ABC):
    """The ops of one process, as columns for searching and as records for reading."""

    #: In order of execution, with rising serial numbers.
    rows: Array
    links: Array
    sites: Mapping[int, Site]
    #: The stored lines of source files, by path.
    sources: Mapping[str, tuple[str, ...]] = {}
    run: Run
    #: For tfdbg v1, what its files say of each Session.run.
    session_runs: Sequence[dict[str, object]] = ()
    damage: list[Damage]
    #: Whether the description of some ops is missing.
    lost_sites = False

    @abstractmethod
    def details(self, row: int) -> Details: ...

    def events(self, kind: type[E], last: int = 0) -> list[E]:
        """What happened besides ops: all of one kind, or only the last few."""
        return []

    def first_events(self, kind: type[E], count: int) -> list[E]:
        return []

    def event(self, kind: type[E], event_id: int) -> E | None:
        return None
