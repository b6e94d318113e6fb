"""Lays out the way from a finding's origin to its damage."""

from collections.abc import Container
from dataclasses import dataclass

from eagerdbg.analysis.why.finding import Finding, origin_only_saw_it
from eagerdbg.trace import tags
from eagerdbg.trace.records import Op
from eagerdbg.trace.sites import scope_of
from eagerdbg.views import finding_view, summary

_MAX_BOXES = 8


@dataclass(frozen=True)
class Box:
    #: "input", "origin", "through", "gap" or "damage".
    kind: str
    label: str
    title: str
    detail: str = ""
    #: The op that it links to.
    op: int | None = None


def _through(ops: list[Op], before: Op, kept: Container[int]) -> Box:
    """It says only what has changed since the box before."""
    first = ops[0]
    scope = scope_of(first.name)
    label = summary.count_of(len(ops), "backward op" if first.phase == "backward" else "op")
    moved = (first.file, first.line) != (before.file, before.line)
    changes = [summary.short_place(first.file, first.line)] if moved else []
    changes += [f"step {first.step}"] if first.step != before.step else []
    title = scope.rpartition("/")[2] or first.type
    return Box("through", label, title, ", ".join(changes), first.index if first.index in kept else None)


def path(finding: Finding, kept: Container[int]) -> list[Box]:
    boxes = [Box("input", "input", tags.describe(finding.sources, 2))] if finding.sources else []
    if not finding.path:
        return [*boxes, Box("origin", "raised at", summary.short_place(finding.file, finding.line))] if boxes else []
    (origin, *beside), *rest = finding_view.stretches(finding)
    label = "first seen" if origin_only_saw_it(finding) else "origin"
    place = summary.short_place(origin.file, origin.line)
    boxes.append(Box("origin", "raised" if origin.error else label, origin.name, place, origin.index))
    stretches = [ops for ops in (beside, *rest) if ops]
    middle = [_through(ops, before[0], kept) for ops, before in zip(stretches, [[origin], *stretches], strict=False)]
    if len(middle) > _MAX_BOXES:
        half = _MAX_BOXES // 2
        middle[half:-half] = [Box("gap", summary.count_of(sum(map(len, stretches[half:-half])), "op"), "…")]
    boxes += middle
    if (damage := finding.damage) is not None and (damage.variable or damage.op.index != origin.index):
        what = f"variable {damage.variable}" if damage.variable else damage.name
        boxes.append(Box("damage", "damage", what, f"step {damage.op.step}", damage.op.index))
    return boxes
