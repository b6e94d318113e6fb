"""Tells of each draw from the generators of NumPy and of Python."""

import ctypes
import functools
import gc
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerdbg._python.patches import Patches

__tracebackhide__ = True

_NO_DRAWS = frozenset("bit_generator get_state seed set_state spawn".split())
#: All the other methods of Python's generator call these.
_PYTHONS = "random", "getrandbits"


def _draws_of(generator: type) -> list[str]:
    return [name for name in vars(generator) if not name.startswith("_") and name not in _NO_DRAWS]


def _wrap_methods(generator: type, tell: Callable[[], None], patches: Patches) -> None:
    """NumPy's classes are compiled, and refuse `setattr`."""
    (members,) = gc.get_referents(vars(generator))

    def replace(methods: dict[str, Any]) -> None:
        members.update(methods)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(generator))

    def wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original, updated=())
        def draw(*args: Any, **kwargs: Any) -> Any:
            tell()
            return original(*args, **kwargs)

        # Without this mark, AutoGraph would rewrite it.
        draw.autograph_info__ = None  # type: ignore[attr-defined]
        return draw

    originals = {name: members[name] for name in _draws_of(generator)}
    patches.on_undo(replace, originals)
    replace({name: wrapped(original) for name, original in originals.items()})


def before_draws(patches: Patches, tell: Callable[[], None]) -> None:
    """On any thread. A function that was taken out of its module, by `from numpy.random import`, is not seen."""

    def draw(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        tell()
        return original(*args, **kwargs)

    for name in _PYTHONS:
        patches.wrap(random, name, draw)
        patches.wrap(random.Random, name, draw)
    for name in _draws_of(np.random.RandomState):
        if hasattr(np.random, name):
            patches.wrap(np.random, name, draw)
    _wrap_methods(np.random.RandomState, tell, patches)
    _wrap_methods(np.random.Generator, tell, patches)
