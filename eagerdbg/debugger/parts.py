"""Takes a value of the program apart into arrays that can be shown."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import tensors
from eagerdbg.trace.records import Array, Tensor
from eagerdbg.views import summary
from eagerdbg.views.output import NAME, Styled

_MAX_DEPTH = 8
_COMPONENTS = {
    tf.RaggedTensor: ("flat_values",),
    tf.SparseTensor: ("indices", "values"),
    tf.IndexedSlices: ("indices", "values"),
    tf.distribute.DistributedValues: ("values",),
}


class Part(NamedTuple):
    #: An expression for it, such as `batch[0]['image']`.
    path: str
    dtype: str
    value: Array

    def line(self) -> list[str | Styled]:
        return [Styled(self.path, NAME), "  ", *summary.array_line(self.dtype, self.value)]


def is_tensor_like(value: object) -> bool:
    return isinstance(value, (tf.Tensor, tf.Variable, np.ndarray, np.generic, *_COMPONENTS))


def parts_of(value: Any, path: str, depth: int = 0) -> Iterator[Part]:
    """Whatever holds no array is left out."""
    inner: list[tuple[str, Any]] = []
    components = next((names for kind, names in _COMPONENTS.items() if isinstance(value, kind)), ())
    if isinstance(value, Tensor):
        if value.has_value:
            yield Part(path, value.dtype, value.value())
    elif components and not isinstance(value, tf.Variable):
        inner = [(f"{path}.{name}", getattr(value, name)) for name in components]
    elif hasattr(type(value), "__tf_tensor__") or isinstance(value, tf.Variable):
        tensor = tf.convert_to_tensor(value)
        if not tensors.is_symbolic(tensor) and (array := tensors.as_array(tensor)) is not None:
            yield Part(path, tensor.dtype.name, array)
    elif isinstance(value, np.ndarray | np.generic | int | float | complex):
        array = np.asarray(value)
        is_number = array.dtype.kind in "biufc" or array.dtype.isbuiltin == 2
        yield Part(path, array.dtype.name, array if is_number else array.astype(object))
    elif isinstance(value, Mapping):
        inner = [(f"{path}[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        inner = [(f"{path}[{number}]", item) for number, item in enumerate(value)]
    if depth < _MAX_DEPTH:
        for inner_path, item in inner:
            yield from parts_of(item, inner_path, depth + 1)
