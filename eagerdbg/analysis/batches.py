"""Finds the batch behind an op, and which row of it each value belongs to."""

import statistics
from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import DELIVERIES
from eagerdbg.analysis.values import highest, lowest, magnitude
from eagerdbg.trace import lineage, query, tags
from eagerdbg.trace.backward import LOOKUPS
from eagerdbg.trace.events import ElementSeen
from eagerdbg.trace.ops import OpSlot
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_MAX_OPS_TO_BATCH = 20_000
_MOVE_ROWS = frozenset("RandomShuffle Roll ScatterNd TensorScatterUpdate Unique Where".split())
_ALONG_AXIS = frozenset("All Any ArgMax ArgMin Cumprod Cumsum ExpandDims Max Mean Min Prod ReverseV2 Sum".split())
_ADD_AXES = frozenset({*LOOKUPS, "ExpandDims", "OneHot", "Pack", "StridedSlice", "Einsum"})
_BATCHES_COMPARED = 40
#: How many times larger than the usual batch an odd one is; and with no others to compare, than 1.
_ODD = 20.0
_ODD_ALONE = 1e3


def _wrap_behind(trace: Trace, index: int) -> int | None:
    """For an op that opens an optional, the one that filled it. A strategy puts all replicas' batches in one."""
    optional = next(iter(lineage.inputs(trace.ops, index)), None)
    return optional[0] if optional and query.site_of(trace, optional[0]).type == "OptionalFromValue" else None


def _is_delivery(trace: Trace, index: int) -> bool:
    return query.site_of(trace, index).type in DELIVERIES and _wrap_behind(trace, index) is None


def delivery_behind(trace: Trace, op: Op) -> Op | None:
    """The op that gave the nearest batch from which this op's inputs were computed, other than through a variable."""
    if _is_delivery(trace, op.index):
        return op
    first_of_step = int(query.select(trace, steps=op.step)[0])

    def in_step(places: list[OpSlot | None]) -> list[OpSlot]:
        return [place for place in places if place and place[0] >= first_of_step]

    def earlier(place: OpSlot) -> list[OpSlot]:
        index, slot = place
        site = query.site_of(trace, index)
        if site.type in DELIVERIES and (wrap := _wrap_behind(trace, index)) is not None:
            return in_step(lineage.inputs(trace.ops, wrap)[slot : slot + 1])
        if any(output.variable for output in site.outputs):
            return []
        return in_step(lineage.inputs(trace.ops, index))

    for index, _ in walk(in_step(lineage.inputs(trace.ops, op.index)), earlier, limit=_MAX_OPS_TO_BATCH):
        if _is_delivery(trace, index):
            return trace.ops[index]
    return None


def element_behind(trace: Trace, op: Op) -> ElementSeen | None:
    served = op if op.element is not None else delivery_behind(trace, op)
    return None if served is None else query.element_event(trace, served.index, ElementSeen)


def _spares_first_axis(axes: Tensor, rank: int) -> bool:
    return lowest(axes) > 0 or (highest(axes) < 0 and lowest(axes) > -rank)


def _keeps_rows(op: Op, position: int, shape: tuple[int, ...]) -> bool:
    """Whether row i of an output of this shape comes from row i of this input."""
    given = op.inputs[position].shape or ()
    if op.type in _MOVE_ROWS or given[:1] != shape[:1] or (len(given) < len(shape) and op.type not in _ADD_AXES):
        return False
    if op.type in _ALONG_AXIS:
        return position == 0 and _spares_first_axis(op.inputs[-1], max(len(given), len(shape)))
    if op.type in LOOKUPS:
        axis = op.inputs[2] if op.type == "GatherV2" else None
        beside_rows = axis is not None and _spares_first_axis(axis, len(op.inputs[0].shape or ()))
        return bool(op.attrs.get("batch_dims")) or position == (0 if beside_rows else 1)
    match op.type:
        case "MatMul":
            return position == 0 and not op.attrs.get("transpose_a")
        case "Einsum":
            operands, _, result = str(op.attrs.get("equation")).partition("->")
            return operands.split(",")[position:][:1] != [] and operands.split(",")[position][:1] == result[:1]
        case "Transpose":
            return given.count(given[0]) == 1
        case "TopKV2":
            return len(given) > 1
        case "Pack":
            return op.attrs.get("axis") not in (0, None)
        case "StridedSlice":
            first_axis = (op.attrs.get("shrink_axis_mask") or 0) | (op.attrs.get("new_axis_mask") or 0)
            return position == 0 and not first_axis & 1 and lowest(op.inputs[-1]) > 0
    return True


def _same_rows(tensor: Tensor) -> list[Tensor]:
    """The inputs of its op from whose rows its own rows come, in order."""
    op = tensor.producer
    if inner := values.unwrapped(tensor):
        return [inner]
    if op is None or op.type in DELIVERIES:
        return []
    if op.type == "Reshape":
        return list(op.inputs[:1])
    return [given for position, given in enumerate(op.inputs) if _keeps_rows(op, position, tensor.shape or ())]


def _is_in_order(tensor: Tensor, size: int, in_stage: bool) -> bool:
    """Whether its first axis runs through the rows of a batch of this size, each perhaps several times in a row."""

    def may_hold_rows(candidate: Tensor) -> bool:
        return bool(candidate.shape and candidate.shape[0] % size == 0 and not candidate.variable)

    def earlier(later: Tensor) -> list[Tensor]:
        return _same_rows(later) if may_hold_rows(later) else []

    def is_the_batch(candidate: Tensor) -> bool:
        if not may_hold_rows(candidate) or (candidate.shape or ())[:1] != (size,):
            return False
        if candidate.producer is None:
            return in_stage
        return candidate.op.type in DELIVERIES and not values.unwrapped(candidate)

    return any(map(is_the_batch, walk([tensor], earlier, limit=_MAX_OPS_TO_BATCH, depth_first=True)))


def rows_at(op: Op, tensor: Tensor, places: Array, size: int) -> list[int]:
    """The rows of the batch that these places in one of the op's tensors belong to; none if that cannot be told."""
    if not places.ndim or not places.size or len(places) % size:
        return []
    # CTC takes its labels as a sparse tensor, whose indices are the rows.
    if op.type.startswith("CTCLoss") or _is_in_order(tensor, size, in_stage=op.element is not None):
        return np.flatnonzero(places.reshape(size, -1).any(axis=1)).tolist()
    return []


@dataclass(frozen=True)
class OddSize:
    tensor: Tensor
    #: In the other batches; None if there are none.
    usual: float | None

    def __str__(self) -> str:
        usual = "" if self.usual is None else f", where others reach about {values.number(self.usual)}"
        return f"values up to {values.number(magnitude(self.tensor))}{usual}"

    def places(self) -> tuple[Tensor, Array] | None:
        if not self.tensor.has_value or self.usual is None:
            return None
        return self.tensor, np.abs(self.tensor.value()) > _ODD * max(self.usual, 1)


def _nearest_others(trace: Trace, delivery: Op) -> list[Op]:
    kinds = [kind.dtype for kind in query.site_of(trace, delivery.index).outputs]
    alike = query.select(trace, lambda site: site.type == delivery.type and [k.dtype for k in site.outputs] == kinds)
    nearest = alike[np.argsort(np.abs(alike - delivery.index), kind="stable")]
    return [trace.ops[index] for index in nearest[1:_BATCHES_COMPARED]]


def odd_size(trace: Trace, delivery: Op) -> OddSize | None:
    """If the batch holds far larger values than the others do."""
    others = _nearest_others(trace, delivery)
    for tensor in filter(values.is_float, delivery.outputs):
        sizes = [magnitude(other.outputs[tensor.slot]) for other in others]
        usual = statistics.median_low(sizes) if sizes else None
        if magnitude(tensor) > (_ODD_ALONE if usual is None else _ODD * max(usual, 1)):
            return OddSize(tensor, usual)
    return None


def usual_size(trace: Trace, delivery: Op) -> float:
    """The largest value in a typical batch."""
    batches = delivery, *_nearest_others(trace, delivery)
    return statistics.median_low(max(map(magnitude, filter(values.is_float, op.outputs)), default=0) for op in batches)


def is_batch(tag: str) -> bool:
    return len(set(tags.sources(tag))) > 1 and tags.has_rows(tag.encode())


def short_batch(trace: Trace, op: Op) -> tuple[list[Op], int] | None:
    """If the op's replica got no rows: the ops that gave the others theirs, and the number of replicas."""
    stem = query.site_of(trace, op.index).stem
    replicas = len({site.device for site in query.sites(trace) if site.stem == stem})
    if replicas < 2 or not any((tensor.shape or ())[:1] == (0,) for tensor in op.inputs):
        return None
    # A replica past the end of the data gets an empty optional.
    given = query.select(trace, lambda site: site.type in (*DELIVERIES, "OptionalNone"), steps=op.step).tolist()
    before = [index for index in given if index < op.index and _wrap_behind(trace, index) is None]
    shares = [trace.ops[index] for index in before[-replicas:]]
    filled = [
        delivery
        for delivery in shares
        if delivery.type in DELIVERIES and not any(map(values.is_empty, delivery.outputs))
    ]
    return (filled, replicas) if 0 < len(filled) < len(shares) else None
