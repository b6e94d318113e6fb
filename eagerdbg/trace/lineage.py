"""Follows the data flow between ops, by the index alone."""

import collections
from collections.abc import Container, Iterator

from eagerdbg.trace.ops import Ops


def producers(ops: Ops, index: int) -> list[int]:
    part, row = ops._locate(index)
    links = part.links_of(row)
    return list(dict.fromkeys(map(int, part.indices(part.rows_of(links["serial"][links["slot"] >= 0])))))


def consumers(ops: Ops, index: int, slot: int | None = None) -> list[int]:
    part, row = ops._locate(index)
    return list(map(int, part.indices(part.consumer_rows(row, slot))))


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
