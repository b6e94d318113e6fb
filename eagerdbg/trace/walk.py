"""The one walk over a trace. A question says where it starts, and where it may go from each node."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from eagerdbg.trace.records import Op, Tensor

#: An op, a tensor, an op's index, or whatever else a question goes by.
Node = TypeVar("Node")


def _identity(node: Hashable) -> Hashable:
    """An op that is read twice is two objects, and is slow to compare."""
    if type(node) is Op:
        return node.index
    if type(node) is Tensor:
        return node.op.index, node.slot
    return node


def walk(
    starts: Iterable[Node],
    onward: Callable[[Node], Iterable[Node]],
    *,
    limit: int | None = None,
    depth_first: bool = False,
    key: Callable[[Node], Hashable] = _identity,
) -> Iterator[Node]:
    """Gives the starts, and all that `onward` leads to from them: nearest first, and at most `limit` nodes.

    Nodes with the same `key` are given once. `onward` is called for a node only after the caller has had it, so
    nothing is read beyond the node at which the caller stops.
    """
    pending = collections.deque(starts)
    seen: set[Hashable] = set()
    while pending and len(seen) != limit:
        node = pending.popleft()
        identity = key(node)
        if identity in seen:
            continue
        seen.add(identity)
        yield node
        if depth_first:
            pending.extendleft(reversed(list(onward(node))))
        else:
            pending.extend(onward(node))


def chain(start: Node, step: Callable[[Node], Node | None], limit: int | None = None) -> list[Node]:
    """A walk that never branches. Gives `start`, what `step` gives for it, and so on until `step` gives None."""

    def onward(node: Node) -> list[Node]:
        following = step(node)
        return [] if following is None else [following]

    return list(walk([start], onward, limit=limit))
