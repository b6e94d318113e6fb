"""The ops behind one loss, with their live tensors: which are weights, which are data, and which are learned."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from eagerdbg._tf import names
from eagerdbg._tf.ops import kernels, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.analysis import op_types
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.experiment.journal import PULLS, BackwardPass, Journal
from eagerdbg.graphs import effects
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.trace import lineage
from eagerdbg.trace.events import Place
from eagerdbg.trace.walk import walk

LOOKUPS = frozenset({"ResourceGather", "GatherV2"})
_LAYERS = op_types.PRODUCTS | LOOKUPS | {"Conv2DBackpropInput", "Conv3DBackpropInputV2", "CudnnRNNV3"}
_JOINS = frozenset({"ConcatV2", "Pack"})


def size_of(tensor: TfTensor) -> int:
    return math.prod(tensors.shape_of(tensor))


def place_of(op: ExecutedOp) -> Place:
    """For an op of one of Keras's own layers that is the line that created it, and not the one that ran the model."""
    layer = layer_lines.created(op.location.scope) if ran_inside(op.location, names.KERAS_LAYER) else None
    file, line = layer.place if layer else op.location.users_line()
    return file or "<unknown>", line or 0


def is_in_layer(op: ExecutedOp) -> bool:
    return not op.location.backward and names.LAYER_CALL.is_in(op.location.stack)


def _counts_positions(ids: TfTensor) -> bool:
    values = tensors.as_array(ids)
    return values is not None and values.size > 1 and bool((np.diff(values.ravel()) == 1).all())


class StepOps:
    def __init__(self, journal: Journal, backward: BackwardPass) -> None:
        self._journal = journal
        self._trained = set(map(id, backward.weights))
        self.to_loss = set(map(id, journal.upstream(backward.targets)))
        #: In order. Keras takes a loss from the logits, so a model's last ops need not be on the way to it.
        self.ops = [op for op in journal.ops if id(op) in self.to_loss or (is_in_layer(op) and not op.stage_call)]
        self._users = collections.defaultdict[int, list[ExecutedOp]](list)
        #: By the `id` of each tensor that is made of variables alone: whether this loss trains one of them.
        self._weights: dict[int, bool] = {}
        self._learned: set[int] = set()
        self._drawn: set[int] = set()
        #: The ops that take data through a weight, each with that data.
        self.layers: list[tuple[ExecutedOp, TfTensor]] = []
        for op in self.ops:
            self._note(op)
        before_layers = [tensor for op, _ in self.layers for tensor in op.outputs]
        self._hidden = set(map(id, journal.upstream(before_layers)))

    def _note_variables(self, op: ExecutedOp) -> None:
        for tensor, argument in zip(op.inputs, op.arguments, strict=False):
            if tensors.is_variable(argument):  # TensorFlow has read it without an op.
                self._weights[id(tensor)] = id(tensors.first_handle(argument)) in self._trained
        for tensor in filter(kernels.is_handle, op.inputs):
            self._weights[id(tensor)] = id(tensor) in self._trained

    def _data_of_layer(self, op: ExecutedOp) -> TfTensor | None:
        if op.type in LOOKUPS:
            is_of_data = self.is_weight(op.inputs[0]) and not _counts_positions(op.inputs[1])
            return op.inputs[1] if is_of_data else None
        if op.type not in _LAYERS or not any(map(self.is_weight, op.inputs)):
            return None
        return max((tensor for tensor in op.inputs if not self.is_weight(tensor)), key=size_of, default=None)

    def _note(self, op: ExecutedOp) -> None:
        if op.type.startswith(PULLS) or op.type in lineage.VALUE_FREE:
            return
        self._note_variables(op)
        for tensor in op.inputs:
            self._users[id(tensor)].append(op)
        outputs = list(map(id, op.outputs))
        if effects.draws_numbers(op.type) or any(map(self.is_drawn, op.inputs)):
            self._drawn.update(outputs)
        if (data := self._data_of_layer(op)) is not None:
            self.layers.append((op, data))
        if data is not None or any(map(self.is_learned, op.inputs)):
            self._learned.update(outputs)
        elif weights := list(filter(self.is_weight, op.inputs)):
            is_read = op.type in op_types.VARIABLE_READS
            if is_read or max(map(size_of, weights)) == max(map(size_of, op.inputs)):
                self._weights.update(dict.fromkeys(outputs, self.trains(op)))

    def is_weight(self, tensor: TfTensor) -> bool:
        return id(tensor) in self._weights

    def trains(self, op: ExecutedOp) -> bool:
        """Whether one of its inputs is a weight that this loss trains."""
        return any(self._weights.get(id(tensor)) for tensor in op.inputs)

    def is_learned(self, tensor: TfTensor) -> bool:
        """Whether it has been through a layer."""
        return id(tensor) in self._learned

    def is_drawn(self, tensor: TfTensor) -> bool:
        """Whether a random op of this step has a part in it."""
        return id(tensor) in self._drawn

    def is_hidden(self, op: ExecutedOp) -> bool:
        """Whether it is a layer, or a layer comes after it."""
        return id(op) in self._hidden

    def users(self, tensor: TfTensor) -> list[ExecutedOp]:
        return self._users.get(id(tensor), [])

    def maker(self, tensor: TfTensor) -> ExecutedOp | None:
        """None for what came from a dataset or from Python."""
        op = self._journal.producer(tensor)
        return None if op is None or op.type.startswith(PULLS) else op

    def is_pulled(self, tensor: TfTensor) -> bool:
        return self._journal.producer(tensor) is not None and self.maker(tensor) is None

    def made_from(self, tensor: TfTensor) -> list[TfTensor]:
        """The data among the inputs of its op, as against sizes, axes and factors."""
        op = self.maker(tensor)
        if op is None or not op.inputs or effects.draws_numbers(op.type) or op.type in ("Fill", "Range"):
            return []
        given = [each for each in op.inputs if tensors.shape_of(each) and not self.is_weight(each)]
        if op.type in _JOINS:
            return given
        if op.type in op_types.ELEMENTWISE:
            return sorted(given, key=lambda each: (-size_of(each), self.is_drawn(each)))[:1]
        return [op.inputs[0]] if op.type.startswith("TensorList") else given[:1]

    def first_layers(self) -> Iterator[tuple[ExecutedOp, TfTensor]]:
        """Those on the way to the loss whose data has been through no other."""
        return ((op, data) for op, data in self.layers if id(op) in self.to_loss and not self.is_learned(data))

    def earlier_forms(self, data: TfTensor) -> Iterator[TfTensor]:
        """The tensor, and then those that it was made from."""
        return walk([data], self.made_from, key=id)
