"""What the two kinds of stepping have in common."""

from abc import ABC, abstractmethod
from typing import Any, Literal

PAUSED: Literal["PAUSED"] = "PAUSED"
FINISHED: Literal["FINISHED"] = "FINISHED"
Outcome = tuple[Literal["PAUSED", "FINISHED"], Any]


class Name(str):
    """An op's name. TDB's queue holds nodes, so this has their `name` too."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return str(self)


class Session(ABC):
    #: Once it cannot go on, the reason.
    ended: str | None = None

    @abstractmethod
    def advance(self, one_op: bool) -> Outcome:
        """Run one op, or up to the next breakpoint."""

    @abstractmethod
    def value(self, of: Any) -> Any: ...

    @abstractmethod
    def queue(self) -> list[Name]:
        """The ops that are still to run."""

    @abstractmethod
    def close(self) -> None:
        """Let go of everything, wherever the program is."""


def one_value(values: list[Any]) -> Any:
    """An op's outputs as its value."""
    return values if len(values) > 1 else next(iter(values), None)
