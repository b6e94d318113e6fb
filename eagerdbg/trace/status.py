"""What a guarded run is doing now, or how it ended. The guard writes it anew every second or so."""

import contextlib
import dataclasses
import enum
import json
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from eagerdbg.errors import TraceError
from eagerdbg.trace import folders, protos, schema
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source

FILE = "status.json"
#: A run that has said nothing for so long is stopped or dead. One in an object store says something once a minute.
_SILENT_HERE, _SILENT_ELSEWHERE = 30.0, 300.0


class State(enum.StrEnum):
    TRAINING = enum.auto()
    STALLED = enum.auto()
    ENDED = enum.auto()
    FAILED = enum.auto()
    KILLED = enum.auto()


@dataclass(frozen=True)
class Waiting:
    #: A stage of a pipeline, or "validation", "another worker", "the step" or "the program".
    stage: str
    file: str | None
    line: int | None
    sources: Sequence[Source]
    #: All of it in one sentence.
    text: str


@dataclass(frozen=True)
class Status:
    state: State
    #: The number of the step that is under way or comes next; after a fault, that of the faulty one.
    step: int
    host: str
    pid: int
    #: When the process began, when its last step ended, and when this was written.
    started: float
    last_step_at: float | None
    updated: float
    loss: float | None = None
    seconds_per_step: float | None = None
    skipped: int = 0
    waiting_for: Waiting | None = None
    problems: Sequence[Problem] = ()
    #: The first line of what a run that failed has ended on.
    error: str | None = None
    #: False if it is written only after steps, so that silence says nothing.
    has_watchdog: bool = True


def write(folder: Path, status: Status) -> None:
    with folders.replacing(folder / FILE) as partial:
        partial.write_text(json.dumps(dataclasses.asdict(status)))


def _is_alive(status: Status) -> bool:
    """A later process may have the same number."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(status.pid)
        return abs(process.create_time() - status.started) < 5 and process.status() != psutil.STATUS_ZOMBIE
    return False


def read(folder: Path) -> Status:
    """A process that is killed cannot say so, so that is found out here."""
    try:
        status: Status = schema.reader(Status)(json.loads((folder / FILE).read_bytes()))
    except OSError as error:
        raise TraceError(f"cannot read {folder / FILE}: {error.strerror}") from error
    except protos.MALFORMED as error:
        raise TraceError(f"{folder / FILE} is damaged") from error
    if status.state not in (State.TRAINING, State.STALLED):
        return status
    silence = time.time() - status.updated if status.has_watchdog else 0.0
    is_here = status.host == socket.gethostname()
    if not _is_alive(status) if is_here else silence > _SILENT_ELSEWHERE:
        return dataclasses.replace(status, state=State.KILLED)
    if is_here and silence > _SILENT_HERE and status.waiting_for is None:
        text = "its process is stopped, or one call keeps Python's interpreter lock"
        return dataclasses.replace(
            status, state=State.STALLED, waiting_for=Waiting("the program", None, None, (), text)
        )
    return status
