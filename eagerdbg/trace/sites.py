"""Sites: all that the executions of one op at one place in a program have in common."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from eagerdbg._tf import names
from eagerdbg.trace import schema
from eagerdbg.trace.records import Phase

#: The types of the ops that decode an image.
DECODERS = frozenset("DecodeAndCropJpeg DecodeGif DecodeImage DecodeJpeg DecodePng".split())
#: Goes before the names of the ops of a backward pass.
BACKWARD_SCOPE = "gradient_tape/"
#: Goes before the names of the ops that `fit` runs between training steps, such as those of validation.
#: Their counts would otherwise shift the names in the step that follows.
BETWEEN_STEPS = "between_steps/"


def scope_of(name: str) -> str:
    """Takes an op's name or stem. Gives its scope, which is the same in the forward and the backward pass."""
    return name.removeprefix(BACKWARD_SCOPE).rpartition("/")[0]


def layer_of(name: str) -> str:
    """Takes an op's name or stem. Gives the scope of its layer; empty if it has none."""
    return scope_of(name).removesuffix(names.SLICE_SCOPE).rstrip("/")


class TensorType(NamedTuple):
    dtype: int
    shape: tuple[int, ...] | None
    variable: str | None = None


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
    def from_body(cls, body: dict[str, Any]) -> "Site":
        # Our recorder writes every field but this one, so here a missing key has no default.
        return schema.reader(cls)(
            {member.name: body[member.name] for member in fields(cls) if member.name != "control_inputs"}
        )
