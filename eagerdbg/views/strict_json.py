"""JSON that any parser accepts. NaN and the infinities are the strings "NaN", "Infinity" and "-Infinity"."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, complex):
        return {"real": plain(value.real), "imag": plain(value.imag)}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if dataclasses.is_dataclass(value):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | Iterator):
        return [plain(item) for item in value]
    return str(value)


def chunks(value: Any) -> Iterator[str]:
    """An iterator is written item by item, so its length costs no memory."""
    if not isinstance(value, Iterator):
        yield json.dumps(plain(value), allow_nan=False)
        return
    # The first item is computed before anything is written, so that an error in it leaves no half array.
    separator = "["
    for item in value:
        yield separator + json.dumps(plain(item), allow_nan=False)
        separator = ",\n "
    yield "[]" if separator == "[" else "]"
