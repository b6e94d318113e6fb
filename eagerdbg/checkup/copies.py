"""Finds one array's values in another: a batch's targets in its inputs."""

import math
from typing import NamedTuple, TypeGuard

import numpy as np

from eagerdbg.trace.records import Array

#: How far from a straight line a scaled copy may lie, as a share of its spread.
_ROUNDING = 1e-3
_MAX_TARGET_COLUMNS = 32


class Copy(NamedTuple):
    #: Which of the inputs' values it is.
    where: Array
    #: As the user would index it.
    name: str


def is_table(values: Array | None) -> TypeGuard[Array]:
    return values is not None and values.ndim > 1 and len(values) > 1 and values.dtype.kind in "biuf"


def bits_in(targets: Array) -> float:
    """How many tosses of a coin it is worth, that other values are the same as these."""
    _, counts = np.unique(targets, return_counts=True)
    return float(-(counts * np.log2(counts / targets.size)).sum())


def has_sequence(inputs: Array, targets: Array, shift: int) -> bool:
    """Whether the targets of each step are among the inputs of the step that comes so much later."""
    rows, length = inputs.shape[:2]
    if inputs.ndim > 3 or length < 3 or targets.size % (rows * length):
        return False
    given = inputs.reshape(rows, length, -1)[:, shift:]
    wanted = targets.reshape(rows, length, -1)[:, : length - shift]
    # Where a row has ended, it may be padded in another way on each side.
    counts = (given[..., :1] != 0) | (given.shape[-1] > 1)
    is_same = ((given == wanted[..., :1]) | ~counts).all(axis=(0, 1))
    return bool(is_same.any() and len(np.unique(given[counts[..., 0]][:, is_same])) > 2)


@np.errstate(all="ignore")
def _scaled_copies(table: Array, column: Array) -> Array:
    """The columns of the table that are this one, but for a factor and an offset."""
    table, column = (each - each.mean(axis=0) for each in (table.astype(np.float64), column.astype(np.float64)))
    table, column = (each / np.linalg.norm(each, axis=0) for each in (table, column))
    return np.flatnonzero(np.abs(column @ table) > 1 - _ROUNDING**2 / 2)


def _repeats_itself(inputs: Array, index: tuple[int, ...]) -> bool:
    """For windows of a series: whether the last step is there earlier too, as far back as the target is."""
    step, *rest = index
    if step in (0, inputs.shape[1] - 1):
        return False
    series = np.moveaxis(inputs, (0, 1), (-2, -1))[tuple(rest)]
    return len(_scaled_copies(series[:, -1:], series[:, step - 1])) > 0


def _with_columns_from(axis: int, inputs: Array, targets: Array) -> Copy | None:
    """The axes before this one count the samples."""
    samples = math.prod(inputs.shape[:axis])
    if targets.size % samples or targets.size > samples * _MAX_TARGET_COLUMNS:
        return None
    table = inputs.reshape(samples, -1)
    found = [_scaled_copies(table, column) for column in targets.reshape(samples, -1).T]
    if not all(map(len, found)):
        return None
    index = tuple(map(int, np.unravel_index(found[0][-1], inputs.shape[axis:])))
    if axis == 1 and _repeats_itself(inputs, index):
        return None
    where = np.zeros(table.shape, bool)
    where[:, np.concatenate(found)] = True
    return Copy(where.reshape(inputs.shape), f"[{', '.join([':'] * axis + list(map(str, index)))}]")


def among_columns(inputs: Array, targets: Array) -> Copy | None:
    """Where all the targets of a row are in that row, or those of each step or pixel among its features."""
    return _with_columns_from(1, inputs, targets) or _with_columns_from(inputs.ndim - 1, inputs, targets)
