"""Notes left on live tensors, which say where in the trace each was written down.

A note lives in its tensor's own `__dict__` and dies with it, so links need no table that grows and no reference
that would keep a tensor alive.
"""

import itertools
import threading
from typing import Any

from eagerdbg.trace import layout
from eagerdbg.trace.health import Measures
from eagerdbg.trace.sites import TensorType

#: The epoch that it is valid in, the encoded link, the encoded tensor id, the type, the flags and the measures.
Mark = tuple[object, bytes, bytes, TensorType, int, Measures | None]

_taken: set[str] = set()
_lock = threading.Lock()


class Marks:
    """One recorder's notes."""

    def __init__(self) -> None:
        with _lock:
            # Keys are reused, so long-lived tensors do not collect one per recording.
            self.key = next(k for n in itertools.count() if (k := f"_eagerdbg_{n}") not in _taken)
            _taken.add(self.key)
        self.epoch = object()

    def forget_all(self) -> None:
        self.epoch = object()

    def in_dict(self, attributes: dict[str, Any]) -> Mark | None:
        mark = attributes.get(self.key)
        return mark if mark is not None and mark[0] is self.epoch else None

    def of(self, tensor: Any) -> Mark | None:
        return self.in_dict(getattr(tensor, "__dict__", {}))

    def close(self) -> None:
        _taken.discard(self.key)


def link_of(mark: Mark | None) -> tuple[int, int] | None:
    """The serial number of the op that a tensor was recorded with, and its slot there."""
    return None if mark is None else layout.LINK.unpack(mark[1])
