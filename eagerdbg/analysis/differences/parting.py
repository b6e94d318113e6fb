"""Finds, among two paired flows, the op at which they first part, and says how."""

import math
from collections.abc import Callable, Iterable

from eagerdbg.analysis.checks import places
from eagerdbg.analysis.differences import judges
from eagerdbg.analysis.differences.flow import Node, Value
from eagerdbg.analysis.differences.judges import Gap
from eagerdbg.analysis.differences.pairing import Pairing, type_gap
from eagerdbg.analysis.differences.result import Difference, Layer
from eagerdbg.trace import query, sites
from eagerdbg.trace.walk import walk

#: How many ops one fused op may stand for.
_FUSED = 40
_UNTELLING_ATTRS = "T", "dtype", "seed", "seed2", "use_cudnn_on_gpu"


def layer_of(node: Node | None) -> Layer | None:
    name = node and sites.layer_of(node.site.stem)
    if not (node and name):
        return None
    if place := places.built_at(node.trace, node.op):
        return Layer(name, *place, query.code(node.trace, *place))
    return Layer(name)


def difference(
    kind: str, a: Node | None, b: Node | None, gap: Gap, values: tuple[Value, Value] | None = None
) -> Difference:
    tensors = values and (values[0].tensor(), values[1].tensor())
    ops = a.op if a else None, b.op if b else None
    return Difference(kind, *ops, gap.message, tensors, gap.amount, (layer_of(a), layer_of(b)))


def differs(pairing: Pairing, node: Node) -> bool:
    """For an op that has a partner."""
    return _errors_differ(node, pairing.partners[node]) or any(value in pairing.gaps for value in node.outputs)


def _errors_differ(a: Node, b: Node) -> bool:
    return (a.op.error and a.op.error.type) != (b.op.error and b.op.error.type)


def _causes(pairing: Pairing, a: Node, b: Node) -> list[str]:
    """What the two ops were given differently, besides their data."""
    found = []
    for name, value in a.site.attrs.items():
        if name not in _UNTELLING_ATTRS and b.site.attrs.get(name, value) != value:
            found.append(f"{name} is {value} in A and {b.site.attrs[name]} in B")
    for x, y in zip(a.inputs, b.inputs, strict=False):
        if x.kind.variable and not (x.maker or y.maker) and pairing.gap(x, y):
            found.append(f"the weight {x.kind.variable} differs")
    return found


def between_partners(pairing: Pairing, a: Node) -> Difference:
    b = pairing.partners[a]
    if _errors_differ(a, b):
        message = f"it raised {a.op.error or 'nothing'} in A, and {b.op.error or 'nothing'} in B"
        return difference("error", a, b, Gap(message))
    # A constant that differs says more than the result does.
    given = zip(a.inputs, b.inputs, strict=False)
    constants = [(x, y) for x, y in given if not (x.maker or y.maker or x.kind.variable or x.is_shape or y.is_shape)]
    for x, y in [*constants, *zip(a.outputs, b.outputs, strict=False)]:
        if gap := pairing.gap(x, y):
            message = "; ".join([gap.message, *_causes(pairing, a, b)])
            return difference("type" if type_gap(x, y) else "value", a, b, Gap(message, gap.amount), (x, y))
    raise AssertionError(f"{a.op.name} does not differ from its partner")


def _unexplained(pairing: Pairing, ends: Iterable[Node]) -> list[Node]:
    """The ends, and the ops before them as far back as the last values that agree."""

    def before(node: Node) -> list[Node]:
        return [value.maker for value in node.inputs if value.maker and value not in pairing.twins]

    return sorted(walk(ends, before), key=lambda node: node.index)


def _first(pairing: Pairing, nodes: list[Node]) -> Node | None:
    """What only one side makes of its weights is no difference by itself: the other may have it as a constant."""
    telling = (node for node in nodes if node.is_data or (node in pairing.partners and differs(pairing, node)))
    return next(telling, next(iter(nodes), None))


def _onward(pairing: Pairing, start: Node, stays: Callable[[Node], bool]) -> list[Value]:
    """The values of the ops from `start` on, in order, up to where an op with a partner joins something in."""

    def users(node: Node) -> list[Node]:
        own = [user for user in node.users if user.site.phase == start.site.phase and stays(user)]
        return [user for user in own if not (user in pairing.partners and user.inputs[1:])]

    nodes = sorted(walk([start], users, limit=_FUSED), key=lambda node: node.index)
    return [value for node in nodes for value in node.outputs]


def _result_of_layer(pairing: Pairing, start: Node) -> list[Value]:
    """The last value that the layer of an op makes of it, or its line where it has no layer."""

    def place(node: Node) -> object:
        return sites.layer_of(node.site.stem) or node.site.line

    return _onward(pairing, start, lambda node: place(node) == place(start))[-1:]


def _nearest(candidates: list[tuple[Value, Value]]) -> tuple[Value, Value] | None:
    def apart(pair: tuple[Value, Value]) -> float:
        x, y = (value.tensor() for value in pair)
        has_numbers = x.has_value and y.has_value and x.health and y.health
        return judges.relative_distance(x.value(), y.value()) if has_numbers else 0

    nearest = None
    least = math.inf
    for pair in sorted(candidates, key=lambda pair: pair[0].index + pair[1].index):
        # Later ops thin a difference out, so a later pair has to be much nearer.
        if pair[0].size == pair[1].size and (nearest is None or apart(pair) < least / 2):
            nearest = pair
            least = apart(pair)
    return nearest


def _types(start: Node, last: Value) -> str:
    """The ops from `start` to the maker of `last`."""
    assert last.maker is not None
    nodes = walk([last.maker], lambda node: [maker for maker in node.makers if maker.index >= start.index])
    types = [node.site.type for node in sorted(nodes, key=lambda node: node.index) if node.is_data] or [start.site.type]
    return ", ".join(types if len(types) <= 6 else [*types[:3], "...", *types[-2:]])


def _across(pairing: Pairing, node: Node) -> list[Node]:
    """The ops of the other side that take the same data as this one, and lead to something else."""
    twins = [pairing.twins[value] for value in node.inputs if value.is_data and value in pairing.twins]
    users = [user for twin in twins for user in twin.users if user not in pairing.partners]
    return [user for user in users if not any(value in pairing.twins for value in user.outputs)]


def _side_by_side(pairing: Pairing, a: Node, b: Node) -> tuple[Node, Node]:
    """Each side's first op may lie on another branch. Then the later one counts, as its data still agrees."""
    across_from_a = _across(pairing, a)
    across_from_b = _across(pairing, b)
    if b in across_from_a or a in across_from_b:
        return a, b
    if across_from_b and (not across_from_a or across_from_b[0].index > a.index):
        return across_from_b[0], b
    return a, next(iter(across_from_a), b)


def _between_strangers(pairing: Pairing, a: Node, b: Node) -> Difference:
    """Each side goes on with ops that the other lacks. Their results are taken where they come nearest."""
    for node in a, b:
        if len(node.inputs) == 1 and node.outputs and node.outputs[0].unit > node.inputs[0].unit:  # It quantizes.
            return _on_one_side(pairing, node, is_in_a=node is a)
    after_a = _onward(pairing, a, lambda node: True)
    after_b = _onward(pairing, b, lambda node: True)
    candidates = [(x, y) for x in _result_of_layer(pairing, a) for y in after_b]
    candidates += [(x, y) for y in _result_of_layer(pairing, b) for x in after_a]
    values = _nearest(candidates)
    gap = values and pairing.judge.gap(*values)
    if not (values and gap):
        shapes = (a.outputs[0], b.outputs[0]) if a.outputs and b.outputs else None
        kind = "type" if shapes and type_gap(*shapes) else "value"
        return difference(kind, a, b, Gap(f"A runs {a.site.type}, and B {b.site.type}"), shapes)
    message = f"{gap.message}; A runs {_types(a, values[0])}, and B {_types(b, values[1])}"
    return difference("value", a, b, Gap(message, gap.amount), values)


def _on_one_side(pairing: Pairing, node: Node, is_in_a: bool) -> Difference:
    message = f"only {'A' if is_in_a else 'B'} has this op"
    twins = [pairing.twins[value] for value in node.inputs if value in pairing.twins and value.is_data]
    pairs = [(own, twin) if is_in_a else (twin, own) for own in _result_of_layer(pairing, node) for twin in twins]
    values = _nearest(pairs) if node.users else None
    gap = values and pairing.judge.gap(*values)
    told = Gap(f"{message}; after it {gap.message}", gap.amount) if gap else Gap(message)
    if is_in_a:
        return difference("missing", node, None, told, values if gap else None)
    return difference("extra", None, node, told, values if gap else None)


def first_difference(pairing: Pairing, ends_in_a: Iterable[Node], ends_in_b: Iterable[Node]) -> Difference | None:
    """The ends are the ops whose results matter, and do not agree with the other side's."""
    a = _first(pairing, _unexplained(pairing, ends_in_a))
    b = _first(pairing, _unexplained(pairing, ends_in_b))
    a_is_alone = a is not None and a not in pairing.partners
    b_is_alone = b is not None and b not in pairing.partners
    if a and b and a_is_alone and b_is_alone:
        return _between_strangers(pairing, *_side_by_side(pairing, a, b))
    if a and a_is_alone and not (b and pairing.is_direct(b) and pairing.partners[b].index < a.index):
        return _on_one_side(pairing, a, is_in_a=True)
    if b and b_is_alone and not (a and pairing.is_direct(a) and pairing.partners[a].index < b.index):
        return _on_one_side(pairing, b, is_in_a=False)
    if a and not a_is_alone:
        return between_partners(pairing, a)
    return between_partners(pairing, pairing.partners[b]) if b else None
