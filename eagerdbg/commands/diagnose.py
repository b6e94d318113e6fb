"""`diagnose`: the faults that raise nothing."""

from eagerdbg.analysis.checks.diagnosis import diagnose
from eagerdbg.commands.command import Command
from eagerdbg.views.diagnosis_view import view

_HELP = "list the faults that raise nothing and make no NaN"
COMMANDS = (Command(("diagnose",), _HELP, lambda parser: None, lambda trace, args: view(diagnose(trace))),)
