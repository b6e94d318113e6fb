"""Reads from an op's stack which functions of a library ran it."""

from typing import Protocol

from eagerdbg._python import frames
from eagerdbg._tf import names
from eagerdbg.analysis.op_types import SELECTS
from eagerdbg.trace.records import Frame, Op


class HasStack(Protocol):
    @property
    def stack(self) -> tuple[Frame, ...]: ...


def library_frames(op: HasStack) -> tuple[Frame, ...]:
    """Those between the user's innermost line and the op, outermost first."""
    start = len(op.stack)
    while start and frames.owner_of(op.stack[start - 1].file) is not frames.Owner.USER:
        start -= 1
    return op.stack[start:]


def ran_inside(op: HasStack, code: names.LibraryCode) -> bool:
    """Whether this code lies between the user's innermost line and the op."""
    return code.is_in(library_frames(op))


def is_users_where(op: Op) -> bool:
    """Whether the op's line calls `where` itself. Keras has many, as in dropout. True where the stack does not tell."""
    if op.type not in SELECTS or op.phase != "forward":
        return False
    depth = frames.pick_user(frame.file for frame in reversed(op.stack))
    if depth is None:
        return True
    for frame in op.stack[len(op.stack) - depth :]:
        if not names.WRAPPER.has(frame):
            return names.WHERE.has(frame)
    return True
