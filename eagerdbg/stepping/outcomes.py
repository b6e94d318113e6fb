"""The values that both kinds of stepping give."""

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


def one_value(values: list[Any]) -> Any:
    """An op's outputs as its value."""
    return values if len(values) > 1 else next(iter(values), None)
