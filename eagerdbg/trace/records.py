"""What a trace is made of: ops, their tensors, and the dataset elements they served."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from eagerdbg._python.display import Displayed
from eagerdbg.errors import ValueNotKeptError
from eagerdbg.trace.dtypes import DType, number_of

Array = np.ndarray[Any, Any]
Phase = Literal["forward", "backward"]


class Frame(NamedTuple):
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Source:
    """One place that an element came from. Both `file` and `index` are None if it is unknown."""

    kind: str  # "record", "line", "file", "row", "item", "position" or "unknown"
    file: str | None = None
    index: int | None = None
    offset: int | None = None  # of a TFRecord, in bytes of the uncompressed file
    label: str | None = None  # the stage that made it, or why it is unknown

    def __str__(self) -> str:
        if self.kind == "unknown":
            return f"unknown ({self.label})"
        if self.kind == "line" and self.index is not None:
            return f"{self.file}, line {self.index + 1}"
        if self.kind == "record":
            return f"{self.file}, record {self.index}" + ("" if self.offset is None else f" at offset {self.offset}")
        if self.kind == "file":
            return str(self.file)
        place = f"{self.kind} {self.index} of {self.label}"
        return place if self.file is None else f"{self.file} ({place})"


@dataclass(frozen=True)
class Element:
    """The `index`th element to reach a stage of a pipeline in one pass over it."""

    stage: str
    index: int | None
    sources: tuple[Source, ...]
    #: For a batch whose rows are still in place, the sources of each row.
    rows: tuple[tuple[Source, ...], ...] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Health:
    """Counts of a tensor's values, with statistics of the finite ones (None if there are none)."""

    size: int
    nan_count: int
    neg_inf_count: int
    pos_inf_count: int
    zero_count: int | None = None
    negative_count: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    #: False where a dump says only whether there is a NaN or an infinity. `flagged` then says so.
    counted: bool = field(default=True, repr=False)
    flagged: bool = field(default=False, repr=False)

    @property
    def inf_count(self) -> int:
        return self.neg_inf_count + self.pos_inf_count

    @property
    def positive_count(self) -> int | None:
        if self.zero_count is None or self.negative_count is None:
            return None
        return self.size - self.nan_count - self.inf_count - self.zero_count - self.negative_count

    @property
    def magnitude(self) -> float | None:
        """The largest absolute value among the finite ones."""
        return None if self.min is None or self.max is None else max(abs(self.min), abs(self.max))

    @property
    def is_finite(self) -> bool:
        return not (self.nan_count or self.inf_count or self.flagged)


@dataclass(frozen=True)
class OpError:
    """The exception that an op raised."""

    type: str
    message: str

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


@dataclass(frozen=True)
class Tensor(Displayed):
    """An op's output, a variable after the op updated it, or an input that no recorded op produced."""

    name: str
    dtype: DType
    shape: tuple[int, ...] | None
    health: Health | None = field(compare=False)
    variable: str | None
    #: The op that this tensor was recorded with: its producer, else its first consumer.
    op: Op = field(repr=False)
    #: The position in `op.outputs`; for the input `i` that no op produced, `-1 - i`.
    slot: int = field(repr=False)
    has_value: bool = field(repr=False, compare=False)
    _read: Callable[[], Array] = field(repr=False, compare=False)
    _variance: float | None = field(default=None, repr=False, compare=False)
    _order: float | None = field(default=None, repr=False, compare=False)

    @property
    def producer(self) -> Op | None:
        return self.op if self.slot >= 0 else None

    def value(self) -> Array:
        """The values; raises ValueNotKeptError if the recording did not keep them."""
        return self._read()

    def numeric_summary(self) -> Array:
        """The 14 numbers that begin TensorFlow's DebugNumericSummary; NaN for those that were not kept.

        They are: initialized, size, the counts of NaN, -inf, negative, zero, positive and +inf values, then min,
        max, mean and variance of the finite ones, the dtype's number, and the rank.
        """
        health = self.health
        variance = self._variance
        if health is None or not health.counted:
            raise ValueNotKeptError(f"the trace has no statistics for {self.name}; mode health keeps those of numbers")
        if variance is None and self.has_value and health.min is not None:
            variance = finite_variance(self.value())
        signs = [health.negative_count, health.zero_count, health.positive_count]
        none_finite = health.size == health.nan_count + health.inf_count
        extremes = [np.inf, -np.inf] if none_finite else [health.min, health.max]
        counts = [health.size, health.nan_count, health.neg_inf_count, *signs, health.pos_inf_count]
        rank = None if self.shape is None else len(self.shape)
        return np.array([1, *counts, *extremes, health.mean, variance, number_of(self.dtype), rank], np.float64)


@np.errstate(all="ignore")
def as_reals(value: Array) -> Array:
    """In float64. Complex values count by their magnitude."""
    return (np.abs(value) if value.dtype.kind == "c" else value).astype(np.float64)


def order_of(tensor: Tensor) -> float | None:
    """The number of trace/order.py. NaN if the tensor is its op's input in another shape; None if it was not taken."""
    return tensor._order


@np.errstate(all="ignore")
def finite_variance(value: Array) -> float:
    numbers = as_reals(value)
    return float(numbers[np.isfinite(numbers)].var())


def tensor_name(op_name: str, slot: int) -> str:
    return f"{op_name}:{slot}" if slot >= 0 else f"{op_name}:in{-1 - slot}"


def line_of(lines: Sequence[str], number: int | None) -> str:
    return lines[number - 1].strip() if number and 0 < number <= len(lines) else ""


class Links(Protocol):
    """The parts of an op that are looked up only on demand."""

    def stack(self) -> tuple[Frame, ...]: ...
    def source(self, file: str) -> Sequence[str]: ...
    def inputs(self, op: Op) -> tuple[Tensor, ...]: ...
    def outputs(self, op: Op) -> tuple[Tensor, ...]: ...
    def forward(self) -> Op | None: ...
    def element(self) -> Element | None: ...


@dataclass(frozen=True)
class Op(Displayed):
    """One execution of one TensorFlow op."""

    index: int
    type: str
    name: str
    step: int
    file: str | None
    line: int | None
    phase: Phase
    thread: str | None = field(repr=False)
    device: str | None = field(repr=False)
    worker: str | None = field(repr=False)
    attrs: Mapping[str, Any] = field(repr=False, compare=False)
    error: OpError | None = field(repr=False)
    #: True for a call of a compiled function, whose inside was not observed.
    opaque: bool = field(repr=False)
    #: When the op finished, in seconds since the epoch.
    time: float = field(repr=False)
    #: Seconds from the op's dispatch to its return, if measured.
    duration: float | None = field(repr=False)
    _links: Links = field(repr=False, compare=False)

    @cached_property
    def stack(self) -> tuple[Frame, ...]:
        """The Python frames that ran the op, outermost first."""
        return self._links.stack()

    @property
    def code(self) -> str:
        """The text of the op's line; empty if it is not known."""
        return line_of(self._links.source(self.file) if self.file else (), self.line)

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._links.inputs(self)

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        """The op's results, followed by the variables that it updated in place."""
        return self._links.outputs(self)

    @cached_property
    def forward(self) -> Op | None:
        """For a backward op, the op whose gradient it helps compute."""
        return self._links.forward()

    @cached_property
    def element(self) -> Element | None:
        return self._links.element()
