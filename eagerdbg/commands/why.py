"""`why`: the root cause."""

import argparse

from eagerdbg.analysis.why import root_cause
from eagerdbg.commands.command import Command, Parser
from eagerdbg.trace.trace import Trace
from eagerdbg.views import finding_view
from eagerdbg.views.output import Output


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("--tensor", metavar="NAME", help="start from this tensor or variable")


def _run(trace: Trace, args: argparse.Namespace) -> Output:
    return finding_view.view(root_cause.why(trace, args.tensor))


COMMANDS = (Command(("why",), "find the line and the input that caused a NaN or an error", _add_arguments, _run),)
