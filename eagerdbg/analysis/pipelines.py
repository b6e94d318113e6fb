"""The input pipelines of a run, stage by stage."""

import collections
import contextlib
from dataclasses import dataclass, field
from typing import Any

from eagerdbg.trace import layout, protos, tags
from eagerdbg.trace.records import Source
from eagerdbg.trace.store import Store
from eagerdbg.trace.trace import Trace


@dataclass(frozen=True)
class Failure:
    #: The stage that raised, which may be one of an inner dataset.
    stage: str
    index: int | None
    sources: tuple[Source, ...]
    #: The exception's type, and its first line.
    error: str
    dropped: bool


@dataclass(eq=False)
class Stage:
    """One line's stage, however often the program built it."""

    name: str
    file: str
    line: int
    spec: str
    inputs: tuple["Stage", ...]
    #: How many elements a source holds, if TensorFlow knows, and if it was the same each time.
    size: int | None
    builds: int = 0
    calls: int = 0
    read: int = 0
    delivered: int = 0
    seconds: float = 0.0
    #: Calls of its function that returned a NaN or an infinity without having been given one.
    non_finite: int = 0
    failures: list[Failure] = field(default_factory=list)


def _read_stages(store: Store, known: dict[Any, Stage]) -> dict[int, Stage]:
    by_id: dict[int, Stage] = {}
    for body in store.events("stage"):
        with contextlib.suppress(*protos.MALFORMED):
            (file, line), inputs = body["place"], tuple(by_id[each] for each in body["inputs"] if each in by_id)
            key = str(body["name"]), str(file), int(line), str(body["spec"]), inputs
            size = None if body["size"] is None else int(body["size"])
            stage = by_id[body["id"]] = known.setdefault(key, Stage(*key, size))
            stage.size, stage.builds = size if size == stage.size else None, stage.builds + 1
    return by_id


def _add_counts(store: Store, by_id: dict[int, Stage]) -> None:
    for body in store.events("counts"):
        with contextlib.suppress(*protos.MALFORMED):
            for number, calls, read, delivered, seconds in body["added"]:
                stage = by_id[number]
                stage.calls += int(calls)
                stage.read += int(read)
                stage.delivered += int(delivered)
                stage.seconds += float(seconds)
    by_place = {(stage.name, stage.file, stage.line): stage for stage in by_id.values()}
    for body in store.events("returned"):
        with contextlib.suppress(*protos.MALFORMED):
            call = store.event("element", body.get("id", layout.ABSENT)) or {}
            by_place[(call["stage"], *call["place"])].non_finite += not body["bad_inputs"]


def _add_failures(store: Store, by_id: dict[int, Stage]) -> None:
    dropped = collections.Counter((str(body.get("stage")), str(body.get("tag"))) for body in store.events("dropped"))
    for body in store.events("failed"):
        with contextlib.suppress(*protos.MALFORMED):
            key = str(body["stage"]), str(body["tag"])
            failure = Failure(key[0], body["index"], tags.sources(key[1]), str(body["error"]), dropped[key] > 0)
            dropped[key] -= 1
            by_id[body["in"]].failures.append(failure)


def stages(trace: Trace) -> list[Stage]:
    """Each comes after its inputs."""
    known: dict[Any, Stage] = {}
    for store in trace._stores:
        by_id = _read_stages(store, known)
        _add_counts(store, by_id)
        _add_failures(store, by_id)
    return list(known.values())


def unplaced_drops(trace: Trace, found: list[Stage]) -> int:
    """Dropped elements that no stage has among its failures, such as those on which a kernel failed."""
    return len(trace._events("dropped")) - sum(failure.dropped for stage in found for failure in stage.failures)
