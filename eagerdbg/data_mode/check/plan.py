"""Decides how the check runs each stage, from what comes after it."""

import math
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf.data import calls
from eagerdbg._tf.data.builders import Kind
from eagerdbg.data_mode.check.shape import Node
from eagerdbg.data_mode.eager.findings import Fault

#: A stage of which no more elements than this are wanted does not read ahead, so that it sees no others.
_FEW = 2000
BATCHES = Kind.batch, Kind.padded_batch, Kind.sparse_batch, Kind.map_and_batch
#: Their kernels can fail, and nothing notes that where it happens.
_UNWATCHED = Kind.unbatch, Kind.rebatch, Kind.choose_from_datasets, Kind.group_by_window, Kind.assert_cardinality
_COUNTING = Kind.zip, Kind.choose_from_datasets, Kind.assert_cardinality


@dataclass(frozen=True)
class Use:
    #: It is endless, and is to make just one pass.
    once: bool = False
    #: About how many of its elements will be taken.
    wanted: float = math.inf
    #: An `ignore_errors` drops its errors.
    ignored: bool = False
    #: A later stage counts its elements, so an error has to keep its place.
    counted: bool = False
    #: A later stage goes through it several times.
    repeated: bool = False

    @property
    def reads_ahead(self) -> bool:
        return self.wanted > _FEW

    @property
    def is_read_to_the_end(self) -> bool:
        return self.wanted == math.inf and not self.counted

    @property
    def fault(self) -> Fault:
        return Fault.DROPPED if self.ignored else Fault.ERROR

    def __or__(self, other: "Use") -> "Use":
        return Use(
            self.once and other.once,
            max(self.wanted, other.wanted),
            self.ignored and other.ignored,
            self.counted or other.counted,
            self.repeated or other.repeated,
        )


def _wanted_by(node: Node, wanted: float) -> float:
    match node.kind:
        case Kind.take if (node.known("count") or 0) > 0:
            return min(wanted, int(node.known("count")))
        case Kind.take_while:
            return 0
        case Kind.shuffle:
            size = int(node.known("buffer_size") or -1)
            return wanted + size if size > 0 else math.inf
        case Kind.skip:
            return wanted + int(node.known("count") or 0)
    return wanted * int(node.known("batch_size") or 1)


def _use_of_feeder(node: Node, use: Use, feeder: Node) -> Use:
    return Use(
        once=use.once and feeder in node.endless_data and feeder.has_passes,
        wanted=_wanted_by(node, use.wanted),
        ignored=use.ignored or node.kind is Kind.ignore_errors,
        counted=use.counted or node.kind in _COUNTING,
        repeated=use.repeated or (node.kind is Kind.repeat and not use.once),
    )


def plan(last: Node, limit: int | None, once: bool) -> dict[Node, Use] | None:
    """None if `once` is asked for, and two stages share an input that only one of them may cut short."""
    uses = {last: Use(once, limit or math.inf)}
    for node in reversed(last.upstream):
        for feeder in node.feeders:
            use = _use_of_feeder(node, uses[node], feeder)
            if feeder.has_passes and uses.get(feeder, use).once != use.once:
                return None
            uses[feeder] = uses.get(feeder, use) | use
    return uses


def batch_may_fail(node: Node) -> bool:
    """Whether the shapes of its elements can be at odds."""
    assert node.call is not None
    shapes = [spec.shape for spec in calls.specs_of(node.call.inputs[0])]
    if node.kind is not Kind.padded_batch:
        return node.kind is not Kind.batch or not all(shape.is_fully_defined() for shape in shapes)
    for shape, spec in zip(shapes, calls.specs_of(node.variant), strict=True):
        if shape.rank is None or any(to not in (None, size) for size, to in zip(shape, spec.shape[1:], strict=True)):
            return True
    return False


def unbatch_may_fail(node: Node) -> bool:
    """Whether its components can have different numbers of rows."""
    assert node.call is not None
    specs = calls.specs_of(node.call.inputs[0])
    sizes = [spec.shape[0] if spec.shape.rank else None for spec in specs]
    is_batch = node.inputs[0].kind in (Kind.batch, Kind.padded_batch)
    has_one_count = len(set(sizes)) == 1 and (sizes[0] is not None or (len(specs) == 1 and bool(specs[0].shape.rank)))
    return not (is_batch or has_one_count or node.is_inner)


def reads_cache_file(node: Node) -> bool:
    name = node.known("filename") if node.kind is Kind.cache else None
    return bool(name) and bool(tf.io.gfile.exists(tf.compat.as_bytes(name) + b".index"))


def has_unwatched_errors(node: Node) -> bool:
    """Whether an error that comes out of this stage may be news. If so, it must not be dropped unseen."""
    if node.kind is Kind.ignore_errors:
        return False
    if node.kind in _UNWATCHED or reads_cache_file(node):
        return True
    if node.is_inner and node.call is None:
        return True
    if node.is_inner and node.kind in BATCHES and batch_may_fail(node):
        return True
    return any(map(has_unwatched_errors, node.feeders))
