"""`why`: the root cause."""

from eagerdbg.analysis.why import root_cause
from eagerdbg.commands.command import Command, Parser
from eagerdbg.views.finding_view import view


def _add_arguments(parser: Parser) -> None:
    parser.add_argument("--tensor", metavar="NAME", help="start from this tensor or variable")


_HELP = "find the line and the input that caused a NaN or an error"
COMMANDS = (Command(("why",), _HELP, _add_arguments, lambda trace, args: view(root_cause.why(trace, args.tensor))),)
