"""Whether a traced function keeps the rows of a batch in place, and so their sources."""

import math
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.types import ConcreteFunction, Operation, TfTensor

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
_ALONG_AXIS = frozenset(
    "All Any ArgMax ArgMin ConcatV2 Cumprod Cumsum ExpandDims Max Mean Min Prod ReverseV2 SplitV Sum".split()
)
# For these, what the second input has to say of the first axis to leave it alone.
_NEUTRAL = {"MirrorPad": [0, 0], "Pad": [0, 0], "PadV2": [0, 0], "Tile": 1, "Transpose": 0}
# These lay the words of split strings, their second input, out in rows again.
_REJOINS = "RaggedBincount", "RaggedTensorToTensor"
_SPLIT_SCOPE = re.compile(r"(.*/)?StringSplit(_\d+)?/")


def _away_from_rows(axes: list[int] | None, rank: int | None) -> bool:
    return axes is not None and rank is not None and rank > 0 and all(axis % rank for axis in axes)


def _constant(tensor: TfTensor) -> list[Any] | None:
    value = tf.get_static_value(tensor)
    return None if value is None else np.atleast_1d(value).tolist()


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
    first = len(data) == 1 and data[0] is op.inputs[0]
    rank, given_rank = op.outputs[0].shape.rank, data[0].shape.rank
    if op.type in _ELEMENTWISE:
        # Broadcasting to a higher rank would lay the rows along another axis.
        return len(op.inputs) == 1 or (rank is not None and all(t.shape.rank == rank for t in data))
    if op.type in _ALONG_AXIS:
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
        case "ParseExampleV2":
            return first and not op.get_attr("num_sparse") and not op.get_attr("ragged_value_types")
    return first and (op.type in _PER_ROW or (op.type == "MatMul" and not op.get_attr("transpose_a")))


class _Walk:
    """Goes through the ops of a graph in their order."""

    def __init__(self, element: Tensors) -> None:
        #: For each tensor that depends on the element's values, whether its rows are the element's.
        self.in_place = {tensor.ref(): True for tensor in element}
        #: For each tensor that has one value for each word of a split, in order: the name scope of that split.
        self._words: dict[Hashable, str] = {}

    def _rejoins(self, op: Operation) -> bool:
        """Whether words go back to their rows, by the partition that tf.strings.split itself made for them."""
        scope = self._words.get(op.inputs[1].ref())
        if op.type == "RaggedBincount":
            partition, weights_or_padding = op.inputs[:1], op.inputs[3]
        else:
            partition, weights_or_padding = op.inputs[3:], op.inputs[2]
        if scope is None or weights_or_padding.ref() in self.in_place:
            return False
        return all(tensor.name.startswith(scope) for tensor in partition)

    def _follow_words(self, op: Operation, data: Tensors) -> None:
        if op.type == "StringSplitV2" and self.in_place.get(op.inputs[0].ref()):
            if scope := _SPLIT_SCOPE.match(op.name):
                self._words[op.outputs[1].ref()] = scope[0]
        elif op.type in _ELEMENTWISE:
            first, *others = (self._words.get(tensor.ref()) for tensor in data)
            if first and all(other == first for other in others):
                self._words[op.outputs[0].ref()] = first

    def take(self, op: Operation) -> None:
        data = [tensor for tensor in op.inputs if tensor.ref() in self.in_place]
        if not data or not op.outputs or op.type in ("Shape", "Size", "Rank"):
            return
        self._follow_words(op, data)
        if op.type in _REJOINS:
            kept = self._rejoins(op)
        else:
            kept = all(self.in_place[tensor.ref()] for tensor in data) and _keeps_rows(op, data)
        self.in_place.update((output.ref(), kept) for output in op.outputs)


def keeps_rows(function: ConcreteFunction, input_count: int) -> bool:
    """Whether it is certain that row i of the results comes from row i of the element alone."""
    walk = _Walk(function.graph.inputs[:input_count])
    for op in function.graph.get_operations():
        walk.take(op)
    return all(walk.in_place.get(output.ref(), True) for output in function.graph.outputs)
