"""Links what a gradient tape computes to the forward ops that it belongs to."""

import sys
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from eagerdbg._tf.ops import tensors
from eagerdbg.op_callbacks.marks import Marks, link_of
from eagerdbg.trace import events

T = TypeVar("T")
_MIN_ENTRIES = 1024


class ForwardOps(Generic[T]):
    """Keyed by an op's attrs tuple, which the tape holds on to and hands to the gradient function."""

    def __init__(self) -> None:
        # Holding the tuple keeps its address from being reused while the entry exists.
        self._entries: dict[int, tuple[Any, T]] = {}
        self._limit = _MIN_ENTRIES

    def remember(self, attrs: Any, op: T) -> None:
        if not attrs:  # All empty tuples are one object.
            return
        self._entries[id(attrs)] = attrs, op
        if len(self._entries) > self._limit:
            # Two references are the entry's and the call's; with no other, the tape is done with that op.
            self._entries = {k: entry for k, entry in self._entries.items() if sys.getrefcount(entry[0]) > 2}
            self._limit = max(_MIN_ENTRIES, 2 * len(self._entries))

    def find(self, attrs: Any) -> T | None:
        entry = self._entries.get(id(attrs))
        return entry and entry[1]


class GradientLinks:
    """Collects where the gradients of one backward pass are in the trace."""

    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._found: list[tuple[int, int, dict[str, Any]]] = []

    def add(self, serial: int, gradients: Sequence[Any]) -> None:
        """The gradients of one forward op's outputs."""
        # One that no op produced gets its mark only later, from the first op to use it.
        eager = [(slot, each) for slot, each in enumerate(gradients) if isinstance(each, tensors.EagerTensor)]
        self._found += [(serial, slot, vars(gradient)) for slot, gradient in eager]

    def _link(self, tensor: Any) -> tuple[int, int] | None:
        return link_of(self._marks.of(tensor))

    def finish(
        self, op_count: int, targets: Sequence[Any], sources: Sequence[Any], gradients: Sequence[Any]
    ) -> events.Backward | None:
        """None for a pass that is being traced into a graph."""
        found, self._found = self._found, []
        if not all(isinstance(target, tensors.EagerTensor) for target in targets):
            return None
        links = [(serial, slot, link_of(self._marks.in_dict(notes))) for serial, slot, notes in found]
        outputs = [(serial, slot, *link) for serial, slot, link in links if link]
        found_for = list(map(self._source, sources, gradients))
        return events.Backward(op_count, list(map(self._link, targets)), outputs, found_for)

    def _source(self, source: Any, gradient: Any) -> events.GradientSource:
        link = self._link(getattr(gradient, "values", gradient))
        return events.GradientSource(tensors.variable_name(source), self._link(source), gradient is not None, link)
