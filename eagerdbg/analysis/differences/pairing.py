"""Pairs the ops and the values of two flows.

An op is paired with one of its type that takes the same data. Where the other side computes a value in another way,
as a fused op does, the value is paired with one that agrees with it, and the pairing goes on from there.
"""

import bisect
import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from eagerdbg.analysis.differences.flow import Node, Value, hands_on
from eagerdbg.analysis.differences.judges import Gap, Judge
from eagerdbg.trace import dtypes, query
from eagerdbg.trace.walk import walk

#: How many ops or values are tried for one.
_TRIES = 6
#: How many values of its size a value is looked for among.
_WINDOW = 500


def _key(node: Node) -> Hashable:
    """The text of the line stays the same when lines are added above it."""
    return node.site.stem, node.is_data, query.code(node.trace, node.site.file, node.site.line or 1)


def _name(node: Node) -> Hashable:
    return node.op.name


def _weights(node: Node) -> list[Value]:
    """Also what has been made of weights, such as the factors of a batch norm."""
    own = [value for value in node.inputs if not value.is_data and (value.maker or value.kind.variable is not None)]
    return [value for value in own if value.kind.dtype != dtypes.RESOURCE]


def _form(node: Node) -> Hashable:
    return node.site.type, node.is_data, tuple(value.kind.shape for value in _weights(node))


def _statistics(value: Value) -> tuple[float, float, float] | None:
    """None for a value that could agree with another by chance: one that is the same throughout, or has no numbers."""
    health = value.tensor().health
    if health is None or health.min is None or health.max is None or health.mean is None:
        return None
    if health.min == health.max and (health.size > 1 or health.min in (0, 1)):
        return None
    return health.min, health.max, health.mean


def type_gap(a: Value, b: Value) -> Gap | None:
    names = dtypes.name_of(a.kind.dtype), dtypes.name_of(b.kind.dtype)
    if "unknown" in names or a.size is None or b.size is None:
        return None
    are_reals = all("float" in name or name.startswith("q") for name in names)
    are_integers = all("int" in name for name in names)
    if a.kind.shape != b.kind.shape or not (names[0] == names[1] or are_reals or are_integers):
        return Gap("the dtype or the shape differs")
    return None


class _Waiting:
    """B's ops by some key, in order, until they are paired."""

    def __init__(self, paired: dict[Node, Node], keyed: Iterable[tuple[Hashable, Node]]) -> None:
        self._paired = paired
        self._queues = collections.defaultdict[Hashable, collections.deque[Node]](collections.deque)
        for key, node in keyed:
            self._queues[key].append(node)

    def first(self, key: Hashable) -> list[Node]:
        queue = self._queues.get(key, collections.deque())
        while queue and queue[0] in self._paired:
            queue.popleft()
        return [node for node in itertools.islice(queue, _TRIES * _TRIES) if node not in self._paired][:_TRIES]


class Pairing:
    """Every dict here holds each pair twice, so that it answers for either side."""

    def __init__(
        self,
        a: Sequence[Node],
        b: Sequence[Node],
        judge: Judge,
        given: Iterable[tuple[Node, Node]] = (),
        by_name: bool = False,
    ) -> None:
        """`given` are pairs that are known.

        `by_name` is for traces that have lost ops, where only its count tells which run of a line an op is.
        """
        self.a = a
        self.b = b
        self.judge = judge
        self.partners: dict[Node, Node] = {}
        #: The values that agree with one of the other side.
        self.twins: dict[Value, Value] = {}
        #: The outputs of partners, and how they differ if they do.
        self.opposite: dict[Value, Value] = {}
        self.gaps: dict[Value, Gap] = {}
        self._by_name = by_name
        self._key: Callable[[Node], Hashable] = _name if by_name else _key
        self._judged: dict[tuple[Value, Value], Gap | None] = {}
        self._users = _Waiting(self.partners, (((value, node.site.type), node) for node in b for value in node.inputs))
        self._by_key = _Waiting(self.partners, ((self._key(node), node) for node in b))
        keys = set(map(self._key, a))
        self._by_form = _Waiting(self.partners, ((_form(node), node) for node in b if self._key(node) not in keys))
        self._by_size = collections.defaultdict[int | None, list[Value]](list)
        for node in b:
            for value in node.outputs:
                self._by_size[value.size].append(value)
        self._copied: dict[Value, list[Value]] = {}
        self._statistics: dict[Value, tuple[float, float, float] | None] = {}
        #: For each op of A, the last op of B that is known to come before its counterpart.
        self._floors: dict[Node, int] = {}
        for pair in given:
            self._pair(*pair)
        # As far as both sides are one program, they run the same ops in the same order.
        for x, y in zip(a, b, strict=False):
            if not self._are_in_step(x, y):
                break
            if x not in self.partners and y not in self.partners:
                self._pair(x, y)
        # What comes of weights alone runs in any order, so it is paired by the op that takes it, where there is one.
        for node in sorted(a, key=lambda node: not node.is_data):
            self._visit(node)
        for node in b:
            for value in node.inputs if node not in self.partners else ():
                if value in self.twins:
                    self._copies(self.twins[value])

    @property
    def count(self) -> int:
        """How many ops of A were compared."""
        return sum(node in self.partners or any(value in self.twins for value in node.outputs) for node in self.a)

    def gap(self, a: Value, b: Value) -> Gap | None:
        if (a, b) not in self._judged:
            self._judged[a, b] = type_gap(a, b) or self.judge.gap(a, b)
        return self._judged[a, b]

    def _counterparts(self, value: Value) -> list[Value]:
        return [other for other in (self.twins.get(value), self.opposite.get(value)) if other is not None]

    def takes_same_data(self, a: Node, b: Node) -> bool:
        """Whether nothing stands between the one and its data that the other lacks."""
        return self._by_name or (self._has_data_of(a, b) and self._has_data_of(b, a))

    def _has_data_of(self, node: Node, other: Node) -> bool:
        for value in node.inputs:
            if value.is_data and value.maker:
                is_shared = any(counterpart in other.inputs for counterpart in self._counterparts(value))
                if not is_shared and not any(value in self._counterparts(given) for given in other.inputs):
                    return False
        return True

    def is_direct(self, node: Node) -> bool:
        return node in self.partners and self.takes_same_data(node, self.partners[node])

    def _agree(self, a: Sequence[Value], b: Sequence[Value]) -> bool:
        return not any(self.gap(x, y) for x, y in zip(a, b, strict=False))

    def _are_in_step(self, a: Node, b: Node) -> bool:
        if a.site.type != b.site.type or not self.takes_same_data(a, b):
            return False
        return self._key(a) == self._key(b) or (not self._by_name and self._agree(a.outputs, b.outputs))

    def _has_same_weights(self, a: Node, b: Node) -> bool:
        healths = (value.tensor().health for value in _weights(a))
        return any(health and health.magnitude for health in healths) and self._agree(_weights(a), _weights(b))

    def _taking(self, a: Node, values: Sequence[Value]) -> list[Node]:
        """The free ops of B that are like this one, and take one of the values."""
        users = [b for value in values for b in self._users.first((value, a.site.type))]
        return [b for b in dict.fromkeys(users) if self.takes_same_data(a, b)]

    def _copies(self, value: Value) -> list[Value]:
        """What B makes of the twin of a value by ops that A lacks and that change nothing. They become twins too."""

        def unchanged(twin: Value) -> list[Value]:
            free = [user for user in twin.users[:_TRIES] if user not in self.partners]
            made = [made for user in free for made in user.outputs if made.size == value.size]
            return [copy for copy in made if _statistics(copy) and self.judge.gap(value, copy) is None]

        if value not in self._copied and value in self.twins:
            self._copied[value] = list(walk(unchanged(self.twins[value]), unchanged))
            self.twins.update(dict.fromkeys(self._copied[value], value))
        return self._copied.get(value, [])

    def _partner(self, a: Node) -> Node | None:
        named = self._by_key.first(self._key(a))[:1]
        if self._by_name:
            return next(iter(named), None)
        others = [other for value in a.inputs for other in self._counterparts(value)]
        direct = self._taking(a, others)
        if direct := direct or self._taking(a, [copy for value in a.inputs for copy in self._copies(value)]):
            direct.sort(key=lambda b: (self._key(b) != self._key(a), b.index))
            return next((b for b in direct if self._agree(a.outputs, b.outputs)), direct[0])
        if named:
            return named[0]
        for other in others:  # One that shares a part of its data, as the sum after a changed branch does.
            for b in self._users.first((other, a.site.type)):
                if other.is_data and len(a.makers) > 1 and len(b.makers) > 1:
                    return b
        strangers = self._by_form.first(_form(a))
        for b in strangers:
            if self._has_same_weights(a, b):
                return b
        if any(maker.is_data for maker in a.makers) or hands_on(a.site):
            return None
        return next((b for b in strangers if self.takes_same_data(a, b)), None)

    def _pair(self, a: Node, b: Node) -> None:
        self.partners[a] = b
        self.partners[b] = a
        for x, y in zip(a.outputs, b.outputs, strict=False):
            self.opposite[x] = y
            self.opposite[y] = x
            if gap := self.gap(x, y):
                self.gaps[x] = self.gaps[y] = gap
                self.twins.pop(y, None)
            else:
                self.twins[x] = y
                self.twins[y] = x

    def _from_weights(self, pair: tuple[Node, Node]) -> list[tuple[Node, Node]]:
        """The pairs of ops that prepare weights for this pair."""
        found = []
        for x, y in zip(pair[0].inputs, pair[1].inputs, strict=False):
            if x.maker and y.maker and not (x.is_data or y.is_data) and x.maker.site.type == y.maker.site.type:
                found.append((x.maker, y.maker))
        return [(a, b) for a, b in found if a not in self.partners and b not in self.partners]

    def _visit(self, a: Node) -> None:
        floors = [self.twins[value].index for value in a.inputs if value.is_data and value in self.twins]
        self._floors[a] = max([0, *floors, *(self._floors.get(maker, 0) for maker in a.makers)])
        if a not in self.partners and (b := self._partner(a)):
            for pair in walk([(a, b)], self._from_weights):
                if not any(node in self.partners for node in pair):
                    self._pair(*pair)
        for value in a.outputs:
            if value not in self.twins and (twin := self._agreeing(value, self._floors[a])):
                self.twins[value] = twin
                self.twins.setdefault(twin, value)

    def _agreeing(self, value: Value, floor: int) -> Value | None:
        """A value of B, from the op `floor` on."""
        own = _statistics(value)
        if own is None:
            return None
        sized = self._by_size[value.size]
        start = bisect.bisect_left(sized, floor, key=lambda other: other.index)
        ranked = []
        for other in sized[start : start + _WINDOW]:
            if other not in self._statistics:
                self._statistics[other] = _statistics(other)
            if theirs := self._statistics[other]:
                apart = sum(abs(x - y) for x, y in zip(own, theirs, strict=True))
                if apart <= max(np.abs(own)):
                    ranked.append((other in self.twins, apart, other))
        # One that is still free comes first, or an op that changes little would be paired with its own input.
        ranked.sort(key=lambda entry: entry[:2])
        return next((other for _, _, other in ranked[:_TRIES] if self.judge.gap(value, other) is None), None)
