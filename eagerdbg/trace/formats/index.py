"""Scans a file set once into columns, which a cache file keeps for the next time."""

import contextlib
import json
import zlib
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg.trace import folders, layout, protos, queued, store, tfrecord
from eagerdbg.trace.records import Array
from eagerdbg.trace.tfrecord import Damage, DamageKind, Scanner

#: Called with the bytes read so far and the bytes in all.
Progress = Callable[[int, int], None]

EVENT = np.dtype([("offset", "<i8"), ("id", "<i8"), ("kind", "<u4")])
_CACHE_VERSION = 2
_TAIL_BYTES = 4096
# Smaller traces are scanned faster than anyone notices.
_CACHE_FROM_BYTES = 1 << 22


@dataclass(frozen=True)
class Index:
    rows: Array
    links: Array
    events: Array
    damage: list[Damage]
    #: Where the scans of the ops and of the events ended.
    ends: tuple[int, int] = (0, 0)


def _scan_ops(scanner: Scanner, known: Index, progress: Progress | None) -> tuple[Array, Array]:
    rows = bytearray(known.rows)
    links = bytearray(known.links)
    total = queued.size_of(scanner.path)
    last_serial = int(known.rows["serial"].max(initial=-1))
    for count, (offset, event) in enumerate(scanner.events()):
        try:
            op = event.op
            header = layout.header_of(op)
            if header.serial <= last_serial:
                raise ValueError("serial numbers must rise")
        except protos.MALFORMED:
            scanner.note(offset)
            continue
        last_serial = header.serial
        rows += store.ROW_START.pack(offset, event.wall_time) + op[: layout.HEADER.size]
        links += op[layout.HEADER.size : layout.links_end(header.input_count)]
        if progress and not count % 4096:
            progress(offset, total)
    return np.frombuffer(rows, store.ROW), np.frombuffer(links, store.LINK)


def kind_code(kind: str) -> int:
    """What stands for an event's kind in the index, whose entries have a fixed size."""
    return zlib.crc32(kind.encode())


def _stamp(path: Path, end: int) -> list[int]:
    """A file's size and time, and a checksum of what came just before `end`."""
    with queued.open_whole(path) as file:
        file.seek(max(end - _TAIL_BYTES, 0))
        return [queued.size_of(path), path.stat().st_mtime_ns, zlib.crc32(file.read(min(end, _TAIL_BYTES)))]


def _read_cache(path: Path, files: list[Path]) -> tuple[Index, bool] | None:
    """The cached index if the files are the same or have only grown, and whether they are the same."""
    try:
        about, rows, links, events = tfrecord.mapped(path)
        about = json.loads(about.tobytes())
        stamps = [_stamp(each, end) for each, end in zip(files, about["ends"], strict=True)]
        pairs = zip(stamps, about["stamps"], strict=True)
        if about["version"] != _CACHE_VERSION or not all(a == b or (a[0] > b[0] and a[2] == b[2]) for a, b in pairs):
            return None
        damage = [Damage(file, offset, DamageKind(kind)) for file, offset, kind in about["damage"]]
        index = Index(rows.view(store.ROW), links.view(store.LINK), events.view(EVENT), damage, tuple(about["ends"]))
    except (OSError, *protos.MALFORMED):
        return None
    return index, stamps == about["stamps"]


def _write_cache(path: Path, stamps: list[list[int]], index: Index) -> None:
    damage = list(map(astuple, index.damage))
    about = json.dumps({"version": _CACHE_VERSION, "stamps": stamps, "ends": index.ends, "damage": damage})
    parts: list[Any] = [about.encode(), *(column.view(np.uint8) for column in (index.rows, index.links, index.events))]
    # A read-only or full disk costs only the time of the next scan.
    with contextlib.suppress(OSError), folders.replacing(path) as partial, open(partial, "xb") as file:
        for part in parts:
            file.writelines([tfrecord.header(len(part)), part, tfrecord.footer(part)])


def open_index(prefix: Path, progress: Progress | None = None) -> Index:
    files = [Path(f"{prefix}.execution"), Path(f"{prefix}.graphs")]
    cache = Path(f"{prefix}.index")
    empty = Index(np.empty(0, store.ROW), np.empty(0, store.LINK), np.empty(0, EVENT), [])
    known, current = _read_cache(cache, files) or (empty, False)
    if current:
        return known
    # Taken before the scan, so that what is appended during it counts as growth.
    before = [_stamp(file, 0)[:2] for file in files]
    ops, events = map(Scanner, files, known.ends)
    # Ops come first: in a run still being written, the events that they refer to are then sure to be there.
    rows, links = _scan_ops(ops, known, progress)
    entries = [(offset, event.event_id, kind_code(event.event_kind)) for offset, event in events.events()]
    damage = [each for each in known.damage if each.kind is not DamageKind.CUT] + ops.damage + events.damage
    all_entries = np.concatenate([known.events, np.array(entries, EVENT)])
    index = Index(rows, links, all_entries, damage, (ops.offset, events.offset))
    if ops.offset >= _CACHE_FROM_BYTES and index.ends != known.ends:
        stamps = [[*start, _stamp(file, end)[2]] for start, file, end in zip(before, files, index.ends, strict=True)]
        _write_cache(cache, stamps, index)
    return index
