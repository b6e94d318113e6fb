"""Finds where in the program an op is being run."""

import itertools
import sys
import threading
from dataclasses import dataclass, field
from types import CodeType, FrameType

from eagerdbg._python import frames
from eagerdbg._tf.ops import op_hook
from eagerdbg.op_callbacks import cores
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace.records import Frame
from eagerdbg.training import steps

_MAX_LOCATIONS = 10_000


@dataclass(frozen=True, eq=False)
class Location:
    #: Outermost first, without our own frames.
    stack: tuple[Frame, ...]
    scope: str
    thread: str
    backward: bool
    #: The line that built the pipeline's stage, to show if its function is a library's.
    fallback: tuple[str, int] | None = None
    #: How many frames lie outside that function. They only asked for an element.
    consumer_frames: int = 0
    #: Locations are found by the addresses of these, which must not be given to other objects.
    codes: tuple[CodeType, ...] = field(default=(), repr=False)

    def users_line(self) -> tuple[str | None, int | None]:
        inside = (frames.owner_of(frame.file) for frame in self.stack[self.consumer_frames :])
        if self.consumer_frames and self.fallback and self.fallback[1] and frames.Owner.USER not in inside:
            return self.fallback
        position = frames.pick_user(frame.file for frame in reversed(self.stack))
        if position is None:
            return self.fallback or (None, None)
        return self.stack[-1 - position][:2]


def program_frames(innermost: FrameType) -> list[FrameType]:
    """The frames that led to an op, innermost first."""
    found = frames.stack_from(innermost)
    if op_hook.is_replica_thread():
        # A replica's thread starts in TensorFlow; the user's call is on the thread that waits for it.
        found += frames.stack_from(frames.main_thread_frame())
    return found


def _consumer_frames(found: list[FrameType]) -> int:
    """A frame that calls a stage's function has a variable of this name."""
    outside = itertools.dropwhile(lambda frame: "_eagerdbg_stage_root" not in frame.f_code.co_varnames, found)
    return sum(frames.owner_of(frame.f_code.co_filename) is not frames.Owner.EAGERDBG for frame in outside)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.name = threading.current_thread().name
        self.is_replica = op_hook.is_replica_thread()


class Locator:
    """The native core looks in `known` by the same key."""

    def __init__(self) -> None:
        self.known: dict[int, Location] = {}
        self.thread = _Thread()

    def clear(self) -> None:
        self.known.clear()

    def here(self) -> Location:
        stage_call = this_thread.stage_call
        scopes = stage_call.scope if stage_call else steps.current_scope(), op_hook.name_scope()
        innermost = sys._getframe(2)
        stack = cores.current().stack_digest(innermost)
        if self.thread.is_replica:
            stack = hash(tuple((id(frame.f_code), frame.f_lasti) for frame in program_frames(innermost)))
        # Comparing keys part by part would fetch each from cold memory; 64 bits tell a few thousand locations apart.
        digest = hash((stack, *scopes, self.thread.name, this_thread.backward, stage_call and stage_call.place))
        location = self.known.get(digest)
        if location is None:
            if len(self.known) > _MAX_LOCATIONS:
                self.known.clear()
            location = self.known[digest] = self._describe(innermost, "".join(scopes))
        return location

    def _describe(self, innermost: FrameType, scope: str) -> Location:
        found = program_frames(innermost)
        stack = tuple(
            Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
            for frame in reversed(found)
            if frames.owner_of(frame.f_code.co_filename) is not frames.Owner.EAGERDBG
        )
        fallback = this_thread.stage_call.place if this_thread.stage_call else None
        codes = tuple(frame.f_code for frame in found)
        return Location(stack, scope, self.thread.name, this_thread.backward, fallback, _consumer_frames(found), codes)
