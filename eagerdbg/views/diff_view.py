"""Shows where two runs, or two models, part."""

from collections.abc import Iterator
from typing import Any

from eagerdbg.analysis.differences.result import Diff, Difference, Layer
from eagerdbg.trace.records import Op
from eagerdbg.views import summary
from eagerdbg.views.output import BAD, GOOD, NAME, ExitCode, Line, Output, Styled

_CAVEATS = {"statistics": "; record with --mode full to compare every value"}


def _where(op: Op, layer: Layer | None) -> Iterator[str]:
    if op.file:
        yield summary.code_line(op)
    if layer is None:
        return
    if layer.file is None or (layer.file, layer.line) == (op.file, op.line):
        yield f"{op.type} in layer {layer.name}"
    else:
        yield f"{op.type} in layer {layer.name}, made at {summary.place(layer.file, layer.line)}  {layer.code}"


def _lines(label: str, found: Difference, has_steps: bool) -> Iterator[Line]:
    name = found.op.name
    if found.tensors and found.b and found.tensors[1].op.index == found.b.index:
        name = found.tensors[1].name
    step = f" in step {found.op.step}" if has_steps else ""
    yield [Styled(f"{label}: ", BAD), Styled(name, NAME), f"{step}: {found.message}"]
    for side, op in enumerate((found.a, found.b)):
        if op is None:
            continue
        first, *rest = list(_where(op, found.layers[side])) or [op.name]
        yield f"  {'AB'[side]}  {first}"
        for line in rest:
            yield f"     {line}"
        if found.tensors:
            yield ["     ", *summary.one_line(found.tensors[side])]
        if op.element:
            yield f"     {summary.element_in_brief(op.element)}"


def _side(op: Op | None, layer: Layer | None) -> dict[str, Any] | None:
    return None if op is None else {**summary.op_data(op), "element": op.element, "layer": layer}


def _data(found: Difference | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return {
        "kind": found.kind,
        "a": _side(found.a, found.layers[0]),
        "b": _side(found.b, found.layers[1]),
        "message": found.message,
        "tensors": found.tensors and map(summary.tensor_data, found.tensors),
        "amount": found.amount,
    }


def view(diff: Diff) -> Output:
    def lines() -> Iterator[Line]:
        how = f"{summary.count_of(diff.compared_ops, 'op')} compared by {diff.compared_by}"
        if diff.first:
            label = f"{diff.first.kind} op" if None in (diff.first.a, diff.first.b) else "differs"
            yield from _lines(label, diff.first, has_steps=not diff.notes)
        elif diff.incomplete:
            yield [Styled("unknown: ", BAD), diff.incomplete]
        else:
            yield [Styled("same: ", GOOD), how, _CAVEATS.get(diff.compared_by, "")]
        if diff.later:
            yield from _lines("then differs", diff.later, has_steps=not diff.notes)
        yield from diff.notes

    status = ExitCode.of(bool(diff), not diff.incomplete)
    data = {
        **vars(diff),
        "same": status is ExitCode.NOTHING_WRONG,
        "first": _data(diff.first),
        "later": _data(diff.later),
    }
    return Output(lines, lambda: data, status)
