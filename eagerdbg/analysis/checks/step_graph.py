"""The ops from which one step's loss was computed."""

import collections
import functools
from collections.abc import Callable, Iterator

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import ADDITIONS, DELIVERIES, PRODUCTS, RESHAPES_AND_CASTS
from eagerdbg.trace import lineage, query
from eagerdbg.trace.backward import BackwardPass
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import chain, walk

_MAX_OPS = 20_000


def cuts_gradient(op: Op) -> bool:
    return lineage.cuts_gradient(op.type, (tensor.dtype for tensor in op.outputs))


def made_by(tensor: Tensor) -> Op | None:
    """None for a variable, and for what came from Python."""
    return None if tensor.variable else tensor.producer


def makers(op: Op) -> list[Op]:
    """The ops that computed its inputs."""
    return list(filter(None, map(made_by, op.inputs)))


def _reshaped_from(tensor: Tensor) -> Tensor | None:
    op = made_by(tensor)
    if op and op.type in RESHAPES_AND_CASTS and op.inputs and values.is_float(op.inputs[0]):
        return op.inputs[0]
    return None


def unwrap(tensor: Tensor) -> Tensor:
    """The tensor that has all the same values, before it was reshaped or cast."""
    return chain(tensor, _reshaped_from)[-1]


def maker(tensor: Tensor) -> Op | None:
    return made_by(unwrap(tensor))


def origin(tensor: Tensor) -> Op | None:
    """The op that computed its values, which may since have been sliced or moved about.

    Where they were stacked from ops of one type, as from the steps of a sequence, it is the last of those.
    """
    op = made_by(chain(tensor, lambda later: values.picked_from(later) or _reshaped_from(later))[-1])
    if op and op.type == "TensorListStack" and (last := made_by(op.inputs[0])) and last.type == "TensorListSetItem":
        return origin(last.inputs[2])
    if op and op.type == "Pack":
        parts = list(map(origin, op.inputs))
        return parts[-1] if len({part and part.type for part in parts}) == 1 else op
    return op


def weight_of(op: Op) -> Tensor | None:
    """For a product or a bias, the operand that is a variable."""
    if op.type not in PRODUCTS and op.type not in ADDITIONS and op.type != "BiasAdd":
        return None
    return next((tensor for tensor in op.inputs[::-1] if values.variable_of(unwrap(tensor))), None)


def is_linear_layer(op: Op | None) -> bool:
    """Whether it ends a layer that has no activation."""
    return op is not None and weight_of(op) is not None


def computed_from(op: Op) -> list[Op]:
    """The ops of the same step whose values it uses."""
    if op.type in lineage.VALUE_FREE or (op.type in DELIVERIES and not values.unwrapped(op.outputs[0])):
        return []
    return makers(op)


class StepGraph:
    def __init__(self, trace: Trace, backward: BackwardPass) -> None:
        self.backward = backward
        self.targets = [tensor for place in backward.targets if (tensor := query.tensor_at(trace, *place))]
        #: The ops that gave the targets.
        self.ends = list(filter(None, map(made_by, self.targets)))
        self._users: dict[int, list[Op]] = collections.defaultdict(list)
        #: In order of execution.
        self.ops = sorted(walk(self.ends, self._link, limit=_MAX_OPS), key=lambda op: op.index)
        self._trained = {source.variable for source in backward.sources if source.variable}
        self._learned: set[int] = set()
        for op in self.ops:
            if op.type not in lineage.VALUE_FREE and not cuts_gradient(op) and any(map(self.is_learned, op.inputs)):
                self._learned.add(op.index)

    def _link(self, op: Op) -> list[Op]:
        """Gives the ops that it was computed from, and notes it as their user."""
        found = computed_from(op)
        for earlier in found:
            self._users[earlier.index].append(op)
        return found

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
        return walk(self.users(op), self.users)

    @functools.cached_property
    def _hidden(self) -> set[int]:
        before_layers = []
        for op in self.ops:
            if op.type in PRODUCTS and weight_of(op):
                before_layers += makers(op)
        return {op.index for op in self.before(before_layers, computed_from)}

    def before(self, starts: list[Op], earlier: Callable[[Op], list[Op]]) -> Iterator[Op]:
        """Walks back from `starts`, and does not leave this graph."""
        own = {op.index for op in self.ops}
        return walk(starts, lambda op: earlier(op) if op.index in own else [])

    def reached_by_gradients(self) -> set[int]:
        """The indices of the ops from which no op cuts the way to the loss."""
        return {op.index for op in self.before(self.ends, lambda op: [] if cuts_gradient(op) else makers(op))}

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
