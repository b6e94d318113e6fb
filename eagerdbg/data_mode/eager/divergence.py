"""Finds out where a function gives other values in debug mode than it does traced."""

import random
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import references


class PythonRandomness:
    """Notices draws from Python's and NumPy's generators: the global ones, and those that a function names."""

    def __init__(self, function: Any) -> None:
        kinds = random.Random | np.random.RandomState | np.random.Generator
        named = [value for value in references.reachable(function) if isinstance(value, kinds)]
        self._generators = [random, np.random, *(g for g in named if not isinstance(g, random.SystemRandom))]
        self._before = [_state(generator) for generator in self._generators]

    def drawn(self) -> str | None:
        """The module whose generator has advanced since this object was made."""
        for generator, before in zip(self._generators, self._before, strict=True):
            if before != _state(generator):
                return "random" if hasattr(generator, "getstate") else "np.random"
        return None


def _state(generator: Any) -> bytes:
    if hasattr(generator, "getstate"):
        return str(hash(generator.getstate()[1:])).encode()
    state = generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.bit_generator.state
    return b"".join(
        np.asarray(part if isinstance(part, np.ndarray) else str(part)).tobytes() for part in tf.nest.flatten(state)
    )


def same_values(eager: Any, traced: Any) -> bool:
    """Equal up to the rounding that graph optimizations bring."""
    first, second = (tf.nest.flatten(value, expand_composites=True) for value in (eager, traced))
    for a, b in zip(first, second, strict=True):
        if not isinstance(a, tf.Tensor) or a.dtype in (tf.variant, tf.resource):
            continue
        x = np.asarray(a.numpy())
        y = np.asarray(b.numpy())
        if x.shape != y.shape:
            return False
        if a.dtype.is_floating or a.dtype.is_complex:
            x = x.astype(np.complex128)
            y = y.astype(np.complex128)
            tolerance = 0.05 if a.dtype.size <= 2 else 1e-4
            scale = float(np.abs(x[np.isfinite(x)]).max(initial=0))
            with np.errstate(all="ignore"):
                close = np.isclose(x, y, tolerance, tolerance * scale + 1e-6) | ~(np.isfinite(x) | np.isfinite(y))
            if not close.all():
                return False
        elif not np.array_equal(x, y):
            return False
    return True
