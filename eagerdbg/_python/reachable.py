"""Goes through objects that lead to one another."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node")


def reachable(start: Node, onward: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """`start` and all that it leads to, nearest first, each once. They go by identity, as a tensor has no hash."""
    pending = [start]
    seen = {id(start)}
    for node in pending:
        yield node
        for following in onward(node):
            if id(following) not in seen:
                seen.add(id(following))
                pending.append(following)
