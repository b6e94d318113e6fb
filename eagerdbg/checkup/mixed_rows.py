"""`rows_mixed`: changes one row of the batch, then all the others, and looks for outputs that move with both."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eagerdbg._tf import names
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.ops.tensors import shape_of
from eagerdbg._tf.types import TfTensor
from eagerdbg.analysis import op_types
from eagerdbg.analysis.checks import places
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.checkup.disturbance import Disturbance
from eagerdbg.checkup.step_ops import StepOps, is_in_layer, place_of, size_of
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Array
from eagerdbg.trace.walk import walk

_MAX_INPUTS = 4
#: They go from row to row by indices that the program gives, as for the edges of a graph or for mixup.
_BY_INDEX = re.compile("Gather|Segment|Scatter|Sparse|Dynamic|Reverse|Roll|TopK|Where|Unique")
_REDUCTIONS = frozenset({"Sum", "Max", "Min", "Prod", "EuclideanNorm"})


def _takes_rows(step: StepOps, tensor: TfTensor) -> bool:
    """Whether it is a batch that was cut from more rows."""
    op = step.maker(tensor)
    if op is None or op.type not in ("GatherV2", "StridedSlice", "Slice"):
        return False
    whole, part = shape_of(op.inputs[0]), shape_of(tensor)
    return len(whole) == len(part) and whole[:1] != part[:1]


def batches(step: StepOps) -> list[TfTensor]:
    """What the model is given, as it came into the step."""

    def earlier(tensor: TfTensor) -> list[TfTensor]:
        return [] if _takes_rows(step, tensor) else step.made_from(tensor)

    forms = walk([data for _, data in step.first_layers()], earlier, key=id)
    found = [tensor for tensor in forms if not earlier(tensor) and min(shape_of(tensor)[:1], default=0) > 1]
    return sorted(found, key=size_of, reverse=True)[:_MAX_INPUTS]


class _Layout(NamedTuple):
    """Where in a tensor the values are that move with the one row."""

    #: Some value moves with the other rows too.
    is_mixed: bool
    #: The axes along which they lie apart from those of the other rows, and not in another row's place.
    row_axes: list[int]


@dataclass(frozen=True)
class _History:
    #: The user's op that took the rows off the first axis.
    moved_by: ExecutedOp | None = None
    #: Whether no axis has held the rows since.
    is_scrambled: bool = False
    #: The first op that made one value of several rows.
    mixed_by: ExecutedOp | None = None


def _only_centres(step: StepOps, mean: TfTensor) -> bool:
    """Whether it is subtracted from the rows, and the difference is neither squared nor scaled."""
    users = step.users(mean)
    later = {op.type for user in users for op in step.users(user.outputs[0])}
    centres = [user.type == "Sub" and size_of(user.outputs[0]) > size_of(mean) for user in users]
    return set(centres) == {True} and later.isdisjoint({"Mul", "RealDiv", "Square", "Pow", "Abs"})


def _is_on_purpose(step: StepOps, op: ExecutedOp, rows: int) -> bool:
    """For an op that mixes rows: whether it is one of the ways in which programs mean to."""
    result = op.outputs[0]
    data = [tensor for tensor in op.inputs if shape_of(tensor) and not step.is_weight(tensor)]
    if not result.dtype.is_floating or ran_inside(op.location, names.BATCH_NORMALIZATION):
        return True
    if op.type == "Mean" and not ran_inside(op.location, names.NORMALIZATION):
        is_of_features = size_of(result) == 1 and math.prod(shape_of(data[0])[1:][-1:]) > 1
        is_pooling = len(shape_of(result)) > 1 and shape_of(result)[0] == rows
        # Else it is a statistic of the batch, as a batch norm's is.
        return not (is_of_features or is_pooling or _only_centres(step, result))
    if op.type in op_types.MATRIX_PRODUCTS and len(data) == 2:
        return len(shape_of(result)) < 3 or (rows, rows) in map(shape_of, data)
    return op.type in op_types.ELEMENTWISE and size_of(result) > max(map(size_of, op.inputs))


def _normalizes(op: ExecutedOp) -> bool:
    return op.type in op_types.SOFTMAXES | _REDUCTIONS | {"Mean"} or ran_inside(op.location, names.NORMALIZATION)


def _moves_rows(op: ExecutedOp) -> bool:
    if op.type not in ("Reshape", "Transpose") or ran_inside(op.location, names.KERAS_LAYER):
        return False
    before, after = shape_of(op.inputs[0]), shape_of(op.outputs[0])
    if op.type == "Transpose":
        return len(after) > 2 and int(op.inputs[1].numpy()[0]) != 0
    return after[:1] not in (before[:1], (1,), ())


def _is_of_model(step: StepOps, op: ExecutedOp) -> bool:
    is_activation = op.type in op_types.SOFTMAXES and shape_of(op.outputs[0])[0] > 1
    return step.is_hidden(op) or is_in_layer(op) or is_activation


class _Trial:
    def __init__(self, step: StepOps, batch: TfTensor, axis: int) -> None:
        self._step = step
        self._batch = batch
        self._axis = axis
        self.rows = shape_of(batch)[axis]
        #: The first row and the last stay in their places under any reshape.
        self.row = self.rows // 2
        #: Whether `fault` has followed the rows to an output of the model, and they were still apart.
        self.is_apart = False

    def _disturbed(self, values: Array) -> list[Array]:
        """The values come from other rows, so that they are valid."""
        own = np.arange(self.rows)
        own[self.row] = np.argmax([np.sum(row != values[self.row]) for row in values])
        others = np.full(self.rows, self.row)
        return [np.moveaxis(values[order], 0, self._axis) for order in (own, others)]

    def _layout(self, own: Array, others: Array) -> _Layout:
        row_axes = []
        for axis, size in enumerate(own.shape):
            rest = tuple(each for each in range(own.ndim) if each != axis)
            own_places, other_places = np.asarray(own.any(rest)), np.asarray(others.any(rest))
            if size == self.rows:
                is_apart = not other_places[self.row] and own_places.sum() == own_places[self.row]
            else:
                is_apart = not (own_places & other_places).any()
            row_axes += [axis] if is_apart else []
        return _Layout(bool((own & others).any()), row_axes)

    def _after(self, op: ExecutedOp, layout: _Layout, before: _History) -> _History | None:
        """None if what the op does with the rows is meant."""
        if not layout.is_mixed:
            if 0 in layout.row_axes and shape_of(op.outputs[0])[0] == self.rows:
                return _History()
            if _moves_rows(op) and not before.is_scrambled:
                return _History(op, not layout.row_axes)
        if before.mixed_by is None and _BY_INDEX.search(op.type) and not (layout.row_axes or before.is_scrambled):
            return None
        if not layout.is_mixed:
            return _History(before.moved_by, before.is_scrambled or not layout.row_axes)
        if before.mixed_by is not None:
            return before
        is_garbled = before.is_scrambled and op.type in op_types.MATRIX_PRODUCTS
        is_meant = _is_on_purpose(self._step, op, self.rows) and not is_garbled
        if is_meant or not (before.moved_by or _normalizes(op)):
            return None
        return _History(before.moved_by, before.is_scrambled, op)

    def _is_output(self, op: ExecutedOp) -> bool:
        """Whether it gives a value for each row, with which the model is done."""
        result = op.outputs[0]
        shape = shape_of(result)
        has_rows = len(shape) > 1 and (shape[0] % self.rows == 0 or shape[1] == self.rows)
        is_last = not any(_is_of_model(self._step, user) for user in self._step.users(result))
        return has_rows and is_last and self._step.is_learned(result) and _is_of_model(self._step, op)

    def fault(self) -> _History | None:
        if (values := tensors.as_array(self._batch)) is None:
            return None
        disturbance = Disturbance(self._step.ops, self._batch, self._disturbed(np.moveaxis(values, self._axis, 0)))
        histories: dict[int, _History] = {}
        for op in disturbance:
            known = [histories.get(id(tensor), _History()) for tensor in op.inputs if disturbance.reaches(tensor)]
            history = max(known, key=lambda each: (bool(each.mixed_by), each.is_scrambled, bool(each.moved_by)))
            if (moved := disturbance.moved(op.outputs[0])) is not None:
                own, others = moved
                # The one row need not hold the largest value of the batch, and may have it all the same.
                layout = self._layout(others if op.type in ("Max", "Min") and not own.any() else own, others)
                if (after := self._after(op, layout, history)) is None:
                    disturbance.hold(op.outputs)
                    continue
                history = after
                if self._is_output(op):
                    if not layout.row_axes and (history.mixed_by or history.moved_by):
                        return history
                    self.is_apart = bool(layout.row_axes)
            histories.update(dict.fromkeys(map(id, op.outputs), history))
        return None


def _is_time_major(step: StepOps, batch: TfTensor) -> bool:
    """Whether the steps of a sequence come first, and what is independent lies along the second axis."""
    shape = shape_of(batch)
    if step.is_pulled(batch) or len(shape) < (3 if batch.dtype.is_floating else 2) or shape[1] < 2:
        return False
    trial = _Trial(step, batch, axis=1)
    return trial.fault() is None and trial.is_apart


def _problem(trial: _Trial, history: _History) -> Problem:
    mixer = history.mixed_by
    is_mixers_own = mixer is not None and _normalizes(mixer) and not history.is_scrambled
    op = (mixer if is_mixers_own and not _is_reshape(history.moved_by) else history.moved_by) or mixer
    assert op is not None
    found = f"the model's output for row {trial.row} of {trial.rows} changes when only the other rows do"
    if op is mixer:
        cause = f"{op.location.scope}{op.type} works across the rows of the batch"
        fix = "give it the axis of the features, such as axis=-1"
    else:
        shapes = [list(shape_of(tensor)) for tensor in (op.inputs[0], op.outputs[0])]
        cause = f"the rows are mixed up from this {op.type} of {shapes[0]} to {shapes[1]} on"
        fix = "keep the batch as the first axis; to exchange axes, use a transpose and not a reshape"
    return places.problem(ProblemKind.ROWS_MIXED, "likely", place_of(op), f"{found}: {cause}", fix)


def _is_reshape(op: ExecutedOp | None) -> bool:
    return op is not None and op.type == "Reshape"


def problems(step: StepOps) -> Iterator[Problem]:
    for batch in batches(step):
        trial = _Trial(step, batch, axis=0)
        if (history := trial.fault()) is not None and not _is_time_major(step, batch):
            yield _problem(trial, history)
