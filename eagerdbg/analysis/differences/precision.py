"""How much each dtype rounds."""

from eagerdbg.trace import dtypes

#: The relative error of one op. Those of the wide floats are some times their last bit, as kernels sum in their own
#: order and approximate functions. A quantized tensor spends its levels on the whole range that it was calibrated for.
_UNITS = {
    "float64": 2.0**-48,
    "complex128": 2.0**-48,
    "float32": 2.0**-21,
    "complex64": 2.0**-21,
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
    "qint16": 2.0**-13,
    "qint8": 2.0**-7,
    "quint8": 2.0**-7,
    "int4": 2.0**-4,
}


def unit_of(dtype: int) -> float:
    """0 for a dtype that is exact."""
    return _UNITS.get(dtypes.name_of(dtype), 0.0)


def name_of(unit: float) -> str:
    return next((name.removeprefix("q") for name, own in _UNITS.items() if own == unit), "an exact dtype")
