"""Shows where a running program has stopped."""

from collections.abc import Iterator

from eagerdbg.trace import tags
from eagerdbg.trace.records import Element, Op
from eagerdbg.views import summary
from eagerdbg.views.output import BAD, DIM, NAME, Line, Styled, labelled

_TENSORS_SHOWN = 6
_SOURCES_SHOWN = 40


def element_lines(element: Element) -> Iterator[Line]:
    yield Styled(summary.position(element), NAME)
    rows = [f"  row {number}: {tags.describe(row)}" for number, row in enumerate(element.rows or ())]
    lines = rows or [f"  {source}" for source in element.sources]
    yield from lines[:_SOURCES_SHOWN]
    if len(lines) > _SOURCES_SHOWN:
        yield Styled(f"  and {len(lines) - _SOURCES_SHOWN:,} more", DIM)


def op_lines(op: Op) -> Iterator[Line]:
    gradient = f", in the gradient of {op.forward.name}" if op.forward else ""
    thread = f" on thread {op.thread}" if op.thread != "MainThread" else ""
    yield ["eagerdbg: stopped after ", Styled(op.name, NAME), f" in step {op.step}{gradient}{thread}"]
    yield from labelled("line", [summary.code_line(op)] if op.file else [])
    yield from labelled("element", [summary.element_in_brief(op.element)] if op.element else [])
    for label, tensors in (("inputs", op.inputs), ("outputs", op.outputs)):
        lines: list[Line] = [
            [*summary.one_line(t), Styled(f"  from {t.op.name}" if t.producer and t.op is not op else "", DIM)]
            for t in tensors[:_TENSORS_SHOWN]
        ]
        if len(tensors) > len(lines):
            lines.append(Styled(f"and {len(tensors) - len(lines):,} more", DIM))
        yield from labelled(label, lines)
    yield from labelled("raised", [Styled(str(op.error), BAD)] if op.error else [])
