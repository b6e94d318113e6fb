"""Whether a traced function keeps the rows of a batch in place, and so their sources."""

import math

import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.types import ConcreteFunction, Operation

_ELEMENTWISE = frozenset(
    """Abs Add AddV2 AsString BiasAdd Cast Ceil CheckNumerics ClipByValue Cos Div DivNoNan Elu EnsureShape Equal
    Erf Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity IsFinite IsInf IsNan Less LessEqual Log
    Log1p LogicalAnd LogicalNot LogicalOr LookupTableFindV2 Maximum Minimum Mul Neg NotEqual Pow RealDiv
    Reciprocal Relu Relu6 Round Rsqrt SelectV2 Sigmoid Sign Sin Softplus Sqrt Square SquaredDifference
    StaticRegexReplace StopGradient StringJoin StringLength StringLower StringStrip StringToHashBucketFast
    StringToNumber StringUpper Sub Tanh ZerosLike OnesLike Bucketize DecodeCSV""".split()
)
# These treat each row of their first input on its own.
_PER_ROW = frozenset(
    """AdjustContrastv2 AdjustHue AdjustSaturation AvgPool Conv2D DecodeRaw HSVToRGB ImageProjectiveTransformV3
    MaxPool RGBToHSV ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate""".split()
)
_ALONG_AXIS = frozenset("""All Any ArgMax ArgMin ConcatV2 ExpandDims Max Mean Min Prod ReverseV2 Sum""".split())


def _away_from_rows(axes: list[int] | None, rank: int | None) -> bool:
    return axes is not None and rank is not None and rank > 0 and all(axis % rank for axis in axes)


def _keeps_rows(op: Operation, data: Tensors) -> bool:
    """Whether row i of each output comes from row i alone of the inputs `data`."""
    first = len(data) == 1 and data[0] is op.inputs[0]
    rank = op.outputs[0].shape.rank
    if op.type in _ELEMENTWISE:
        # Broadcasting to a higher rank would lay the rows along another axis.
        return len(op.inputs) == 1 or (rank is not None and all(t.shape.rank == rank for t in data))
    if op.type in _ALONG_AXIS:
        axes = tf.get_static_value(op.inputs[-1])
        own_rank = rank if op.type == "ExpandDims" else data[0].shape.rank
        return _away_from_rows(None if axes is None else axes.reshape(-1).tolist(), own_rank)
    if op.type in ("Pack", "OneHot"):
        return _away_from_rows([op.get_attr("axis")], rank)
    if op.type == "Squeeze":
        return _away_from_rows(op.get_attr("squeeze_dims") or None, data[0].shape.rank)
    if op.type == "Reshape" and first:
        rows = [t.shape[1:] for t in (data[0], op.outputs[0]) if t.shape.rank and t.shape[1:].is_fully_defined()]
        return len(rows) == 2 and math.prod(rows[0]) == math.prod(rows[1])
    if op.type == "StridedSlice" and first:
        strides = tf.get_static_value(op.inputs[3])
        whole = op.get_attr("begin_mask") & op.get_attr("end_mask") & 1 and strides is not None and strides[0] == 1
        return bool(whole or (op.get_attr("ellipsis_mask") & 1 and len(strides) <= (data[0].shape.rank or 0)))
    if op.type == "ParseExampleV2":
        return first and not op.get_attr("num_sparse") and not op.get_attr("ragged_value_types")
    return first and (op.type in _PER_ROW or (op.type == "MatMul" and not op.get_attr("transpose_a")))


def keeps_rows(function: ConcreteFunction, input_count: int) -> bool:
    """Whether it is certain that row i of the results comes from row i of the element alone."""
    graph = function.graph
    in_place = {tensor.ref(): True for tensor in graph.inputs[:input_count]}
    for op in graph.get_operations():
        data = [tensor for tensor in op.inputs if tensor.ref() in in_place]
        if data and op.outputs and op.type not in ("Shape", "Size", "Rank"):
            kept = all(in_place[tensor.ref()] for tensor in data) and _keeps_rows(op, data)
            in_place.update((output.ref(), kept) for output in op.outputs)
    return all(in_place.get(output.ref(), True) for output in graph.outputs)
