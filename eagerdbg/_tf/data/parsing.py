"""Turns a `parse_example_dataset` into the map that does the same."""

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.types import TfTensor

_ARGUMENTS = "dense_defaults dense_keys dense_shapes sparse_keys sparse_types ragged_value_types ragged_split_types"
_KEPT = "input_dataset num_parallel_calls deterministic output_types output_shapes"


def as_map(call: Call) -> Call:
    def parse(records: TfTensor) -> Tensors:
        given = {name: call[name] or [] for name in (*_ARGUMENTS.split(), "ragged_keys")}
        keys = {name: tf.constant(value, tf.string) for name, value in given.items() if name.endswith("_keys")}
        parsed = tf.raw_ops.ParseExampleV2(
            serialized=records, names=[], num_sparse=len(given["sparse_keys"]), **(given | keys)
        )
        sparse = zip(parsed.sparse_indices, parsed.sparse_values, parsed.sparse_shapes, strict=True)
        ragged = zip(parsed.ragged_values, parsed.ragged_row_splits, strict=True)
        values = [
            *parsed.dense_values,
            *(tf.io.serialize_sparse(tf.SparseTensor(*parts), tf.variant) for parts in sparse),
            *(tf.RaggedTensor.from_row_splits(*parts, validate=False)._to_variant() for parts in ragged),
        ]
        by_key = dict(zip([*given["dense_keys"], *given["sparse_keys"], *given["ragged_keys"]], values, strict=True))
        return [by_key[key] for key in sorted(by_key)]

    function = bodies.trace(parse, (tf.TensorSpec([None], tf.string),))
    arguments = {name: call[name] for name in _KEPT.split()}
    arguments |= {"f": function, "other_arguments": function.captured_inputs, "preserve_cardinality": True}
    return Call("ParallelMapDatasetV2", arguments, call.site)
