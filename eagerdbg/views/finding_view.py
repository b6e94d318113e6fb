"""Shows a finding on one screen."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import places
from eagerdbg.analysis.notes import GRADIENT_NOTES, Note
from eagerdbg.analysis.op_types import DELIVERIES
from eagerdbg.analysis.why.finding import (
    Finding,
    batch_role,
    built_at_code,
    loss_on_path,
    origin_only_saw_it,
    stage_code,
)
from eagerdbg.trace import tags
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.views import diagnosis_view, summary
from eagerdbg.views.output import BAD, DIM, GOOD, NAME, ExitCode, Line, Output, Styled, labelled

_PATH_ENDS = 3
_INPUTS_SHOWN = 4
_FEW_VALUES = 8
_LAYER_UNKNOWN = "its line is not known: it was created before eagerdbg was on, or another layer has its name"


def _input(tensor: Tensor) -> list[str | Styled]:
    value = summary.kept_value(tensor)
    producer = tensor.producer
    few = []
    if value is not None and 1 < value.size <= _FEW_VALUES and value.dtype.kind in "fiu":
        few = [f"  = {np.array2string(value.ravel(), 200, precision=4)}"]
    made = f"  from {producer.name} at {summary.place(producer.file, producer.line)}" if producer else ""
    return [*summary.one_line(tensor), *few, Styled(made, DIM)]


def _where_it_broke(op: Op) -> str | None:
    """For an op that works value by value: its inputs at the first NaN of its output, or else infinity."""
    output = summary.kept_value(op.outputs[0]) if op.outputs and values.values_in(op.outputs[0]) else None
    inputs = [summary.kept_value(tensor) for tensor in op.inputs]
    if output is None or output.size < 2 or any(x is None or x.shape not in ((), output.shape) for x in inputs):
        return None
    if not inputs or any(word in op.type for word in ("MatMul", "Softmax", "Cum", "Conv", "Einsum")):
        return None
    place = tuple(np.argwhere(np.isnan(output) if np.isnan(output).any() else np.isinf(output))[0].tolist())
    given = ", ".join(str(x[place if x.shape else ()]) for x in inputs if x is not None)
    return f"at {list(place)}: {op.type}({given}) = {output[place]}"


@dataclass(frozen=True)
class Stretch:
    """Ops that follow each other on a path."""

    ops: list[Op]
    #: How many places it stands for. Those that are left out of a long path share one stretch.
    places: int = 1
    gives_loss: bool = False


def stretches(finding: Finding, ends: int) -> list[Stretch]:
    """The path, cut wherever it enters another line, layer or step.

    Only the loss, and this many places at each end, are sure to have a stretch of their own.
    """
    loss = loss_on_path(finding)
    places = []
    for _, group in itertools.groupby(finding.path, lambda op: (op.file, op.line, op.name.rpartition("/")[0], op.step)):
        ops = list(group)
        places.append(Stretch(ops, gives_loss=loss is not None and any(op.index == loss.index for op in ops)))
    found: list[Stretch] = []
    left_out: list[Op] = []
    count = 0
    for position, place in enumerate(places):
        if ends <= position < len(places) - ends and not place.gives_loss:
            left_out += place.ops
            count += 1
            continue
        if left_out:
            found.append(Stretch(left_out, count))
            left_out = []
            count = 0
        found.append(place)
    return found


def _path(finding: Finding) -> list[Line]:
    lines: list[Line] = []
    for stretch in stretches(finding, _PATH_ENDS):
        if stretch.places > 1:
            lines.append(Styled(f"... {stretch.places} more places", DIM))
            continue
        first, *rest = stretch.ops
        more = f" and {len(rest)} more" if rest else ""
        loss = " (the loss)" if stretch.gives_loss else ""
        step = f", step {first.step}" if first.step != finding.path[0].step else ""
        place = Styled(f"  {summary.place(first.file, first.line)}{step}", DIM)
        lines.append([Styled(first.name, NAME), more, loss, place])
    return lines


def _damage(tensor: Tensor) -> Line:
    what = f"variable {tensor.variable}" if tensor.variable else tensor.name
    return [Styled(what, NAME), f" in step {tensor.op.step}  ", *summary.health_text(tensor.health)]


def _elements(finding: Finding) -> list[Line]:
    rows = ", ".join(map(str, finding.rows[:_FEW_VALUES])) + (", ..." if len(finding.rows) > _FEW_VALUES else "")
    place = f"  ({'rows' if len(finding.rows) > 1 else 'row'} {rows} of the batch)" if rows else ""
    part = f"the fault is in {finding.part}" if finding.part else ""
    if finding.sources:
        return [[Styled(tags.describe(finding.sources, 3), BAD), place], part]
    if finding.suspects:
        return [["none could be singled out; suspects: ", Styled(tags.describe(finding.suspects, 3), DIM), place], part]
    if batch_role(finding) == "whole" and finding.batch:
        return [Styled(f"the batch of {tags.describe(finding.batch, 3)}", BAD)]
    return [Styled(tags.describe(finding.batch, 3), DIM)] if batch_role(finding) == "one_of" and finding.batch else []


def _layer(finding: Finding) -> list[Line]:
    if finding.built_at is None:
        is_in_layer = finding.origin and not origin_only_saw_it(finding) and places.is_in_keras_layer(finding.origin)
        return [Styled(_LAYER_UNKNOWN, DIM)] if is_in_layer else []
    return [f"built at {summary.place(*finding.built_at)}", built_at_code(finding) and f"  {built_at_code(finding)}"]


def _stage(finding: Finding) -> list[Line]:
    if finding.stage is None or finding.stage_at is None:
        return []
    code = "" if finding.stage_at == (finding.file, finding.line) else stage_code(finding)
    return [f"{finding.stage} at {summary.place(*finding.stage_at)}", code and f"  {code}"]


def note_text(note: Note) -> str:
    return note.message if note.file is None else f"{note.message} ({summary.place(note.file, note.line)})"


def sections(finding: Finding) -> dict[str, list[Line]]:
    op = finding.origin
    found: dict[str, list[Any]] = {
        "line": [finding.file and summary.place(finding.file, finding.line), finding.code and f"  {finding.code}"],
        "layer": _layer(finding),
        "stage": _stage(finding),
        "inputs": [*map(_input, op.inputs[:_INPUTS_SHOWN]), _where_it_broke(op)]
        if op and op.type not in DELIVERIES
        else [],
        "element": _elements(finding),
        "tried": [finding.tried],
        "cause": [finding.cause and " ".join(finding.cause.split())[:400]],
        "fix": [finding.fix],
        "path": _path(finding) if len(finding.path) > 1 else [],
        "damage": [finding.damage and _damage(finding.damage)],
        "problem": list(diagnosis_view.problem_lines(finding.problems)),
        "note": [note_text(note) for note in finding.notes if not (finding.problems and note.kind in GRADIENT_NOTES)],
    }
    return {label: lines for label, body in found.items() if (lines := [line for line in body if line])}


def headline(finding: Finding) -> Line:
    is_well = finding.status == "clean" and not finding.problems
    return [Styled(f"{finding.status}: ", GOOD if is_well else BAD), finding.summary]


def view(finding: Finding) -> Output:
    op = finding.origin

    def lines() -> Iterator[Line]:
        yield headline(finding)
        for label, body in sections(finding).items():
            yield from labelled(label, body)

    def data() -> dict[str, Any]:
        return {
            **{name: value for name, value in vars(finding).items() if not name.startswith("_")},
            "origin": op and {**summary.op_data(op), "inputs": map(summary.tensor_data, op.inputs)},
            "built_at": finding.built_at and finding.built_at._asdict(),
            "stage_at": finding.stage_at and finding.stage_at._asdict(),
            "path": map(summary.op_data, finding.path),
            "damage": finding.damage and summary.tensor_data(finding.damage),
        }

    something_broke = finding.status == "found" or finding.origin is not None
    return Output(lines, data, status=ExitCode.of(something_broke, finding.status == "clean"))
