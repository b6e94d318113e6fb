"""Scans a file set once into columns, which a cache file keeps for the next time."""

import contextlib
import json
import os
import struct
import zipfile
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from eagerdbg.trace import layout, protos, store
from eagerdbg.trace.records import Array
from eagerdbg.trace.tfrecord import Damage, Scanner

#: Called with the bytes read so far and the bytes in all.
Progress = Callable[[int, int], None]

EVENT = np.dtype([("offset", "<i8"), ("id", "<i8"), ("kind", "S8")])
_EVENT = struct.Struct("<qq8s")
_PLACE = struct.Struct("<qd")
_CACHE_VERSION = 1
# Smaller traces are scanned faster than anyone notices.
_CACHE_FROM_BYTES = 1 << 22


@dataclass(frozen=True)
class Index:
    rows: Array
    links: Array
    events: Array
    damage: list[Damage]


def _scan_ops(scanner: Scanner, progress: Progress | None) -> tuple[Array, Array]:
    rows, links = bytearray(), bytearray()
    total, last_serial = scanner.path.stat().st_size, -1
    for count, (offset, data) in enumerate(scanner):
        try:
            event = protos.DebugEvent.FromString(data)
            op = event.op
            header = layout.header_of(op)
            if header.serial <= last_serial:
                raise ValueError("serial numbers must rise")
        except protos.MALFORMED:
            scanner.note(offset, "malformed")
            continue
        last_serial = header.serial
        rows += _PLACE.pack(offset, event.wall_time) + op[: layout.HEADER.size]
        links += op[layout.HEADER.size : layout.links_end(header.input_count)]
        if progress and not count % 4096:
            progress(offset, total)
    return np.frombuffer(rows, store.ROW), np.frombuffer(links, store.LINK)


def _scan_events(scanner: Scanner) -> Array:
    events = bytearray()
    for offset, data in scanner:
        try:
            event = protos.DebugEvent.FromString(data)
        except protos.MALFORMED:
            scanner.note(offset, "malformed")
            continue
        if event.event_kind:
            events += _EVENT.pack(offset, event.event_id, event.event_kind.encode())
    return np.frombuffer(events, EVENT)


def _read_cache(path: Path, stamp: list[int]) -> Index | None:
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as cache:
            about = json.loads(cache["about"].tobytes())
            if about["stamp"] != stamp:
                return None
            index = Index(cache["rows"], cache["links"], cache["events"], [Damage(*d) for d in about["damage"]])
    except (OSError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, *protos.MALFORMED):
        return None
    kinds = index.rows.dtype, index.links.dtype, index.events.dtype
    return index if kinds == (store.ROW, store.LINK, EVENT) else None


def _write_cache(path: Path, stamp: list[int], index: Index) -> None:
    about = json.dumps({"stamp": stamp, "damage": [astuple(damage) for damage in index.damage]}).encode()
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    # A read-only or full disk costs only the time of the next scan.
    with contextlib.suppress(OSError):
        try:
            with open(partial, "xb") as file:
                columns = {"rows": index.rows, "links": index.links, "events": index.events}
                np.savez(file, about=np.frombuffer(about, np.uint8), **columns)  # type: ignore[arg-type]
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def open_index(prefix: Path, progress: Progress | None = None) -> Index:
    ops, events = Scanner(Path(f"{prefix}.execution")), Scanner(Path(f"{prefix}.graphs"))
    cache = Path(f"{prefix}.index")
    stats = [ops.path.stat(), events.path.stat()]
    stamp = [_CACHE_VERSION, *(number for stat in stats for number in (stat.st_size, stat.st_mtime_ns))]
    if index := _read_cache(cache, stamp):
        return index
    # Ops come first: in a run still being written, the events that they refer to are then sure to be there.
    index = Index(*_scan_ops(ops, progress), _scan_events(events), ops.damage + events.damage)
    if stats[0].st_size >= _CACHE_FROM_BYTES:
        _write_cache(cache, stamp, index)
    return index
