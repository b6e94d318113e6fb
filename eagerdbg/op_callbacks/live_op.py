"""Presents an op that has just run as the same `Op` that a trace gives."""

import functools
import linecache
import math
import time
import weakref
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.errors import ValueNotKeptError
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.origins import Origin, Origins
from eagerdbg.op_callbacks.slots import Slot
from eagerdbg.op_callbacks.tracker import TrackedOp
from eagerdbg.trace import dtypes, health
from eagerdbg.trace.records import Array, Element, Frame, Op, OpError, Tensor, tensor_name

_SITE_FIELDS = "type", "file", "line", "phase", "thread", "device", "attrs", "opaque"


class Execution:
    """What is remembered of an op. It keeps no tensor alive, as each tensor's origin refers to one of these."""

    def __init__(self, op: ExecutedOp, tracked: TrackedOp, origins: Origins) -> None:
        self.site = tracked.site
        self.origins = origins
        self.stage_call = op.stage_call
        self.forward = tracked.forward.live if tracked.forward else None
        self.inputs = list(map(weakref.ref, op.inputs))
        self.outputs = [*map(weakref.ref, op.outputs), *(weakref.ref(value) for _, value in op.updated)]
        self._index = tracked.serial
        self._step = tracked.step
        self._number = tracked.number
        self._time = time.time()
        self._duration = None if math.isnan(op.duration) else op.duration
        self._error = None if op.error is None else OpError(type(op.error).__name__, str(op.error))
        tracked.live = self
        holders = [*op.outputs, *(handle for handle, _ in op.updated)]
        for slot, holder in zip(self.site.outputs, holders, strict=True):
            vars(holder)[origins.key] = origins.epoch, (self, slot.number), b"", slot.held_as, 0, b""

    def op(self, input_origins: Sequence[Origin | None] | None = None) -> Op:
        """The op holds on to those of its tensors that are still alive."""
        site = self.site.site
        return Op(
            **{field: getattr(site, field) for field in _SITE_FIELDS},
            index=self._index,
            name=site.name(self._number),
            step=self._step,
            worker=None,
            error=self._error,
            time=self._time,
            duration=self._duration,
            _links=_LiveLinks(self, input_origins),
        )


def _value(name: str, tensor: TfTensor, slot: Slot) -> Array:
    try:
        value = tensors.as_array(tensor) if tensor is not None and slot.kept else None
    except tf.errors.OpError as error:
        raise ValueNotKeptError(f"there is no value for {name}: {error.message}") from None
    if value is None:
        why = "the program has let go of it" if slot.kept else "it is a handle or scratch memory"
        raise ValueNotKeptError(f"there is no value for {name}: {why}")
    return value


def _tensor(op: Op, number: int, slot: Slot, tensor: TfTensor) -> Tensor:
    name = tensor_name(op.name, number)
    measures = None if tensor is None else slot.measure(tensor).measures
    return Tensor(
        name=name,
        dtype=dtypes.name_of(slot.kind.dtype),
        shape=slot.kind.shape,
        health=measures and health.as_health(slot.size, measures),
        variable=slot.kind.variable,
        op=op,
        slot=number,
        has_value=tensor is not None and slot.kept,
        _read=functools.partial(_value, name, tensor, slot),
    )


class _LiveLinks:
    def __init__(self, execution: Execution, input_origins: Sequence[Origin | None] | None) -> None:
        self._execution = execution
        self.tensors = [given() for given in execution.inputs], [output() for output in execution.outputs]
        self._input_origins = (
            list(map(execution.origins.of, self.tensors[0])) if input_origins is None else input_origins
        )

    def stack(self) -> tuple[Frame, ...]:
        return self._execution.site.location.stack

    def source(self, file: str) -> Sequence[str]:
        return linecache.getlines(file)

    def outputs(self, op: Op) -> tuple[Tensor, ...]:
        slots = self._execution.site.outputs
        return tuple(_tensor(op, s.number, s, tensor) for s, tensor in zip(slots, self.tensors[1], strict=True))

    def inputs(self, op: Op) -> tuple[Tensor, ...]:
        found = []
        for slot, tensor, origin in zip(self._execution.site.inputs, self.tensors[0], self._input_origins, strict=True):
            holder, number = (op, slot.number) if origin is None else (origin[1][0].op(), origin[1][1])
            found.append(_tensor(holder, number, slot, tensor))
        return tuple(found)

    def forward(self) -> Op | None:
        return self._execution.forward.op() if self._execution.forward else None

    def element(self) -> Element | None:
        stage_call = self._execution.stage_call
        return stage_call.element() if stage_call else None


def eager_tensors(op: Op) -> tuple[list[TfTensor], list[TfTensor]]:
    """TensorFlow's own tensors for the inputs and the outputs of a live op."""
    links: _LiveLinks = vars(op)["_links"]
    return links.tensors
