"""TensorFlow's dtypes, by the numbers that dump files use for them."""

import functools
from typing import Any

import numpy as np

_NAMES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string",
    8: "complex64", 9: "int64", 10: "bool", 11: "qint8", 12: "quint8", 13: "qint32", 14: "bfloat16",
    15: "qint16", 16: "quint16", 17: "uint16", 18: "complex128", 19: "float16", 20: "resource",
    21: "variant", 22: "uint32", 23: "uint64", 24: "float8_e5m2", 25: "float8_e4m3fn",
    26: "float8_e4m3fnuz", 27: "float8_e4m3b11fnuz", 28: "float8_e5m2fnuz", 29: "int4", 30: "uint4",
    31: "int2", 32: "uint2", 33: "float4_e2m1fn",
}  # fmt: skip
_NUMBERS = {name: number for number, name in _NAMES.items()}
ALL = tuple(_NUMBERS)
_REFERENCE_OFFSET = 100
STRING = 7
RESOURCE = 20
VARIANT = 21
NO_NUMBERS = "string", "resource", "variant"


class DType(str):
    """A dtype's TensorFlow name, which also equals the NumPy or TensorFlow dtype of that name."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, type) and issubclass(other, np.generic):
            other = np.dtype(other)
        return str.__eq__(self, other if isinstance(other, str) else getattr(other, "name", None)) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def name(self) -> str:
        return str(self)


@functools.cache
def name_of(number: int) -> DType:
    return DType(_NAMES.get(number % _REFERENCE_OFFSET, "unknown"))


def number_of(name: str) -> int:
    return _NUMBERS.get(name, 0)


def is_integer(name: str) -> bool:
    return "int" in name or name == "bool"


def is_numeric(name: str) -> bool:
    return is_integer(name) or "float" in name or "complex" in name


@functools.cache
def numpy_type(number: int) -> np.dtype[Any] | None:
    """The NumPy dtype that holds such values; None for handles, which have no value."""
    name = name_of(number)
    if name == "string":
        return np.dtype(object)
    if not is_numeric(name):
        return None
    plain = name.removeprefix("q")
    if plain == "bool" or hasattr(np, plain):
        return np.dtype(plain)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, plain)) if hasattr(ml_dtypes, plain) else None
