"""Finds a batch's rows, by their values, in the arrays that the program holds."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor

Array = np.ndarray[Any, Any]
#: An array with the name that the program has for it.
Named = tuple[str, Array]

_PROBES, _MOST_BYTES, _MOST_CANDIDATES = 16, 8 << 30, 4096
_NAMES_SHOWN = 3


def _as_array(value: object) -> Array | None:
    is_table = type(value).__module__.startswith("pandas.") and hasattr(value, "to_numpy")
    if isinstance(value, tensors.EagerTensor):
        value = value.numpy() if value.dtype.is_numeric and "CPU" in value.device else None
    elif not (is_table or isinstance(value, np.ndarray)):
        return None
    array = np.asarray(value)
    return array if array.ndim and array.dtype.kind in "biuf" and array.nbytes < _MOST_BYTES else None


def _arrays_in(names: Mapping[Any, object], inside: str = "") -> Iterator[Named]:
    for name, value in list(names.items()):
        if (array := _as_array(value)) is not None:
            yield inside.format(name) if inside else name, array
        elif not inside and type(value) is dict and len(value) < 1000 and not name.startswith("__"):
            yield from _arrays_in(value, f"{name}[{{!r}}]")
        elif not inside and type(value) in (list, tuple) and len(value) < 16:  # type: ignore[arg-type]
            yield from _arrays_in(dict(enumerate(value)), f"{name}[{{}}]")  # type: ignore[arg-type]
        elif not inside and type(value).__module__ == "__main__":
            yield from _arrays_in(getattr(value, "__dict__", {}), f"{name}.{{}}")


def of_program() -> list[Named]:
    """Those in the user's frames, innermost first."""
    own = [frame for frame in frames.stack_from(sys._getframe()) if frames.is_users_code(frame.f_code.co_filename)]
    scopes = [*(frame.f_locals for frame in own), *(frame.f_globals for frame in own), vars(sys.modules["__main__"])]
    return [each for scope in {id(scope): scope for scope in scopes}.values() for each in _arrays_in(scope)]


def given_to_fit() -> list[Named]:
    """By the user's own names for them, where they have any."""
    for frame in frames.stack_from(sys._getframe()):
        if frame.f_code.co_name == "fit" and frames.owner_of(frame.f_code.co_filename) is frames.Owner.FRAMEWORK:
            given = list(_arrays_in({name: frame.f_locals.get(name) for name in ("x", "y")}))
            names = {id(array): name for name, array in reversed(of_program())} if given else {}
            return [(names.get(id(array), name), array) for name, array in given]
    return []


def _fingerprints(rows: Array, dtype: np.dtype[Any]) -> Array:
    columns = np.unique(np.linspace(0, rows[0].size - 1, _PROBES).astype(int))
    places: tuple[Any, ...] = np.unravel_index(columns, rows.shape[1:]) if rows.ndim > 1 else (None,)
    probes = rows[:, *places]
    with np.errstate(all="ignore"):
        values = np.nan_to_num(probes.astype(dtype).astype(np.float64), nan=-1.5, posinf=-2.5, neginf=-3.5) + 0.0
    weights = np.random.default_rng(0).integers(1, 2**63, len(columns), np.uint64) | np.uint64(1)
    bits = values.view(np.uint64)
    return ((bits ^ (bits >> np.uint64(29))) * weights).sum(axis=1, dtype=np.uint64)


def _matches(batch: Array, array: Array) -> list[set[int]] | None:
    """For each row of the batch, the rows of the array that equal it. None unless each has one."""
    if len(array) <= len(batch) or not batch.size or array[0].size != batch[0].size:
        return None
    batch = batch.reshape(len(batch), *array.shape[1:])
    wanted, all_rows = _fingerprints(batch, batch.dtype), _fingerprints(array, batch.dtype)
    likely, found = np.flatnonzero(np.isin(all_rows, wanted)), []
    for row, fingerprint in zip(batch, wanted, strict=True):
        candidates = likely[all_rows[likely] == fingerprint]
        if row.size > _PROBES:
            if len(candidates) > _MOST_CANDIDATES:
                return None
            with np.errstate(all="ignore"):
                candidates = [at for at in candidates if np.array_equal(array[at].astype(row.dtype), row, True)]
        if not len(candidates):
            return None
        found.append(set(map(int, candidates)))
    return found


def _listed(names: list[str]) -> str:
    if len(names) > _NAMES_SHOWN:
        return f"{names[0]} and {len(names) - 1} more arrays"
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def rows_in(arrays: Sequence[Named], batch: Sequence[TfTensor]) -> tuple[str, list[int | None]] | None:
    """The names of the arrays, and which of their rows each of the batch is; None for a row that they have twice."""
    values = [each.numpy() for each in batch if each.dtype.is_numeric or each.dtype == tf.bool]
    matched: dict[str, Array] = {}
    rows: list[set[int]] = []
    for value in sorted(values, key=lambda each: -each.size):
        for name, array in arrays:
            if all(len(array) == len(other) for other in matched.values()) and (found := _matches(value, array)):
                narrowed = [a & b for a, b in zip(rows, found, strict=True)] if matched else found
                if all(narrowed):
                    matched[name], rows = array, narrowed
                    break
    if all(len(each) > 1 for each in rows):
        return None
    names = [name for name in dict(arrays) if name in matched]
    return _listed(names), [min(each) if len(each) == 1 else None for each in rows]
