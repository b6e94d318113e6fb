"""Follows one non-finite value back to where it began."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis.why.damage import is_bad
from eagerdbg.trace import events, layout, query, tags
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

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


class Value(enum.StrEnum):
    NAN = "NaN"
    POSITIVE = "+inf"
    NEGATIVE = "-inf"


class Kind(enum.Enum):
    OP = enum.auto()
    INPUT = enum.auto()
    PIPELINE_DATA = enum.auto()
    PIPELINE_CODE = enum.auto()
    COMPILED = enum.auto()
    VARIABLE = enum.auto()
    PLAIN_DATASET = enum.auto()


@dataclass(frozen=True)
class Hop:
    """A tensor on the way, with the kind of value being followed in it."""

    tensor: Tensor
    value: Value
    #: The hop that this one led to.
    after: "Hop | None" = None
    #: The op that took this tensor, which an input that no op produced does not tell.
    user: Op | None = None

    @property
    def op(self) -> Op:
        return self.user if self.tensor.slot < 0 and self.user else self.tensor.op


@dataclass(frozen=True)
class Origin:
    kind: Kind
    hop: Hop
    #: In a pipeline, the element at fault.
    call: events.ElementSeen | None = None

    def path(self) -> list[Op]:
        ops = [self.hop.op]
        hop: Hop | None = self.hop
        while hop is not None:
            ops.append(hop.tensor.producer or ops[-1])
            hop = hop.after
        return list({op.index: op for op in ops}.values())


def count(tensor: Tensor, value: Value) -> int:
    health = tensor.health
    if health is None:
        return 0
    if value == Value.NAN:
        return int(health.nan_count or health.flagged)
    return health.pos_inf_count if value == Value.POSITIVE else health.neg_inf_count


def values_in(tensor: Tensor) -> list[Value]:
    return [value for value in Value if count(tensor, value)]


def bad_rows(tensor: Tensor, size: int) -> list[int] | None:
    """The rows that hold non-finite values, if the tensor's value was kept and has this many rows."""
    if not tensor.has_value or not tensor.shape or tensor.shape[0] != size or not is_bad(tensor):
        return None
    return np.flatnonzero(~np.isfinite(tensor.value()).reshape(size, -1).all(axis=1)).tolist()


def _numeric_inputs(op: Op) -> Iterator[tuple[int, Tensor]]:
    """An op's inputs, looking into the optionals and tensor lists among them."""
    pending, seen = list(enumerate(op.inputs)), set()
    for position, tensor in pending:
        if tensor.dtype != "variant":
            yield position, tensor
        elif tensor.producer and tensor.op.index not in seen:
            seen.add(tensor.op.index)
            pending += [(position, inner) for inner in tensor.op.inputs]


def _can_give(op: Op, position: int, given: Value, value: Value) -> bool:
    if value == Value.NAN or given == Value.NAN:
        return value == Value.NAN
    if op.type in _KEEP_SIGN or op.type in _FROM_POSITIVE:
        return given == value and (op.type in _KEEP_SIGN or value == Value.POSITIVE)
    return position in _CARRIERS.get(op.type, [position])


def _suspects(hop: Hop) -> list[Hop]:
    """The inputs that can account for the value, the likeliest first."""
    op, wanted = hop.tensor.op, count(hop.tensor, hop.value)
    found = [
        Hop(tensor, given, hop, op)
        for position, tensor in _numeric_inputs(op)
        for given in values_in(tensor)
        if _can_give(op, position, given, hop.value)
    ]
    if op.type.startswith("Select") or op.type == "AssignVariableOp":
        # These only pass values on, and an assignment discards what the variable held.
        found = [each for each in found if each.value == hop.value and each.tensor is not op.inputs[0]]
    passed_on = [each for each in found if each.value == hop.value] if hop.value == Value.NAN else []
    return sorted(passed_on or found, key=lambda each: (count(each.tensor, each.value) != wanted, each.tensor.op.index))


def _is_deliberate(hop: Hop) -> bool:
    """Whether an infinity was put there on purpose, as in a mask or a running minimum."""
    tensor, op = hop.tensor, hop.tensor.op
    if hop.value == Value.NAN or (tensor.health and tensor.health.nan_count):
        return False
    if tensor.slot < 0 or op.type in ("Const", "ReadVariableOp"):
        return hop.value == Value.NEGATIVE or math.prod(tensor.shape or ()) == 1
    return op.type == "Log" and any("logsumexp" in frame.function for frame in op.stack)


class OriginSearch:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        #: What has been followed already, and led to nothing but deliberate infinities.
        self._harmless: set[tuple[int, int, str]] = set()

    def _through_pipeline(self, hop: Hop) -> list[Hop] | Origin:
        """Follow a value that came out of tf.data's kernels to the function call that put it in."""
        trace, op = self._trace, hop.op
        process, call = query.process_of(trace, op.index), query.element_event(trace, op.index, events.ElementSeen)
        rows = bad_rows(hop.tensor, len(op.element.rows)) if op.element and op.element.rows else None
        row_at_fault = rows[0] if rows else None
        while call is not None:
            before = (process.event(events.ElementReturned, each) for each in tags.calls(call.tag, row_at_fault))
            if (returned := next(filter(None, before), None)) is None:
                return Origin(Kind.PIPELINE_DATA, hop, call)
            tensors = [query.tensor_at(trace, *place) for place in filter(None, map(process.place, returned.bad))]
            made = [Hop(t, value, hop) for t in tensors if t and t.producer for value in values_in(t)]
            if made := [each for each in made if hop.value in (each.value, Value.NAN)]:
                return made
            call, row_at_fault = process.event(events.ElementSeen, returned.id), None
            if not returned.bad_inputs:
                return Origin(Kind.PIPELINE_CODE, hop, call)
        return Origin(Kind.INPUT, hop)

    def _inside_tfdbg_call(self, hop: Hop) -> list[Hop]:
        """TensorFlow's dumps have a function's nodes just before its call, with no edge between them."""
        flags, numbers = query.column(self._trace, "flags"), query.column(self._trace, "number")
        start = index = hop.tensor.op.index
        while start and numbers[start - 1] < 0:
            start -= 1
        inner = [t for at in range(start, index) if flags[at] & layout.NON_FINITE for t in self._trace.ops[at].outputs]
        return [Hop(tensor, value, hop) for tensor in inner[::-1] for value in values_in(tensor)][:1]

    def _earlier(self, hop: Hop) -> list[Hop] | Origin:
        tensor, op = hop.tensor, hop.tensor.op
        if tensor.slot < 0:
            if tensor.variable:
                return Origin(Kind.VARIABLE, hop)
            served = (hop.user or op).element is not None and not _is_deliberate(hop)
            return self._through_pipeline(hop) if served else Origin(Kind.INPUT, hop)
        if op.type.startswith("IteratorGetNext"):
            return Origin(Kind.PLAIN_DATASET, hop) if op.inputs else self._through_pipeline(hop)
        if suspects := _suspects(hop) or (self._inside_tfdbg_call(hop) if op.opaque else []):
            return suspects
        if op.opaque:
            return Origin(Kind.COMPILED, hop)
        producers = [tensor.op.type for tensor in op.inputs if tensor.producer]
        if op.type.startswith("Optional") and any(each.startswith("IteratorGetNext") for each in producers):
            return Origin(Kind.PLAIN_DATASET, hop)
        if op.type in ("ReadVariableOp", "ResourceGather", "VariableV2"):
            return Origin(Kind.VARIABLE, hop)
        return Origin(Kind.INPUT if op.type in ("Const", "Placeholder", "_Arg") else Kind.OP, hop)

    def origin(self, tensor: Tensor, user: Op | None = None, any_will_do: bool = False) -> Origin | None:
        """None if the tensor holds nothing but deliberate infinities, unless `any_will_do`."""
        pending = [Hop(tensor, value, None, user) for value in values_in(tensor)[::-1]]
        seen, fallback = set[tuple[int, int, str]](), None
        while pending:
            hop = pending.pop()
            key = hop.tensor.op.index, hop.tensor.slot, hop.value
            if key in seen or key in self._harmless:
                continue
            seen.add(key)
            earlier = self._earlier(hop)
            if isinstance(earlier, list):
                pending += earlier[::-1]
                # A NaN made from deliberate infinities, as by a softmax over a masked row, begins where it is made.
                if hop.value == Value.NAN and fallback is None and all(each.value != Value.NAN for each in earlier):
                    fallback = Origin(Kind.OP, hop)
            elif earlier.kind in (Kind.PIPELINE_DATA, Kind.PIPELINE_CODE) or not _is_deliberate(hop):
                return earlier
            elif any_will_do:
                fallback = fallback or earlier
        self._harmless |= {key for key in seen if key[2] != Value.NAN}
        return fallback
