"""Notes which of the non-finite tensors that a tf.function made it also returned. No program sees the others."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import functions, pause, tensors
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import events

__tracebackhide__ = True


@stream.shielded
def _note(recorder: Recorder, first: int, result: object) -> None:
    with pause.paused():
        parts = [part for part in tf.nest.flatten(result, expand_composites=True) if type(part) is tensors.EagerTensor]
        links = recorder.tracker.origins.non_finite(parts)
    recorder.on_event(events.FunctionReturned(first, recorder.op_count, links))


def install(recorder: Recorder, patches: Patches) -> None:
    def call(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        first = recorder.op_count
        result = run(*args, **kwargs)
        if recorder.last_non_finite >= first and recorder.listening and tf.executing_eagerly():
            _note(recorder, first, result)
        return result

    functions.around_calls(patches, call)
