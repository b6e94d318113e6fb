"""Reads the single numbers that a step returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import TfTensor

LOSS = "loss"
_REAL = {each.as_datatype_enum for each in (tf.float16, tf.bfloat16, tf.float32, tf.float64)}
_ONLY_TENSORS = frozenset([tensors.EagerTensor])

#: The single numbers of a result, by their keys or by their positions.
Unread = Mapping[str, Any]


def is_score(value: object) -> bool:
    """Larger results, such as masked logits, may hold infinities by design."""
    if isinstance(value, tensors.EagerTensor):
        return tensors.dtype_number(value) in _REAL and not tensors.shape_of(value)
    return isinstance(value, float | np.floating)


def total(loss: TfTensor) -> float:
    """The sum of a loss that may have a value for each row."""
    return float(np.asarray(loss.numpy(), np.float64).sum())


def among(result: Any) -> Unread:
    """This does not wait for a device."""
    if isinstance(result, tensors.EagerTensor):
        return {"result": result} if is_score(result) else {}
    if type(result) is dict and _ONLY_TENSORS.issuperset(map(type, result.values())):
        return {str(name): part for name, part in result.items() if is_score(part)}
    if isinstance(result, tf.experimental.Optional):
        with pause.paused():
            return among(result.get_value()) if result.has_value() else {}
    if isinstance(result, dict) and not any(map(tf.nest.is_nested, result.values())):
        parts = list(result.items())
    else:
        parts = [(f"result {at}", part) for at, part in enumerate(tf.nest.flatten(result, expand_composites=True))]
    return {str(name): part for name, part in parts if is_score(part)}


def are_on_host(unread: Unread) -> bool:
    return all(tensors.is_on_host(part) for part in unread.values() if isinstance(part, tensors.EagerTensor))


@dataclass(slots=True)
class Scores:
    values: dict[str, float]
    #: The size of one weight after the step, where that was looked at.
    weight_size: float = 0.0

    @classmethod
    def of(cls, result: Any) -> "Scores":
        return cls({name: tensors.number_in(part) for name, part in among(result).items()})

    @classmethod
    def of_calls(cls, calls: Sequence[Unread]) -> list["Scores"]:
        """Those of many calls, with one wait for the device."""
        parts = [part for unread in calls for part in unread.values()]
        with pause.paused():
            if len({part.dtype for part in parts}) > 1:
                parts = [tf.cast(part, tf.float64) for part in parts]
            numbers = iter(tf.stack(parts).numpy().astype(np.float64).tolist())
        return [cls({name: next(numbers) for name in unread}) for unread in calls]

    @property
    def names_loss(self) -> bool:
        return LOSS in self.values

    def likely_loss(self) -> float | None:
        return self.values.get(LOSS, next(iter(self.values.values()), None))

    def non_finite(self) -> list[str]:
        return [name for name, value in self.values.items() if not math.isfinite(value)]


def with_values(result: Any, values: Mapping[str, float]) -> Any:
    """A step's result, with these numbers in the places of those of the same names."""
    new = {id(part): tf.constant(values[name], part.dtype) for name, part in among(result).items() if name in values}
    return tf.nest.map_structure(lambda part: new.get(id(part), part), result) if new else result
