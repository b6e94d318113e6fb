"""Matches the inputs of two models, and makes or checks the arrays that both get."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from eagerdbg.comparison.side import Input
from eagerdbg.errors import UsageError
from eagerdbg.trace import dtypes
from eagerdbg.trace.records import Array

#: The size of an axis that may have any, other than the first.
_ANY_SIZE = 32
#: An input gets up to 8 rows, but no more than it takes for this many values.
_ENOUGH_VALUES = 50_000


def _listed(inputs: Sequence[Input]) -> str:
    return " and ".join(map(str, inputs)) or "no input"


def _common(a: Input, b: Input) -> Input | None:
    """What both take; None if there is no such thing."""
    if (a.dtype == "string") != (b.dtype == "string"):
        return None
    shape = b.shape if a.shape is None else a.shape
    if a.shape is not None and b.shape is not None:
        sizes = list(zip(a.shape, b.shape, strict=False))
        if len(a.shape) != len(b.shape) or any(None not in (x, y) and x != y for x, y in sizes):
            return None
        shape = tuple(y if x is None else x for x, y in sizes)
    dtype = b.dtype if dtypes.is_integer(b.dtype) else a.dtype
    return Input(a.name, shape, dtype, a.span or b.span, a.id_limit or b.id_limit)


def order_of(names: Sequence[str], others: Sequence[str]) -> list[int] | None:
    """Where each of `names` is among `others`, if both have the same ones."""
    if sorted(names) != sorted(others) or len(set(names)) < len(names):
        return None
    return list(map(others.index, names))


def match(a: Sequence[Input], b: Sequence[Input]) -> tuple[list[Input], list[int]]:
    """Gives what both take, in A's order, and where each is among B's: by name, else the first that fits."""
    order = order_of([own.name for own in a], [other.name for other in b])
    if order is None:
        order = []
        for own in a:
            fitting = [place for place, other in enumerate(b) if place not in order and _common(own, other)]
            order += sorted(fitting, key=lambda place: b[place].dtype != own.dtype)[:1]
    common = [both for own, place in zip(a, order, strict=False) if (both := _common(own, b[place]))]
    if not len(common) == len(a) == len(b):
        raise UsageError(f"the two models take different inputs: A takes {_listed(a)}, and B takes {_listed(b)}")
    return common, order


def _made_up(wanted: Input, rows: int, random: np.random.Generator) -> tuple[Array, str]:
    if wanted.shape is None or wanted.dtype == "string":
        raise UsageError(f"no input can be made up for {wanted}; give one with --input FILE.npy")
    shape = tuple((_ANY_SIZE if axis else rows) if size is None else size for axis, size in enumerate(wanted.shape))
    values: Array
    if wanted.id_limit or dtypes.is_integer(wanted.dtype):
        limit = wanted.id_limit or (256 if wanted.dtype == "uint8" else 2)
        values, how = random.integers(0, limit, shape), f"whole numbers from 0 to {limit - 1}"
    elif wanted.span:
        low, high = wanted.span
        values = np.clip(random.normal((low + high) / 2, (high - low) / 8, shape), low, high)
        how = f"within its quantized range of {low:.3g} to {high:.3g}"
    else:
        values, how = random.standard_normal(shape), "normal around 0"
    return np.asarray(values), f"{dataclasses.replace(wanted, shape=shape)}, {how}"


def made_up(wanted: Sequence[Input], seed: int) -> tuple[list[Array], str]:
    """Gives the arrays, and a sentence that says what they are."""
    in_a_row = sum(math.prod(size or _ANY_SIZE for size in (one.shape or ())[1:]) for one in wanted)
    rows = min(8, max(1, _ENOUGH_VALUES // max(in_a_row, 1)))
    random = np.random.default_rng(seed)
    made = [_made_up(one, rows, random) for one in wanted]
    told = "; ".join(how for _, how in made)
    return [array for array, _ in made], f"No input was given, so both got a random one with seed {seed}: {told}."


def checked(arrays: Sequence[Array], wanted: Sequence[Input]) -> list[Array]:
    """A single example gets the axis of a batch."""
    given = [Input("", array.shape, "string" if array.dtype.kind in "OSU" else array.dtype.name) for array in arrays]
    fitted = []
    for array, own, one in zip(arrays, given, wanted, strict=False):
        if _common(own, one):
            fitted.append(array)
        elif _common(dataclasses.replace(own, shape=(1, *array.shape)), one):
            fitted.append(array[np.newaxis])
    if not len(fitted) == len(arrays) == len(wanted):
        raise UsageError(f"the input is {_listed(given)}, but the models take {_listed(wanted)}")
    return fitted


def as_taken(array: Array, one: Input) -> Array:
    """In the dtype of one side's input."""
    dtype = dtypes.numpy_type(dtypes.number_of(one.dtype))
    if dtype is None or one.dtype == "string":
        return array
    taken = array.astype(dtype)
    if dtypes.is_integer(one.dtype) and not np.array_equal(taken, array):
        raise UsageError(f"the input has values that {one} cannot hold")
    return taken
