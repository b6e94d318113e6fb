"""Runs a user's script in a sandboxed process, from which a command takes its answer. Has both ends of that."""

import contextlib
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from eagerdbg._python import notices, sandbox
from eagerdbg._python.patches import Patches
from eagerdbg.views import strict_json, summary
from eagerdbg.views.output import Line, Output, Styled, pieces

__tracebackhide__ = True

#: What the process hands back, as JSON can hold it.
Answer = dict[str, Any]

_ANSWER = "answer.json"
_STDERR = 2
_MAX_MESSAGE = 300
_WAY_OUT = "--no-sandbox lets it do all that it would do without eagerdbg"


class NoAnswer(Exception):
    """The process has died."""


class Job(NamedTuple):
    #: The module that the process runs. It begins by making a `Process`.
    module: str
    request: dict[str, Any]
    #: With its arguments.
    script: list[str]
    #: If so, what the script prints goes to stderr.
    as_json: bool
    is_sandboxed: bool = True

    def answer(self, box: sandbox.Sandbox) -> Answer:
        """Raises NoAnswer, or what `Sandbox.run` does."""
        given = json.dumps([str(box.shared), self.is_sandboxed, self.request])
        command = [sys.executable, "-m", self.module, given, *self.script]
        stdout = _STDERR if self.as_json else None
        status = box.run(command, stdout) if self.is_sandboxed else subprocess.call(command, stdout=stdout)
        if not (box.shared / _ANSWER).exists():
            ending = f"exit code {status}" if status >= 0 else f"signal {-status}"
            raise NoAnswer(f"the process of {self.script[0]} ended with {ending} before there was an answer")
        return dict(json.loads((box.shared / _ANSWER).read_text()))

    def answer_or_say_why(self, box: sandbox.Sandbox) -> Answer | None:
        """For a command that has --no-sandbox."""
        try:
            return self.answer(box)
        except NoAnswer as reason:
            notices.notice(str(reason))
        except sandbox.Unavailable as reason:
            notices.notice(f"this machine cannot keep {self.script[0]} from changing your files: {reason}; {_WAY_OUT}")
        except sandbox.Stopped as reason:
            notices.notice(f"{self.script[0]} was stopped: {reason}; {_WAY_OUT}")
        return None


def packed(view: Output) -> Answer:
    return {"status": view.status, "lines": list(map(pieces, view.lines())), "data": strict_json.plain(view.data())}


def unpacked(answer: Answer) -> Output | int:
    """An answer without data has been told as a notice."""
    if "data" not in answer:
        return int(answer["status"])
    lines: list[Line] = [[Styled(*piece) for piece in line] for line in answer["lines"]]
    return Output(lambda: lines, lambda: answer["data"], answer["status"])


def raised(script: str, error: BaseException) -> str:
    first_line = next(iter(str(error).strip().splitlines()), "")[:_MAX_MESSAGE]
    return f"{script} raised {type(error).__name__}{summary.where_raised(error)}: {first_line}"


class Process:
    """The script's own process, as it knows itself."""

    def __init__(self) -> None:
        given, self.script, *self.arguments = sys.argv[1:]
        shared, is_sandboxed, self.request = json.loads(given)
        #: The one folder that outlasts the sandbox.
        self.shared = Path(shared)
        self.patches = Patches()
        self._stdout = sys.stdout
        if is_sandboxed:
            sandbox.settle_in(self.shared, self.patches)

    def _flush(self) -> None:
        for stream in sys.stdout, self._stdout, sys.stderr:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()

    def end(self, make_answer: Callable[[], Answer]) -> NoReturn:
        """At once, so that the script does not go on."""
        try:
            self._flush()
            (self.shared / _ANSWER).write_text(json.dumps(make_answer()))
        except Exception:
            traceback.print_exc()
        finally:
            self._flush()
            os._exit(0)
