"""Opens whatever kind of dump a folder holds."""

import json
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from eagerdbg.errors import TraceError
from eagerdbg.trace import dump_dirs, events, folders, layout, protos
from eagerdbg.trace.formats.index import Progress
from eagerdbg.trace.formats.recorded import RecordedStore
from eagerdbg.trace.store import Store
from eagerdbg.trace.tfrecord import DamageKind, Scanner
from eagerdbg.trace.trace import Trace


def _recorded_run(prefix: Path, body: dict[str, Any]) -> events.Run:
    if (version := int(body["format"])) > layout.FORMAT_VERSION:
        raise TraceError(
            f"{prefix.parent} is in trace format {version}, and this eagerdbg reads up to "
            f"format {layout.FORMAT_VERSION}; upgrade eagerdbg to open it"
        )
    return events.Run.from_body(body)


def _open_file_set(prefix: Path, progress: Progress | None, alone: bool) -> Store:
    metadata = Scanner(Path(f"{prefix}.metadata"))
    run = None
    version = None
    for offset, event in metadata.events():
        version = event.debug_metadata.tensorflow_version
        try:
            run = _recorded_run(prefix, json.loads(event.event_body)) if event.event_body else run
        except protos.MALFORMED:
            metadata.note(offset)
    if version is None and not metadata.damage:
        metadata.note(0, DamageKind.CUT)
    # With the metadata lost, the first op still tells who wrote the files.
    if run or any(event.op for _, event in islice(Scanner(Path(f"{prefix}.execution")).events(), 1)):
        store: Store = RecordedStore(prefix, replace(run or events.Run(), tensorflow=version or ""), progress)
    else:
        from eagerdbg.trace.formats.tfdbg_v2 import TfdbgV2Store

        worker = None if alone else prefix.name.removeprefix("tfdbg_events.")
        store = TfdbgV2Store(prefix, events.Run(worker=worker, tensorflow=version or "", tfdbg=2), progress)
    store.damage += metadata.damage
    return store


def open_own(prefix: Path) -> Trace:
    """One process's part of a run. Raises OSError."""
    return Trace(prefix.parent, [_open_file_set(prefix, None, alone=True)])


def open_trace(path: folders.PathLike, progress: Progress | None = None) -> Trace:
    folder = dump_dirs.local_run(path)
    try:
        if prefixes := folders.file_sets(folder):
            return Trace(folder, [_open_file_set(prefix, progress, len(prefixes) == 1) for prefix in prefixes])
        from eagerdbg.trace.formats.tfdbg_v1 import TfdbgV1Store

        return Trace(folder, [TfdbgV1Store(folders.v1_runs(folder), progress)])
    except OSError as error:
        raise TraceError(f"cannot read {error.filename or folder}: {error.strerror}") from error
