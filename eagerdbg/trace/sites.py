"""Sites: all that the executions of one op at one place in a program have in common."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eagerdbg.trace.records import Phase

#: Goes before the names of the ops of a backward pass.
BACKWARD_SCOPE = "gradient_tape/"


class TensorType(NamedTuple):
    dtype: int
    shape: tuple[int, ...] | None
    variable: str | None = None


def _optional(kind: type, value: Any) -> Any:
    return None if value is None else kind(value)


def _types(entries: Any) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(int(dtype), None if shape is None else tuple(map(int, shape)), _optional(str, variable))
        for dtype, shape, variable in entries
    )


@dataclass(frozen=True)
class Site:
    type: str
    #: An op's name up to its count, such as `model/dense/MatMul`.
    stem: str
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    file: str | None = None
    line: int | None = None
    phase: Phase = "forward"
    thread: str | None = None
    device: str | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    opaque: bool = False
    #: In a graph, the nodes that had to run first without passing a tensor.
    control_inputs: tuple[str, ...] = ()

    def name(self, count: int) -> str:
        """A negative count stands for a graph node, whose name is unique as it is."""
        return self.stem if count < 0 else f"{self.stem}_{count}"

    @classmethod
    def from_json(cls, text: str) -> "Site":
        body = json.loads(text)
        return cls(
            type=str(body["type"]),
            stem=str(body["stem"]),
            inputs=_types(body["inputs"]),
            outputs=_types(body["outputs"]),
            file=_optional(str, body["file"]),
            line=_optional(int, body["line"]),
            phase="backward" if body["phase"] == "backward" else "forward",
            thread=_optional(str, body["thread"]),
            device=_optional(str, body["device"]),
            attrs=dict(body["attrs"]),
            opaque=bool(body["opaque"]),
        )
