"""`eval`: a NumPy expression over recorded tensors."""

import argparse
import re
from collections.abc import Iterator

import numpy as np

from eagerdbg.analysis import expressions
from eagerdbg.commands.command import Command, Parser
from eagerdbg.commands.print_tensor import pick, save
from eagerdbg.trace.trace import Trace
from eagerdbg.views import summary
from eagerdbg.views.output import Line, Output

_REFERENCE = re.compile(r"(.*?)(?::Debug\w+)?(?:\[(-?\d+)\])?", re.DOTALL)


def _add_arguments(parser: Parser) -> None:
    example = "such as 'np.abs(`dense/MatMul_0:0`).max()'; `NAME[2]` is the third of a name"
    parser.add_argument("expression", help=example)
    parser.add_argument("--step", type=int, help="take tensors from this step (default: the last of each)")
    parser.add_argument("-a", "--all", dest="print_all", action="store_true", help="print every value")
    parser.add_argument(
        "-w", "--write_path", metavar="FILE", help="save the result as FILE.npy, or draw it as FILE.png"
    )


def _run(trace: Trace, args: argparse.Namespace) -> Output:
    values: dict[str, object] = {}

    def substitute(quoted: re.Match[str]) -> str:
        parts = _REFERENCE.fullmatch(quoted[1].strip())
        assert parts is not None
        tensor, _, _ = pick(trace, parts[1], int(parts[2]) if parts[2] else None, args.step)
        name = f"_tensor_{len(values)}"
        values[name] = tensor.value()
        return name

    code = expressions.compiled(re.sub(r"`([^`]+)`", substitute, args.expression), args.expression)
    result = expressions.evaluate(code, values)
    saved = None
    if args.write_path:
        saved = save(np.asarray(result), args.write_path)

    def value_lines() -> Iterator[Line]:
        if not isinstance(result, np.ndarray) or not result.ndim:
            yield from str(result).splitlines()
            return
        numeric = result.dtype.kind not in "MmV" or result.dtype.isbuiltin == 2
        dtype = result.dtype.name
        yield summary.array_line(dtype, result) if numeric else summary.type_text(dtype, result.shape)
        as_numbers = numeric and result.dtype.kind not in "SU"
        yield from summary.value_lines(result, args.print_all) if as_numbers else str(result).splitlines()

    def lines() -> Iterator[Line]:
        yield from value_lines()
        if saved:
            yield saved

    return Output(lines, lambda: {"expression": args.expression, "value": result})


COMMANDS = (Command(("eval", "ev"), "evaluate an expression over `tensors`, with np", _add_arguments, _run),)
