"""Tells which inputs of one op can account for a non-finite value in its output."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import ELEMENTWISE, SELECTS
from eagerdbg.analysis.values import Value, count, values_in
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.walk import walk

# An infinity comes out of these with the sign that it went in with...
_KEEP_SIGN = frozenset(
    """Add AddN AddV2 AssignAddVariableOp AssignVariableOp BiasAdd BroadcastTo Cast ConcatV2 ExpandDims GatherV2
    Identity Max MaxPool Maximum Mean Min Minimum Pack ReadVariableOp Relu Reshape Select SelectV2 Slice Squeeze
    StridedSlice Sum Tile Transpose""".split()
)
# ...and only +inf gives these an infinity.
_FROM_POSITIVE = frozenset("Exp Expm1 Log Log1p Softplus Sqrt".split())
# The inputs whose infinities can reach the output, where that is not all of them.
_CARRIERS = {"RealDiv": [0], "Div": [0], "DivNoNan": [0], "Reciprocal": [], "Rsqrt": [], "SqrtGrad": [1]}


@dataclass(frozen=True)
class Hop:
    """A tensor on the way, with the kind of value being followed in it."""

    tensor: Tensor
    value: Value
    #: The hop that this one led to.
    after: "Hop | None" = None
    #: The op that took this tensor, which an input that no op produced does not tell.
    user: Op | None = None
    #: The places that a later tf.where selected, if that is known.
    selected: Array | None = field(default=None, compare=False)
    #: The other branch of a tf.where, if that may have been the selected one.
    rival: "Hop | None" = None

    @property
    def op(self) -> Op:
        return self.user if self.tensor.slot < 0 and self.user else self.tensor.op

    def onward(self) -> Iterator["Hop"]:
        """This hop, and those up to the damage."""
        hop: Hop | None = self
        while hop is not None:
            yield hop
            hop = hop.after

    def places(self) -> Array | None:
        """Where the tensor has the values that went on to do damage."""
        if not self.tensor.has_value:
            return self.selected
        places = self.value.places_in(self.tensor.value())
        return places if self.selected is None else places & self.selected


def _contents(tensor: Tensor) -> tuple[Tensor, ...]:
    """What an optional or a tensor list was made from."""
    return tensor.op.inputs if tensor.dtype == "variant" and tensor.producer else ()


def _numeric_inputs(op: Op) -> Iterator[tuple[int, Tensor]]:
    """An op's inputs with their positions, looking into the optionals and tensor lists among them."""
    for position, given in enumerate(op.inputs):
        for tensor in walk([given], _contents):
            if tensor.dtype != "variant":
                yield position, tensor


def _can_give(op: Op, position: int, given: Value, value: Value) -> bool:
    if value == Value.NAN or given == Value.NAN:
        return value == Value.NAN
    if op.type in _KEEP_SIGN or op.type in _FROM_POSITIVE:
        return given == value and (op.type in _KEEP_SIGN or value == Value.POSITIVE)
    return position in _CARRIERS.get(op.type, [position])


def _narrowed(hop: Hop, places: Array | None) -> Hop | None:
    """None if the tensor is known not to have its value at any of these places."""
    if places is not None and places.shape == hop.tensor.shape:
        hop = dataclasses.replace(hop, selected=places)
        places = hop.places()
    return hop if places is None or places.any() else None


def _branches(hop: Hop) -> list[Hop]:
    op = hop.tensor.op
    shape = hop.tensor.shape or ()
    found = {
        taken: Hop(branch, hop.value, hop, op)
        for taken, branch in zip((True, False), op.inputs[1:], strict=False)
        if count(branch, hop.value)
    }
    condition = values.known(op.inputs[0])
    places = hop.places()
    if condition is not None and condition.size and condition.min() == condition.max():
        narrowed = [_narrowed(lead, places) for taken, lead in found.items() if taken == bool(condition.flat[0])]
        return list(filter(None, narrowed))
    if condition is not None and places is not None:
        if op.type == "Select":  # It takes one condition for each row.
            condition = condition.reshape(condition.shape + (1,) * (len(shape) - condition.ndim))
        return list(filter(None, (_narrowed(lead, places & (condition == taken)) for taken, lead in found.items())))
    if len(found) < 2:
        return list(found.values())
    pairs = (found[True], found[False]), (found[False], found[True])
    for lead, other in pairs:
        if other.tensor.shape == shape and count(hop.tensor, hop.value) > count(other.tensor, hop.value):
            return [lead, other]
    return [dataclasses.replace(lead, rival=other) for lead, other in pairs]


def suspects(hop: Hop) -> list[Hop]:
    """The likeliest first."""
    op = hop.tensor.op
    wanted = count(hop.tensor, hop.value)
    if op.type in SELECTS and op.inputs:
        return _branches(hop)
    if inner := values.unwrapped(hop.tensor):
        return [Hop(inner, hop.value, hop, op, hop.selected)]
    found = [
        Hop(tensor, given, hop, op)
        for position, tensor in _numeric_inputs(op)
        for given in values_in(tensor)
        if _can_give(op, position, given, hop.value)
    ]
    if op.type == "AssignVariableOp":
        # It only passes values on, and discards what the variable held.
        found = [lead for lead in found if lead.value == hop.value and lead.tensor is not op.inputs[0]]
    if op.type in ELEMENTWISE:
        found = list(filter(None, (_narrowed(lead, hop.selected) for lead in found)))
    passed_on = [lead for lead in found if lead.value == hop.value] if hop.value == Value.NAN else []
    return sorted(passed_on or found, key=lambda lead: (count(lead.tensor, lead.value) != wanted, lead.tensor.op.index))
