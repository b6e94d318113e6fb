"""Tells one `fit`, or one pipeline, of a program from its others, in a way that holds when it is run again."""

import collections
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from eagerdbg._python import frames


@dataclass(frozen=True)
class Phase:
    #: The user's lines that began it, innermost first.
    stack: Sequence[tuple[str, int]]
    #: How many others those lines had begun before.
    earlier: int
    #: Whether the program had trained before, so that its first step is not of this phase.
    is_later: bool


class Phases:
    def __init__(self) -> None:
        self.has_trained = False
        self._known = collections.defaultdict[object, dict[Hashable, Phase]](dict)

    def begin(self, likeness: Hashable = None) -> Phase:
        """Those of one `likeness` are one phase, as a pipeline is that is built anew in each epoch."""
        own = (frame for frame in frames.stack_from(sys._getframe()) if frames.is_users_code(frame.f_code.co_filename))
        stack = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in own)
        known = self._known[stack]
        return known.setdefault(
            len(known) if likeness is None else likeness, Phase(stack, len(known), self.has_trained)
        )
