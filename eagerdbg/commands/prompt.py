"""The analyzer's commands at a prompt."""

import contextlib
import difflib
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from eagerdbg import commands
from eagerdbg._python import console, notices
from eagerdbg.analysis import filters
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.trace import query
from eagerdbg.trace.trace import Trace
from eagerdbg.views import pager, summary

PROMPT = "eagerdbg> "
LEAVE = "exit", "quit", "q"
HELP = "help", "h", "?"
_MAX_COMPLETIONS = 500
_EVAL_FLAG = r"(?:-a|--all|--json|(?:-w|--step) \S+)"


def words_of(line: str) -> list[str]:
    """As a shell splits them, but an expression or a slice needs no quotes."""
    name, _, rest = line.strip().partition(" ")
    if name in commands.named("eval").names and rest.lstrip()[:1] not in ("'", '"'):
        flags = re.fullmatch(rf"((?:{_EVAL_FLAG}\s+)*)(.*?)((?:\s+{_EVAL_FLAG})*)", rest.strip())
        if flags and flags[2] not in ("-h", "--help"):
            return [name, *flags[1].split(), *flags[3].split(), f" {flags[2]}"]
    lexer = shlex.shlex(re.sub(r"\[[^\]'\"]*\]", lambda found: found[0].replace(" ", ""), line), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""
    try:
        return list(lexer)
    except ValueError as error:
        raise UsageError(str(error)) from None


def help_lines(own: Sequence[tuple[str, str]]) -> list[str]:
    """A prompt's own commands, then the analyzer's."""
    return [f"  {names:<20}{text}" for names, text in [*own, *commands.listing()]]


@contextlib.contextmanager
def forgiving() -> Iterator[None]:
    """At a prompt, a mistake is a message and never an exception."""
    try:
        yield
    except EagerdbgError as error:
        notices.notice(str(error))
    except (SystemExit, KeyboardInterrupt):  # After --help, or to give up on a long command.
        pass


def execute(trace: Callable[[], Trace], line: str, own: Sequence[tuple[str, str]] = ()) -> None:
    """Run one of the analyzer's commands, or `help`. `own` lists the other commands of the prompt."""
    with forgiving():
        name, *arguments = words_of(line)
        if name in HELP and not arguments:
            return print(*help_lines(own), "`help COMMAND` describes one. Tab completes commands and names.", sep="\n")
        if name in HELP and (entries := [entry for entry in own if arguments[0] in _names([entry])]):
            return print(": ".join(entries[0]))
        name, arguments = (arguments[0], ["--help"]) if name in HELP else (name, arguments)
        if name not in commands.NAMES:
            near = difflib.get_close_matches(name, [*commands.NAMES, *_names(own)], n=1)
            raise UsageError(f"there is no command {name}; {f'did you mean {near[0]}?' if near else 'try help'}")
        args = commands.named(name).parser().parse_intermixed_args(arguments)
        pager.show(commands.named(name).run(trace(), args), args.json)


def _names(own: Sequence[tuple[str, str]]) -> list[str]:
    return [name for names, _ in own for name in names.split(", ")]


def completions(trace: Trace | None, text: str, own: Sequence[str] = ()) -> tuple[str, list[str]]:
    """The word that `text` ends in, and what it could become."""
    *before, word = re.split(r"[\s`]+", text.lstrip())
    if not before or before == ["help"]:
        options = [*commands.NAMES, "help", *own]
    elif before[-1] in ("-f", "--tensor_filter"):
        options = list(filters.NAMED)
    elif trace is None:
        options = []
    elif before[0] in commands.named("ps").names:
        options = list(map(summary.short_path, query.stored_files(trace)))
    else:
        options = query.names_starting(trace, word, _MAX_COMPLETIONS, before[0] not in ("ni", "li", "lo"))
    return word, sorted(option for option in options if option.startswith(word) and option.isprintable())


def reader(trace: Callable[[], Trace | None], own: Sequence[tuple[str, str]]) -> Callable[[], str]:
    """A function that asks for a line, and raises EOFError when there are no more."""
    if not (console.is_interactive() and sys.stdin.isatty() and sys.stdout.isatty()):
        return lambda: input(PROMPT if console.is_interactive() else "")
    from prompt_toolkit import PromptSession, completion, history

    class Completer(completion.Completer):
        def get_completions(self, document: Any, complete_event: Any) -> Iterator[completion.Completion]:
            word, options = completions(trace(), document.text_before_cursor, _names(own))
            return (completion.Completion(option, -len(word)) for option in options)

    past: history.History = history.InMemoryHistory()
    with contextlib.suppress(OSError, RuntimeError):
        (path := Path.home() / ".eagerdbg_history").touch()
        past = history.FileHistory(path)
    return PromptSession[str](PROMPT, history=past, completer=Completer(), complete_while_typing=False).prompt


def run(trace: Trace) -> None:
    own = [("exit", "leave")]
    read = reader(lambda: trace, own)
    greeting = f"{summary.count_of(len(trace.ops), 'op')} in {summary.run_place(trace.path)}; try help"
    notices.to_stderr(notices.printable(greeting) + "\n")
    while True:
        try:
            line = read().strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if line in LEAVE:
            return
        if line:
            execute(lambda: trace, line, own)
