"""`info`: the run in brief."""

from eagerdbg.commands.command import Command
from eagerdbg.views import run_view

_HELP = "summarize the run, and what was not observed"
COMMANDS = (Command(("info",), _HELP, lambda parser: None, lambda trace, args: run_view.view(trace)),)
