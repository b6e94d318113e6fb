"""The `eagerdbg` command."""

import difflib
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from eagerdbg import commands
from eagerdbg._python import notices
from eagerdbg._version import __version__
from eagerdbg.cli import trace_argument
from eagerdbg.commands.command import Parser
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.views import terminal
from eagerdbg.views.output import ExitCode

__tracebackhide__ = True

#: Each has a module of its name here, with `HELP`, `add_arguments`, and a `run` that gives an Output or a status.
_OWN = "run", "status", "replay", "check", "follow", "diff", "compare", "report", "export", "tensorboard", "analyze"


class _Subparser(Parser):
    #: Whether an optional TRACE may follow the flags. argparse offers that only to a parser without subparsers.
    intermixed = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self.intermixed:
            return super().parse_known_args(args, namespace)
        self.intermixed = False  # The next call comes back here.
        return self.parse_known_intermixed_args(args, namespace)


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def _parser(name: str) -> Parser:
    """It has only the command that is wanted, as importing the others would be most of that one's time."""
    parser = Parser(prog="eagerdbg", add_help=False, allow_abbrev=False)
    add_parser: Callable[..., _Subparser] = parser.add_subparsers(parser_class=_Subparser).add_parser
    if name in _OWN:
        subparser = add_parser(name, description=_module(name).HELP, allow_abbrev=False)
        _module(name).add_arguments(subparser)
        subparser.set_defaults(run=_module(name).run)
    else:
        command = commands.named(name)
        own = command.parser("eagerdbg ")
        subparser = add_parser(name, prog=own.prog, description=command.help, parents=[own], add_help=False)
        subparser.intermixed, subparser.allow_abbrev = True, False
        trace_argument.add_trace_argument(subparser)
        subparser.set_defaults(run=lambda args: command.run(trace_argument.open_trace(args.trace), args))
    subparser.set_defaults(parser=subparser)
    return parser


def _usage() -> str:
    rows = [*((name, _module(name).HELP) for name in _OWN), *commands.listing()]
    listing = "".join(f"  {names:<20}{text}\n" for names, text in rows)
    return (
        "usage: eagerdbg COMMAND [ARGUMENTS]\n\nA debugger for TensorFlow's eager code and tf.data pipelines.\n\n"
        f"{listing}\n`eagerdbg COMMAND --help` describes a command. Start with: eagerdbg run --guard train.py"
    )


def _version() -> str:
    from eagerdbg.op_callbacks import cores

    return f"eagerdbg {__version__} ({cores.current().description})"


def _dispatch(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError("no command given; start with `eagerdbg run SCRIPT`, or see `eagerdbg --help`")
    name = arguments[0]
    if name in ("-h", "--help", "help", "--version"):
        print(_version() if name == "--version" else _usage())
        return 0
    if name not in _OWN and name not in commands.NAMES:
        near = difflib.get_close_matches(name, [*_OWN, *commands.NAMES], n=1)
        hint = f"eagerdbg run {name}" if name.endswith(".py") else f"eagerdbg {near[0] if near else '--help'}"
        raise UsageError(f"there is no command {name}; try `{hint}`")
    args, unknown = _parser(name).parse_known_args(arguments)
    if unknown:
        args.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    result = args.run(args)
    if isinstance(result, int):
        return result
    terminal.show(result, args.json)
    return result.status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        return _dispatch(arguments)
    except EagerdbgError as error:
        notices.notice(str(error))
        return ExitCode.BAD_USAGE
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        if arguments[:1] == ["run"]:
            raise
        return 130
