"""Calls `breakpoint()` as if from a line of the user's code that is still running.

A debugger stops at the next line of whoever called `breakpoint()`, and an IDE will not stop in a library at all.
So the call is made from a frame that has the user's file, line and variables.
"""

import ast
import builtins
from collections.abc import Mapping
from types import FrameType
from typing import Any

__tracebackhide__ = True

_NAME = "<after the op>"
# The debugger has to see the line change, and the user can have set no breakpoint on this one.
_FAR_LINE = 1_000_000


def breakpoint_at(file: str, line: int, scope: dict[str, Any], names: Mapping[str, Any]) -> None:
    """`scope` has the globals there, and `names` the variables."""
    tree = ast.parse("breakpoint()\npass")
    for statement in tree.body:
        for node in ast.walk(statement):
            number = line if node is statement else _FAR_LINE
            vars(node).update(lineno=number, end_lineno=number, col_offset=0, end_col_offset=0)
    code = compile(tree, file, "exec").replace(co_name=_NAME, co_qualname=_NAME)
    exec(code, scope, {**names, "breakpoint": builtins.breakpoint})


def is_breakpoint_frame(frame: FrameType) -> bool:
    return frame.f_code.co_name == _NAME
