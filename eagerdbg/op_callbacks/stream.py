"""Hands every op, on every thread, to the watchers that have subscribed."""

import os
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import gradients, op_hook
from eagerdbg.op_callbacks.here import Here, Serving, local
from eagerdbg.op_callbacks.stage_log import LoggedStage

# Other op callbacks run these on the program's tensors.
_INSTRUMENTS = frozenset({"CheckNumericsV2", "DebugNumericSummaryV2"})


class Watcher:
    """Does nothing with whatever a subclass does not handle."""

    #: Whether it wants the ops inside tf.functions.
    op_by_op = True
    #: Whether it may stop the program. Such watchers come last, so that a recording has the op by then.
    stops = False
    #: False while the watcher wants no ops.
    watching: bool

    def on_op(
        self,
        here: Here,
        op_type: str,
        inputs: Sequence[Any],
        attrs: Any,
        outputs: Sequence[Any],
        error: BaseException | None,
        duration: float,
        arguments: Sequence[Any],
    ) -> None:
        """An op has run, or has raised `error`."""

    def on_event(self, kind: str, body: dict[str, Any]) -> None:
        """Something other than an op has happened."""

    def on_pull(self, stage: LoggedStage) -> None:
        """The program is about to take an element from the pipeline that ends in this stage."""

    def on_return(self, serving: Serving, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """The function of a pipeline stage has returned."""

    def on_output_gradients(self, forward: tuple[str, Any], gradients: Sequence[Any]) -> None:
        """A tape has found the gradients of the outputs of the op with this type and these attrs."""

    def on_backward_pass(self, targets: Sequence[Any], sources: Sequence[Any], gradients: Sequence[Any]) -> None:
        """A tape has found one gradient, or None, for each source."""

    def on_fork(self) -> None:
        """This is now a child process."""


watchers: tuple[Watcher, ...] = ()
_lock = threading.Lock()


def observe(
    op_type: str,
    inputs: Sequence[Any],
    attrs: Any,
    outputs: Sequence[Any],
    error: BaseException | None = None,
    started: float | None = None,
    arguments: Sequence[Any] = (),
) -> None:
    here = local.here
    if here.paused or op_type in _INSTRUMENTS:
        return
    duration = perf_counter() - started if started else float("nan")
    here.paused = True
    try:
        if error is not None:
            inputs = op_hook.as_tensors(inputs)
        elif not outputs:
            here.updates += 1
        for watcher in watchers:
            if watcher.watching:
                watcher.on_op(here, op_type, inputs, attrs, outputs, error, duration, arguments)
    finally:
        here.paused = False


def show_element(serving: Serving, tensors: Sequence[Any]) -> None:
    """Show an element as one op, so that what is computed from it leads back to its sources."""
    here = local.here
    outer = here.serving, here.paused
    here.serving, here.paused = serving, False
    try:
        observe("IteratorGetNext", (), (), tensors)
    finally:
        here.serving, here.paused = outer


def event(kind: str, **body: Any) -> None:
    for watcher in watchers:
        watcher.on_event(kind, body)


def pulling(stage: LoggedStage) -> None:
    for watcher in watchers:
        watcher.on_pull(stage)


def _watching() -> list[Watcher]:
    return [] if local.here.paused else [watcher for watcher in watchers if watcher.watching]


def stage_returned(serving: Serving, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    for watcher in watchers:
        if watcher.watching:
            watcher.on_return(serving, inputs, outputs)


def _differentiate(run: Callable[[], Any], op_type: str, attrs: Any, output_gradients: Sequence[Any]) -> Any:
    __tracebackhide__ = True
    here = local.here
    outer, here.differentiating = here.differentiating, (op_type, attrs)
    try:
        for watcher in _watching():
            watcher.on_output_gradients((op_type, attrs), output_gradients)
        return run()
    finally:
        here.differentiating = outer


def _backward_pass(run: Callable[[], Any], targets: Sequence[Any], sources: Sequence[Any]) -> Any:
    __tracebackhide__ = True
    here = local.here
    outer, here.backward = here.backward, True
    try:
        found = run()
    finally:
        here.backward = outer
    for watcher in _watching():
        watcher.on_backward_pass(targets, sources, found)
    return found


def _install(patches: Patches) -> None:
    op_hook.install(patches, observe)
    gradients.around_gradient_functions(patches, _differentiate)
    gradients.around_backward_passes(patches, _backward_pass)


_hooks = SharedPatches(_install)


def subscribe(watcher: Watcher, patches: Patches) -> None:
    """Feed `watcher` until `patches` is undone."""
    global watchers

    def unsubscribe() -> None:
        global watchers
        with _lock:
            watchers = tuple(each for each in watchers if each is not watcher)

    _hooks.hold(patches)
    with _lock:
        watchers = tuple(sorted((*watchers, watcher), key=lambda each: each.stops))
    patches.on_undo(unsubscribe)


def _in_forked_child() -> None:
    for watcher in watchers:
        watcher.on_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
