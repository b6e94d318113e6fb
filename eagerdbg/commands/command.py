"""What every command has, and the argument types that several share."""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from eagerdbg.errors import UsageError
from eagerdbg.trace.trace import Trace
from eagerdbg.views.output import Output

_NO_STEP = 2**62


class Parser(argparse.ArgumentParser):
    """Raises instead of exiting, so that a mistake is one line and does not end a prompt."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


@dataclass(frozen=True)
class Command:
    #: The short name first.
    names: tuple[str, ...]
    help: str
    add_arguments: Callable[[Parser], object]
    run: Callable[[Trace, argparse.Namespace], Output]

    def parser(self, prefix: str = "") -> Parser:
        parser = Parser(prog=prefix + self.names[0], description=self.help, allow_abbrev=False)
        self.add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")
        return parser


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def step_range(text: str) -> range:
    """`7` for one step, or `START:STOP[:EVERY]` as in a Python slice."""
    found = re.fullmatch(r"(\d+)|(\d*):(\d*)(?::([1-9]\d*))?", text)
    if found is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a step or a range of steps, such as 7, 100:110 or ::50")
    if any(int(number) >= _NO_STEP for number in found.groups() if number):
        raise argparse.ArgumentTypeError(f"{text} is beyond the steps of any run")
    if found[1]:
        return range(int(found[1]), int(found[1]) + 1)
    steps = range(int(found[2] or 0), int(found[3] or _NO_STEP), int(found[4] or 1))
    if not steps:
        raise argparse.ArgumentTypeError(
            f"{text} holds no step: in START:STOP, STOP is left out and must be the larger"
        )
    return steps
