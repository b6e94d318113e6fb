"""Finds the first place where two recorded runs part."""

from eagerdbg.analysis import overview
from eagerdbg.analysis.differences import flow, parting
from eagerdbg.analysis.differences.flow import Node, Value
from eagerdbg.analysis.differences.judges import Tolerance
from eagerdbg.analysis.differences.pairing import Pairing
from eagerdbg.analysis.differences.result import Diff, Difference
from eagerdbg.analysis.overview import GapKind
from eagerdbg.trace import dtypes, query
from eagerdbg.trace.records import Array
from eagerdbg.trace.trace import Trace


def _lanes(trace: Trace) -> dict[tuple[int, str], Array]:
    """The op indices of each step on each worker."""
    lanes = dict[tuple[int, str], Array]()
    steps = query.column(trace, "step")
    for process in query.processes(trace):
        own = query.select(trace, among=[process])
        lanes |= {(step, process.run.worker or ""): own[at] for step, at in query.positions(steps[own])}
    return lanes


def _incomplete(a: Trace, b: Trace, judge: Tolerance) -> str | None:
    for side, trace in ("A", a), ("B", b):
        if gap := overview.unobserved(trace):
            return f"no difference was found, but this was not observed in {side}: {gap}"
    for race in (*overview.removed_races(a), *overview.removed_races(b)):
        return f"the recordings agree, but runs without eagerdbg may not: {race}"
    if judge.lacks_order:
        return "no difference was found, but one trace's statistics do not show the order of values; record it again"
    if "shapes" in judge.ways or not judge.has_compared_contents:
        return "no difference was found, but some tensors have neither values nor statistics; record with --mode full"
    return None


def _may_lack_ops(trace: Trace) -> bool:
    """Whether its files hold less than the program ran, other than by the user's choice."""
    is_stopped = any(gap.kind in (GapKind.STOPPED, GapKind.DAMAGE, GapKind.GUARD) for gap in overview.gaps(trace))
    return is_stopped or overview.has_lost_ops(trace) or overview.is_cut_off(trace)


def _other_has_it(pairing: Pairing, node: Node, value: Value) -> bool:
    """A result that one side computes twice is there once too often, unless it is a copy of the op's input."""
    twin = pairing.twins.get(value)
    return twin is not None and (pairing.twins.get(twin) is value or twin in map(pairing.twins.get, node.inputs))


def _is_end(pairing: Pairing, node: Node, other_is_whole: bool) -> bool:
    """Of a run, any op matters that both sides have, and any result that no later op takes."""
    if pairing.is_direct(node):
        return parting.differs(pairing, node)
    if not other_is_whole or node.users or flow.hands_on(node.site):
        return False
    if node in pairing.partners:
        return parting.differs(pairing, node)
    results = [value for value in node.outputs if value.kind.dtype not in (dtypes.RESOURCE, dtypes.VARIANT)]
    return bool(node.op.error) or not all(_other_has_it(pairing, node, value) for value in results)


def _first_between_partners(pairing: Pairing) -> Difference | None:
    for node in pairing.a:
        if node in pairing.partners and parting.differs(pairing, node):
            return parting.between_partners(pairing, node)
    return None


def diff(a: Trace, b: Trace, rtol: float | None, atol: float | None) -> Diff:
    judge = Tolerance(rtol, atol)
    a_is_whole = not _may_lack_ops(a)
    b_is_whole = not _may_lack_ops(b)
    by_name = any(map(overview.has_lost_ops, (a, b)))
    lanes_of_a = _lanes(a)
    lanes_of_b = _lanes(b)
    count = 0
    first = later = None
    for lane in sorted(lanes_of_a.keys() | lanes_of_b.keys()):
        left = flow.nodes_of(a, map(int, lanes_of_a.get(lane, ())))
        right = flow.nodes_of(b, map(int, lanes_of_b.get(lane, ())))
        pairing = Pairing(left, right, judge, by_name=by_name)
        count += pairing.count
        if first is None:
            ends_in_a = [node for node in left if _is_end(pairing, node, b_is_whole)]
            ends_in_b = [node for node in right if _is_end(pairing, node, a_is_whole)]
            first = parting.first_difference(pairing, ends_in_a, ends_in_b)
        if first and (first.kind not in ("extra", "missing") or (later := _first_between_partners(pairing))):
            break
    compared_by = next(way for way in ("shapes", "statistics", "values") if way in judge.ways)
    return Diff(first, later, count, compared_by, None if first else _incomplete(a, b, judge))
