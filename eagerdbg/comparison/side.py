"""What `compare` asks of each of its two models."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis.differences.models import ModelRun
from eagerdbg.trace.records import Array


@dataclass(frozen=True)
class Input:
    name: str
    #: None for a size that may be any, and for all of it if the rank may be.
    shape: tuple[int | None, ...] | None
    dtype: str
    #: For a quantized input, the least and the most that it holds.
    span: tuple[float, float] | None = None
    #: For ids, the number of rows in the table that they look up.
    id_limit: int | None = None

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("any" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]"


@dataclass(frozen=True)
class Jitter:
    """Multiplies each number by a random factor near 1, as rounding by `unit` would."""

    unit: float
    random: np.random.Generator

    def factors(self, shape: Sequence[int]) -> Array:
        return np.asarray(1 + self.unit * self.random.standard_normal(shape, np.float32).astype(np.float64))


class Side(ABC):
    #: None if the model does not say what it takes.
    inputs: list[Input] | None = None
    #: Whether a jitter reaches each op, and not just the inputs.
    jitters_inside = False
    #: After a run, the names of its outputs; empty for one that has none.
    output_names: Sequence[str] = ()

    @abstractmethod
    def run(self, arrays: Sequence[Array], jitter: Jitter | None = None) -> ModelRun:
        """Takes one array for each of `inputs`, in their order."""


def in_natural_order(name: str) -> list[str | int]:
    """A key that puts `output_2` before `output_10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
