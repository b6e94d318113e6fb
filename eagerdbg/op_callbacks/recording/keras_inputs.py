"""Tells which rows of its arrays, or which item of its PyDataset, Keras has put in a batch.

Keras shuffles and slices them inside a dataset of its own, so a batch is known again by its values.
"""

import functools
import inspect
import mmap
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames, imports
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import names
from eagerdbg._tf.keras import attributes
from eagerdbg._tf.keras import inputs as keras_arguments
from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.recording import fingerprints
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import events, tags
from eagerdbg.trace.records import Array

__tracebackhide__ = True

#: The ops that can hand a batch to the program.
DELIVERIES = frozenset({"IteratorGetNext", "IteratorGetNextSync", "IteratorGetNextAsOptional", "OptionalGetValue"})
_UNOPENED = "_eagerdbg_unopened"
_ITEMS_REMEMBERED = 4096
_NAMES_SHOWN = 4


@dataclass(frozen=True)
class _Part:
    name: str
    #: An array, a tensor, or a DataFrame or a Series.
    given: Any
    array: Array

    def columns_not_finite(self, row: int) -> list[int]:
        if self.array.dtype.kind in "iub":
            return []
        with np.errstate(all="ignore"):
            return np.flatnonzero(~np.isfinite(self.array[row : row + 1].astype(np.float32)))[:_NAMES_SHOWN].tolist()

    def label(self, row: int, columns: list[int]) -> str:
        text = self.name
        if hasattr(self.given, "iloc") and str(index := self.given.index[row]) != str(row):
            text += f" (index {index})"
        if columns and hasattr(self.given, "columns"):
            listed = ", ".join(repr(str(self.given.columns[column])) for column in columns)
            text += f", column{'s' if columns[1:] else ''} {listed}"
        return text


def _leaves(name: str, given: object) -> Iterator[tuple[str, object]]:
    """In the order of `tf.nest.flatten`."""
    if isinstance(given, Mapping):
        for key in sorted(given):
            yield from _leaves(f"{name}[{key!r}]", given[key])
    elif isinstance(given, list | tuple):
        for part in given:
            yield from _leaves(name, part)
    elif given is not None:
        yield name, given


def _parts(named: Mapping[str, object]) -> list[_Part]:
    """The numeric ones; none at all if one is not an array, as a batch's tensors cannot be told apart then."""
    parts = []
    for name, given in named.items():
        for path, leaf in _leaves(name, given):
            if not hasattr(leaf, "__array__"):
                return []
            parts.append(_Part(path, leaf, np.asarray(leaf)))
    return [part for part in parts if fingerprints.is_numeric(part.array)]


class _Arrays:
    def __init__(self, named: Mapping[str, object]) -> None:
        self._named = named

    @functools.cached_property
    def _parts(self) -> list[_Part]:
        return _parts(self._named)

    @functools.cached_property
    def _index(self) -> fingerprints.RowIndex | None:
        arrays = [part.array for part in self._parts]
        return fingerprints.RowIndex(arrays) if fingerprints.have_equal_lengths(arrays) else None

    def split(self, share: float) -> "tuple[_Arrays, _Arrays] | None":
        """As `validation_split` does."""
        if self._index is None or not (cut := int(len(self._index.fingerprints) * (1 - share))) > 0:
            return None
        arrays = [part.array for part in self._parts]
        return _Arrays({"x": [array[:cut] for array in arrays]}), _Arrays({"x": [array[cut:] for array in arrays]})

    def _source(self, row: int, has_twins: bool) -> bytes:
        bad = [part.label(row, columns) for part in self._parts if (columns := part.columns_not_finite(row))]
        label = " and ".join(dict.fromkeys(bad)) or self._whole_label(row)
        return tags.source("row", row, label=f"{label} (or a row equal to it)" if has_twins else label)

    def _whole_label(self, row: int) -> str:
        first = self._parts[0]
        return " and ".join(list(self._named)[:2]) + first.label(row, []).removeprefix(first.name)

    def compared_with(self, validation: "_Arrays") -> events.ValidationRows | None:
        if self._index is None or validation._index is None:
            return None
        trained = self._index.fingerprints
        validated = validation._index.fingerprints
        counts = np.unique(trained, return_counts=True)[1]
        unique = int(np.sum(counts == 1))
        shared = int(np.isin(validated, trained).sum())
        arrays = [part.array for part in self._parts]
        are_distinctive = bool(shared) and fingerprints.are_distinctive(arrays, self._index.of_each_row)
        found = len(trained), unique, len(validated), shared, len(counts), are_distinctive
        return events.ValidationRows(frames.user_line(), *found)

    def tag(self, batch: list[Array]) -> bytes | None:
        # Class weights add a tensor to each batch.
        parts = batch[: len(self._parts)]
        if self._index is None or not fingerprints.have_equal_lengths(parts):
            return None
        found = self._index.find(parts)
        if found is None:
            return None
        row_tags = []
        for equal in found:
            row_tags.append(tags.join(self._source(row, len(equal) > 1) for row in equal[:_NAMES_SHOWN].tolist()))
        return tags.rows(row_tags)


class _Items:
    """The last items that a PyDataset has given."""

    def __init__(self, dataset: Any, patches: Patches) -> None:
        self._dataset = dataset
        # Worker processes that Keras forks write to this memory too.
        self._seen = np.frombuffer(mmap.mmap(-1, _ITEMS_REMEMBERED * 16), np.uint64).reshape(-1, 2)
        code = getattr(inspect.unwrap(type(dataset).__getitem__), "__code__", None)
        self.place = code and (code.co_filename, code.co_firstlineno)
        patches.wrap(type(dataset), "__getitem__", self._get)

    @stream.shielded
    def _remember(self, index: int, item: object) -> None:
        with pause.paused():
            arrays = [part.array for part in _parts({"item": item})]
        if arrays:
            fingerprint = fingerprints.of_batch(arrays)
            self._seen[self._seen[:, 0] == fingerprint] = 0
            self._seen[index % _ITEMS_REMEMBERED] = fingerprint, index

    def _get(self, original: Callable[..., Any], dataset: object, /, *args: Any, **kwargs: Any) -> Any:
        item = original(dataset, *args, **kwargs)
        if dataset is self._dataset and args and isinstance(args[0], int | np.integer) and args[0] >= 0:
            self._remember(int(args[0]), item)
        return item

    def tag(self, batch: list[Array]) -> bytes | None:
        # Class weights add a tensor to each batch.
        for arrays in filter(None, (batch, batch[:-1])):
            for index in self._seen[self._seen[:, 0] == fingerprints.of_batch(arrays), 1].tolist():
                return tags.rows([tags.source("item", index, label=type(self._dataset).__name__)] * len(batch[0]))
        return None


#: Of each call of `fit`, `evaluate` or `predict` that is under way, outermost first.
_inputs: list[_Arrays | _Items] = []


def _take(named: Mapping[str, object], patches: Patches) -> _Arrays | _Items | None:
    named = {name: given for name, given in named.items() if given is not None}
    first = next(iter(named.values()), None)
    if attributes.is_py_dataset(first):
        found: _Arrays | _Items = _Items(first, patches)
    elif named and not isinstance(first, tf.data.Dataset):
        found = _Arrays(named)
    else:
        return None
    _inputs.append(found)
    patches.on_undo(_inputs.remove, found)
    return found


def _numeric(batch: Sequence[TfTensor]) -> list[Array]:
    arrays = (tensors.as_array(tensor) for tensor in batch if tensor.dtype != tf.string)
    return [array for array in arrays if array is not None and fingerprints.is_numeric(array)]


@stream.shielded
def element_of(op: ExecutedOp) -> StageCall | None:
    """For one of the DELIVERIES: the element that it gave, in terms of what Keras was given if that is known."""
    call = op.stage_call
    if not _inputs or not op.outputs or (call is not None and call.stage != tags.OUTPUT):
        return call
    if op.type == "IteratorGetNextAsOptional":
        op.outputs[0].__dict__[_UNOPENED] = True
        return call
    if op.type == "OptionalGetValue" and _UNOPENED not in vars(op.inputs[0]):
        return call
    batch = _numeric(op.outputs)
    for given in _inputs:
        # Keras's dataset over arrays is never in debug mode.
        if (call is None or isinstance(given, _Items)) and (tag := given.tag(batch)):
            for made_by in tags.calls(call.tag) if call else ():
                tag = tags.through_call(tag, made_by)
            file, line = (isinstance(given, _Items) and given.place) or op.location.users_line()
            return StageCall(tags.OUTPUT, "", (file or "", line or 0), call.index if call else None, tag)
    return call


@stream.shielded
def _compare(training: object, validation: object, share: object) -> None:
    if isinstance(training, _Arrays) and validation is None and isinstance(share, float) and 0 < share < 1:
        with pause.paused():
            training, validation = training.split(share) or (None, None)
    if isinstance(training, _Arrays) and isinstance(validation, _Arrays):
        with pause.paused():
            found = training.compared_with(validation)
        if found:
            stream.event(found)


def _around(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = keras_arguments.arguments_of(original, *args, **kwargs)
    with Patches() as patches:
        # Keras may copy one array of weights for each output, and then only the second of these fits a batch.
        if given.get(names.SAMPLE_WEIGHT) is not None:
            _take({name: given.get(name) for name in (*names.INPUTS_AND_TARGETS, names.SAMPLE_WEIGHT)}, patches)
        training = _take({name: given.get(name) for name in names.INPUTS_AND_TARGETS}, patches)
        validation = _take({names.VALIDATION_DATA: given.get(names.VALIDATION_DATA)}, patches)
        _compare(training, validation, given.get(names.VALIDATION_SPLIT))
        return original(*args, **kwargs)


def _wrap_methods(methods: Sequence[str], around: Callable[..., Any], patches: Patches) -> None:
    def wrap_in(module: str) -> None:
        for method in methods:
            patches.wrap(sys.modules[module].Model, method, around)

    for module in keras_arguments.MODULES:
        imports.when_imported(module, functools.partial(wrap_in, module), patches)


#: For a recording.
hooks = SharedPatches(functools.partial(_wrap_methods, keras_arguments.METHODS, _around))
#: The PyDatasets that `fit` is training on, while `training_hooks` are held.
_trained_on: list[_Items] = []


def _follow_items(given: Mapping[str, object], patches: Patches) -> None:
    inputs = given.get(names.INPUTS_AND_TARGETS[0])
    if attributes.is_py_dataset(inputs):
        items = _Items(inputs, patches)
        _trained_on.append(items)
        patches.on_undo(_trained_on.remove, items)


def _around_training(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with Patches() as patches:
        _follow_items(keras_arguments.arguments_of(original, *args, **kwargs), patches)
        return original(*args, **kwargs)


def _install_for_training(patches: Patches) -> None:
    _wrap_methods(keras_arguments.METHODS[:1], _around_training, patches)
    # A callback holds these hooks only once its `fit` is under way.
    _follow_items(keras_arguments.arguments_of_running_fit(), patches)


#: For the guard, which asks `item_of` at a fault.
training_hooks = SharedPatches(_install_for_training)


class Item(NamedTuple):
    tag: bytes
    #: The line of `__getitem__`, if it is known.
    place: tuple[str, int] | None


def item_of(batch: Sequence[TfTensor]) -> Item | None:
    """The item that some tensors are, of a PyDataset that `fit` is training on."""
    for items in _trained_on:
        if tag := items.tag(_numeric(batch)):
            return Item(tag, items.place)
    return None
