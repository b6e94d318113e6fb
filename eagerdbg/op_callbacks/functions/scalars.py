"""Spares a kernel that has just been run on the same single numbers, as an optimizer's are for each weight."""

from eagerdbg._tf.ops import kernels, tensors
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.types import TfTensor

__tracebackhide__ = True

_MAX_RESULTS = 1000


class Results:
    def __init__(self) -> None:
        #: The native core looks in here by the same key.
        self.known: dict[object, TfTensor] = {}

    def of(self, node: Node, inputs: list[TfTensor], device: str) -> TfTensor | None:
        """What an arithmetic node gives, as a new object. None unless its inputs are single numbers on a CPU."""
        if any(map(tensors.shape_of, inputs)):
            return None
        try:
            key = node.type, node.attrs, device, *(memoryview(given).tobytes() for given in inputs)
        except BufferError:
            return None
        if (known := self.known.get(key)) is not None:
            return kernels.alias(known)
        if len(self.known) >= _MAX_RESULTS:
            self.known.clear()
        (result,) = kernels.run(node.type, inputs, node.attrs, 1, device)
        self.known[key] = result
        return result
