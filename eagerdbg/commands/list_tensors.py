"""`lt`: lists tensors."""

import argparse
import math
from collections.abc import Callable, Iterator
from typing import Any

from eagerdbg.analysis import filters
from eagerdbg.commands.command import Command, Parser, pattern, step_range
from eagerdbg.trace import dtypes, query
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.views import summary
from eagerdbg.views.output import DIM, NAME, Line, Output, Styled, table

# Columns are fitted to this many rows, so that a long listing starts at once.
_ROWS_MEASURED = 500


def _bytes(tensor: Tensor) -> int:
    dtype = dtypes.numpy_type(dtypes.number_of(tensor.dtype))
    return 0 if dtype is None else math.prod(tensor.shape or ()) * dtype.itemsize


_SORT_KEYS: dict[str, Callable[[Tensor], Any] | None] = {
    "timestamp": None,
    "dump_size": _bytes,
    "op_type": lambda tensor: tensor.op.type,
    "tensor_name": lambda tensor: tensor.name,
}


def _add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    named = ", ".join(filters.NAMED)
    add("-f", "--tensor_filter", metavar="FILTER", help=f"{named}, or an expression such as 'max > 100'")
    add("-fenn", "--filter_exclude_node_names", type=pattern, metavar="REGEX", help="leave out ops of these names")
    add("-n", "--node_name_filter", type=pattern, metavar="REGEX", help="only ops whose name starts with a match")
    add("-t", "--op_type_filter", type=pattern, metavar="REGEX", help="only ops whose type starts with a match")
    add("-s", "--sort_by", choices=_SORT_KEYS, default="timestamp")
    add("-r", "--reverse", action="store_true", help="in reverse order")
    add("--step", type=step_range, metavar="STEPS", help="only one step, or START:STOP")
    add("--thread", type=pattern, metavar="REGEX", help="only these threads")
    add("--worker", type=pattern, metavar="REGEX", help="only these workers, such as worker:1")


def _selected(trace: Trace, args: argparse.Namespace) -> Iterator[Tensor]:
    wanted = filters.Query(
        tensor_filter=args.tensor_filter,
        name=args.node_name_filter,
        exclude=args.filter_exclude_node_names,
        op_type=args.op_type_filter,
        steps=args.step,
        thread=args.thread,
        worker=args.worker,
    )
    key = _SORT_KEYS[args.sort_by]
    if key is None:
        return filters.tensors(trace, wanted, args.reverse)
    # Only the keys are held while sorting; the tensors are read again.
    order = sorted(((key(t), t.op.index, t.slot) for t in filters.tensors(trace, wanted)), reverse=args.reverse)
    return (trace.ops[index].outputs[slot] for _, index, slot in order)


def _cells(tensor: Tensor, workers: bool) -> list[Line]:
    op = tensor.op
    return [
        f"{op.worker} {op.step}" if workers else str(op.step),
        Styled(tensor.name, NAME),
        summary.type_text(tensor.dtype, tensor.shape),
        Styled(summary.place(op.file, op.line), DIM),
        summary.statistics(tensor),
    ]


def _lines(trace: Trace, tensors: Iterator[Tensor], wanted: range | None) -> Iterator[Line]:
    rows = (_cells(tensor, len(trace.workers) > 1) for tensor in tensors)
    lines = table([">step", "tensor", "type", "line", "values"], rows, _ROWS_MEASURED)
    count = 0
    head = next(lines)
    for count, line in enumerate(lines, 1):
        if count == 1:
            yield head
        yield line
    total = f"{summary.count_of(count, 'tensor')} in {summary.run_place(trace.path)}"
    if wanted and len(trace.ops) and not len(query.select(trace, steps=wanted)):
        steps = query.column(trace, "step")
        total += f": no such step was recorded; the first is {steps.min()} and the last {steps.max()}"
    yield Styled(total, DIM)


def _run(trace: Trace, args: argparse.Namespace) -> Output:
    tensors = _selected(trace, args)
    return Output(lambda: _lines(trace, tensors, args.step), lambda: map(summary.tensor_data, tensors))


COMMANDS = (Command(("lt", "list_tensors"), "list the recorded tensors", _add_arguments, _run),)
