"""Reads the user's statement at a line, for what no op can tell: what the user meant by it."""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg.trace.events import Place
from eagerdbg.trace.trace import Trace


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    #: The innermost function that it is in, or else the module.
    function: ast.AST
    #: The statements of that function which hold it, outermost first.
    around: tuple[ast.stmt, ...]

    def has(self, kind: type[ast.AST]) -> bool:
        """Whether there is such a node anywhere in its function."""
        return any(isinstance(node, kind) for node in ast.walk(self.function))

    def says(self, name: str, value: bool) -> bool:
        """Whether a call in it has this very keyword argument."""
        return any(ast.unparse(node) == f"{name}={value}" for _, call in calls(self.node) for node in call.keywords)


@functools.lru_cache(maxsize=8)
def parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def at(trace: Trace, place: Place) -> Statement | None:
    """The innermost one. None if the trace does not have the file."""
    file, line = place
    module = parsed("\n".join(trace.source(file)))
    if module is None:
        return None
    nodes = (node for node in ast.walk(module) if isinstance(node, ast.stmt))
    holders = [node for node in nodes if node.lineno <= line <= (node.end_lineno or 0)]
    if not holders:
        return None
    functions = [position for position, node in enumerate(holders[:-1]) if isinstance(node, ast.FunctionDef)]
    if not functions:
        return Statement(holders[-1], module, tuple(holders[:-1]))
    return Statement(holders[-1], holders[functions[-1]], tuple(holders[functions[-1] + 1 : -1]))


def names_in(*nodes: ast.AST) -> set[str]:
    return {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def calls(node: ast.AST) -> Iterator[tuple[str, ast.Call]]:
    """Each call in it, with the last part of the name of what is called."""
    for inner in ast.walk(node):
        if isinstance(inner, ast.Call):
            yield ast.unparse(inner.func).rpartition(".")[2], inner
