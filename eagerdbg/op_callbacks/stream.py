"""Hands every op, on every thread, to the listeners that have subscribed."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from types import SimpleNamespace
from typing import ParamSpec, TypeVar

from eagerdbg._python import frames, notices, signals
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import messages
from eagerdbg._tf.ops import c_api, gradients, op_hook, pause, tensors
from eagerdbg._tf.types import Attrs, TfTensor
from eagerdbg.errors import RecordingWarning
from eagerdbg.op_callbacks import cores
from eagerdbg.op_callbacks.executed_op import (
    ASSIGNS,
    READERS,
    ExecutedOp,
    Tracked,
    updated_variables,
    updates_variables,
)
from eagerdbg.op_callbacks.locations import Locator
from eagerdbg.op_callbacks.stage_log import LoggedStage
from eagerdbg.op_callbacks.taped_ops import TapedOps
from eagerdbg.op_callbacks.thread_state import StageCall, this_thread
from eagerdbg.trace.events import Event, Mismatch, Notice
from eagerdbg.trace.settings import Functions
from eagerdbg.training import steps

P = ParamSpec("P")
R = TypeVar("R")
# Other op callbacks run these on the program's tensors.
INSTRUMENTS = frozenset({"CheckNumericsV2", "DebugNumericSummaryV2"})


class Listener:
    """Does nothing with whatever a subclass does not handle."""

    #: Whether it may stop the program. Such listeners come last, so that a recording has the op by then.
    stops = False
    #: False while the listener wants no ops.
    listening: bool
    #: How it wants a tf.function run.
    functions: Functions
    #: A recorder has one, through which its core can take ops straight from TensorFlow.
    repeater: object = None

    def on_op(self, op: ExecutedOp) -> None:
        """An op has run, or has raised."""

    def on_event(self, event: Event) -> None:
        """Something other than an op has happened."""

    def on_mismatch(self, event: Mismatch, op: Tracked, call: Tracked) -> None:
        """A compiled function, shown as the one op `call`, has parted from its own ops at `op`."""

    def on_pull(self, stage: LoggedStage) -> None:
        """The program is about to take an element from the pipeline that ends in this stage."""

    def on_return(self, stage_call: StageCall, inputs: Sequence[TfTensor], outputs: Sequence[TfTensor]) -> None:
        """The function of a pipeline stage has returned."""

    def on_output_gradients(self, forward: Tracked, gradients: Sequence[TfTensor]) -> None:
        """A tape has found the gradients of the outputs of an op."""

    def on_backward_pass(
        self, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> None:
        """A tape has found one gradient, or None, for each source."""

    def on_fork(self) -> None:
        """This is now a child process."""


listeners: tuple[Listener, ...] = ()
_lock = threading.Lock()
locator = Locator()
_taped_ops = TapedOps()
#: All that `observe` looks at, for a core that does the same. It has a `repeater` while that is the one listener's.
shortcut = SimpleNamespace(
    repeater=None,
    pause=pause.state,
    this_thread=this_thread,
    clock=perf_counter,
    locator=locator,
    scope=steps.scope,
    ours=frames.OURS,
    taped_ops=_taped_ops,
    no_tape_is_recording=gradients.no_tape_is_recording,
    assigns=ASSIGNS,
    readers=READERS,
    runtime=c_api.runtime,
)
#: The notices and the kinds of loss that have been told of since a listener last subscribed.
_told: set[str] = set()


def notice_once(text: str) -> None:
    if text not in _told:
        _told.add(text)
        event(Notice(text))


def tell_of_loss(what: str, error: Exception) -> None:
    """The program goes on, and the listeners lack something."""
    if what not in _told:
        _told.add(what)
        text = f"{what} ({messages.first_line(error)})"
        event(Notice(text, lost=True))
        notices.warn(f"{text}. The program goes on", RecordingWarning)


def _left_out(error: Exception) -> None:
    if isinstance(error, Warning):  # The user has asked for these to be errors.
        raise error
    tell_of_loss("ops or events are left out, as eagerdbg failed on them", error)


def shielded(function: Callable[P, R | None]) -> Callable[P, R | None]:
    """For our own bookkeeping, which must not end the program. Gives None if it fails."""
    return signals.undisturbed(function, _left_out)


@shielded
def _executed(
    op_type: str,
    inputs: Sequence[TfTensor],
    attrs: Attrs,
    outputs: Sequence[TfTensor],
    error: BaseException | None,
    duration: float,
    arguments: Sequence[object],
) -> ExecutedOp:
    if error is not None:
        inputs = op_hook.as_tensors(inputs)
    updated = updated_variables(op_type, inputs, attrs) if error is None and updates_variables(op_type) else ()
    op = ExecutedOp(
        op_type, inputs, attrs, outputs, updated, error, duration, locator.here(),
        this_thread.stage_call, this_thread.differentiating, {}, arguments,
    )  # fmt: skip
    if attrs and not gradients.no_tape_is_recording():
        _taped_ops.remember(attrs, op.tracked)
    return op


def observe(
    op_type: str,
    inputs: Sequence[TfTensor],
    attrs: Attrs,
    outputs: Sequence[TfTensor],
    error: BaseException | None = None,
    started: float | None = None,
    arguments: Sequence[object] = (),
) -> None:
    state = pause.state
    if state.paused or op_type in INSTRUMENTS:
        return
    duration = perf_counter() - started if started else math.nan
    state.paused = True
    try:
        if error is None and not outputs:
            this_thread.updates += 1
        op = None
        for listener in listeners:
            if not listener.listening:
                continue
            op = op or _executed(op_type, inputs, attrs, outputs, error, duration, arguments)
            if op is None:
                break
            listener.on_op(op)
    finally:
        state.paused = False


def publish(op: ExecutedOp) -> None:
    """Show an op that was run past the op callback."""
    __tracebackhide__ = True
    state = pause.state
    paused, state.paused = state.paused, True
    try:
        for listener in listeners:
            if listener.listening:
                listener.on_op(op)
    finally:
        state.paused = paused


def mismatch(event: Mismatch, op: Tracked, call: Tracked) -> None:
    for listener in _listening():
        listener.on_mismatch(event, op, call)


def show_element(stage_call: StageCall, element: Sequence[TfTensor]) -> None:
    """Show an element as one op, so that what is computed from it leads back to its sources."""
    outer = this_thread.stage_call, pause.state.paused
    this_thread.stage_call, pause.state.paused = stage_call, False
    try:
        observe("IteratorGetNext", (), (), element)
    finally:
        this_thread.stage_call, pause.state.paused = outer


def event(happened: Event) -> None:
    for listener in listeners:
        listener.on_event(happened)


def pulling(stage: LoggedStage) -> None:
    for listener in listeners:
        listener.on_pull(stage)


def _listening() -> list[Listener]:
    return [] if pause.state.paused else [listener for listener in listeners if listener.listening]


def stage_returned(stage_call: StageCall, inputs: Sequence[TfTensor], outputs: Sequence[TfTensor]) -> None:
    for listener in listeners:
        if listener.listening:
            listener.on_return(stage_call, inputs, outputs)


def output_gradients(forward: Tracked, found: Sequence[TfTensor]) -> None:
    if not cores.current().link_gradients(shortcut, forward, found):
        for listener in _listening():
            listener.on_output_gradients(forward, found)


def backward_pass(targets: Sequence[TfTensor], sources: Sequence[TfTensor], found: Sequence[TfTensor]) -> None:
    for listener in _listening():
        listener.on_backward_pass(targets, sources, found)


def _differentiate(run: Callable[[], list[TfTensor]], attrs: Attrs, of_outputs: Sequence[TfTensor]) -> list[TfTensor]:
    __tracebackhide__ = True
    forward = _taped_ops.find(attrs)
    outer, this_thread.differentiating = this_thread.differentiating, forward
    try:
        output_gradients(forward, of_outputs)
        return run()
    finally:
        this_thread.differentiating = outer


def _backward_pass(
    run: Callable[[], list[TfTensor]], targets: Sequence[TfTensor], sources: Sequence[TfTensor]
) -> list[TfTensor]:
    __tracebackhide__ = True
    outer, this_thread.backward = this_thread.backward, True
    try:
        found = run()
    finally:
        this_thread.backward = outer
    if not any(map(tensors.is_symbolic, targets)):
        backward_pass(targets, sources, found)
    return found


def _install(patches: Patches) -> None:
    signals.hooks.hold(patches)
    core = cores.current()
    op_hook.install(patches, observe, functools.partial(core.op_callback, shortcut), core.around_fast_path)
    patches.on_undo(_taped_ops.clear)
    patches.on_undo(locator.clear)
    gradients.around_gradient_functions(
        patches, _differentiate, functools.partial(core.around_gradient_function, shortcut)
    )
    gradients.around_backward_passes(patches, _backward_pass)


_hooks = SharedPatches(_install)


def _set_listeners(chosen: tuple[Listener, ...]) -> None:
    global listeners
    shortcut.repeater = chosen[0].repeater if len(chosen) == 1 else None
    listeners = chosen


def subscribe(listener: Listener, patches: Patches) -> None:
    """Feed `listener` until `patches` is undone."""

    def unsubscribe() -> None:
        with _lock:
            _set_listeners(tuple(each for each in listeners if each is not listener))

    _hooks.hold(patches)
    _told.clear()
    with _lock:
        _set_listeners(tuple(sorted((*listeners, listener), key=lambda each: each.stops)))
    patches.on_undo(unsubscribe)


@contextlib.contextmanager
def only(*chosen: Listener) -> Iterator[None]:
    """Around ops that are not the program's, and so are for these listeners alone."""
    with _lock:
        before = listeners
        _set_listeners(chosen)
    try:
        yield
    finally:
        with _lock:
            _set_listeners(before)


def _in_forked_child() -> None:
    for listener in listeners:
        listener.on_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
