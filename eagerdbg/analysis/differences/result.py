"""What `diff` and `compare` give."""

from dataclasses import dataclass, field

from eagerdbg._python.display import Displayed
from eagerdbg.trace.records import Op, Tensor


@dataclass(frozen=True)
class Layer:
    """The Keras layer or name scope of an op."""

    name: str
    #: The line that created it, if that was seen.
    file: str | None = None
    line: int | None = None
    code: str = ""


@dataclass(frozen=True)
class Difference:
    #: "value", "type" or "error" where both sides have an op; "missing" from B, or "extra" in B.
    kind: str
    a: Op | None
    b: Op | None
    message: str
    #: The tensor in A and in B.
    tensors: tuple[Tensor, Tensor] | None = field(default=None, repr=False)
    #: The largest absolute difference: between values if both runs kept them, else between statistics.
    amount: float | None = None
    #: Of the op in A and of the op in B.
    layers: tuple[Layer | None, Layer | None] = (None, None)

    @property
    def op(self) -> Op:
        op = self.b or self.a
        assert op is not None
        return op


@dataclass(frozen=True)
class Diff(Displayed):
    """True if the two sides differ."""

    first: Difference | None
    #: If `first` is an extra or a missing op, the first difference after it in an op that both sides have.
    later: Difference | None
    compared_ops: int
    #: The least that any numeric tensor was compared by: "values", "statistics" or "shapes".
    compared_by: str
    #: If no difference was found, what may hide one; None if both sides were compared whole.
    incomplete: str | None = None
    #: For two models: what input they got, and how far their outputs are apart.
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.first is not None
