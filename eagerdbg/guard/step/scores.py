"""Reads the single numbers that a step returns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import TfTensor

LOSS = "loss"
_REAL = {each.as_datatype_enum for each in (tf.float16, tf.bfloat16, tf.float32, tf.float64)}
_ONLY_TENSORS = frozenset([tensors.EagerTensor])


def is_score(value: object) -> bool:
    """Larger results, such as masked logits, may hold infinities by design."""
    if isinstance(value, tensors.EagerTensor):
        return tensors.dtype_number(value) in _REAL and not tensors.shape_of(value)
    return isinstance(value, float | np.floating)


def total(loss: TfTensor) -> float:
    """The sum of a loss that may have a value for each row."""
    return float(np.asarray(loss.numpy(), np.float64).sum())


@dataclass(slots=True)
class Scores:
    #: By their keys, or by their positions.
    values: dict[str, float]
    #: The size of one weight after the step, where that was looked at.
    weight_size: float = 0.0

    @classmethod
    def of(cls, result: Any) -> "Scores":
        if isinstance(result, tensors.EagerTensor):
            return cls({"result": tensors.number_in(result)} if is_score(result) else {})
        if isinstance(result, tf.experimental.Optional):
            with pause.paused():
                return cls.of(result.get_value()) if result.has_value() else cls({})
        if type(result) is dict and _ONLY_TENSORS.issuperset(map(type, result.values())):
            return cls({str(name): tensors.number_in(part) for name, part in result.items() if is_score(part)})
        if isinstance(result, dict) and not any(map(tf.nest.is_nested, result.values())):
            parts = list(result.items())
        else:
            parts = [(f"result {at}", part) for at, part in enumerate(tf.nest.flatten(result, expand_composites=True))]
        return cls({str(name): float(part) for name, part in parts if is_score(part)})

    @property
    def names_loss(self) -> bool:
        return LOSS in self.values

    def likely_loss(self) -> float | None:
        return self.values.get(LOSS, next(iter(self.values.values()), None))

    def non_finite(self) -> list[str]:
        return [name for name, value in self.values.items() if not math.isfinite(value)]

    def agree_with(self, other: "Scores", exactly: bool) -> bool:
        """Kernels on a GPU need not add up in the same order twice."""
        if self.values.keys() != other.values.keys():
            return False
        own = [self.weight_size, *self.values.values()]
        theirs = [other.weight_size, *(other.values[n] for n in self.values)]
        return bool(np.allclose(own, theirs, rtol=0 if exactly else 1e-3, atol=0 if exactly else 1e-6, equal_nan=True))
