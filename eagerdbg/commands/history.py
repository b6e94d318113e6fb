"""`history`: one tensor, variable or gradient across steps."""

import argparse
from collections.abc import Iterator

import numpy as np

from eagerdbg.analysis import layers
from eagerdbg.commands.command import Command, Parser, step_range
from eagerdbg.errors import UnknownNameError
from eagerdbg.trace import query
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.views import summary
from eagerdbg.views.output import NAME, Line, Output, Styled, table


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="a tensor, or a variable such as dense/kernel")
    parser.add_argument("-g", "--gradient", action="store_true", help="its gradient instead")
    parser.add_argument("--step", type=step_range, metavar="STEPS", help="only steps START:STOP[:EVERY]")


def _tensors(trace: Trace, args: argparse.Namespace) -> list[Tensor]:
    variable = query.variable_named(trace, args.name)
    if args.gradient:
        found = query.gradient_tensors(trace, args.name)
    elif variable is None:
        indices, slot = query.occurrences(trace, args.name)
        steps = query.column(trace, "step")[indices].tolist()
        chosen = indices[[step in args.step for step in steps]] if args.step else indices
        return list(query.tensors(trace, chosen, slot))
    else:
        updates = query.select(trace, lambda site: any(kind.variable == variable for kind in site.outputs))
        found = [tensor for index in updates for tensor in trace.ops[index].outputs if tensor.variable == variable]
    if not found:
        raise UnknownNameError(f"the trace has no {'gradient' if args.gradient else 'update'} of {args.name}")
    return [tensor for tensor in found if args.step is None or tensor.op.step in args.step]


def _run(trace: Trace, args: argparse.Namespace) -> Output:
    tensors = _tensors(trace, args)

    def lines() -> Iterator[Line]:
        sizes = np.array([layers.size_of(tensor.health) for tensor in tensors], float)
        has_trend = len(sizes) > 2 and not np.isnan(sizes).all()
        trend = f"  largest |value| by step: {summary.curve(sizes)}" if has_trend else ""
        yield ["gradient of " if args.gradient else "", Styled(args.name, NAME), trend]
        rows: list[list[Line]] = [
            [str(t.op.step), summary.type_text(t.dtype, t.shape), summary.health_text(t.health, summary.kept_value(t))]
            for t in tensors
        ]
        yield from table([">step", "type", "values"], rows)

    return Output(lines, lambda: map(summary.tensor_data, tensors))


COMMANDS = (Command(("history",), "show a tensor, variable or gradient across steps", _add_arguments, _run),)
