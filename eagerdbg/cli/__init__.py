"""The `eagerdbg` command."""

import difflib
import os
import sys
from collections.abc import Callable, Sequence

from eagerdbg import __version__
from eagerdbg._python import notices
from eagerdbg.cli import analyze, check, diff, export, reading, run, tensorboard
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.views.commands import BY_NAME, COMMANDS

_OWN: dict[str, tuple[str, Callable[[list[str]], int]]] = {
    "run": (run.HELP, run.main),
    "check": (check.HELP, check.main),
    "diff": (diff.HELP, diff.main),
    "export": (export.HELP, export.main),
    "tensorboard": (tensorboard.HELP, tensorboard.main),
    "analyze": (analyze.HELP, analyze.main),
}


def _usage() -> str:
    rows = [(name, text) for name, (text, _) in _OWN.items()]
    rows += [(", ".join(command.names), command.help) for command in COMMANDS]
    return "\n".join(
        [
            "usage: eagerdbg COMMAND [ARGUMENTS]",
            "",
            "A debugger for TensorFlow's eager code and tf.data pipelines.",
            "",
            *(f"  {names:<20}{text}" for names, text in rows),
            "",
            "`eagerdbg COMMAND --help` describes a command. Start with: eagerdbg run train.py",
        ]
    )


def _dispatch(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError("no command given; start with `eagerdbg run SCRIPT`, or see `eagerdbg --help`")
    name, *rest = arguments
    if name in ("-h", "--help", "help", "--version"):
        print(f"eagerdbg {__version__}" if name == "--version" else _usage())
        return 0
    if name in _OWN:
        return _OWN[name][1](rest)
    if name in BY_NAME:
        return reading.run_command(BY_NAME[name], rest)
    near = difflib.get_close_matches(name, [*_OWN, *BY_NAME], n=1)
    hint = f"eagerdbg run {name}" if name.endswith(".py") else f"eagerdbg {near[0] if near else '--help'}"
    raise UsageError(f"there is no command {name}; try `{hint}`")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        return _dispatch(arguments)
    except EagerdbgError as error:
        notices.notice(str(error))
        return 2
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        if arguments[:1] == ["run"]:
            raise
        return 130
