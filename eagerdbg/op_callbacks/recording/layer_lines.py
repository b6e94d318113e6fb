"""Remembers the user's line that created each Keras layer, and the one that gave it statistics that are not finite."""

import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

from eagerdbg._python import frames, imports
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.keras import attributes
from eagerdbg._tf.ops import pause
from eagerdbg.op_callbacks import stream
from eagerdbg.trace.events import BadStatistics, LayerCreated, Place

#: Of any version of Keras.
Layer: TypeAlias = Any

_NAMED = 3
_STATISTICS = "_eagerdbg_statistics"

_numbers = itertools.count()
#: A layer need not be hashable, so it is the value. One that another of Keras's layers made has no place.
_layers: weakref.WeakValueDictionary[tuple[int, Place | None], Layer] = weakref.WeakValueDictionary()


def _creating_line(layer: Layer, base: type, innermost: FrameType) -> Place | None:
    for frame in frames.stack_from(innermost):
        is_users = frames.owner_of(frame.f_code.co_filename) is frames.Owner.USER
        owner = frame.f_locals.get("self") if not is_users or frame.f_code.co_name == "__init__" else None
        if owner is layer:
            continue
        if is_users:
            return frame.f_code.co_filename, frame.f_lineno
        if isinstance(owner, base):
            # The user's line above this one may be any that happened to build the outer layer.
            return None
    return None


def _not_finite(array: Any) -> list[int]:
    """The first few of its rows that are not."""
    values = np.asarray(array)
    if values.dtype.kind != "f" or not values.size:
        return []
    return np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))[:_NAMED].tolist()


@stream.shielded
def _note_statistics(layer: Layer, data: object) -> None:
    with pause.paused():
        columns = _not_finite(np.ravel(layer.mean) + np.ravel(layer.variance))
        rows = _not_finite(data) if columns and hasattr(data, "__array__") else []
    layer.__dict__[_STATISTICS] = BadStatistics(frames.user_line(), columns, rows) if columns else None


def _adapt(original: Callable[..., None], layer: Layer, /, data: object, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    original(layer, data, *args, **kwargs)
    _note_statistics(layer, data)
    created.cache_clear()


def _install_in(module: str, patches: Patches) -> None:
    base = sys.modules[module].layers.Layer

    def note(original: Callable[..., None], layer: Layer, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(layer, *args, **kwargs)
        _layers[next(_numbers), _creating_line(layer, base, sys._getframe(1))] = layer
        created.cache_clear()

    signature = inspect.signature(base.__init__)
    patches.wrap(base, "__init__", note)
    # Keras makes a layer's config from `getfullargspec`, which does not look through wrappers.
    base.__init__.__signature__ = signature
    patches.wrap(sys.modules[module].layers.Normalization, "adapt", _adapt)


def _install(patches: Patches) -> None:
    for module in ("keras", "tf_keras"):
        imports.when_imported(module, functools.partial(_install_in, module, patches), patches)


hooks = SharedPatches(_install)


def living() -> list[Layer]:
    return [layer for reference in _layers.valuerefs() if (layer := reference()) is not None]


def line_of(layer: Layer) -> Place | None:
    """The one that created it."""
    return next((reference.key[1] for reference in _layers.valuerefs() if reference() is layer), None)


def _is_inside(layer: Layer, outer: list[Layer], scope: str) -> bool:
    path = attributes.path_of(layer)
    if "/" in path and f"/{scope}".endswith(f"/{path}"):
        return True
    return any(inner is layer for model in outer for inner in attributes.inner_layers(model))


@functools.lru_cache(maxsize=4096)
def created(scope: str) -> LayerCreated | None:
    """Of the innermost layer in an op's scope that the user created. None in a doubt."""
    names = scope.strip("/").split("/")
    # Taken at once, as another thread may be creating a layer.
    alive = [(reference.key[1], reference()) for reference in _layers.valuerefs()]
    known: list[tuple[Place | None, Layer]] = [each for each in alive if getattr(each[1], "name", None) in names]
    for depth in reversed(range(len(names))):
        named = [(place, layer) for place, layer in known if layer.name == names[depth]]
        outer = [layer for _, layer in known if layer.name in names[:depth]]
        inside = [(place, layer) for place, layer in named if _is_inside(layer, outer, "/".join(names[: depth + 1]))]
        places = {place for place, _ in inside or named}
        if places - {None}:
            (place, layer), *_ = inside or named
            return LayerCreated(scope, place, vars(layer).get(_STATISTICS)) if place and len(places) == 1 else None
    return None
