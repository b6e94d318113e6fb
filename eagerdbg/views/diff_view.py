"""Shows where two runs part."""

from collections.abc import Iterator
from typing import Any

from eagerdbg.analysis.differences import Diff, Difference
from eagerdbg.views import summary
from eagerdbg.views.output import BAD, GOOD, NAME, ExitCode, Line, Output, Styled

_CAVEATS = {"statistics": "; record with --mode full to compare every value"}


def _lines(label: str, found: Difference) -> Iterator[Line]:
    name = found.tensors[1].name if found.tensors else found.op.name
    yield [Styled(f"{label}: ", BAD), Styled(name, NAME), f" in step {found.op.step}: {found.message}"]
    for side, op in enumerate((found.a, found.b)):
        if op is not None:
            yield f"  {'AB'[side]}  {summary.place(op.file, op.line)}  {op.code}"
            if found.tensors:
                yield ["     ", *summary.one_line(found.tensors[side])]
            if op.element:
                yield f"     {summary.element_in_brief(op.element)}"


def _data(found: Difference | None) -> dict[str, Any] | None:
    if found is None:
        return None
    sides = {key: op and {**summary.op_data(op), "element": op.element} for key, op in (("a", found.a), ("b", found.b))}
    return {**vars(found), **sides, "tensors": found.tensors and map(summary.tensor_data, found.tensors)}


def view(diff: Diff) -> Output:
    def lines() -> Iterator[Line]:
        if diff.first is None:
            how = f"{summary.count_of(diff.compared_ops, 'op')} compared by {diff.compared_by}"
            if diff.incomplete:
                yield [Styled("unknown: ", BAD), f"no difference in {how}; {diff.incomplete}"]
            else:
                yield [Styled("same: ", GOOD), how, _CAVEATS.get(diff.compared_by, "")]
            return
        yield from _lines(f"{diff.first.kind} op" if None in (diff.first.a, diff.first.b) else "differs", diff.first)
        if diff.later:
            yield from _lines("then differs", diff.later)

    status = ExitCode.of(bool(diff), not diff.incomplete)
    data = {
        **vars(diff),
        "same": status is ExitCode.NOTHING_WRONG,
        "first": _data(diff.first),
        "later": _data(diff.later),
    }
    return Output(lines, lambda: data, status)
