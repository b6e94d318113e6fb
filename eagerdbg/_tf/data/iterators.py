"""Tells a listener what happens to iterators: their opening, their errors and their place in a checkpoint."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops, multi_device_iterator_ops
from tensorflow.python.distribute import input_lib
from tensorflow.python.ops import gen_dataset_ops, gen_io_ops
from tensorflow.python.trackable import base

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.data import Dataset, Tensors, Variant, checkpoints, datasets, iterator_states, leftovers
from eagerdbg._tf.data.streams import Stream, type_attrs
from eagerdbg._tf.types import Handle

__tracebackhide__ = True


class Listener(Protocol):
    pulling: dict[int, Handle]
    waited: dict[int, float]

    def iterating(self, dataset: Dataset, whole: Dataset | None = None) -> None:
        """Any dataset is about to get an iterator. It may be one worker's part of the `whole` that was distributed."""

    def opening(self, variant: Variant, iterator: Handle) -> contextlib.AbstractContextManager[Variant]:
        """Around the opening of an iterator. Gives the variant that it is to run, in place of the one given."""

    def failed(self, iterator: Handle, error: Exception) -> bool:
        """An error is coming out of an iterator that Python pulls. True pulls again, in place of raising it."""

    def tracked(self, iterator: Handle) -> None:
        """An iterator has become part of something that a checkpoint can save."""


def note_of(iterator: Handle) -> Any:
    return getattr(iterator, "_eagerdbg_note", None)


def set_note(iterator: Handle, note: object) -> None:
    iterator._eagerdbg_note = note


def is_of_a_replica(iterator: Handle) -> bool:
    """Such a one only fetches its share from the iterator that runs the pipeline."""
    return hasattr(iterator, "_eagerdbg_is_of_a_replica")


def with_options(stream: Stream, options: tf.data.Options) -> Stream:
    return iterator_states.with_options(stream, options._to_proto().SerializeToString())


def with_prefetch(stream: Stream) -> Stream:
    """The prefetch that tf.data adds to a pipeline that ends in none."""
    size = tf.constant(tf.data.AUTOTUNE, tf.int64)
    types = type_attrs(stream.specs)
    variant = tf.raw_ops.PrefetchDataset(input_dataset=stream.variant, buffer_size=size, legacy_autotune=False, **types)
    return Stream(variant, stream.specs)


def open_stream(stream: Stream) -> Callable[[], Tensors]:
    """A function that gives the next element. The pipeline is as parallel as its own options say."""
    options = tf.data.Options()
    types = type_attrs(stream.specs)
    options.experimental_optimization.inject_prefetch = False
    iterator = tf.raw_ops.AnonymousIteratorV3(**types)
    tf.raw_ops.MakeIterator(dataset=with_options(stream, options).variant, iterator=iterator)
    return lambda: tf.raw_ops.IteratorGetNext(iterator=iterator, **types)


def options_of(variant: Variant) -> tf.data.Options:
    return datasets.DatasetV2._options_tensor_to_options(tf.raw_ops.GetOptions(input_dataset=variant))


def when_no_file_matches(patches: Patches, instead: Callable[[str], list[str]]) -> None:
    """Have `list_files` give `instead(pattern)` where it would find nothing."""

    def match(original: Any, pattern: Any, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            return original(pattern, *args, **kwargs)
        with contextlib.suppress(tf.errors.NotFoundError):
            if len(found := original(pattern, *args, **kwargs)):
                return found
        patterns = map(os.fsdecode, tf.reshape(pattern, [-1]).numpy())
        return tf.constant([name for each in patterns for name in instead(each)], tf.string)

    patches.wrap(gen_io_ops, "matching_files", match)


def watch_reading(
    patches: Patches, opened: Callable[[Dataset], None], pulling: Callable[[], contextlib.AbstractContextManager[None]]
) -> None:
    """Call `opened` with each dataset that is about to be read, and have `pulling` around each wait for elements."""

    def iterate(original: Any, dataset: Dataset) -> Any:
        opened(dataset)
        return original(dataset)

    def pull(original: Any, *args: Any, **kwargs: Any) -> Any:
        with pulling():
            return original(*args, **kwargs)

    def reduce(original: Any, dataset: Dataset, *args: Any, **kwargs: Any) -> Any:
        opened(dataset)
        return pull(original, dataset, *args, **kwargs)

    patches.wrap(datasets.DatasetV2, "__iter__", iterate)
    patches.wrap(datasets.DatasetV2, "reduce", reduce)
    patches.wrap(iterator_ops.OwnedIterator, "_next_internal", pull)
    patches.wrap(iterator_ops.OwnedIterator, "get_next_as_optional", pull)


def before_next(patches: Patches, ask: Callable[[object], None]) -> None:
    """Call `ask` with an iterator whenever Python wants its next element."""

    def next_element(original: Any, iterator: object) -> Any:
        ask(iterator)
        return original(iterator)

    for kind in iterator_ops.OwnedIterator, input_lib.DistributedIteratorBase:
        patches.wrap(kind, "__next__", next_element)


def install(patches: Patches, listener: Listener) -> None:
    def iterate(original: Any, dataset: Dataset) -> Any:
        listener.iterating(dataset)
        iterator = original(dataset)
        if type(iterator) is iterator_ops.OwnedIterator and checkpoints.progress_of(iterator._iterator_resource):
            iterator.__class__ = checkpoints.PortableIterator
        return iterator

    def distribute(original: Any, distributed: Any) -> Any:
        for dataset in getattr(distributed, "_cloned_datasets", None) or ():
            listener.iterating(dataset, getattr(distributed, "_original_dataset", None))
        return original(distributed)

    def share_out(original: Any, whole: Any, *args: Any, **kwargs: Any) -> None:
        original(whole, *args, **kwargs)
        for iterator in whole._device_iterators:
            iterator._iterator_resource._eagerdbg_is_of_a_replica = True

    def open_iterator(original: Any, variant: Variant, iterator: Handle, *args: Any, **kwargs: Any) -> Any:
        with listener.opening(variant, iterator) as runnable:
            return original(runnable, iterator, *args, **kwargs)

    def open_single(original: Any, variant: Variant, iterator: Handle, *args: Any, **kwargs: Any) -> Any:
        leftovers.note_opened(iterator, variant)
        return open_iterator(original, variant, iterator, *args, **kwargs)

    def pull(original: Any, iterator: Any, *args: Any, **kwargs: Any) -> Any:
        thread = threading.get_ident()
        while True:
            listener.pulling[thread] = iterator._iterator_resource
            started = time.monotonic()
            try:
                try:
                    return original(iterator, *args, **kwargs)
                finally:
                    listener.pulling.pop(thread, None)
                    listener.waited[thread] += time.monotonic() - started
            except messages.OP_ERRORS as error:
                is_end = isinstance(error, tf.errors.OutOfRangeError)
                if is_end or not listener.failed(iterator._iterator_resource, error):
                    raise

    def track(original: Any, owner: Any, trackable: Any, *args: Any, **kwargs: Any) -> Any:
        iterator = trackable._iterator if isinstance(trackable, dataset_ops.NumpyIterator) else trackable
        if isinstance(iterator, iterator_ops.OwnedIterator):
            listener.tracked(iterator._iterator_resource)
        return original(owner, trackable, *args, **kwargs)

    patches.wrap(datasets.DatasetV2, "__iter__", iterate)
    patches.wrap(input_lib.DistributedDataset, "__iter__", distribute)
    patches.wrap(multi_device_iterator_ops.OwnedMultiDeviceIterator, "__init__", share_out)
    patches.wrap(gen_dataset_ops, "make_iterator", open_single)
    patches.wrap(gen_dataset_ops, "multi_device_iterator_init", open_iterator)
    patches.wrap(iterator_ops.OwnedIterator, "_next_internal", pull)
    patches.wrap(iterator_ops.OwnedIterator, "get_next_as_optional", pull)
    patches.wrap(base.Trackable, "_track_trackable", track)
