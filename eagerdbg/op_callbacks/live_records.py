"""Presents an op that has just run as the same `Op` that a trace gives."""

import functools
import linecache
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eagerdbg._tf.ops import tensors
from eagerdbg.errors import ValueNotKeptError
from eagerdbg.op_callbacks.marks import Mark, Marks
from eagerdbg.op_callbacks.plans import Plan
from eagerdbg.op_callbacks.slots import Slot
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import dtypes, health
from eagerdbg.trace.records import Array, Element, Frame, Op, OpError, Tensor, tensor_name

# A slot remembers its last measurement.
_measuring = threading.Lock()


@dataclass(frozen=True)
class Execution:
    """What is remembered of an op. It keeps no tensor alive, as each tensor's mark refers to one of these."""

    plan: Plan
    index: int
    step: int
    number: int
    time: float
    duration: float | None
    error: OpError | None
    stage_call: StageCall | None
    forward: "Execution | None"
    inputs: Sequence[weakref.ref[Any]]
    outputs: Sequence[weakref.ref[Any]]

    def op(self, marks: Marks, input_marks: Sequence[Mark | None] | None = None) -> Op:
        """The op holds on to those of its tensors that are still alive."""
        site = self.plan.site
        return Op(
            **{field: getattr(site, field) for field in ("type", "file", "line", "phase", "thread", "device", "attrs")},
            **{field: getattr(self, field) for field in ("index", "step", "time", "duration", "error")},
            name=site.name(self.number),
            worker=None,
            opaque=site.opaque,
            _links=_LiveLinks(self, marks, input_marks),
        )


def _value(name: str, tensor: Any, slot: Slot) -> Array:
    value = tensors.as_array(tensor) if tensor is not None and slot.kept else None
    if value is None:
        why = "the program has let go of it" if slot.kept else "it is a handle or scratch memory"
        raise ValueNotKeptError(f"there is no value for {name}: {why}")
    return value


def _tensor(op: Op, number: int, slot: Slot, tensor: Any) -> Tensor:
    name = tensor_name(op.name, number)
    with _measuring:
        measures = None if tensor is None else slot.measure(tensor)[0]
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
    def __init__(self, execution: Execution, marks: Marks, input_marks: Sequence[Mark | None] | None) -> None:
        self._execution, self._marks = execution, marks
        self.tensors = [each() for each in execution.inputs], [each() for each in execution.outputs]
        self._input_marks = list(map(marks.of, self.tensors[0])) if input_marks is None else input_marks

    def stack(self) -> tuple[Frame, ...]:
        return tuple(self._execution.plan.stack)

    def source(self, file: str) -> Sequence[str]:
        return linecache.getlines(file)

    def outputs(self, op: Op) -> tuple[Tensor, ...]:
        slots = self._execution.plan.outputs
        return tuple(_tensor(op, s.number, s, tensor) for s, tensor in zip(slots, self.tensors[1], strict=True))

    def inputs(self, op: Op) -> tuple[Tensor, ...]:
        found = []
        for slot, tensor, mark in zip(self._execution.plan.inputs, self.tensors[0], self._input_marks, strict=True):
            holder, number = (op, slot.number) if mark is None else (mark[1][0].op(self._marks), mark[1][1])
            found.append(_tensor(holder, number, slot, tensor))
        return tuple(found)

    def forward(self) -> Op | None:
        return self._execution.forward.op(self._marks) if self._execution.forward else None

    def element(self) -> Element | None:
        stage_call = self._execution.stage_call
        return stage_call.element() if stage_call else None


def eager_tensors(op: Op) -> tuple[list[Any], list[Any]]:
    """TensorFlow's own tensors for the inputs and the outputs of a live op."""
    assert isinstance(op._links, _LiveLinks)
    return op._links.tensors
