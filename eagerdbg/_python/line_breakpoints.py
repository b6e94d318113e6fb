"""Tells whether the user has asked to stop somewhere in given functions."""

import ast
import bdb
import collections
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda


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
