"""Follows the data flow between ops, by the index alone."""

from collections.abc import Container, Iterable

from eagerdbg.trace.ops import Ops, OpSlot
from eagerdbg.trace.walk import chain, walk

#: Taking a tensor for one of these does not use its values.
VALUE_FREE = frozenset("Shape ShapeN Size Rank ZerosLike OnesLike".split())
_NO_GRADIENT = frozenset("StopGradient Round Floor Ceil Rint PyFunc PyFuncStateless".split())


def cuts_gradient(op_type: str, output_dtypes: Iterable[str]) -> bool:
    smooth = any("float" in dtype or "complex" in dtype or dtype in ("variant", "resource") for dtype in output_dtypes)
    return op_type in _NO_GRADIENT or not smooth


def producers(ops: Ops, index: int) -> list[int]:
    process, row = ops._locate(index)
    found = (process.index_of_serial(serial) for serial, slot in process.links_of(row).tolist() if slot >= 0)
    return [producer for producer in dict.fromkeys(found) if producer is not None]


def inputs(ops: Ops, index: int) -> list[OpSlot | None]:
    """For each input, the op that produced it and its slot there."""
    process, row = ops._locate(index)
    return [process.place((serial, slot)) if slot >= 0 else None for serial, slot in process.links_of(row).tolist()]


def consumers(ops: Ops, index: int, slot: int | None = None) -> list[int]:
    process, row = ops._locate(index)
    return list(map(int, process.indices(process.consumer_rows(row, slot))))


def ancestors(ops: Ops, index: int) -> set[int]:
    """Every op that this one's inputs were computed from."""
    return set(walk(producers(ops, index), lambda consumer: producers(ops, consumer)))


def path(ops: Ops, starts: Container[int], end: int) -> list[int]:
    """A shortest chain of ops from one of `starts` to `end`; empty if there is none."""
    towards_end: dict[int, int | None] = {end: None}

    def earlier(consumer: int) -> list[int]:
        found = producers(ops, consumer)
        for producer in found:
            towards_end.setdefault(producer, consumer)
        return found

    for index in walk([end], earlier):
        if index in starts:
            return chain(index, towards_end.get)
    return []
