"""Notes where the user's code draws from NumPy or Python while it is traced, which makes the number a constant."""

import dataclasses
import random
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from eagerdbg._python import draws, frames
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import names
from eagerdbg._tf.ops import functions, source_maps, tracing
from eagerdbg._tf.types import ConcreteFunction, Graph
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import events

__tracebackhide__ = True


class _Thread(threading.local):
    #: The lines that have drawn in the outermost tracing that is under way.
    places: list[events.Place] | None = None


@dataclasses.dataclass
class _Frozen:
    places: list[events.Place]
    has_run: bool = False


def _drawing_line() -> events.Place | None:
    """None if a library draws for itself, as Keras does for its seeds, or if a layer is being built."""
    stack = source_maps.as_written(frames.stack_from(sys._getframe()))
    if names.BUILDING.is_in(stack):
        return None
    for frame in stack:
        owner = frames.owner_of(frame.file)
        if owner is frames.Owner.USER:
            return frame.file, frame.line
        if owner is not frames.Owner.EAGERDBG and frame.file != random.__file__ and not names.WRAPPER.has(frame):
            break
    return None


class _Draws:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._thread = _Thread()
        self._hooks = SharedPatches(lambda patches: draws.before_draws(patches, self._draw))
        self._graphs: weakref.WeakKeyDictionary[Graph, _Frozen] = weakref.WeakKeyDictionary()
        self._told: set[events.Place] = set()

    @stream.shielded
    def _draw(self) -> None:
        places = self._thread.places
        if places is not None and tf.inside_function() and (place := _drawing_line()) and place not in places:
            places.append(place)

    def _tell(self, places: list[events.Place]) -> None:
        for place in places:
            if place not in self._told:
                self._told.add(place)
                self._recorder.on_event(events.FrozenDraw(place))

    def trace(self, run: Callable[[], Graph]) -> Graph:
        if self._thread.places is not None:
            return run()
        places: list[events.Place] = []
        with self._hooks, Patches().set(self._thread, "places", places):
            graph = run()
        if places and functions.call_being_traced():
            self._graphs[graph] = _Frozen(places)
        else:  # It is the runtime that calls the function of a pipeline.
            self._tell(places)
        return graph

    def call(self, run: Callable[..., Any], function: ConcreteFunction, /, *args: Any, **kwargs: Any) -> Any:
        """A graph that runs once has a draw of its own."""
        if frozen := self._graphs.get(function.graph):
            if frozen.has_run:
                self._tell(frozen.places)
            frozen.has_run = True
        return run(function, *args, **kwargs)


def install(recorder: Recorder, patches: Patches) -> None:
    seen = _Draws(recorder)
    tracing.around_tracing(patches, seen.trace)
    functions.around_compiled_calls(patches, seen.call)
