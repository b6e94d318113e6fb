"""Makes room in a file set that is being written: its end stays, and so do the ops around a fault."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from eagerdbg.trace import events, layout
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.records import Array
from eagerdbg.trace.tfrecord import Scanner

#: Shares of the ops' bytes: for the newest ops, for each side of a fault's origin, and for its way to the damage.
_END, _BESIDE_ORIGIN, _PATH = 0.4, 0.1, 0.1
_OF_ELEMENTS = events.ElementSeen.kind, events.ElementReturned.kind, events.ElementValues.kind
#: These come again and again, and mean nothing without the ops beside them.
_OF_OPS = *_OF_ELEMENTS, events.Backward.kind, events.FunctionReturned.kind


def _rows_to_keep(starts: Array, ends: Array, fault: Sequence[int]) -> Array:
    total = ends[-1]
    kept = ends > total * (1 - _END)
    if fault:
        origin = starts[fault[0]]
        kept |= (starts >= origin - total * _BESIDE_ORIGIN) & (starts <= origin + total * _BESIDE_ORIGIN)
        path = np.array(fault)
        kept[path[np.cumsum(ends[path] - starts[path]) <= total * _PATH]] = True
    return kept


def _events_to_keep(path: Path, rows: Array, kept: Array) -> Iterator[tuple[int, int]]:
    times = np.fmax.accumulate(rows["time"])
    elements = set(rows["element"][kept].tolist())
    serials = rows["serial"][kept]
    scanner = Scanner(path)
    for offset, event in scanner.events():
        is_kept = True
        if event.event_kind == layout.VALUES_EVENT:
            is_kept = event.event_id in serials
        elif event.event_kind in _OF_OPS:
            following = int(np.searchsorted(times, event.wall_time))
            is_beside_kept_op = bool(kept[max(following - 1, 0) : following + 1].any())
            is_kept = is_beside_kept_op or (event.event_kind in _OF_ELEMENTS and event.event_id in elements)
        if is_kept:
            yield offset, scanner.offset


def _joined(stretches: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in stretches:
        if joined and joined[-1][1] == start:
            joined[-1] = joined[-1][0], end
        else:
            joined.append((start, end))
    return joined


def trim(writer: FileSetWriter, rows: Array, fault: Sequence[int]) -> int:
    """Takes the rows of all its ops, and the positions of those of a fault, origin first. Gives how many it drops."""
    if not len(rows):
        return 0
    writer.queue.flush()
    starts = rows["offset"]
    ends = np.append(starts[1:], Path(f"{writer.prefix}.execution").stat().st_size)
    kept = _rows_to_keep(starts, ends, fault)
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False))
    Path(f"{writer.prefix}.index").unlink(missing_ok=True)
    # The ops go first, so that a process that is killed in between leaves no op without its events.
    writer.keep_only("execution", zip(starts[edges[::2]].tolist(), ends[edges[1::2] - 1].tolist(), strict=True))
    writer.keep_only("graphs", _joined(_events_to_keep(Path(f"{writer.prefix}.graphs"), rows, kept)))
    return int(np.count_nonzero(~kept))
