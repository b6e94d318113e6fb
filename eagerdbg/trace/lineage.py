"""Follows the data flow between ops, by the index alone."""

import collections
from collections.abc import Container, Iterable, Iterator

from eagerdbg.trace.ops import Ops, Place

#: Taking a tensor for one of these does not use its values.
VALUE_FREE = frozenset("Shape ShapeN Size Rank ZerosLike OnesLike".split())
_NO_GRADIENT = frozenset("StopGradient Round Floor Ceil Rint".split())


def cuts_gradient(op_type: str, output_dtypes: Iterable[str]) -> bool:
    smooth = any("float" in dtype or "complex" in dtype or dtype in ("variant", "resource") for dtype in output_dtypes)
    return op_type in _NO_GRADIENT or not smooth


def producers(ops: Ops, index: int) -> list[int]:
    process, row = ops._locate(index)
    found = (process.index_of_serial(serial) for serial, slot in process.links_of(row).tolist() if slot >= 0)
    return [producer for producer in dict.fromkeys(found) if producer is not None]


def inputs(ops: Ops, index: int) -> list[Place | None]:
    """For each input, the op that produced it and its slot there."""
    process, row = ops._locate(index)
    return [process.place((serial, slot)) if slot >= 0 else None for serial, slot in process.links_of(row).tolist()]


def consumers(ops: Ops, index: int, slot: int | None = None) -> list[int]:
    process, row = ops._locate(index)
    return list(map(int, process.indices(process.consumer_rows(row, slot))))


def upstream(ops: Ops, index: int, earliest: int = 0) -> Iterator[tuple[int, int]]:
    """Each op from `earliest` on that feeds this one, nearest first, with the op through which it was reached."""
    pending, seen = collections.deque([index]), {index}
    while pending:
        consumer = pending.popleft()
        for producer in producers(ops, consumer):
            if producer not in seen and producer >= earliest:
                seen.add(producer)
                pending.append(producer)
                yield producer, consumer


def ancestors(ops: Ops, index: int, earliest: int = 0) -> set[int]:
    return {producer for producer, _ in upstream(ops, index, earliest)}


def path(ops: Ops, starts: Container[int], end: int) -> list[int]:
    if end in starts:
        return [end]
    towards_end = {}
    for producer, consumer in upstream(ops, end):
        towards_end[producer] = consumer
        if producer in starts:
            chain = [producer]
            while chain[-1] != end:
                chain.append(towards_end[chain[-1]])
            return chain
    return []
