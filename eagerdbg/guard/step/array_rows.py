"""Finds a batch's rows, by their values, in the arrays that the program holds."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._tf.keras import inputs as keras_arguments
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks.recording.fingerprints import RowIndex
from eagerdbg.trace.records import Source

Array = np.ndarray[Any, Any]
#: An array with the name that the program has for it.
Named = tuple[str, Array]

_MOST_BYTES = 8 << 30
#: How many values of each row are looked at first, and how many in all of the rows that are then left.
_PROBES = 16
_MOST_VALUES = 1 << 28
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
    found: list[Named] = []
    for scope in {id(scope): scope for scope in scopes}.values():
        found += _arrays_in(scope)
    return found


def given_to_fit() -> list[Named]:
    """By the user's own names for them, where they have any."""
    given = list(_arrays_in(keras_arguments.arguments_of_running_fit()))
    names = {id(array): name for name, array in reversed(of_program())} if given else {}
    return [(names.get(id(array), name), array) for name, array in given]


def _probes(rows: Array) -> Array:
    """A few values of each row."""
    if rows.ndim == 1:
        return rows
    columns = np.unique(np.linspace(0, rows[0].size - 1, _PROBES).astype(int))
    places: tuple[Any, ...] = np.unravel_index(columns, rows.shape[1:])
    return rows[:, *places]


@np.errstate(all="ignore")
def _matches(batch: Array, array: Array) -> list[set[int]] | None:
    """For each row of the batch, the rows of the array that equal it. None unless each has one."""
    if len(array) <= len(batch) or not batch.size or array[0].size != batch[0].size:
        return None
    batch = batch.reshape(len(batch), *array.shape[1:])
    # The array may be large, and have nothing to do with the batch.
    alike = RowIndex([_probes(array).astype(batch.dtype)]).find([_probes(batch)])
    if alike is None:
        return None
    candidates = np.unique(np.concatenate(alike))
    if len(candidates) * batch[0].size > _MOST_VALUES:
        return None
    equal = RowIndex([array[candidates].astype(batch.dtype)]).find([batch])
    if equal is None:
        return None
    return [set(candidates[rows].tolist()) for rows in equal]


def _listed(names: list[str]) -> str:
    if len(names) > _NAMES_SHOWN:
        return f"{names[0]} and {len(names) - 1} more arrays"
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


class FoundRows(NamedTuple):
    #: The names of the arrays, as a source has them.
    label: str
    #: Which of their rows each of the batch is; None for a row that they have twice.
    rows: list[int | None]
    #: For each tensor that was found, by its identity, the name of its array.
    names: dict[int, str]


def rows_in(arrays: Sequence[Named], batch: Sequence[TfTensor]) -> FoundRows | None:
    numbers = [part for part in batch if part.dtype.is_floating or part.dtype.is_integer or part.dtype.is_bool]
    matched: dict[str, Array] = {}
    names: dict[int, str] = {}
    rows: list[set[int]] = []
    for part in sorted(numbers, key=lambda part: -part.shape.num_elements()):
        for name, array in arrays:
            fits = all(len(array) == len(other) for other in matched.values())
            if fits and (found := _matches(part.numpy(), array)):
                narrowed = [a & b for a, b in zip(rows, found, strict=True)] if matched else found
                if all(narrowed):
                    matched[name] = array
                    names[id(part)] = name
                    rows = narrowed
                    break
    if all(len(equal) > 1 for equal in rows):
        return None
    label = _listed([name for name in dict(arrays) if name in matched])
    return FoundRows(label, [min(equal) if len(equal) == 1 else None for equal in rows], names)


def _with_repairs(part: TfTensor, rows: list[int], arrays: Sequence[Named]) -> TfTensor | None:
    """The same rows of the array that has most of its values, unless one has them all."""
    old = part.numpy()
    fitting = (array for _, array in arrays if len(array) > max(rows) and array[0].size == old[0].size)
    with np.errstate(all="ignore"):
        candidates = [array[rows].astype(old.dtype).reshape(old.shape) for array in fitting]
    shares = [np.isclose(old, new, rtol=0, atol=0, equal_nan=True).mean() for new in candidates]
    return tf.constant(candidates[np.argmax(shares)]) if 0.5 <= max(shares, default=0) < 1 else None


def repaired(batch: Sequence[TfTensor], sources: Sequence[Sequence[Source]]) -> dict[int, TfTensor]:
    """By their identities, the tensors whose rows the arrays now have otherwise. `sources` are those of each row."""
    rows = [own[0].index or 0 for own in sources if len(own) == 1 and own[0].kind == "row"]
    if not rows or len(rows) < len(sources):
        return {}
    arrays = of_program()
    parts = [part for part in batch if part.dtype.is_numeric and part.shape[:1] == [len(rows)]]
    return {id(part): new for part in parts if (new := _with_repairs(part, rows, arrays)) is not None}
