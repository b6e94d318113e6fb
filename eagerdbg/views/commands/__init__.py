"""The analyzer's commands. The shell and the prompt share this one set."""

from eagerdbg.views.commands import evaluate, history, info, list_tensors, ops, print_tensor, profile, source, why
from eagerdbg.views.commands.command import Command

COMMANDS: tuple[Command, ...] = (
    why.COMMAND,
    info.COMMAND,
    list_tensors.COMMAND,
    print_tensor.COMMAND,
    history.COMMAND,
    *ops.COMMANDS,
    *source.COMMANDS,
    evaluate.COMMAND,
    profile.COMMAND,
)
BY_NAME = {name: command for command in COMMANDS for name in command.names}
