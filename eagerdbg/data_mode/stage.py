"""One stage of a pipeline, as messages name it."""

import functools
from dataclasses import dataclass
from typing import Any

from eagerdbg._python import frames, notices
from eagerdbg.op_callbacks.here import Serving, local
from eagerdbg.trace import tags


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None) or getattr(function, "name", None)
    return name if isinstance(name, str) else type(function).__name__


class Stage:
    """Callbacks hold on to this, so it must not refer to a dataset."""

    def __init__(self, kind: str, function: str | None = None) -> None:
        self.kind, self.function = kind, function
        #: The user's line that built it.
        self.place = frames.user_line()
        #: Whether another stage's function built it, for one element.
        self.inner = local.here.serving is not None
        #: Time spent in its Python function.
        self.seconds = 0.0

    @property
    def name(self) -> str:
        return f"{self.kind}({self.function})" if self.function else self.kind

    @functools.cached_property
    def _scope(self) -> str:
        return f"{self.function if self.function and self.function.isidentifier() else self.kind}/"

    def __str__(self) -> str:
        return f"{self.name} at {self.place[0]}:{self.place[1]}"

    def serving(self, index: int | None, tag: bytes) -> Serving:
        return Serving(self.name, self._scope, self.place, index, tag)

    def blame(self, error: BaseException, index: int | None, tag: bytes, *details: str) -> None:
        """Say on an exception which element it came from."""
        position = "an element" if index is None else f"element {index}"
        lines = [f"eagerdbg: {position} failed in {self}", f"  source: {tags.describe(tags.sources(tag))}"]
        error.add_note("\n".join(map(notices.printable, [*lines, *(f"  {line}" for line in details)])))
        vars(error).setdefault("_eagerdbg_blame", Blame(self.name, self.place, index, tag, details))


@dataclass(frozen=True)
class Blame:
    stage: str
    place: tuple[str, int]
    index: int | None
    tag: bytes
    details: tuple[str, ...]


def blame_of(error: BaseException) -> Blame | None:
    return vars(error).get("_eagerdbg_blame")
