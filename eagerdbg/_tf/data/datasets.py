"""Makes a dataset object stand for two pipelines: the one TensorFlow built, and the one that debug mode runs.

The plain one answers for cardinality and options, and goes into SavedModels.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops, optional_ops
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops

from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.streams import Stream

__tracebackhide__ = True

T = TypeVar("T")
Dataset = dataset_ops.DatasetV2


class Twin(Protocol):
    """The debug side of a dataset."""

    #: The variant tensor that TensorFlow built.
    plain: Any

    def runnable(self) -> Any:
        """The variant tensor to run, with the same elements as the plain one."""

    def next(self, pull: Callable[[], list[Any]]) -> list[Any]:
        """Get the flat tensors of one element by calling `pull`."""

    def consume(self, action: Callable[[], T]) -> T:
        """Run an action that goes through the whole dataset."""

    def opened(self, dataset: Any) -> None:
        """An iterator is being made."""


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


def twin_of(dataset: Any) -> Any:
    return vars(dataset).get("_eagerdbg_twin")


def twin_behind(variant: Any) -> Any:
    """The twin that gave out this variant tensor."""
    reference = getattr(variant, "_eagerdbg_twin", None)
    return reference and reference()


def from_variant(variant: Any, spec: Any) -> Any:
    with plain():
        return dataset_ops._VariantDataset(variant, spec)


def stream_of(dataset: Any) -> Stream:
    """The plain side of a dataset."""
    return Stream(dataset._variant_tensor_attr, Codec(dataset.element_spec).flat_specs)


def inputs_of(dataset: Any) -> list[Any]:
    return list(dataset._inputs())


def has_functions(dataset: Any) -> bool:
    return bool(dataset._functions())


class DebugIterator(iterator_ops.OwnedIterator):
    def __init__(self, dataset: Any) -> None:
        self._twin: Twin = twin_of(dataset)
        self._codec = Codec(dataset.element_spec)
        # Asked once: asking makes an object whose __del__ would now and then swallow a Ctrl-C.
        self._async = tf.executing_eagerly() and context.is_async()
        runnable = from_variant(dataset._variant_tensor, dataset.element_spec)
        with plain():
            super().__init__(runnable)

    def _pull(self) -> list[Any]:
        with context.execution_mode(context.SYNC) if self._async else contextlib.nullcontext():
            return gen_dataset_ops.iterator_get_next(
                self._iterator_resource, self._flat_output_types, self._flat_output_shapes
            )

    def _next_internal(self) -> Any:
        if not tf.executing_eagerly():
            return super()._next_internal()
        return self._codec.unpack(self._twin.next(self._pull))

    def get_next_as_optional(self) -> Any:
        if not tf.executing_eagerly():
            return super().get_next_as_optional()
        try:
            variant = tf.raw_ops.OptionalFromValue(components=self._twin.next(self._pull))
        except tf.errors.OutOfRangeError:
            variant = tf.raw_ops.OptionalNone()
        return optional_ops._OptionalImpl(variant, self.element_spec)


def _plainly(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        with plain():
            return getattr(super(_Debugged, self), name)(*args, **kwargs)

    return tf.autograph.experimental.do_not_convert(method)


def _consuming(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        action = functools.partial(getattr(super(_Debugged, self), name), *args, **kwargs)
        return action() if is_plain() else twin_of(self).consume(action)

    return tf.autograph.experimental.do_not_convert(method)


class _Debugged(dataset_ops.DatasetV2):
    """Goes in front of a dataset's own class."""

    __slots__ = ()

    @property
    def _variant_tensor(self) -> Any:
        twin = twin_of(self)
        if is_plain():
            return twin.plain
        variant = twin.runnable()
        variant._eagerdbg_twin = weakref.ref(twin)
        return variant

    def __iter__(self) -> Any:
        if is_plain() or not (tf.executing_eagerly() or tf.inside_function()):
            return super().__iter__()
        twin_of(self).opened(self)
        return DebugIterator(self)

    cardinality, options, fingerprint = _plainly("cardinality"), _plainly("options"), _plainly("fingerprint")
    _trackable_children = _plainly("_trackable_children")
    _trace_variant_creation = _plainly("_trace_variant_creation")
    reduce, get_single_element, save = (
        _consuming("reduce"),
        _consuming("get_single_element"),
        _consuming("save"),
    )


@functools.cache
def _debugged_class(cls: type) -> type:
    return type(cls)(cls.__name__, (_Debugged, cls), {"__module__": cls.__module__, "__slots__": ()})


def adopt(dataset: Any, twin: Twin) -> Any:
    """The class is changed on the object itself, so the dataset stays debugged after the mode is switched off."""
    dataset._eagerdbg_twin = twin
    dataset._variant_tensor_attr = twin.plain
    if not isinstance(dataset, _Debugged):
        dataset.__class__ = _debugged_class(dataset.__class__)
    return dataset
