"""`eagerdbg diff`: compares two runs."""

from argparse import ArgumentParser, Namespace

from eagerdbg.analysis import differences
from eagerdbg.cli import trace_argument
from eagerdbg.views import diff_view
from eagerdbg.views.output import Output

HELP = "find the first place where two runs part"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    parser.add_argument("--rtol", type=float, default=1e-5, help="relative tolerance (default: %(default)s)")
    parser.add_argument("--atol", type=float, default=1e-8, help="absolute tolerance (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> Output:
    a = trace_argument.open_trace(args.a)
    b = trace_argument.open_trace(args.b)
    return diff_view.view(differences.diff(a, b, args.rtol, args.atol))
