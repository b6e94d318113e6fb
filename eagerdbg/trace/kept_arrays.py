"""Turns what a stage's function took or gave into a part of an event, and back."""

import base64
import io
import math
import zlib

import numpy as np

from eagerdbg.trace import health
from eagerdbg.trace.events import KeptArray
from eagerdbg.trace.journey import Component
from eagerdbg.trace.records import Array

_MAX_TEXT_BYTES = 4000


def _storable(value: Array, max_bytes: float) -> Array | None:
    if value.dtype.kind == "O":
        return value.astype("S") if sum(map(len, value.flat)) <= _MAX_TEXT_BYTES else None
    if value.dtype.kind == "V":  # NumPy's files have no bfloat16.
        value = value.astype(np.float32)
    if value.nbytes <= max_bytes:
        return value
    if value.ndim not in (2, 3):
        return None
    step = math.ceil(math.sqrt(value.nbytes / max_bytes))
    thinned = value[::step, ::step]
    return thinned if thinned.nbytes <= 2 * max_bytes else None


def pack(value: Array, max_bytes: float) -> KeptArray:
    """Of a larger image, every nth row and column is kept. Its health is that of the whole."""
    stored = _storable(value, max_bytes)
    data = None
    if stored is not None:
        file = io.BytesIO()
        np.save(file, stored, allow_pickle=False)
        data = base64.b64encode(zlib.compress(file.getvalue(), 1)).decode()
    dtype = "string" if value.dtype.kind == "O" else value.dtype.name
    return KeptArray(dtype, value.shape, health.health_of(value), data)


def unpack(name: str, kept: KeptArray) -> Component:
    value = None
    if kept.data is not None:
        try:
            value = np.load(io.BytesIO(zlib.decompress(base64.b64decode(kept.data))), allow_pickle=False)
        except (ValueError, EOFError, zlib.error):
            value = None
    if value is not None and value.dtype.kind == "S":
        value = value.astype(object)
    return Component(name, kept.dtype, tuple(kept.shape), kept.health, value)
