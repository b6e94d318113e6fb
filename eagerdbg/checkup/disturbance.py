"""Runs a step's ops again with one tensor disturbed, beside a control, and tells which values move."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages, names
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.ops.attrs import by_name, flat_attrs
from eagerdbg._tf.types import TfTensor
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.experiment import journal
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.trace.records import Array

#: A value has moved if it is off by this share of its tensor's largest, and by this many times the control's noise.
_ROUNDING = 1e-4
_NOISE = 10


def _with_fixed_statistics(op: ExecutedOp) -> ExecutedOp:
    """A fused batch norm then uses the mean and the variance that it found the first time."""
    if not (op.type.startswith("FusedBatchNorm") and ran_inside(op.location, names.BATCH_NORMALIZATION)):
        return op
    attrs = by_name(op.attrs)
    if attrs.get("is_training") is False:
        return op
    flat = flat_attrs(attrs | {"is_training": False})
    return dataclasses.replace(op, inputs=[*op.inputs[:3], *op.outputs[3:5]], attrs=flat)


@np.errstate(all="ignore")
def _moved(recorded: Array, control: Array, disturbed: Array) -> Array:
    if control.dtype.kind in "biuOSU":
        return np.asarray(disturbed != control)
    recorded, control, disturbed = (each.astype(np.float32, copy=False) for each in (recorded, control, disturbed))
    # A mask of -1e9 is no measure of the other values.
    size = np.max(np.abs(control), where=np.abs(control) < 1e4, initial=0)
    noise = np.max(np.abs(control - recorded), where=np.isfinite(control), initial=0)
    return np.asarray(np.abs(disturbed - control) > max(_ROUNDING * size, _NOISE * noise))


class Disturbance:
    """Random draws, weights and all that Python decided stay as they were.

    So does the result of an op that cannot run again, fails, or gives another shape. That may hide an effect of the
    disturbance, and never makes one up.
    """

    def __init__(self, ops: Sequence[ExecutedOp], tensor: TfTensor, others: Sequence[Array]) -> None:
        """There is one run for each of the `others`, which it has in place of `tensor`."""
        self._ops = ops
        changed = [tf.constant(other, tensor.dtype) for other in others]
        #: By the `id` of a recorded tensor, what each run has for it. The first is the control.
        self._runs = [{id(tensor): value} for value in (tensor, *changed)]

    def _run(self, op: ExecutedOp) -> bool:
        for values in self._runs:
            try:
                outputs = journal.run_again(_with_fixed_statistics(op), values)
            except messages.OP_ERRORS:
                return False
            if outputs is None or tensors.shape_of(outputs[0]) != tensors.shape_of(op.outputs[0]):
                return False
            values.update(zip(map(id, op.outputs), outputs, strict=True))
        return True

    def __iter__(self) -> Iterator[ExecutedOp]:
        """Gives each op that the disturbance reaches, when it has run."""
        last_use = {id(tensor): op for op in self._ops for tensor in op.inputs}
        for op in self._ops:
            if not op.outputs or not any(map(self.reaches, op.inputs)):
                continue
            if self._run(op):
                yield op
            else:
                self.hold(op.outputs)
            self.hold([tensor for tensor in (*op.inputs, *op.outputs) if last_use.get(id(tensor), op) is op])

    def reaches(self, tensor: TfTensor) -> bool:
        return id(tensor) in self._runs[0]

    def hold(self, held: Sequence[TfTensor]) -> None:
        """The later ops get these tensors as they were recorded."""
        for values in self._runs:
            for tensor in held:
                values.pop(id(tensor), None)

    def moved(self, tensor: TfTensor) -> list[Array] | None:
        """For each run, which of the tensor's values are not the control's. None if it has no plain values."""
        arrays = [tensors.as_array(each) for each in (tensor, *(values[id(tensor)] for values in self._runs))]
        known = [array for array in arrays if array is not None and array.shape == tensors.shape_of(tensor)]
        if len(known) < len(arrays) or known[0].dtype.kind == "c":
            return None
        return [_moved(known[0], known[1], disturbed) for disturbed in known[2:]]
