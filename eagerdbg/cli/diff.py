"""`eagerdbg diff`: compares two runs."""

from argparse import ArgumentParser, Namespace

from eagerdbg.analysis.differences import runs
from eagerdbg.cli import trace_argument
from eagerdbg.views import diff_view
from eagerdbg.views.output import Output

HELP = "find the first place where two runs part"


def add_tolerances(parser: ArgumentParser, rtol: str, atol: str) -> None:
    parser.add_argument("--rtol", type=float, help=f"relative tolerance (default: {rtol})")
    parser.add_argument("--atol", type=float, help=f"absolute tolerance (default: {atol})")
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    add_tolerances(parser, "1e-5, or the rounding of a dtype that only one run has", "1e-8")


def run(args: Namespace) -> Output:
    a = trace_argument.open_trace(args.a)
    b = trace_argument.open_trace(args.b)
    return diff_view.view(runs.diff(a, b, args.rtol, args.atol))
