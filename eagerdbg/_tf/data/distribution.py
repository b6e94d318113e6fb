"""Keeps a debugged dataset in this process, on the iterating thread, where TensorFlow would move it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.experimental.ops import data_service_ops, distribute
from tensorflow.python.data.ops import multi_device_iterator_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Dataset, datasets


def _replicate(original: Any, dataset: Dataset, devices: Any) -> Any:
    if datasets.debug_side(dataset) is not None and len(devices) == 1:
        here = tf.DeviceSpec.from_string(datasets.debug_side(dataset).plain.device)
        there = tf.DeviceSpec.from_string(devices[0])
        if there.job is None or (there.job, there.task) == (here.job, here.task):
            return {devices[0]: dataset}
    return _plainly(original, dataset, devices)


def _plainly(original: Any, *args: Any, **kwargs: Any) -> Any:
    with datasets.plain():
        return original(*args, **kwargs)


def _in_turn(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    """A graph cannot tell that the devices share one iterator, so their turns have to be spelled out."""
    if tf.executing_eagerly() or args or kwargs:
        return original(self, *args, **kwargs)
    graph = tf.compat.v1.get_default_graph()
    results = []
    for device, iterator in zip(self._devices, self._device_iterators, strict=True):
        earlier = [tensor for tensor in vars(self).get("_eagerdbg_last", ()) if tensor.graph is graph]
        with tf.device(device), tf.control_dependencies(earlier):
            results.append(getattr(iterator, original.__name__)())
        self._eagerdbg_last = [t for t in tf.nest.flatten(results[-1], expand_composites=True) if t is not None]
    return results


def keep_strategies_local(patches: Patches, iterating_plain: Callable[[Any], None]) -> None:
    def per_device(
        original: Any, self: Any, dataset: Dataset = None, devices: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if dataset is None or datasets.debug_side(dataset) is None:
            if dataset is not None:
                iterating_plain(dataset)
            return _plainly(original, self, dataset, devices, *args, **kwargs)
        # The stock iterator deals elements out in turn from a background thread. Sharing one does the same in order.
        iterator = iter(dataset)
        components = [iterator._iterator_resource, *[iterator] * len(devices)]
        original(self, None, devices, *args, **kwargs, components=components, element_spec=dataset.element_spec)

    patches.wrap(multi_device_iterator_ops.OwnedMultiDeviceIterator, "__init__", per_device)
    patches.wrap(multi_device_iterator_ops.OwnedMultiDeviceIterator, "get_next", _in_turn)
    patches.wrap(multi_device_iterator_ops.OwnedMultiDeviceIterator, "get_next_as_optional", _in_turn)
    patches.wrap(distribute, "replicate", _replicate)
    patches.wrap(distribute, "compute_batch_size", _plainly)


def keep_service_local(patches: Patches, debugging: Callable[[], bool], tell: Callable[[], None]) -> None:
    """`tell()` is called whenever a tf.data service stage is left out."""
    registered: dict[str, Any] = {}

    def key(dataset_id: Any) -> str:
        return tf.compat.as_str_any(tf.get_static_value(dataset_id))

    def distribute_locally(original: Any, *args: Any, **kwargs: Any) -> Any:
        remote = original(*args, **kwargs)

        def apply(dataset: Dataset) -> Any:
            if not debugging():
                return remote(dataset)
            tell()
            return dataset.with_options(tf.data.Options())

        return apply

    def register(original: Any, service: Any, dataset: Dataset, *args: Any, **kwargs: Any) -> Any:
        dataset_id = _plainly(original, service, dataset, *args, **kwargs)
        registered[key(dataset_id)] = dataset
        return dataset_id

    def from_id(original: Any, processing_mode: Any, service: Any, dataset_id: Any, *args: Any, **kwargs: Any) -> Any:
        if debugging() and key(dataset_id) in registered:
            tell()
            return registered[key(dataset_id)]
        return original(processing_mode, service, dataset_id, *args, **kwargs)

    patches.wrap(data_service_ops, "_distribute", distribute_locally)
    patches.wrap(data_service_ops, "_register_dataset", register)
    patches.wrap(data_service_ops, "_from_dataset_id", from_id)
