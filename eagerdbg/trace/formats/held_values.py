"""Values that a recording holds in memory, until it is known whether they explain a fault.

A reader in the recording's own process finds them as if they had been written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

#: Beyond this, the oldest are forgotten.
MAX_BYTES = 64 << 20

_by_prefix: dict[Path, "HeldValues"] = {}


@dataclass(frozen=True)
class Telling:
    """The parts of a trace that a fault is told by."""

    #: The indices of the ops, its origin first; none if the trace has no such fault.
    ops: Sequence[int] = ()
    #: The ids of the calls of tf.data functions on the input that is to blame, each with its row if it got a batch.
    calls: Mapping[int, int | None] = field(default_factory=dict)


class HeldValues:
    def __init__(self, prefix: Path, max_bytes: float) -> None:
        self._prefix = prefix.resolve()
        self._max_bytes = min(max_bytes, MAX_BYTES)
        self._size = 0
        #: By an op's serial number, its values as encoded fields of an event.
        self.fields: dict[int, bytes] = {}
        #: The ops whose values a reader has looked at.
        self.looked_at: set[int] = set()
        _by_prefix[self._prefix] = self

    def add(self, serial: int, fields: bytes) -> None:
        self.fields[serial] = fields
        self._size += len(fields)
        while self._size > self._max_bytes:
            self.take(next(iter(self.fields)))

    def take(self, serial: int) -> bytes:
        fields = self.fields.pop(serial)
        self._size -= len(fields)
        return fields

    def close(self) -> None:
        self.fields.clear()
        _by_prefix.pop(self._prefix, None)


def of(prefix: Path) -> HeldValues | None:
    """Those of a file set that this process is writing."""
    return _by_prefix.get(prefix.resolve())
