"""Reads what a trace says of each call of `tape.gradient`."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

from eagerdbg.trace import protos
from eagerdbg.trace.ops import Ops, Part

#: An op's index and a slot.
Place = tuple[int, int]


@dataclass(frozen=True)
class GradientSource:
    variable: str | None
    tensor: Place | None
    connected: bool
    gradient: Place | None


def _place(part: Part, link: Any) -> Place | None:
    index = None if link is None else part.index_of_serial(int(link[0]))
    return None if index is None else (index, int(link[1]))


class BackwardPass:
    """Its parts are resolved on demand, as a long run has many passes."""

    def __init__(self, part: Part, body: dict[str, Any]) -> None:
        self._part, self._body = part, body
        self.step = int(body["step"])
        #: The index of the last op recorded before it ended.
        self.last_op = part.index_of_serial(int(body["after"]) - 1)

    @functools.cached_property
    def targets(self) -> list[Place]:
        return [place for link in self._body["targets"] if (place := _place(self._part, link))]

    @functools.cached_property
    def sources(self) -> list[GradientSource]:
        place = functools.partial(_place, self._part)
        return [
            GradientSource(each["variable"], place(each["link"]), each["connected"], place(each["gradient"]))
            for each in self._body["sources"]
        ]

    @property
    def gradients(self) -> dict[Place, Place | None]:
        """Where the gradient of each tensor on the way is."""
        pairs = [(_place(self._part, pair[:2]), _place(self._part, pair[2:])) for pair in self._body["outputs"]]
        pairs += [(source.tensor, source.gradient) for source in self.sources if source.variable is None]
        return {tensor: gradient for tensor, gradient in pairs if tensor}


def passes(ops: Ops) -> list[BackwardPass]:
    found = []
    for part in ops._parts:
        for body in part.store.events("backward"):
            with contextlib.suppress(*protos.MALFORMED):
                found.append(BackwardPass(part, body))
    return sorted(found, key=lambda each: each.last_op or 0)
