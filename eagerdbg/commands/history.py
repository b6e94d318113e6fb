"""`history`: one tensor, variable or gradient across steps."""

import argparse
from collections.abc import Iterator

import numpy as np

from eagerdbg.analysis import layers, losses
from eagerdbg.commands.command import Command, Parser, step_range
from eagerdbg.errors import UnknownNameError, UsageError
from eagerdbg.trace import history, query
from eagerdbg.trace.history import Curve, MarkKind
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.views import history_view, summary
from eagerdbg.views.output import NAME, Line, Output, Styled, table

_NAME_HELP = "loss, a tensor or a variable; under the guard also a metric, a setting, seconds, wait or memory"
_NAMES_LISTED = 20


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help=_NAME_HELP)
    parser.add_argument("-g", "--gradient", action="store_true", help="its gradient instead, without loss scaling")
    parser.add_argument("--step", type=step_range, metavar="STEPS", help="only steps START:STOP[:EVERY]")


def _means_the_loss(trace: Trace, name: str) -> bool:
    """An op or a variable that the program itself calls so comes first."""
    if name != "loss" or query.variable_named(trace, name) is not None:
        return False
    try:
        query.named(trace, name)
    except UnknownNameError:
        return True
    return False


def _losses(trace: Trace, args: argparse.Namespace) -> list[Tensor]:
    if args.gradient:
        raise UsageError("gradients are those of the loss; name a variable or a tensor, as in history -g dense/kernel")
    if not (found := losses.losses(trace)):
        raise UnknownNameError(
            "the trace has no loss, as no recorded op was differentiated by a tape; `eagerdbg lt` lists names"
        )
    return [tensor for tensor in found if args.step is None or tensor.op.step in args.step]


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


def _of_guard(trace: Trace, args: argparse.Namespace) -> Output | None:
    """None if the name is not one of the history's, and may be that of a tensor in the faulty step."""
    whole = None if args.gradient else history.of_run(trace.path)
    if whole is None:
        return None
    every = list(whole.curves())
    curves = [curve for curve in every if curve.label == args.name]
    curves = curves or [curve for curve in every if curve.label.endswith(f"/{args.name}")]
    if not curves and not len(trace.ops):
        names = ", ".join(list(dict.fromkeys(curve.label for curve in every))[:_NAMES_LISTED])
        raise UnknownNameError(f"the guard's history has no {args.name}; it has {names or 'no step so far'}")
    if not curves:
        return None
    if args.step is not None:
        chosen = [(curve, np.array([step in args.step for step in curve.steps.tolist()])) for curve in curves]
        curves = [Curve(c.name, c.series, c.steps[rows], c.values[rows]) for c, rows in chosen if rows.any()]
    return history_view.view(curves, whole.marked(MarkKind.FAULT, MarkKind.SKIP))


def _run(trace: Trace, args: argparse.Namespace) -> Output:
    if (output := _of_guard(trace, args)) is not None:
        return output
    is_loss = _means_the_loss(trace, args.name)
    tensors = _losses(trace, args) if is_loss else _tensors(trace, args)
    # A GAN has two losses in a step, and replicas have one each.
    is_mixed = is_loss and len({tensor.op.step for tensor in tensors}) < len(tensors)

    def lines() -> Iterator[Line]:
        sizes = np.array([layers.size_of(tensor.health) for tensor in tensors], float)
        has_trend = len(sizes) > 2 and not is_mixed and not np.isnan(sizes).all()
        trend = f"  largest |value| by step: {summary.curve(sizes)}" if has_trend else ""
        yield ["gradient of " if args.gradient else "", Styled(args.name, NAME), trend]
        rows: list[list[Line]] = [
            [str(t.op.step), summary.type_text(t.dtype, t.shape), summary.health_text(t.health, summary.kept_value(t))]
            for t in tensors
        ]
        headings = [">step", "type", "values"]
        if is_loss:
            headings.append("tensor")
            for row, tensor in zip(rows, tensors, strict=True):
                row.append([Styled(tensor.name, NAME), "  ", summary.place(tensor.op.file, tensor.op.line)])
        yield from table(headings, rows)

    return Output(lines, lambda: map(summary.tensor_data, tensors))


COMMANDS = (
    Command(("history",), "show the loss, a tensor, a variable or a gradient across steps", _add_arguments, _run),
)
