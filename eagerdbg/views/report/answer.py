"""Lays out the way from a finding's origin to its damage."""

import dataclasses
from collections.abc import Container
from dataclasses import dataclass

from eagerdbg.analysis.why.finding import Finding, loss_on_path, origin_only_saw_it
from eagerdbg.trace import tags
from eagerdbg.trace.records import Op
from eagerdbg.trace.sites import scope_of
from eagerdbg.views import finding_view, summary
from eagerdbg.views.finding_view import Stretch

_PATH_ENDS = 5


@dataclass(frozen=True)
class Box:
    #: "input", "origin", "through", "loss", "gap" or "damage".
    kind: str
    label: str
    title: str
    detail: str = ""
    #: The op that it links to.
    op: int | None = None


def _through(stretch: Stretch, before: Op, loss: Op | None, kept: Container[int]) -> Box:
    """It says only what has changed since the box before."""
    first = stretch.ops[0]
    is_backward = all(op.phase == "backward" for op in stretch.ops)
    label = summary.count_of(len(stretch.ops), "backward op" if is_backward else "op")
    if stretch.places > 1:
        return Box("gap", label, "…")
    kind = "through"
    if loss and stretch.gives_loss:
        first = loss
        kind = label = "loss"
    moved = (first.file, first.line) != (before.file, before.line)
    changes = [summary.short_place(first.file, first.line)] if moved else []
    changes += [f"step {first.step}"] if first.step != before.step else []
    title = scope_of(first.name).rpartition("/")[2] or first.type
    return Box(kind, label, title, ", ".join(changes), first.index if first.index in kept else None)


def path(finding: Finding, kept: Container[int]) -> list[Box]:
    boxes = [Box("input", "input", tags.describe(finding.sources, 2))] if finding.sources else []
    if not finding.path:
        return [*boxes, Box("origin", "raised at", summary.short_place(finding.file, finding.line))] if boxes else []
    first, *rest = finding_view.stretches(finding, _PATH_ENDS)
    origin, *beside = first.ops
    label = "first seen" if origin_only_saw_it(finding) else "origin"
    place = summary.short_place(origin.file, origin.line)
    boxes.append(Box("origin", "raised" if origin.error else label, origin.name, place, origin.index))
    if beside:
        rest.insert(0, dataclasses.replace(first, ops=beside))
    before = origin
    for stretch in rest:
        boxes.append(_through(stretch, before, loss_on_path(finding), kept))
        if stretch.places == 1:
            before = stretch.ops[0]
    if (damage := finding.damage) is not None and (damage.variable or damage.op.index != origin.index):
        what = f"variable {damage.variable}" if damage.variable else damage.name
        boxes.append(Box("damage", "damage", what, f"step {damage.op.step}", damage.op.index))
    return boxes
