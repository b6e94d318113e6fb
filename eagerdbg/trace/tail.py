"""Follows a run that is still being written."""

import os
import socket
import time
from collections.abc import Iterator
from typing import Any

from eagerdbg.trace import loader
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_POLL_SECONDS = 0.5


def _process_is_gone(run: dict[str, Any]) -> bool:
    if os.name != "posix" or run.get("host") != socket.gethostname() or not isinstance(run.get("pid"), int):
        return False
    try:
        os.kill(max(run["pid"], 1), 0)  # Signal 0 only asks whether it exists.
    except (OSError, OverflowError) as error:
        return not isinstance(error, PermissionError)
    return False


def has_ended(trace: Trace) -> bool:
    return all(store.events("end") or _process_is_gone(store.run) for store in trace._stores)


def new_ops(trace: Trace, follow: bool) -> Iterator[tuple[Trace, Iterator[Op]]]:
    """The ops so far; with `follow`, then those that come, until the run ends."""
    seen: dict[Any, int] = {}
    last_look = not follow
    while True:
        fresh: list[int] = []
        for part in trace.ops._parts:
            worker, count = part.store.run.get("worker"), len(part.store.rows)
            fresh += map(int, part.indices(range(seen.get(worker, 0), count)))
            seen[worker] = count
        yield trace, map(trace.ops.__getitem__, sorted(fresh))
        if last_look:
            return
        # The end may have been written after the ops were scanned, so there is one more look.
        last_look = has_ended(trace)
        time.sleep(0 if last_look else _POLL_SECONDS)
        trace = loader.open_trace(trace.path)
