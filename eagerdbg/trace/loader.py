"""Opens whatever kind of dump a folder holds."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

from eagerdbg.errors import TraceError
from eagerdbg.trace import folders, protos
from eagerdbg.trace.formats.code_files import read_events
from eagerdbg.trace.formats.index import Progress
from eagerdbg.trace.formats.recorded import RecordedStore
from eagerdbg.trace.store import Store
from eagerdbg.trace.tfrecord import Damage
from eagerdbg.trace.trace import Trace


def _open_file_set(prefix: Path, progress: Progress | None, alone: bool) -> Store:
    damage: list[Damage] = []
    run: dict[str, Any] = {}
    for offset, event in read_events(Path(f"{prefix}.metadata"), damage):
        run |= {"started": event.wall_time, "tensorflow": event.debug_metadata.tensorflow_version}
        try:
            body = dict(json.loads(event.event_body or "{}"))
            run |= body | (
                {"format": int(body["format"]), "worker": body.get("worker") and str(body["worker"])} if body else {}
            )
        except protos.MALFORMED:
            damage.append(Damage(f"{prefix.name}.metadata", offset, "malformed"))
    if not run and not damage:
        damage.append(Damage(f"{prefix.name}.metadata", 0, "cut"))
    # With the metadata lost, the first op still tells who wrote the files.
    if "format" in run or any(event.op for _, event in islice(read_events(Path(f"{prefix}.execution"), []), 1)):
        store: Store = RecordedStore(prefix, {"format": 0, "mode": "unknown", **run}, progress)
    else:
        from eagerdbg.trace.formats.tfdbg_v2 import TfdbgV2Store

        store = TfdbgV2Store(
            prefix, run if alone else {**run, "worker": prefix.name.removeprefix("tfdbg_events.")}, progress
        )
    store.damage += damage
    return store


def open_trace(path: folders.PathLike, progress: Progress | None = None) -> Trace:
    folder = folders.find_run(path)
    try:
        if prefixes := folders.file_sets(folder):
            return Trace(folder, [_open_file_set(prefix, progress, len(prefixes) == 1) for prefix in prefixes])
        from eagerdbg.trace.formats.tfdbg_v1 import TfdbgV1Store

        return Trace(folder, [TfdbgV1Store(folders.v1_runs(folder), progress)])
    except OSError as error:
        raise TraceError(f"cannot read {error.filename or folder}: {error.strerror}") from error
