"""Tells the user what debug mode has found out about a function or an element: once, and in one place."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

from eagerdbg._python import muting, notices
from eagerdbg._tf.messages import first_line
from eagerdbg.data_mode.eager import divergence
from eagerdbg.data_mode.stages.stage import Stage, blame_of
from eagerdbg.errors import DivergenceWarning, NotDebuggedWarning, UntraceableWarning
from eagerdbg.op_callbacks import stream
from eagerdbg.trace import events, tags

_DROPS_SHOWN = 20


class Collector(Protocol):
    """Takes the findings in place of the user's terminal."""

    def issue(self, kind: str, stage: Stage, message: str) -> None: ...
    def dropped(self, error: BaseException | None, stage: Stage) -> None: ...
    def built(self, node: Any, built: Any, functions: list[Any]) -> None: ...


collector: Collector | None = None
_said: set[tuple[type[Warning], Any]] = set()
_diverging: weakref.WeakSet[Stage] = weakref.WeakSet()
_drops: weakref.WeakKeyDictionary[Stage, int] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def collected_by(new: Collector) -> Iterator[None]:
    global collector, _said
    outer = collector, _said
    collector, _said = new, set()
    try:
        yield
    finally:
        collector, _said = outer


def thorough() -> bool:
    return collector is not None


def start_afresh() -> None:
    _said.clear()


def _warn(category: type[Warning], kind: str, stage: Stage, function: Any, message: str) -> None:
    # Keyed by code, since an inner pipeline makes a new function object for each outer element.
    key = category, getattr(function, "__code__", None) or (stage.name, stage.place)
    if key in _said:
        return
    _said.add(key)
    if muting.is_muted():
        return
    stream.event(events.Notice(f"{stage} {message}"))
    if collector is not None:
        collector.issue(kind, stage, message)
    else:
        notices.warn(f"{stage.name} {message}", category, stage.place)


def untraceable(stage: Stage, function: Any, error: BaseException) -> None:
    message = f"cannot be traced, so it would fail with debug mode off: {first_line(error)}"
    _warn(UntraceableWarning, "debug_only", stage, function, message)


def _differs(kind: str, stage: Stage, function: Any, cause: str) -> None:
    # The trace of the outer function took in the inner one, and has shown the same cause.
    if stage.inner and stage.outermost in _diverging:
        return
    _diverging.add(stage)
    _warn(DivergenceWarning, kind, stage, function, f"gives other values in debug mode than with it off: {cause}")


def diverges(stage: Stage, function: Any, random_module: str | None) -> None:
    if random_module:
        _differs("frozen_randomness", stage, function, divergence.frozen_randomness(random_module))
    else:
        _differs("differs", stage, function, divergence.PYTHON_STATE)


def seeded(stage: Stage, function: Any, op_type: str) -> None:
    # A check reports what is wrong with the pipeline, and a seed is not.
    if collector is None:
        _differs("seeded", stage, function, divergence.seeded_op(op_type))


def not_debugged(stage: Stage, function: Any, why: str) -> None:
    if collector is None:
        _warn(NotDebuggedWarning, "not_debugged", stage, function, f"runs compiled and is not being debugged: {why}")


def dropped(stage: Stage, error: BaseException | None) -> None:
    """`ignore_errors` has dropped an element. There is no exception if one of TensorFlow's kernels failed."""
    if muting.is_muted():
        return
    blame = error and blame_of(error)
    why = first_line(error) if error else "an error in a TensorFlow kernel"
    what = f"{tags.describe(tags.sources(blame.tag))} (failed in {blame.stage})" if blame else "an element"
    stream.event(events.ElementDropped(blame.stage if blame else None, blame.tag.decode() if blame else None, why))
    if collector is not None:
        return collector.dropped(error, stage)
    count = _drops[stage] = _drops.get(stage, 0) + 1
    if count <= _DROPS_SHOWN:
        notices.notice(f"{stage} dropped {what}: {why}")
    elif count == _DROPS_SHOWN + 1 or str(count).strip("0") == "1":
        notices.notice(f"{stage} has dropped {count} elements so far; `eagerdbg check` lists them all")
