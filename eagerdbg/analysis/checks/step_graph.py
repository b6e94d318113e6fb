"""The ops from which one step's loss was computed."""

import collections
import functools
from collections.abc import Iterator

from eagerdbg.analysis import values
from eagerdbg.trace import lineage, query
from eagerdbg.trace.backward import BackwardPass
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

#: With a variable as one operand, each of these is a layer.
PRODUCTS = frozenset("MatMul BatchMatMulV2 BatchMatMulV3 Einsum Conv Conv2D Conv3D DepthwiseConv2dNative".split())
#: Their output is their first input, in another shape or dtype.
_SAME = frozenset("Cast CheckNumerics EnsureShape ExpandDims Identity Reshape Squeeze".split())
_MAX_OPS = 20_000


def cuts_gradient(op: Op) -> bool:
    return lineage.cuts_gradient(op.type, (tensor.dtype for tensor in op.outputs))


def made_by(tensor: Tensor) -> Op | None:
    """None for a variable, and for what came from Python."""
    return None if tensor.variable else tensor.producer


def unwrap(tensor: Tensor) -> Tensor:
    """The tensor that has all the same values, before it was reshaped or cast."""
    while (op := made_by(tensor)) and op.type in _SAME and op.inputs and values.is_float(op.inputs[0]):
        tensor = op.inputs[0]
    return tensor


def maker(tensor: Tensor) -> Op | None:
    return made_by(unwrap(tensor))


def origin(tensor: Tensor) -> Op | None:
    """The op that computed its values, which may since have been sliced or moved about.

    Where they were stacked from ops of one type, as from the steps of a sequence, it is the last of those.
    """
    while (earlier := unwrap(values.source(tensor))) is not tensor:
        tensor = earlier
    op = made_by(tensor)
    if op and op.type == "TensorListStack" and (last := made_by(op.inputs[0])) and last.type == "TensorListSetItem":
        return origin(last.inputs[2])
    if op and op.type == "Pack":
        parts = list(map(origin, op.inputs))
        return parts[-1] if len({each and each.type for each in parts}) == 1 else op
    return op


def weight_of(op: Op) -> Tensor | None:
    """For a product or a bias, the operand that is a variable."""
    if op.type not in PRODUCTS and op.type not in ("BiasAdd", "AddV2", "Add"):
        return None
    return next((each for each in op.inputs[::-1] if values.variable_of(unwrap(each))), None)


def is_linear_layer(op: Op | None) -> bool:
    """Whether it ends a layer that has no activation."""
    return op is not None and weight_of(op) is not None


class StepGraph:
    def __init__(self, trace: Trace, backward: BackwardPass) -> None:
        self.backward = backward
        self.targets = [tensor for place in backward.targets if (tensor := query.tensor_at(trace, *place))]
        found = {op.index: op for op in map(made_by, self.targets) if op}
        self._users: dict[int, list[Op]] = collections.defaultdict(list)
        pending = list(found.values())
        for op in pending:
            if op.type in lineage.VALUE_FREE or (op.type in values.DELIVERIES and not values.unwrapped(op.outputs[0])):
                continue
            for earlier in filter(None, map(made_by, op.inputs)):
                self._users[earlier.index].append(op)
                if earlier.index not in found and len(found) < _MAX_OPS:
                    found[earlier.index] = earlier
                    pending.append(earlier)
        #: In order of execution.
        self.ops = sorted(found.values(), key=lambda op: op.index)
        self._trained = {source.variable for source in backward.sources if source.variable}
        self._learned: set[int] = set()
        for op in self.ops:
            if op.type not in lineage.VALUE_FREE and not cuts_gradient(op) and any(map(self.is_learned, op.inputs)):
                self._learned.add(op.index)

    def users(self, op: Op) -> list[Op]:
        """Those on the way to the loss."""
        return self._users.get(op.index, [])

    def is_learned(self, tensor: Tensor) -> bool:
        """Whether a gradient can reach one of the trained variables through it."""
        if tensor.variable:
            return tensor.variable in self._trained
        return tensor.slot >= 0 and tensor.op.index in self._learned

    def after(self, op: Op) -> Iterator[Op]:
        """The ops between this one and the loss, nearest first."""
        pending, seen = [op], {op.index}
        for each in pending:
            for user in self.users(each):
                if user.index not in seen:
                    seen.add(user.index)
                    pending.append(user)
                    yield user

    @functools.cached_property
    def _hidden(self) -> set[int]:
        found: set[int] = set()
        for op in reversed(self.ops):
            if any(user.index in found or (user.type in PRODUCTS and weight_of(user)) for user in self.users(op)):
                found.add(op.index)
        return found

    def is_hidden(self, op: Op) -> bool:
        """Whether a layer comes between it and the loss."""
        return op.index in self._hidden

    @functools.cached_property
    def by_position(self) -> dict[tuple[object, ...], Op]:
        """Under keys that are the same in every step."""
        counts = collections.Counter[tuple[object, ...]]()
        found: dict[tuple[object, ...], Op] = {}
        for op in self.ops:
            key = op.name.rpartition("_")[0], op.file, op.line
            counts[key] += 1
            found[*key, counts[key]] = op
        return found
