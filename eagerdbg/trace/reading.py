"""Opens whatever kind of dump a folder holds."""

import json
from pathlib import Path
from typing import Any

from eagerdbg.errors import TraceError
from eagerdbg.trace import folders, protos
from eagerdbg.trace.code_files import read_events
from eagerdbg.trace.index import Progress
from eagerdbg.trace.recorded import RecordedStore
from eagerdbg.trace.store import Store
from eagerdbg.trace.tfrecord import Damage
from eagerdbg.trace.trace import Trace


def _open_file_set(prefix: Path, progress: Progress | None) -> Store:
    damage: list[Damage] = []
    run: dict[str, Any] = {"format": 0, "mode": "unknown"}
    for offset, event in read_events(Path(f"{prefix}.metadata"), damage):
        run |= {"started": event.wall_time, "tensorflow": event.debug_metadata.tensorflow_version}
        try:
            body = dict(json.loads(event.event_body))
            run |= body | {"format": int(body["format"])}
        except protos.MALFORMED:
            damage.append(Damage(f"{prefix.name}.metadata", offset, "malformed"))
    store = RecordedStore(prefix, run, progress)
    store.damage += damage
    return store


def open_trace(path: folders.PathLike, progress: Progress | None = None) -> Trace:
    folder = folders.find_run(path)
    try:
        return Trace(folder, [_open_file_set(prefix, progress) for prefix in folders.file_sets(folder)])
    except OSError as error:
        raise TraceError(f"cannot read {error.filename or folder}: {error.strerror}") from error
