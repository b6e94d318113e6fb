"""Makes a dataset object stand for two pipelines: the one TensorFlow built, and the one that debug mode runs.

The plain one answers for cardinality and options, and goes into SavedModels.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias, TypeVar

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.ops import gen_experimental_dataset_ops
from tensorflow.python.saved_model import save_context

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Dataset, Spec, Variant, options
from eagerdbg._tf.data.debug_iterators import Debugged, DebugIterator

__tracebackhide__ = True

T = TypeVar("T")
DatasetV2: TypeAlias = dataset_ops.DatasetV2


class DebugSide(Debugged, Protocol):
    """The pipeline that runs in place of the one that TensorFlow built."""

    @property
    def runnable(self) -> Variant:
        """The variant tensor to run, with the same elements as the plain one."""

    def consume(self, action: Callable[[], T]) -> T:
        """Run an action that goes through the whole dataset."""

    def opened(self, dataset: Dataset) -> None:
        """An iterator is being made."""

    def serialized(self) -> None:
        """The plain pipeline is being written out as a graph, in place of this one."""


class _Thread(threading.local):
    plain = False


_thread = _Thread()


def is_plain() -> bool:
    return _thread.plain


@contextlib.contextmanager
def plain(on: bool = True) -> Iterator[None]:
    """In here, this thread builds and reads datasets as if debug mode did not exist."""
    before, _thread.plain = _thread.plain, on
    try:
        yield
    finally:
        _thread.plain = before


def debug_side(dataset: Dataset) -> Any:
    return vars(dataset).get("_eagerdbg_debug")


def debug_side_behind(variant: Variant) -> Any:
    """The debug side that gave out this variant tensor."""
    reference = getattr(variant, "_eagerdbg_debug", None)
    return reference and reference()


def plain_variant(variant: Variant) -> Variant:
    """For a variant tensor that a debug side gave out, even one that is gone, the one that TensorFlow built."""
    return getattr(variant, "_eagerdbg_plain", variant)


def options_of(dataset: Dataset) -> tf.data.Options:
    """As far as they are known. In a graph, those are the ones that were set from Python."""
    if tf.is_symbolic_tensor(dataset._variant_tensor_attr):
        return dataset._options_attr
    with tf.init_scope(), plain():
        return options.of_user(DatasetV2.options(dataset), dataset._options_attr)


def from_variant(variant: Variant, spec: Spec) -> Dataset:
    with plain():
        return dataset_ops._VariantDataset(variant, spec)


def folder_loaded(variant: Variant) -> str | None:
    """For the variant of a `Dataset.load`, its path."""
    return getattr(variant, "_eagerdbg_folder", None)


def with_batched_encoding(dataset: Dataset) -> Dataset:
    """The dataset with its sparse and ragged parts encoded row by row, as kernels that split batches need."""
    dense = all(isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(dataset.element_spec))
    return dataset if dense else dataset_ops.normalize_to_dense(dataset)


def inputs_of(dataset: Dataset) -> list[Dataset]:
    return list(dataset._inputs())


def _override(name: str, consumes: bool = False) -> Callable[..., Any]:
    """A method that is about the plain pipeline, unless it `consumes` the elements."""

    def method(self: Dataset, *args: Any, **kwargs: Any) -> Any:
        action = functools.partial(getattr(super(_Debugged, self), name), *args, **kwargs)
        if consumes and not is_plain():
            return debug_side(self).consume(action)
        with plain():
            return action()

    return tf.autograph.experimental.do_not_convert(method)


class _Debugged(dataset_ops.DatasetV2):
    """Goes in front of a dataset's own class."""

    __slots__ = ()

    @property
    def _variant_tensor(self) -> Variant:
        debug = debug_side(self)
        if is_plain() or save_context.in_save_context():
            return debug.plain
        variant = debug.runnable
        variant._eagerdbg_debug = weakref.ref(debug)
        if variant is not debug.plain:
            variant._eagerdbg_plain = debug.plain
        return variant

    def __iter__(self) -> Any:
        if is_plain() or save_context.in_save_context() or not (tf.executing_eagerly() or tf.inside_function()):
            return super().__iter__()
        debug_side(self).opened(self)
        runnable = self._variant_tensor
        with plain():
            return DebugIterator(
                self, debug_side(self), runnable, functools.partial(from_variant, spec=self.element_spec)
            )

    def _options_of_user(self) -> tf.data.Options:
        with plain():
            return options.of_user(super().options(), self._options_attr)

    def _as_serialized_graph(self, *args: Any, **kwargs: Any) -> Any:
        if not is_plain():
            debug_side(self).serialized()
        with plain():
            return super()._as_serialized_graph(*args, **kwargs)

    def save(self, path: Any, compression: Any = None, shard_func: Any = None, checkpoint_args: Any = None) -> Any:
        action = functools.partial(super().save, path, compression, shard_func, checkpoint_args)
        if not checkpoint_args and not is_plain():
            return debug_side(self).consume(action)
        if not is_plain():
            # The stage that writes the files is in the checkpoint, and cannot be run a second time.
            debug_side(self).went_plain()
        with plain():
            return action()

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        with plain():
            children = super()._trackable_children(*args, **kwargs)
        tracker = children.get("_variant_tracker")
        runnable = vars(debug_side(self)).get("runnable")
        if tracker is not None and runnable is not None:
            # A tf.function that was traced earlier has captured the debug side. It is saved with the plain one.
            children["_debug_variant_tracker"] = dataset_ops._VariantTracker(runnable, tracker._create_resource)
        return children

    options = tf.autograph.experimental.do_not_convert(_options_of_user)
    cardinality = _override("cardinality")
    fingerprint = _override("fingerprint")
    _trace_variant_creation = _override("_trace_variant_creation")
    reduce = _override("reduce", consumes=True)
    get_single_element = _override("get_single_element", consumes=True)


@functools.cache
def _debugged_class(cls: type) -> type:
    return type(cls)(cls.__name__, (_Debugged, cls), {"__module__": cls.__module__, "__slots__": ()})


def adopt(dataset: Dataset, debug: DebugSide) -> Dataset:
    """The class is changed on the object itself, so the dataset stays debugged after the mode is switched off."""
    dataset._eagerdbg_debug = debug
    if type(dataset).__name__ == "_LoadDataset" and isinstance(dataset._path, str):
        debug.plain._eagerdbg_folder = dataset._path
    dataset._variant_tensor_attr = debug.plain
    if not isinstance(dataset, _Debugged):
        dataset.__class__ = _debugged_class(dataset.__class__)
    return dataset


def watch_plain_iteration(patches: Patches, iterating: Callable[[Any], None]) -> None:
    """Call `iterating(dataset)` when a dataset that has no debug side is iterated."""

    def iterate(original: Any, dataset: Dataset) -> Any:
        if not is_plain():
            iterating(dataset)
        return original(dataset)

    patches.wrap(dataset_ops.DatasetV2, "__iter__", iterate)


def build_unique_on_both_sides(patches: Patches) -> None:
    """Debug mode has no rule for `unique`, whose plain side would otherwise be built on the debug side of its input."""

    def unique(original: Any, source: Variant, *args: Any, **kwargs: Any) -> Variant:
        variant = original(source, *args, **kwargs)
        if plain_variant(source) is not source:
            variant._eagerdbg_plain = original(plain_variant(source), *args, **kwargs)
        return variant

    patches.wrap(gen_experimental_dataset_ops, "unique_dataset", unique)


def index_plainly(patches: Patches, indexing: Callable[[Any], None]) -> None:
    """Give `tf.data.experimental.at` the plain side of a dataset, and call `indexing` with its debug side."""

    def at(original: Any, variant: Variant, *args: Any, **kwargs: Any) -> Any:
        if (debug := debug_side_behind(variant)) is not None:
            indexing(debug)
            variant = debug.plain
        return original(variant, *args, **kwargs)

    patches.wrap(gen_experimental_dataset_ops, "get_element_at_index", at)
