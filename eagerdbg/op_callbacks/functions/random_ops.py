"""Makes a random op, run by itself, draw what its kernel in the compiled function draws."""

import math
from dataclasses import dataclass

from eagerdbg._tf.ops import kernels, tensors
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.ops.runtime_functions import RuntimeFunction
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import copies
from eagerdbg.graphs.schedule import Path

# For these, the state of the kernel is a count, so calls that we did not make cost nothing to catch up with.
_STATELESS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
}


@dataclass
class _Stream:
    #: The calls of the function that it is up to date with.
    calls: int = 0
    drawn: int = 0
    kernel: RuntimeFunction | None = None


class RandomStreams:
    """The generators of the random ops in one function, since the last `tf.random.set_seed`."""

    def __init__(self) -> None:
        self.seeding = kernels.seeding()
        #: The calls of the function in which we did not see its ops.
        self.unseen_calls = 0
        #: Whether the draws rest on a guess: that each unseen call drew as much as the next one does.
        self.guessed = False
        self._streams: dict[Path, _Stream] = {}
        self._restarted: set[Path] = set()

    def restart(self, path: Path) -> None:
        """Start the generators afresh that lie in the functions which the node at this path calls."""
        for inner in list(self._streams):
            if inner[: len(path)] == path:
                del self._streams[inner]
        self._restarted.add(path)

    def draw(self, path: Path, node: Node, inputs: list[TfTensor], device: str) -> list[TfTensor]:
        stream = self._streams.setdefault(path, _Stream())
        missed, stream.calls = self.unseen_calls - stream.calls, self.unseen_calls
        if any(path[: len(start)] == start for start in self._restarted):
            missed = 0
        if not node.is_seeded:
            return kernels.run(node.type, inputs, node.attrs, len(node.outputs), device)
        self.guessed |= missed > 0
        if node.type in _STATELESS:
            return self._by_count(stream, missed, node, inputs, device)
        stream.kernel = stream.kernel or copies.alone(node, inputs)
        for _ in range(missed):
            stream.kernel(inputs, device)
        return stream.kernel(inputs, device)

    def _by_count(
        self, stream: _Stream, missed: int, node: Node, inputs: list[TfTensor], device: str
    ) -> list[TfTensor]:
        shape, *bounds = inputs
        size = math.prod(shape.numpy().reshape(-1).tolist())
        state = kernels.philox_inputs(node.number("seed"), node.number("seed2"), stream.drawn + missed * size)
        stream.drawn += (missed + 1) * size
        dtype = node.definition.attr["Tout" if bounds else "dtype"].type
        attrs = "dtype", dtype, "Tshape", tensors.dtype_number(shape)
        return kernels.run(_STATELESS[node.type], [shape, *state, *bounds], attrs, 1, device)
