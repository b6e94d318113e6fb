"""Follows one non-finite value back to where it began."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerdbg.analysis.why.damage import is_bad
from eagerdbg.trace import layout, lineage, tags
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

NAN, POSITIVE, NEGATIVE = "NaN", "+inf", "-inf"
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
class Step:
    """A tensor on the way, with the kind of value being followed in it."""

    tensor: Tensor
    value: str
    #: The step that this one led to.
    after: "Step | None" = None
    #: The op that took this tensor, which an input that no op produced does not tell.
    user: Op | None = None


@dataclass(frozen=True)
class Origin:
    #: "op", "input", "pipeline data", "pipeline code", "compiled", "variable" or "plain dataset".
    kind: str
    step: Step
    #: For "pipeline data" and "pipeline code", the record of the element at fault.
    call: dict[str, Any] | None = None

    @property
    def op(self) -> Op:
        return self.step.user if self.step.tensor.slot < 0 and self.step.user else self.step.tensor.op

    def path(self) -> list[Op]:
        ops = [self.op]
        step: Step | None = self.step
        while step is not None:
            ops.append(step.tensor.op if step.tensor.slot >= 0 else ops[-1])
            step = step.after
        return list({op.index: op for op in ops}.values())


def count(tensor: Tensor, value: str) -> int:
    health = tensor.health
    if health is None:
        return 0
    counts = {NAN: health.nan_count or health.flagged, POSITIVE: health.pos_inf_count, NEGATIVE: health.neg_inf_count}
    return int(counts[value])


def values_in(tensor: Tensor) -> list[str]:
    return [value for value in (NAN, POSITIVE, NEGATIVE) if count(tensor, value)]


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


def _can_give(op: Op, position: int, given: str, value: str) -> bool:
    if value == NAN or given == NAN:
        return value == NAN
    if op.type in _KEEP_SIGN or op.type in _FROM_POSITIVE:
        return given == value and (op.type in _KEEP_SIGN or value == POSITIVE)
    return position in _CARRIERS.get(op.type, [position])


def _suspects(step: Step) -> list[Step]:
    """The inputs that can account for the value, the likeliest first."""
    op, wanted = step.tensor.op, count(step.tensor, step.value)
    found = [
        Step(tensor, given, step, op)
        for position, tensor in _numeric_inputs(op)
        for given in values_in(tensor)
        if _can_give(op, position, given, step.value)
    ]
    if op.type.startswith("Select") or op.type == "AssignVariableOp":
        # These only pass values on, and an assignment discards what the variable held.
        found = [each for each in found if each.value == step.value and each.tensor is not op.inputs[0]]
    passed_on = [each for each in found if each.value == step.value] if step.value == NAN else []
    return sorted(passed_on or found, key=lambda each: (count(each.tensor, each.value) != wanted, each.tensor.op.index))


def _is_deliberate(step: Step) -> bool:
    """Whether an infinity was put there on purpose, as in a mask or a running minimum."""
    tensor, op = step.tensor, step.tensor.op
    if step.value == NAN or (tensor.health and tensor.health.nan_count):
        return False
    if tensor.slot < 0 or op.type in ("Const", "ReadVariableOp"):
        return step.value == NEGATIVE or math.prod(tensor.shape or ()) == 1
    return op.type == "Log" and any("logsumexp" in frame.function for frame in op.stack)


class Tracer:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        #: What has been followed already, and led to nothing but deliberate infinities.
        self._harmless: set[tuple[int, int, str]] = set()

    def _through_pipeline(self, step: Step) -> list[Step] | Origin:
        """Follow a value that came out of tf.data's kernels to the function call that put it in."""
        op = step.user if step.tensor.slot < 0 and step.user else step.tensor.op
        part, row = self._trace.ops._locate(op.index)
        store = part.store
        call = store.event("element", int(store.rows["element"][row]))
        rows = op.element and op.element.rows and bad_rows(step.tensor, len(op.element.rows))
        row_at_fault = rows[0] if rows else None
        while call is not None:
            before = [(each, store.event("returned", each)) for each in tags.calls(call["tag"], row_at_fault)]
            parent, returned = next(((each, body) for each, body in before if body), (None, None))
            if parent is None or returned is None:
                return Origin("pipeline data", step, {**call, "row": row_at_fault})
            places = [(part.index_of_serial(link[0]), link[1]) for link in returned["bad"] if link]
            tensors = [t for at, slot in places if at is not None and (t := self._trace._tensor_at((at, slot)))]
            made = [Step(t, v, step) for t in tensors if t.slot >= 0 for v in values_in(t) if step.value in (v, NAN)]
            if made:
                return made
            call, row_at_fault = store.event("element", parent), None
            if not returned["bad_inputs"]:
                return Origin("pipeline code", step, call)
        return Origin("input", step)

    def _inside_stock_call(self, step: Step) -> list[Step]:
        """TensorFlow's dumps have a function's nodes just before its call, with no edge between them."""
        index, flags, numbers = step.tensor.op.index, self._trace._column("flags"), self._trace._column("number")
        start = index
        while start and numbers[start - 1] < 0:
            start -= 1
        inner = [t for at in range(start, index) if flags[at] & layout.NON_FINITE for t in self._trace.ops[at].outputs]
        return [Step(tensor, value, step) for tensor in inner[::-1] for value in values_in(tensor)][:1]

    def _earlier(self, step: Step) -> list[Step] | Origin:
        tensor, op = step.tensor, step.tensor.op
        if tensor.slot < 0:
            if tensor.variable:
                return Origin("variable", step)
            served = (step.user or op).element is not None and not _is_deliberate(step)
            return self._through_pipeline(step) if served else Origin("input", step)
        if op.type.startswith("IteratorGetNext"):
            return Origin("plain dataset", step) if op.inputs else self._through_pipeline(step)
        if suspects := _suspects(step) or (self._inside_stock_call(step) if op.opaque else []):
            return suspects
        if op.opaque or op.type in ("EagerPyFunc", "PyFunc"):
            return Origin("compiled" if op.opaque else "op", step)
        if op.type.startswith("Optional") and self._plain_iterator(op):
            return Origin("plain dataset", step)
        reads = op.type in ("ReadVariableOp", "ResourceGather", "VariableV2")
        return Origin("variable" if reads else "input" if op.type in ("Const", "Placeholder", "_Arg") else "op", step)

    def _plain_iterator(self, op: Op) -> bool:
        earlier = lineage.producers(self._trace.ops, op.index)
        return any(self._trace.ops._site(index).type.startswith("IteratorGetNext") for index in earlier)

    def origin(self, tensor: Tensor, user: Op | None = None, any_will_do: bool = False) -> Origin | None:
        """None if the tensor holds nothing but deliberate infinities, unless `any_will_do`."""
        pending = [Step(tensor, value, None, user) for value in values_in(tensor)[::-1]]
        seen, fallback = set[tuple[int, int, str]](), None
        while pending:
            step = pending.pop()
            key = step.tensor.op.index, step.tensor.slot, step.value
            if key in seen or key in self._harmless:
                continue
            seen.add(key)
            earlier = self._earlier(step)
            if isinstance(earlier, list):
                pending += earlier[::-1]
                # A NaN made from deliberate infinities, as by a softmax over a masked row, begins where it is made.
                if step.value == NAN and fallback is None and all(each.value != NAN for each in earlier):
                    fallback = Origin("op", step)
            elif earlier.kind.startswith("pipeline") or not _is_deliberate(step):
                return earlier
            elif any_will_do:
                fallback = fallback or earlier
        self._harmless |= {key for key in seen if key[2] != NAN}
        return fallback


def failed_op(trace: Trace) -> Op | None:
    failed = trace._select(rows=lambda rows: rows["flags"] & layout.FAILED != 0)
    return trace.ops[failed[-1]] if len(failed) else None
