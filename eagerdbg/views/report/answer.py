"""Lays out the way from a finding's origin to its damage."""

from collections.abc import Container
from dataclasses import dataclass

from eagerdbg.analysis.finding import Finding
from eagerdbg.trace import tags
from eagerdbg.trace.records import Op
from eagerdbg.views import finding_view, summary

_MAX_BOXES = 10


@dataclass(frozen=True)
class Box:
    #: "input", "origin", "through", "gap" or "damage".
    kind: str
    label: str
    title: str
    detail: str = ""
    #: The op that it links to.
    op: int | None = None


def _box(kind: str, label: str, ops: list[Op], kept: Container[int]) -> Box:
    first = ops[0]
    more = f"; then {summary.count_of(len(ops) - 1, 'more op')}" * (len(ops) > 1)
    where = summary.place(first.file, first.line).rpartition("/")[2]
    return Box(
        kind, label, first.name, f"{where}, step {first.step}{more}", first.index if first.index in kept else None
    )


def path(finding: Finding, kept: Container[int]) -> list[Box]:
    boxes = [Box("input", "input", tags.describe(finding.sources, 2))] if finding.sources else []
    if not finding.path:
        place = summary.place(finding.file, finding.line).rpartition("/")[2]
        return [*boxes, Box("origin", "raised at", place)] if boxes else []
    (origin, *beside), *rest = finding_view.stretches(finding)
    first_seen = finding.status != "found" or "first seen" in finding.summary
    boxes.append(_box("origin", "raised" if origin.error else "first seen" if first_seen else "origin", [origin], kept))
    through = [ops for ops in (beside, *rest) if ops]
    middle = [_box("through", "backward" if ops[0].phase == "backward" else "through", ops, kept) for ops in through]
    if len(middle) > _MAX_BOXES:
        half = _MAX_BOXES // 2
        middle[half:-half] = [Box("gap", "through", summary.count_of(sum(map(len, through[half:-half])), "more op"))]
    boxes += middle
    if (damage := finding.damage) is not None and (damage.variable or damage.op.index != origin.index):
        what = f"variable {damage.variable}" if damage.variable else damage.name
        index = damage.op.index
        boxes.append(Box("damage", "damage", what, f"step {damage.op.step}", index if index in kept else None))
    return boxes
