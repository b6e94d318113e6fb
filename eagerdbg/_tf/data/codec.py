"""Converts between an element and the flat tensors that tf.data's kernels carry for it."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import nest, structure
from tensorflow.python.ops import script_ops
from tensorflow.python.util import variable_utils

from eagerdbg._tf.data import Dataset, Spec, Tensors, tensor_arrays
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.ops.tensors import EagerTensor, dtype_number, shape_of
from eagerdbg._tf.types import TfDType, TfTensor
from eagerdbg.errors import OutputSpecError

#: tf.data's own nest, in which a list is a leaf.
flatten, map_structure = nest.flatten, nest.map_structure
normalize = structure.normalize_element
spec_of = structure.type_spec_from_value


def as_returned(result: Any) -> Any:
    """What tf.data makes of a function's return value before it takes it apart."""
    result = variable_utils.convert_variables_to_tensors(result)
    return tuple(result) if isinstance(result, list) else result


def without_sizes(spec: Spec) -> Spec:
    """A spec that keeps only ranks, which is as much as one example can tell."""

    def relax(leaf: Any) -> Any:
        if isinstance(leaf, tf.data.DatasetSpec):
            return tf.data.DatasetSpec(without_sizes(leaf.element_spec))
        if not isinstance(leaf, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
            return leaf
        shape = None if leaf.shape.rank is None else [None] * leaf.shape.rank
        if isinstance(leaf, tf.RaggedTensorSpec):
            return tf.RaggedTensorSpec(shape, leaf.dtype, leaf.ragged_rank, leaf.row_splits_dtype)
        return type(leaf)(shape, leaf.dtype)

    return nest.map_structure(relax, spec)


def row_by_row_specs(spec: Spec) -> tuple[Any, ...]:
    """The flat specs of a batch whose sparse and ragged parts are encoded one row at a time."""
    rows = structure.get_flat_tensor_specs(nest.map_structure(lambda leaf: leaf._unbatch(), spec))
    return tuple(row._batch(None) for row in rows)


def describe(spec: Spec) -> str:
    """An element spec in brief, such as `(float32[32, None], int32[32])`."""
    if isinstance(spec, dict):
        return "{" + ", ".join(f"{key}: {describe(value)}" for key, value in spec.items()) + "}"
    if isinstance(spec, tuple):
        return "(" + ", ".join(map(describe, spec)) + ")"
    if isinstance(spec, tf.data.DatasetSpec):
        return f"Dataset<{describe(spec.element_spec)}>"
    kind = type(spec).__name__.removesuffix("Spec").removesuffix("Tensor")
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        return kind
    shape = "[...]" if spec.shape.rank is None else spec.shape.as_list()
    return f"{kind.lower()} {spec.dtype.name}{shape}".lstrip()


def keys_of(spec: Spec, key: str | None = None) -> list[str | None]:
    """For each part of an element, in the order of its tensors: its key, if it is in a dict."""
    if isinstance(spec, dict):
        return [found for name in sorted(spec) for found in keys_of(spec[name], str(name))]
    if isinstance(spec, tuple):
        return [found for part in spec for found in keys_of(part, key)]
    return [key]


def _is_number(dtype: TfDType) -> bool:
    return dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool


def _cast(value: Any, dtype: TfDType) -> Any:
    """The value in another dtype, unless that would do more than round a float."""
    if not _is_number(dtype):
        return value
    cast = tf.cast(value, dtype)
    if dtype.is_complex or (dtype.is_floating and not value.dtype.is_complex) or not isinstance(value, tf.Tensor):
        return cast
    return cast if tf.reduce_all(tf.cast(cast, value.dtype) == value) else value


class _Leaf:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.dense = isinstance(spec, tf.TensorSpec)
        if self.dense:
            self._dtype = spec.dtype.as_datatype_enum
            self._shape = None if spec.shape.rank is None else tuple(spec.shape.as_list())

    def _fits(self, shape: tuple[int, ...]) -> bool:
        wanted = self._shape
        if wanted is None or wanted == shape:
            return True
        return len(wanted) == len(shape) and all(w in (None, s) for w, s in zip(wanted, shape, strict=True))

    def _converted(self, value: Any, lenient: bool) -> Any:
        spec = self.spec
        if isinstance(value, tf.TensorArray) and not self.dense:
            return value
        if self.dense and lenient and not isinstance(value, tf.__internal__.CompositeTensor):
            value = script_ops.FuncRegistry._convert(value, spec.dtype.as_numpy_dtype)
        if self.dense:
            value = tf.convert_to_tensor(value, dtype_hint=spec.dtype)
        elif lenient:
            value = structure.normalize_element(value, spec)
        if isinstance(spec, tf.RaggedTensorSpec) and isinstance(value, tf.RaggedTensor):
            value = value.with_row_splits_dtype(spec.row_splits_dtype)
        # Python and NumPy numbers come out in other dtypes than the tensors that they were while tracing.
        dtype = getattr(value, "dtype", None)
        if isinstance(dtype, tf.DType) and dtype != getattr(spec, "dtype", dtype) and _is_number(dtype):
            value = _cast(value, spec.dtype)
        return value

    def tensors(self, value: Any, lenient: bool) -> Tensors:
        if not (self.dense and type(value) is EagerTensor and dtype_number(value) == self._dtype):
            value = self._converted(value, lenient)
        if self.dense:
            if dtype_number(value) == self._dtype and self._fits(shape_of(value)):
                return [value]
        elif isinstance(self.spec, tf.data.DatasetSpec):
            # Built from real values, an inner dataset has a more exact spec than the traced one.
            if isinstance(value, tf.__internal__.CompositeTensor):
                return self.spec._to_tensor_list(value)
        elif isinstance(self.spec, tf.TensorArraySpec):
            if isinstance(value, tf.TensorArray):
                return [tensor_arrays.as_tensor(value)]
        elif self.spec.is_compatible_with(spec_of(value)):
            return self.spec._to_tensor_list(value)
        raise ValueError(f"got {describe(spec_of(value))}")


class Codec:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.flat_specs = tuple(structure.get_flat_tensor_specs(spec))
        self._leaves = [_Leaf(leaf) for leaf in nest.flatten(spec)]
        self._dense = all(leaf.dense for leaf in self._leaves)
        self._single = isinstance(spec, tf.TensorSpec)
        #: Whether `from_generator` casts such elements with NumPy. It converts the others, which is stricter.
        self._through_numpy = self._dense and not (self._single and spec.shape.rank is None)
        self._plain_tuple = type(spec) is tuple and all(isinstance(part, tf.TensorSpec) for part in spec)

    def unpack(self, tensors: Sequence[TfTensor]) -> Any:
        if self._single:
            return tensors[0]
        if self._plain_tuple:
            return tuple(tensors)
        if self._dense:
            return nest.pack_sequence_as(self.spec, list(tensors))
        return structure.from_compatible_tensor_list(self.spec, list(tensors))

    def arguments(self, tensors: Sequence[TfTensor]) -> tuple[Any, ...]:
        """As tf.data passes an element to a function: a plain tuple is spread out."""
        element = self.unpack(tensors)
        return element if type(element) is tuple else (element,)

    def _parts(self, value: Any) -> list[Any]:
        try:
            return nest.flatten_up_to(self.spec, value)
        except TypeError:
            # Unlike `flatten`, it does not know classes that have a `__tf_flatten__`.
            nest.assert_same_structure(self.spec, value)
            return nest.flatten(value)

    def pack(self, value: Any, lenient: bool = False) -> Tensors:
        """Flatten an eager value. `lenient` converts as `from_generator` does."""
        try:
            if self._single and type(value) is EagerTensor and not lenient:
                return self._leaves[0].tensors(value, lenient)
            if lenient and not self._through_numpy:
                value = structure.normalize_element(value, self.spec)
            value = tuple(value) if isinstance(value, list) and not lenient else value
            plain = self._plain_tuple and type(value) is tuple and len(value) == len(self._leaves)
            parts = value if plain else self._parts(value)
            return [t for leaf, part in zip(self._leaves, parts, strict=True) for t in leaf.tensors(part, lenient)]
        except (TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0][:300]
            raise OutputSpecError(f"the result does not fit the stage's spec {describe(self.spec)}: {reason}") from None

    def pack_symbolic(self, value: Any) -> Tensors:
        return structure.to_tensor_list(self.spec, value)


def stream_of(dataset: Dataset) -> Stream:
    """The plain side of a dataset."""
    return Stream(dataset._variant_tensor_attr, Codec(dataset.element_spec).flat_specs)
