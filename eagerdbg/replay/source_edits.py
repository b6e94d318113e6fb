"""Compares a running script with the saved source, to tell whether it has changed where a trial does not look."""

import ast
import os
import sys
import tokenize
from collections.abc import Collection, Iterator
from typing import Any

from eagerdbg._python import frames
from eagerdbg.data_mode.compiled import saved
from eagerdbg.replay.doubts import Edit
from eagerdbg.replay.index import ElementIndex, Index

_FUNCTIONS = ast.FunctionDef, ast.Lambda
_MAIN = "__main__", "__mp_main__"


def _traced_lines(index: Index) -> Iterator[tuple[str, int]]:
    """The files and lines that made the nodes of the step and of its pipeline's functions."""
    for function in index.functions:
        for node in function.nodes:
            for file, line, _ in index.stacks[node.stack]:
                yield file, line
    if index.pipeline is not None:
        yield from saved.node_lines(index.pipeline)


def _functions_at(tree: ast.AST, lines: Collection[int]) -> set[ast.AST]:
    """The innermost function around each line."""
    innermost: dict[int, ast.AST] = {}
    for node in ast.walk(tree):  # Outer ones come first.
        if isinstance(node, _FUNCTIONS):
            for line in lines:
                if node.lineno <= line <= (node.end_lineno or node.lineno):
                    innermost[line] = node
    return set(innermost.values())


def _same(old: Any, new: Any, free: Collection[ast.AST]) -> bool:
    """Whether two syntax trees are equal, but for the inside of the functions in `free`."""
    if type(old) is not type(new):
        return False
    if isinstance(old, list):
        return len(old) == len(new) and all(_same(a, b, free) for a, b in zip(old, new, strict=True))
    if not isinstance(old, ast.AST):
        return bool(old == new)
    return old in free or all(_same(value, getattr(new, name), free) for name, value in ast.iter_fields(old))


def _edit_of_file(old_text: str, path: str, traced: Collection[int]) -> Edit:
    try:
        with tokenize.open(path) as file:
            new = ast.parse(file.read())
        old = ast.parse(old_text)
    except (OSError, SyntaxError, ValueError):
        return Edit.OUTSIDE
    if _same(old, new, ()):
        return Edit.NONE
    return Edit.INSIDE if _same(old, new, _functions_at(old, traced)) else Edit.OUTSIDE


def _running_files() -> Iterator[tuple[str, str]]:
    """The name and the file of each of the user's modules."""
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and os.path.isfile(path) and frames.owner_of(path) is frames.Owner.USER:
            yield name, path


def _script(index: Index | ElementIndex) -> list[str]:
    """The files of the program's stack, outermost first."""
    if isinstance(index, Index):
        return [file for file, _, _ in index.stacks[index.called_from]]
    return [file for file, _ in reversed(index.pipeline["phase"]["stack"])] if index.pipeline["phase"] else []


def edit_since(index: Index | ElementIndex, saved_at: float) -> Edit:
    """How far the running program differs from the saved one.

    A module whose source is not saved counts as changed if it is newer than `saved_at`.
    """
    sources = dict(index.sources)
    traced = set(_traced_lines(index) if isinstance(index, Index) else saved.node_lines(index.pipeline))
    old_script = next((file for file in _script(index) if file in sources), None)
    by_name = {os.path.basename(file): file for file in sources}
    edit = Edit.NONE
    for name, path in _running_files():
        old = path if path in sources else by_name.get(os.path.basename(path))
        if name in _MAIN:
            old = old_script
        if old is not None:
            lines = {line for file, line in traced if file == old}
            edit = max(edit, _edit_of_file(sources[old], path, lines))
        elif name in _MAIN or os.path.getmtime(path) > saved_at:
            return Edit.OUTSIDE
    return edit
