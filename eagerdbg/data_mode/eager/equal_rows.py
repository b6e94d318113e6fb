"""Numbers the rows of the arrays that pipelines start from, so that equal rows have one number."""

import itertools
import os

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg.data_mode.pipeline import positions
from eagerdbg.op_callbacks.recording import fingerprints
from eagerdbg.trace.events import RowsNumbered
from eagerdbg.trace.records import Array

_MAX_ROWS = 200_000
_MAX_VALUES = 1 << 28
#: A row with fewer numbers may be a position or a key, which stands for other data in each pipeline.
_FEWEST_NUMBERS = 3
_numbers: dict[int, int] = {}
_unused = itertools.count()


def _hashed(texts: list[bytes]) -> Array:
    return np.array([hash(text) for text in texts], np.int64).view(np.uint32).reshape(-1, 2)


def _files(columns: Tensors) -> list[Array]:
    """A file that is listed twice is the same example, whatever else its rows say."""
    found = []
    for field in positions.file_fields(columns):
        column = columns[field.tensor][:_MAX_ROWS].numpy()
        found.append(_hashed(list(map(os.path.normpath, column if field.item is None else column[:, field.item]))))
    return found


def _values(columns: Tensors) -> list[Array]:
    """None of them, unless the rows say enough to be examples by themselves."""
    if any(column.dtype == tf.variant or not column.shape.num_elements() for column in columns):
        return []
    width = sum(column.shape.num_elements() // len(column) for column in columns)
    arrays = [np.asarray(column[: min(_MAX_ROWS, max(_MAX_VALUES // width, 1))]) for column in columns]
    texts = [array for array in arrays if array.dtype.kind == "O"]
    numbers = [array for array in arrays if array.dtype.kind != "O"]
    has_prose = any(b" " in text for array in texts for text in array[:16].flat)
    if not all(map(fingerprints.is_numeric, numbers)) or (width < _FEWEST_NUMBERS and not has_prose):
        return []
    return numbers + [_hashed(list(array.flat)).reshape(len(array), -1) for array in texts]


def numbered(stage: int, columns: Tensors) -> RowsNumbered | None:
    files = _files(columns)
    if not (parts := files or _values(columns)):
        return None
    if len(_numbers) > 5 * _MAX_ROWS:
        _numbers.clear()
    keys = fingerprints.of_rows(parts)
    runs: list[list[int]] = []
    for key in keys.tolist():
        if (number := _numbers.get(key)) is None:
            number = _numbers[key] = next(_unused)
        if runs and sum(runs[-1]) == number:
            runs[-1][1] += 1
        else:
            runs.append([number, 1])
    are_distinctive = bool(files) or fingerprints.are_distinctive(parts, keys)
    return RowsNumbered(stage, [(first, count) for first, count in runs], bool(files), are_distinctive)
