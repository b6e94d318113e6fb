"""Copies, checks and restores the variables that training changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks import here


def _variables(owner: Any) -> Iterator[Any]:
    if isinstance(owner, tf.Variable):
        # A distributed variable has one copy per replica, and they can differ.
        yield from getattr(owner, "values", [owner])
    elif isinstance(owner, tf.random.Generator):
        yield from _variables(owner.state)
    elif isinstance(getattr(owner, "value", None), tf.Variable):  # A Keras variable.
        yield from _variables(owner.value)
    elif isinstance(owner, list | tuple | dict):
        for each in owner.values() if isinstance(owner, dict) else owner:
            yield from _variables(each)
    elif hasattr(owner, "variables"):
        yield from _variables([list(owner.variables), getattr(owner, "metrics_variables", [])])
    else:
        raise UsageError(f"state takes models, optimizers, metrics, variables and random generators, not {owner!r}")


@dataclass(frozen=True)
class Snapshot:
    variables: Sequence[Any]
    values: Sequence[Any]

    def restore(self) -> None:
        with here.paused():
            for variable, value in zip(self.variables, self.values, strict=True):
                variable.assign(value)

    def named(self) -> Iterator[tuple[str, Any]]:
        return (
            (variable.name.removesuffix(":0"), value)
            for variable, value in zip(self.variables, self.values, strict=True)
        )


def _finite_checker(variables: Sequence[Any]) -> Any:
    def check() -> Any:
        flags = [tf.reduce_all(tf.math.is_finite(v)) if v.dtype.is_floating else True for v in variables]
        return tf.stack(flags) if flags else tf.zeros([0], tf.bool)

    return tf.function(check, autograph=False).get_concrete_function()


class State:
    def __init__(self, owners: Any) -> None:
        self._owners = owners
        self._variables: list[Any] = []
        self._check: Any = None
        #: Variables that were not finite to begin with, such as a mask or a running minimum.
        self._exempt: set[int] = set()
        self.refresh(exempt_new=True)

    def refresh(self, exempt_new: bool = False) -> list[Any]:
        """Look for variables again, and give the new ones: a first step can make some."""
        found, known = {id(v): v for v in _variables(self._owners)}, set(map(id, self._variables))
        new = [variable for key, variable in found.items() if key not in known]
        if new or self._check is None:
            self._variables = list(found.values())
            with here.paused():
                self._check = _finite_checker(self._variables)
                infinite = [
                    v for v in new if exempt_new and v.dtype.is_floating and not tf.reduce_any(tf.math.is_nan(v))
                ]
                self._exempt |= {id(v) for v in infinite if tf.reduce_any(tf.math.is_inf(v))}
        return new

    def is_finite(self) -> bool:
        with here.paused():
            flags = self._check().numpy()
        return all(flag or id(variable) in self._exempt for flag, variable in zip(flags, self._variables, strict=True))

    def snapshot(self) -> Snapshot:
        """TensorFlow copies a variable's memory only when it is next written to."""
        with here.paused():
            return Snapshot(self._variables, [variable.read_value() for variable in self._variables])
