"""The analyzer's commands. The shell and the prompt share this one set."""

from eagerdbg.commands.command import Command

# The names in each module. A command is imported only when wanted, as start-up is most of a command's time.
_MODULES = {
    "why": "why",
    "diagnose": "diagnose",
    "info": "info",
    "list_tensors": "lt list_tensors",
    "print_tensor": "pt print_tensor",
    "history": "history",
    "ops": "ni node_info li list_inputs lo list_outputs",
    "source": "ls list_source ps print_source",
    "evaluate": "eval ev",
    "profile": "lp list_profile",
}
NAMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def _commands_in(module: str) -> tuple[Command, ...]:
    COMMANDS: tuple[Command, ...]
    match module:
        case "why":
            from eagerdbg.commands.why import COMMANDS
        case "diagnose":
            from eagerdbg.commands.diagnose import COMMANDS
        case "info":
            from eagerdbg.commands.info import COMMANDS
        case "list_tensors":
            from eagerdbg.commands.list_tensors import COMMANDS
        case "print_tensor":
            from eagerdbg.commands.print_tensor import COMMANDS
        case "history":
            from eagerdbg.commands.history import COMMANDS
        case "ops":
            from eagerdbg.commands.ops import COMMANDS
        case "source":
            from eagerdbg.commands.source import COMMANDS
        case "evaluate":
            from eagerdbg.commands.evaluate import COMMANDS
        case "profile":
            from eagerdbg.commands.profile import COMMANDS
    return COMMANDS


def named(name: str) -> Command:
    return next(command for command in _commands_in(NAMES[name]) if name in command.names)


def listing() -> list[tuple[str, str]]:
    """Each command's names, with what it does."""
    return [(", ".join(command.names), command.help) for module in _MODULES for command in _commands_in(module)]
