"""Whether a traced function keeps the rows of a batch in place, and so their sources."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors, graphs
from eagerdbg._tf.types import ConcreteFunction, Operation, TfTensor
from eagerdbg.graphs import row_ops

# For these, what the second input has to say of the first axis to leave it alone.
_NEUTRAL = {"MirrorPad": [0, 0], "Pad": [0, 0], "PadV2": [0, 0], "Tile": 1, "Transpose": 0}
# These lay flat values out in rows again. Which of their inputs are the values, the partition, and padding or weights.
_REJOINS: dict[str, tuple[int, slice, int]] = {
    "RaggedBincount": (1, slice(0, 1), 3),
    "RaggedTensorToTensor": (1, slice(3, None), 2),
    "SparseToDense": (2, slice(0, 2), 3),
}

#: The names of the tensors that say which row each flat value belongs to.
Partition = frozenset[str]


def _away_from_rows(axes: list[int] | None, rank: int | None) -> bool:
    return axes is not None and rank is not None and rank > 0 and all(axis % rank for axis in axes)


def _constant(tensor: TfTensor) -> list[Any] | None:
    value = tf.get_static_value(tensor)
    return None if value is None else np.atleast_1d(value).tolist()


def _is_first_input_alone(op: Operation, data: Tensors) -> bool:
    return len(data) == 1 and data[0] is op.inputs[0]


def _is_row_count(size: TfTensor, batch: TfTensor) -> bool:
    """Whether it is tf.shape(batch)[0]."""
    if size.op.type != "StridedSlice":
        return False
    shape, begin = size.op.inputs[:2]
    return shape.op.type == "Shape" and shape.op.inputs[0] is batch and _constant(begin) == [0]


def _reshapes_each_row(op: Operation) -> bool:
    batch, shape = op.inputs
    if shape.op.type == "Pack" and _is_row_count(shape.op.inputs[0], batch):
        return True
    rows = [t.shape[1:] for t in (batch, op.outputs[0]) if t.shape.rank and t.shape[1:].is_fully_defined()]
    return len(rows) == 2 and math.prod(rows[0]) == math.prod(rows[1])


def _keeps_rows(op: Operation, data: Tensors) -> bool:
    """Whether row i of each output comes from row i alone of the inputs `data`."""
    first = _is_first_input_alone(op, data)
    rank = op.outputs[0].shape.rank
    given_rank = data[0].shape.rank
    if op.type in row_ops.ELEMENTWISE:
        # Broadcasting to a higher rank would lay the rows along another axis.
        return len(op.inputs) == 1 or (rank is not None and all(t.shape.rank == rank for t in data))
    if op.type in row_ops.ALONG_AXIS:
        return _away_from_rows(_constant(op.inputs[-1]), rank if op.type == "ExpandDims" else given_rank)
    if op.type in _NEUTRAL:
        return first and (_constant(op.inputs[1]) or [])[:1] == [_NEUTRAL[op.type]]
    match op.type:
        case "Pack" | "OneHot":
            return _away_from_rows([op.get_attr("axis")], rank)
        case "Unpack":
            return _away_from_rows([op.get_attr("axis")], given_rank)
        case "Squeeze":
            return _away_from_rows(op.get_attr("squeeze_dims") or None, given_rank)
        case "Split":
            return _away_from_rows(_constant(op.inputs[0]), given_rank)
        case "Softmax" | "LogSoftmax":
            return _away_from_rows([-1], given_rank)
        case "GatherV2" if first:
            return _away_from_rows(_constant(op.inputs[2]), given_rank) and not op.get_attr("batch_dims")
        case "GatherV2":  # The batch holds indices into a table.
            return len(data) == 1 and _constant(op.inputs[2]) == [0]
        case "Reshape":
            return first and _reshapes_each_row(op)
        case "StridedSlice" if first:
            strides = _constant(op.inputs[3])
            if not strides:
                return False
            whole = op.get_attr("begin_mask") & op.get_attr("end_mask") & 1 and strides[0] == 1
            return bool(whole or (op.get_attr("ellipsis_mask") & 1 and len(strides) <= (given_rank or 0)))
    return first and (op.type in row_ops.PER_ROW or (op.type == "MatMul" and not op.get_attr("transpose_a")))


def _flat_outputs(op: Operation) -> dict[int, Partition]:
    """For an op that gives the values of all rows in one run: the slot of each such run, with its partition."""
    if scope := graphs.split_scope(op):
        # tf.strings.split goes on to derive other forms of the partition.
        derived = [other for other in op.graph.get_operations() if other.name.startswith(scope)]
        return {1: frozenset(tensor.name for other in derived for tensor in other.outputs)}
    if op.type != "ParseExampleV2":
        return {}
    # Its outputs: sparse indices, values and shapes; dense tensors; ragged values and row splits.
    names = [tensor.name for tensor in op.outputs]
    sparse = op.get_attr("num_sparse")
    ragged = len(op.get_attr("ragged_value_types"))
    found = {slot: frozenset({names[slot - sparse], names[slot + sparse]}) for slot in range(sparse, 2 * sparse)}
    for slot in range(len(names) - 2 * ragged, len(names) - ragged):
        found[slot] = frozenset({names[slot + ragged]})
    return found


def _dense_outputs(parse: Operation) -> Tensors:
    start = 3 * parse.get_attr("num_sparse")
    return list(parse.outputs[start : start + len(parse.get_attr("Tdense"))])


class _Walk:
    """Goes through the ops of a graph in their order."""

    def __init__(self, element: Tensors) -> None:
        #: For each tensor that depends on the element's values, whether its rows are the element's.
        self.in_place = {tensor.name: True for tensor in element}
        #: The tensors that hold the values of all rows in one run, still in order.
        self._flat: dict[str, Partition] = {}

    def _rejoins(self, op: Operation) -> bool:
        """Whether flat values go back to their rows, by the partition that came with them."""
        names = [tensor.name for tensor in op.inputs]
        values, partition, filler = _REJOINS[op.type]
        return (
            self._flat.get(names[values], frozenset()) >= set(names[partition]) and names[filler] not in self.in_place
        )

    def _follow_flat(self, op: Operation, data: Tensors) -> None:
        if op.type in row_ops.ELEMENTWISE:
            first, *others = (self._flat.get(tensor.name) for tensor in data)
            if first and all(other == first for other in others):
                self._flat[op.outputs[0].name] = first
        elif _is_first_input_alone(op, data) and self.in_place[data[0].name]:
            self._flat.update((op.outputs[slot].name, partition) for slot, partition in _flat_outputs(op).items())

    def _outputs_in_place(self, op: Operation, data: Tensors) -> Tensors:
        if op.type in _REJOINS:
            return op.outputs if self._rejoins(op) else []
        if not all(self.in_place[tensor.name] for tensor in data):
            return []
        if op.type == "ParseExampleV2":
            return _dense_outputs(op) if _is_first_input_alone(op, data) else []
        # The conversion to gray works pixel by pixel, with reshapes whose sizes are not known while tracing.
        return op.outputs if graphs.is_part_of_grayscale(op) or _keeps_rows(op, data) else []

    def take(self, op: Operation) -> None:
        data = [tensor for tensor in op.inputs if tensor.name in self.in_place]
        if not data or not op.outputs or op.type in ("Shape", "Size", "Rank"):
            return
        self._follow_flat(op, data)
        kept = {tensor.name for tensor in self._outputs_in_place(op, data)}
        self.in_place.update((output.name, output.name in kept) for output in op.outputs)


def keeps_rows(function: ConcreteFunction, input_count: int) -> bool:
    """Whether it is certain that row i of the results comes from row i of the element alone."""
    walk = _Walk(function.graph.inputs[:input_count])
    for op in function.graph.get_operations():
        walk.take(op)
    return all(walk.in_place.get(output.name, True) for output in function.graph.outputs)
