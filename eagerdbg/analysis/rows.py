"""Tells which row of the batch a value belongs to, where every op on the way to it is known to keep rows in place."""

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import DELIVERIES, SOFTMAXES
from eagerdbg.analysis.values import highest, lowest
from eagerdbg.graphs import row_ops
from eagerdbg.trace import lineage
from eagerdbg.trace.backward import LOOKUPS
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.walk import walk

_MAX_OPS_TO_BATCH = 20_000
#: They give a result for each row of their inputs, as long as those have more than one axis.
_LOSSES = frozenset({"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"})
#: The same for inputs with more than two.
_OF_MATRICES = frozenset("BatchMatMulV2 BatchMatMulV3 Cholesky MatrixDeterminant MatrixInverse MatrixSolve".split())


def _spares_first_axis(axes: Tensor, rank: int) -> bool:
    return lowest(axes) > 0 or (highest(axes) < 0 and lowest(axes) > -rank)


def _keeps_rows(op: Op, position: int, shape: tuple[int, ...]) -> bool:
    """Whether row i of an output of this shape comes from row i of this input alone."""
    given = op.inputs[position].shape or ()
    if op.type == "Reshape":  # It may cut each row into several.
        return position == 0
    if not given or given[:1] != shape[:1]:
        return False
    if op.type in row_ops.ELEMENTWISE:
        return len(given) == len(shape)
    if op.type in row_ops.ALONG_AXIS:
        return position < len(op.inputs) - 1 and _spares_first_axis(op.inputs[-1], max(len(given), len(shape)))
    if op.type in LOOKUPS:
        axis = op.inputs[2] if op.type == "GatherV2" else None
        beside_rows = axis is not None and _spares_first_axis(axis, len(op.inputs[0].shape or ()))
        return bool(op.attrs.get("batch_dims")) or position == (0 if beside_rows else 1)
    if op.type in _OF_MATRICES:
        return len(given) == len(shape) > 2
    if op.type in SOFTMAXES or op.type == "TopKV2":
        return len(given) > 1
    match op.type:
        case "MatMul":
            return position == 0 and not op.attrs.get("transpose_a")
        case "Einsum":
            operands, _, result = str(op.attrs.get("equation")).partition("->")
            return operands.split(",")[position:][:1] != [] and operands.split(",")[position][:1] == result[:1]
        case "Transpose":
            return given.count(given[0]) == 1
        case "Pack" | "Unpack" | "OneHot":
            return op.attrs.get("axis") not in (0, None, -max(len(given), len(shape)))
        case "StridedSlice":
            first_axis = (op.attrs.get("shrink_axis_mask") or 0) | (op.attrs.get("new_axis_mask") or 0)
            return position == 0 and not first_axis & 1 and lowest(op.inputs[-1]) > 0
        case "Split":
            return position == 1
        case "Squeeze" | "Pad" | "PadV2" | "MirrorPad" | "Slice" | "Tile":  # The first axis has kept its length.
            return position == 0 and (op.type in ("Squeeze", "Slice", "Tile") or given[1:] != shape[1:])
    return op.type in _LOSSES or (position == 0 and op.type in row_ops.PER_ROW)


def _data_inputs(tensor: Tensor) -> list[Tensor]:
    op = tensor.producer
    if inner := values.unwrapped(tensor):
        return [inner]
    if op is None or tensor.variable or op.type in DELIVERIES or op.type in lineage.VALUE_FREE:
        return []
    return [given for given in op.inputs if given.dtype != "resource"]


def _is_in_order(tensor: Tensor, size: int, in_stage: bool) -> bool:
    """Whether its first axis runs through the rows of a batch of this size, each perhaps several times in a row."""
    earlier = list(walk([tensor], _data_inputs, limit=_MAX_OPS_TO_BATCH))
    #: For each tensor that depends on the batch, whether it has the rows in order.
    in_order: dict[Tensor, bool] = {}
    for current in sorted(earlier, key=lambda each: -1 if each.producer is None else each.op.index):
        shape = current.shape or ()
        inputs = _data_inputs(current)
        if current.producer is None:
            # Outside a stage it comes from Python, which may have made it of the batch in any order.
            if shape[:1] == (size,) and not current.variable and (in_stage or values.is_float(current)):
                in_order[current] = in_stage
        elif not inputs and current.op.type in DELIVERIES:
            in_order[current] = shape[:1] == (size,)
        elif values.unwrapped(current) and inputs[0] in in_order:
            in_order[current] = in_order[inputs[0]]
        elif from_batch := [at for at, given in enumerate(current.op.inputs) if inputs and given in in_order]:
            are_kept = (in_order[current.op.inputs[at]] and _keeps_rows(current.op, at, shape) for at in from_batch)
            in_order[current] = bool(shape) and shape[0] % size == 0 and all(are_kept)
    return len(earlier) < _MAX_OPS_TO_BATCH and in_order.get(tensor, False)


def rows_at(op: Op, tensor: Tensor, places: Array, size: int) -> list[int]:
    """The rows of the batch that these places in one of the op's tensors belong to; none if that cannot be told."""
    if not places.ndim or not places.size or len(places) % size:
        return []
    forward = tensor.producer and tensor.op.forward
    if forward and forward.type in row_ops.ELEMENTWISE and forward.outputs[0].shape == tensor.shape:
        # The slope of such an op is infinite in the very place whose value is to blame.
        tensor = forward.outputs[0]
    # CTC takes its labels as a sparse tensor, whose indices are the rows.
    if op.type.startswith("CTCLoss") or _is_in_order(tensor, size, in_stage=op.element is not None):
        return np.flatnonzero(places.reshape(size, -1).any(axis=1)).tolist()
    return []
