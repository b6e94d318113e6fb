"""The `eagerdbg` command."""

import difflib
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from eagerdbg import __version__, commands
from eagerdbg._python import notices
from eagerdbg.errors import EagerdbgError, UsageError

__tracebackhide__ = True

#: Each has a module of its name here, with `HELP` and `main`.
_OWN = "run", "check", "diff", "report", "export", "tensorboard", "analyze"


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def _usage() -> str:
    rows = [*((name, _module(name).HELP) for name in _OWN), *commands.listing()]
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
        return _module(name).main(rest)
    if name in commands.NAMES:
        return _module("trace_argument").run_command(commands.named(name), rest)
    near = difflib.get_close_matches(name, [*_OWN, *commands.NAMES], n=1)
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
