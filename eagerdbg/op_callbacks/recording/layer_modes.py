"""Notes the mode in which each dropout and batch norm is called. A dropout in inference mode runs no op to show it."""

import functools
import inspect
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames, imports
from eagerdbg._python.patches import Patches
from eagerdbg._tf import names
from eagerdbg._tf.keras import models, modes
from eagerdbg._tf.keras.modes import LayerCall
from eagerdbg._tf.ops import gradients, pause, source_maps, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks import cores, stream
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.op_callbacks.recording.layer_lines import Layer
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace.events import LayerMode, ModeChooser, Place
from eagerdbg.training import variables

__tracebackhide__ = True


@dataclass
class _Call:
    """Of one layer in one mode, from one stack."""

    event: LayerMode
    #: The ids of the weights of the layer, or else of the nearest one around it; and those of the outermost one.
    near: frozenset[int]
    outermost: frozenset[int]
    was_trained: bool = False


def _weights(layer: Layer) -> frozenset[int]:
    return frozenset(map(tensors.id_of, models.handles_of(layer.weights)))


def _has_statistics(layer: Layer) -> bool:
    """Whether it is a batch norm that has seen data, or has been loaded."""
    if not modes.is_batch_norm(layer):
        return False
    with pause.paused(), tf.init_scope():
        values = map(variables.read, models.handles_of([layer.moving_mean]))
        return any(value is not None and np.any(value) for value in values)


def _chooser(calls: list[LayerCall], is_training: bool) -> tuple[ModeChooser, int]:
    """Who chose the mode, and which of the calls was the first to have it."""
    other = next((at for at, call in enumerate(calls) if at and call.training is (not is_training)), None)
    if other is None:
        return ModeChooser.CALLER, len(calls) - 1
    return (ModeChooser.LAYER if other == 1 else ModeChooser.PART), other - 1


def _place(calls: list[LayerCall], first: int, lines: list[Place | None], is_training: bool) -> Place | None:
    """The user's line that gave the mode, or failed to. `lines` has one for each frame, or None if it is not theirs."""
    if is_training:
        first = max(at for at in range(first + 1) if not at or calls[at].training is True)
    start = calls[first].depth
    if calls[first + 1 :]:
        between = next(filter(None, lines[start : calls[first + 1].depth]), None)
        # Or it is a part of a functional model.
        return between or next(filter(None, lines[:start]), None) or layer_lines.line_of(calls[first].layer)
    return next(filter(None, lines[start:]), None)


class _Thread(threading.local):
    def __init__(self) -> None:
        #: The calls since the outermost tape began.
        self.taped: list[_Call] = []


class _Modes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._thread = _Thread()
        self._numbers = itertools.count()
        self._layers: weakref.WeakKeyDictionary[Layer, tuple[int, dict[int, _Call | None]]]
        self._layers = weakref.WeakKeyDictionary()
        self._told: set[LayerMode] = set()
        #: The layers that have been in training mode under a tape.
        self._trained: set[int] = set()

    def _describe(
        self, base: type, number: int, layer: Layer, is_training: bool, stack: list[FrameType]
    ) -> _Call | None:
        calls = modes.calls_in(stack, base)
        written = source_maps.as_written(stack)
        if not calls or calls[0].layer is not layer or names.BUILDING.is_in(written):
            return None
        lines = [frame[:2] if frames.owner_of(frame.file) is frames.Owner.USER else None for frame in written]
        chooser, first = _chooser(calls, is_training)
        place = _place(calls, first, lines, is_training)
        if chooser is ModeChooser.CALLER and names.KERAS_STEP.is_in(written):
            # Keras gives the mode to a model whose `call` takes it.
            outermost = calls[-1].depth
            callers = itertools.takewhile(lambda frame: not names.KERAS_STEP.has(frame), written[outermost:])
            if not any(frames.owner_of(frame.file) is frames.Owner.USER for frame in callers):
                place = next(filter(None, reversed(lines[:outermost])), None) or layer_lines.line_of(layer)
        called_at = next(filter(None, lines[calls[0].depth : calls[1].depth if calls[1:] else None]), None)
        if not is_training and _has_statistics(layer):
            called_at = None
            chooser = ModeChooser.PART if chooser is ModeChooser.LAYER else chooser
        event = LayerMode(
            number, layer.name, modes.is_batch_norm(layer), is_training, chooser, place or ("<unknown>", 0),
            tuple(filter(None, lines)), names.VALIDATION.is_in(written), called_at,
        )  # fmt: skip
        weights = [_weights(call.layer) for call in calls]
        return _Call(event, next(filter(None, weights), frozenset()), weights[-1])

    def _tell(self, event: LayerMode) -> None:
        if event not in self._told:
            self._told.add(event)
            self._recorder.on_event(event)

    @stream.shielded
    def called(self, base: type, layer: Layer, training: object) -> None:
        if pause.state.paused or not modes.has_two_modes(layer):
            return
        if layer not in self._layers:
            self._layers[layer] = next(self._numbers), {}
        number, known = self._layers[layer]
        is_taped = not gradients.no_tape_is_recording()
        if tf.is_tensor(training):  # The mode is chosen when the graph runs.
            return
        is_training = bool(training)
        if not is_taped and not (is_training and number in self._trained):
            return
        key = hash((is_training, cores.current().stack_digest(sys._getframe())))
        is_new = key not in known
        if is_new:
            known[key] = self._describe(base, number, layer, is_training, frames.stack_from(sys._getframe()))
        if (call := known[key]) is None:
            return
        if is_taped and not call.was_trained:
            self._thread.taped.append(call)
        if is_training and is_new:
            self._tell(call.event)

    def enter_tape(self, original: Callable[..., Any], tape: tf.GradientTape) -> Any:
        if gradients.no_tape_is_recording():
            self._thread.taped.clear()
        return original(tape)

    @stream.shielded
    def _note_pass(self, sources: Sequence[TfTensor], found: Sequence[TfTensor]) -> None:
        reached = (source for source, gradient in zip(sources, found, strict=True) if gradient is not None)
        trained = {tensors.id_of(source) for source in reached if tensors.variable_name(source)}
        in_mode: dict[bool, set[int]] = {False: set(), True: set()}
        for call in self._thread.taped:
            in_mode[call.event.is_training] |= call.outermost
        for call in self._thread.taped if trained else ():
            if call.near and not call.near & trained:
                continue
            call.was_trained = True
            if call.event.is_training:
                self._trained.add(call.event.layer)
            self._tell(replace(call.event, is_trained=True, is_whole=trained <= in_mode[call.event.is_training]))

    def backward_pass(
        self, run: Callable[[], Sequence[TfTensor]], targets: Sequence[TfTensor], sources: Sequence[TfTensor]
    ) -> Sequence[TfTensor]:
        found = run()
        if self._thread.taped and not pause.state.paused:
            self._note_pass(sources, found)
        return found


def _install_in(module: str, seen: _Modes, patches: Patches) -> None:
    keras = sys.modules[module]

    def call(original: Callable[..., Any], layer: Layer, /, *args: Any, **kwargs: Any) -> Any:
        seen.called(keras.layers.Layer, layer, args[1] if args[1:] else kwargs.get("training"))
        return original(layer, *args, **kwargs)

    for kind in modes.classes(keras):
        signature = inspect.signature(kind.call)
        patches.wrap(kind, "call", call)
        # tf_keras asks `getfullargspec`, which does not look through wrappers, whether it takes `training`.
        kind.call.__signature__ = signature


def install(recorder: Recorder, patches: Patches) -> None:
    seen = _Modes(recorder)
    for module in ("keras", "tf_keras"):
        imports.when_imported(module, functools.partial(_install_in, module, seen, patches), patches)
    patches.wrap(tf.GradientTape, "__enter__", seen.enter_tape)
    gradients.around_backward_passes(patches, seen.backward_pass)
