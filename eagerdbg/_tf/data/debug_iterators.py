"""The iterator of a debugged dataset."""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops, optional_ops
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops

from eagerdbg._tf.data import Dataset, Tensors, Variant, checkpoints, iterator_states
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.plain_pipelines import PlainPipeline
from eagerdbg._tf.data.streams import Stream, as_list
from eagerdbg._tf.ops import pause

__tracebackhide__ = True


class Debugged(Protocol):
    """What an iterator needs of the pipeline that runs in place of TensorFlow's."""

    #: The variant tensor that TensorFlow built.
    plain: Variant

    @property
    def needs_debug_mode(self) -> bool:
        """Whether even the plain pipeline calls into debug mode."""

    def next(self, pull: Callable[[], Tensors], is_plain: bool = False) -> Tensors:
        """Get the flat tensors of one element by calling `pull`, which `is_plain` if it runs TensorFlow's pipeline."""

    def checkpointed(self) -> None:
        """A state is being saved that only debug mode can restore."""

    def went_plain(self) -> None:
        """An iterator runs TensorFlow's pipeline for the sake of a checkpoint."""


class _Pulls:
    """Debug mode's `checkpoints.Runner`. It sees the pulls that Python makes, and not those of a graph."""

    keeps_ours = True

    def __init__(self, debug: Debugged) -> None:
        self._debug = debug
        self.count = 0
        self.last: Tensors | None = None
        self.is_plain = False

    def last_elements(self, pulls: int | None) -> list[Tensors] | None:
        return [self.last] if self.last is not None and pulls == self.count else None

    def went_plain(self) -> None:
        self.is_plain = True
        self._debug.went_plain()


def _pipelines(dataset: Dataset, runnable: Variant) -> tuple[PlainPipeline, Variant]:
    """TensorFlow's pipeline and the counted one of ours, which are made once for a dataset."""
    if "_eagerdbg_pipelines" not in vars(dataset):
        plain = PlainPipeline(dataset)
        dataset._eagerdbg_pipelines = plain, iterator_states.counted(Stream(runnable, plain.stream.specs)).variant
    return dataset._eagerdbg_pipelines


class DebugIterator(checkpoints.PortableIterator):
    def __init__(
        self, dataset: Dataset, debug: Debugged, runnable: Variant, as_dataset: Callable[[Variant], Dataset]
    ) -> None:
        """`as_dataset` gives a plain dataset with the elements of a variant."""
        self._debug = debug
        self._pulls = _Pulls(debug)
        self._codec = Codec(dataset.element_spec)
        # Asked once: asking makes an object whose __del__ would now and then swallow a Ctrl-C.
        self._async = tf.executing_eagerly() and context.is_async()
        self._open(dataset, runnable, as_dataset)
        self._dataset = dataset
        self._shapes = [as_list(shape) for shape in self._flat_output_shapes]
        #: Where `prefetch_to_device` wants the elements. The debug side runs on the host.
        self._device = None
        if tf.executing_eagerly() and debug.plain.device != self._iterator_resource.device:
            self._device = debug.plain.device

    def _open(self, dataset: Dataset, runnable: Variant, as_dataset: Callable[[Variant], Dataset]) -> None:
        if not tf.executing_eagerly() or self._debug.needs_debug_mode:
            iterator_ops.OwnedIterator.__init__(self, as_dataset(runnable))
            return
        with pause.paused():
            plain, ours = _pipelines(dataset, runnable)
            has_to_run_plain = checkpoints.has_to_run_plain(plain)
        if has_to_run_plain:
            iterator_ops.OwnedIterator.__init__(self, as_dataset(self._debug.plain))
            self._pulls.went_plain()
            return
        progress = checkpoints.Progress(plain, ours, self._pulls)
        with progress.opening():
            iterator_ops.OwnedIterator.__init__(self, as_dataset(ours))
        checkpoints.set_progress(self._iterator_resource, progress)

    def _pull(self) -> Tensors:
        self._pulls.count += 1
        with context.execution_mode(context.SYNC) if self._async else contextlib.nullcontext():
            tensors = gen_dataset_ops.iterator_get_next(self._iterator_resource, self._flat_output_types, self._shapes)
        self._pulls.last = tensors
        if self._device is None:
            return tensors
        with tf.device(self._device):
            return [tf.identity(tensor) for tensor in tensors]

    def _serialize_to_tensors(self) -> Any:
        if not self._debug.needs_debug_mode:
            return super()._serialize_to_tensors()
        self._debug.checkpointed()
        return {"_STATE": iterator_states.save(self._iterator_resource)}

    def _save(self) -> Any:
        if self._debug.needs_debug_mode:
            self._debug.checkpointed()
        return super()._save()

    def _next_internal(self) -> Any:
        if not tf.executing_eagerly():
            return super()._next_internal()
        return self._codec.unpack(self._debug.next(self._pull, self._pulls.is_plain))

    def get_next_as_optional(self) -> Any:
        if not tf.executing_eagerly():
            return super().get_next_as_optional()
        try:
            variant = tf.raw_ops.OptionalFromValue(components=self._debug.next(self._pull, self._pulls.is_plain))
        except tf.errors.OutOfRangeError:
            variant = tf.raw_ops.OptionalNone()
        return optional_ops._OptionalImpl(variant, self.element_spec)
