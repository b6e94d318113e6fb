"""The analyzer's commands. The shell and the prompt share this one set."""

from eagerdbg.views.commands import list_tensors, print_tensor
from eagerdbg.views.commands.command import Command

COMMANDS: tuple[Command, ...] = (list_tensors.COMMAND, print_tensor.COMMAND)
BY_NAME = {name: command for command in COMMANDS for name in command.names}
