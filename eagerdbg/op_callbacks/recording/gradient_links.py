"""Notes where in the trace the gradients of a backward pass are."""

from collections.abc import Sequence
from typing import Any

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks.origins import Origins, link_of
from eagerdbg.trace import events


class GradientLinks:
    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self._found: list[tuple[int, int, dict[str, Any]]] = []

    def add(self, serial: int, gradients: Sequence[TfTensor]) -> None:
        """The gradients of one forward op's outputs."""
        # One that no op produced gets its origin only later, from the first op to use it.
        eager = [
            (slot, each) for slot, each in enumerate(gradients) if each is not None and not tensors.is_symbolic(each)
        ]
        self._found += [(serial, slot, vars(gradient)) for slot, gradient in eager]

    def _link(self, tensor: TfTensor) -> tuple[int, int] | None:
        return link_of(self._origins.of(tensor))

    def finish(
        self, op_count: int, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> events.Backward:
        found, self._found = self._found, []
        links = [(serial, slot, link_of(self._origins.in_dict(notes))) for serial, slot, notes in found]
        outputs = [(serial, slot, *link) for serial, slot, link in links if link]
        found_for = list(map(self._source, sources, gradients))
        return events.Backward(op_count, list(map(self._link, targets)), outputs, found_for)

    def _source(self, source: TfTensor, gradient: TfTensor) -> events.GradientSource:
        name = None if source is None else tensors.variable_name(source)
        link = self._link(getattr(gradient, "values", gradient))
        return events.GradientSource(name, self._link(source), gradient is not None, link)
