"""Spares a kernel that has just been run on the same single numbers, as an optimizer's are for each weight."""

from eagerdbg._tf.ops import kernels, tensors
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.types import TfTensor

__tracebackhide__ = True

_MAX_RESULTS = 1000


class Results:
    def __init__(self) -> None:
        self._known: dict[object, TfTensor] = {}

    def of(self, node: Node, inputs: list[TfTensor], device: str) -> TfTensor | None:
        """What an arithmetic node gives, as a new object. None unless its inputs are single numbers on a CPU."""
        if any(map(tensors.shape_of, inputs)):
            return None
        try:
            key = node.type, node.attrs, device, *(memoryview(given).tobytes() for given in inputs)
        except BufferError:
            return None
        if (known := self._known.get(key)) is not None:
            return kernels.alias(known)
        if len(self._known) >= _MAX_RESULTS:
            self._known.clear()
        (result,) = kernels.run(node.type, inputs, node.attrs, 1, device)
        self._known[key] = result
        return result
