"""The analyzer's commands at a prompt."""

import contextlib
import difflib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from eagerdbg._python import notices
from eagerdbg.analysis import filters
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.trace.trace import Trace
from eagerdbg.views import commands, summary, terminal
from eagerdbg.views.output import Output

PROMPT = "eagerdbg> "
_LEAVE = ("exit", "quit", "q")
_MAX_COMPLETIONS = 500


class _Screen(io.StringIO):
    """Collects output until it is longer than the terminal, and from then on feeds a pager."""

    def __init__(self) -> None:
        super().__init__()
        self._room = shutil.get_terminal_size().lines - 1
        self._command = os.environ.get("PAGER") or next(filter(None, map(shutil.which, ("less", "more"))), None)
        self._pager: Any = None

    def write(self, text: str) -> int:
        if self._pager is not None:
            return self._pager.stdin.write(text)
        self._room -= text.count("\n")
        super().write(text)
        if self._room < 0 and self._command:
            environment = {"LESS": "-RSX", **os.environ}
            self._pager = subprocess.Popen(self._command, shell=True, stdin=subprocess.PIPE, text=True, env=environment)
            self._pager.stdin.write(self.getvalue())
        return len(text)

    def finish(self) -> None:
        if self._pager is None:
            sys.stdout.write(self.getvalue())
            return
        with contextlib.suppress(BrokenPipeError):
            self._pager.stdin.close()
        self._pager.wait()


def _show(output: Output, as_json: bool) -> None:
    if not (sys.stdout.isatty() and sys.stdin.isatty()):
        return terminal.show(output, as_json)
    screen = _Screen()
    try:
        with contextlib.suppress(BrokenPipeError):
            terminal.show(output, as_json, screen, terminal.wants_colour(sys.stdout))
    finally:
        screen.finish()


def _words(line: str) -> list[str]:
    """As a shell splits them, but an expression or a slice needs no quotes."""
    name, _, rest = line.strip().partition(" ")
    if name in commands.named("eval").names and rest.lstrip()[:1] not in ("'", '"'):
        flags = re.fullmatch(
            r"((?:(?:-a|--all|--json|(?:-w|--step) \S+)\s+)*)(.*?)((?:\s+(?:-a|--all|--json|(?:-w|--step) \S+))*)",
            rest.strip(),
        )
        if flags and flags[2] not in ("-h", "--help"):
            return [name, *flags[1].split(), *flags[3].split(), f" {flags[2]}"]
    lexer = shlex.shlex(re.sub(r"\[[^\]'\"]*\]", lambda found: found[0].replace(" ", ""), line), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise UsageError(str(error)) from None


def execute(trace: Trace, line: str) -> None:
    """Run one line. A mistake is a message, never an exception."""
    try:
        name, *arguments = _words(line)
        if name in ("help", "h", "?") and not arguments:
            print(*(f"  {names:<20}{text}" for names, text in commands.listing()), f"  {'exit':<20}leave", sep="\n")
            return print("`help COMMAND` describes one. Tab completes commands and names.")
        name, arguments = (arguments[0], ["--help"]) if name in ("help", "h", "?") else (name, arguments)
        if name not in commands.NAMES:
            near = difflib.get_close_matches(name, commands.NAMES, n=1)
            raise UsageError(f"there is no command {name}; {f'did you mean {near[0]}?' if near else 'try help'}")
        args = commands.named(name).parser().parse_intermixed_args(arguments)
        _show(commands.named(name).run(trace, args), args.json)
    except EagerdbgError as error:
        notices.notice(str(error))
    except (SystemExit, KeyboardInterrupt):  # After --help, or to give up on a long command.
        pass


class Completions:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __call__(self, text: str) -> tuple[str, list[str]]:
        """The word that `text` ends in, and what it could become."""
        *before, word = re.split(r"[\s`]+", text.lstrip())
        if not before or before == ["help"]:
            options = [*commands.NAMES, "help", "exit"]
        elif before[-1] in ("-f", "--tensor_filter"):
            options = list(filters.NAMED)
        elif before[0] in commands.named("ps").names:
            options = [
                summary.short_path(path)
                for store in self._trace._stores
                for path, lines in store.sources().items()
                if lines
            ]
        else:
            options = self._trace._names_starting(word, _MAX_COMPLETIONS, before[0] not in ("ni", "li", "lo"))
        return word, sorted(option for option in options if option.startswith(word) and option.isprintable())


def _reader(trace: Trace) -> Callable[[], str]:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return input
    from prompt_toolkit import PromptSession, completion, history

    completions = Completions(trace)

    class Completer(completion.Completer):
        def get_completions(self, document: Any, complete_event: Any) -> Iterator[completion.Completion]:
            word, options = completions(document.text_before_cursor)
            return (completion.Completion(option, -len(word)) for option in options)

    past: history.History = history.InMemoryHistory()
    with contextlib.suppress(OSError, RuntimeError):
        (path := Path.home() / ".eagerdbg_history").touch()
        past = history.FileHistory(path)
    return PromptSession[str](PROMPT, history=past, completer=Completer(), complete_while_typing=False).prompt


def run(trace: Trace) -> None:
    read = _reader(trace)
    print(
        notices.printable(
            f"{summary.count_of(len(trace.ops), 'op')} in {summary.short_path(str(trace.path))}; try help"
        ),
        file=sys.stderr,
    )
    while True:
        try:
            line = read().strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if line in _LEAVE:
            return
        if line:
            execute(trace, line)
