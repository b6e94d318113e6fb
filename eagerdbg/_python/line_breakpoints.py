"""The lines at which the user has asked to stop."""

import ast
import bdb
import collections
import linecache
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from eagerdbg.errors import UsageError

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
#: FILE:LINE, or a line alone.
PLACE = re.compile(r"(?:(.+\.\w+|<.+>):)?(\d+)")


def _debuggers_lines() -> Iterator[tuple[str, int]]:
    """Where pdb and its kin, or the debugger of an IDE, have breakpoints that can be hit on this thread."""
    if sys.gettrace() is not None or sys.version_info >= (3, 14):
        yield from (place for place, points in bdb.Breakpoint.bplist.items() if any(point.enabled for point in points))
    pydevd = sys.modules.get("pydevd")
    debugger = pydevd.get_global_debugger() if pydevd else None
    for file, points in list(debugger.breakpoints.items()) if debugger else ():
        yield from ((file, line) for line in points)


def _calls_a_debugger(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="breakpoint" | "set_trace" as name) | ast.Attribute(attr="set_trace" as name)):
            return name
    return None


def _functions_in(file: str) -> list[tuple[range, ast.AST]]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # A notebook's cell can have commands that are not Python.
        return []
    found: list[tuple[range, ast.AST]] = []
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            found.append((range(first, (node.end_lineno or first) + 1), node))
    return found


def _canonical(file: str) -> str:
    return file if file.startswith("<") else os.path.normcase(os.path.realpath(file))


@dataclass(frozen=True)
class Code:
    #: The lines of the functions, by file.
    lines: dict[str, set[int]]
    #: Which of `breakpoint` and `set_trace` they call.
    calls: set[str | None]

    @staticmethod
    def around(places: Iterable[tuple[str, int]]) -> "Code":
        """The innermost function at each of these lines."""
        by_file = collections.defaultdict(set)
        for file, line in places:
            by_file[file].add(line)
        code = Code({}, set())
        for file, lines in by_file.items():
            functions = sorted(_functions_in(file), key=lambda each: len(each[0]))
            chosen = {next((function for function in functions if line in function[0]), None) for line in lines}
            for span, node in filter(None, chosen):
                code.lines.setdefault(_canonical(file), set()).update(span)
                code.calls.update(map(_calls_a_debugger, ast.walk(node)))
        return code

    def has_stop(self) -> bool:
        if "set_trace" in self.calls or ("breakpoint" in self.calls and os.environ.get("PYTHONBREAKPOINT") != "0"):
            return True
        return any(line in self.lines.get(_canonical(file), ()) for file, line in _debuggers_lines())


@dataclass(frozen=True)
class Line:
    file: str
    number: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


def _lines_with_code(code: CodeType) -> set[int]:
    lines = {line for _, _, line in code.co_lines() if line}
    return lines.union(*(_lines_with_code(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def line_named(text: str, script: str | None) -> Line | None:
    """None unless the text has the form FILE.py:LINE or LINE. Raises UsageError if a program cannot stop there.

    FILE is looked for from the current folder, then from that of the script. A line alone is one of the script.
    """
    found = PLACE.fullmatch(text.strip())
    if found is None or not (found[1] or ".py").endswith(".py"):
        return None
    name = found[1] or script
    if name is None:
        raise UsageError(f"--break {text} needs a file, as in train.py:{text}")
    home = Path(script or "").parent
    file = next((path for path in (Path(name), home / name) if path.is_file()), None)
    if file is None:
        raise UsageError(f"--break {text}: there is no file {name}")
    try:
        source = file.read_bytes()
        lines = _lines_with_code(compile(source, str(file), "exec", dont_inherit=True))
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"--break {text}: cannot read {name}: {error}") from None
    number = int(found[2])
    # A `def` runs only once, when the function is made. Its body is what is meant.
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and node.lineno == number:
            body = node.body[1:] if ast.get_docstring(node) is not None and node.body[1:] else node.body
            number = body[0].lineno
            break
    if number not in lines:
        nearest = min(lines, key=lambda line: (abs(line - number), -line), default=None)
        hint = f"; the nearest line that has some is {nearest}" if nearest else ""
        raise UsageError(f"--break {text}: line {number} of {name} has no code{hint}")
    return Line(os.path.abspath(file), number)
