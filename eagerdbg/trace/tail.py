"""Follows a run that is still being written."""

import os
import socket
import time
from collections.abc import Iterator

import numpy as np

from eagerdbg.trace import dump_dirs, events, loader, query
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_POLL_SECONDS = 0.5


def _process_is_gone(run: events.Run) -> bool:
    if os.name != "posix" or run.host != socket.gethostname() or run.pid is None:
        return False
    try:
        os.kill(max(run.pid, 1), 0)  # Signal 0 only asks whether it exists.
    except (OSError, OverflowError) as error:
        return not isinstance(error, PermissionError)
    return False


def has_ended(trace: Trace) -> bool:
    return all(process.events(events.End) or _process_is_gone(process.run) for process in query.processes(trace))


def new_ops(trace: Trace, follow: bool) -> Iterator[tuple[Trace, Iterator[Op]]]:
    """The ops so far; with `follow`, then those that come, until the run ends."""
    # The last serial number of each worker. A position would not do, as a full trace drops its oldest ops.
    seen: dict[str | None, int] = {}
    last_look = not follow or dump_dirs.is_copy(trace.path)
    while True:
        fresh: list[int] = []
        for process in query.processes(trace):
            worker = process.run.worker
            serials = process.store.rows["serial"]
            first = np.searchsorted(serials, seen.get(worker, -1), "right")
            fresh += map(int, process.indices(range(first, len(serials))))
            seen[worker] = serials.max(initial=-1)
        yield trace, map(trace.ops.__getitem__, sorted(fresh))
        if last_look:
            return
        # The end may have been written after the ops were scanned, so there is one more look.
        last_look = has_ended(trace)
        time.sleep(0 if last_look else _POLL_SECONDS)
        trace = loader.open_trace(trace.path)
