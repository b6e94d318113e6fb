"""Copies, checks and restores the variables that training changes."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import ConcreteFunction, TfTensor, Variable
from eagerdbg.errors import UsageError

# Compiling the check pays off only in a longer run.
_CHECKS_BEFORE_COMPILING = 10


def _variables(owner: Any) -> Iterator[Variable]:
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
    variables: Sequence[Variable]
    values: Sequence[TfTensor]

    def restore(self) -> None:
        with pause.paused():
            for variable, value in zip(self.variables, self.values, strict=True):
                variable.assign(value)


def _are_finite(variables: Sequence[Variable]) -> TfTensor:
    return tf.reduce_all([tf.reduce_all(tf.math.is_finite(variable)) for variable in variables])


def _is_infinite_by_design(variable: Variable) -> bool:
    """Such as a mask or a running minimum."""
    value = np.asarray(variable.numpy())
    return bool(np.isinf(value).any() and not np.isnan(value).any())


class State:
    def __init__(self, owners: Any) -> None:
        self._owners = owners
        self._variables: list[Variable] = []
        self._checked: list[Variable] = []
        self._compiled: ConcreteFunction = None
        self._checks = 0
        self.refresh(exempt_new=True)

    def refresh(self, exempt_new: bool = False) -> list[Variable]:
        """Look for variables again, and give the new ones: a first step can make some."""
        found, known = {id(v): v for v in _variables(self._owners)}, set(map(id, self._variables))
        new = [variable for key, variable in found.items() if key not in known]
        if new:
            self._variables, self._compiled = list(found.values()), None
            with pause.paused():
                floats = [variable for variable in new if variable.dtype.is_floating]
                self._checked += [each for each in floats if not (exempt_new and _is_infinite_by_design(each))]
        return new

    def is_finite(self) -> bool:
        self._checks += 1
        with pause.paused():
            if self._checks <= _CHECKS_BEFORE_COMPILING or not self._checked:
                return all(np.isfinite(variable.numpy()).all() for variable in self._checked)
            if self._compiled is None:
                check = functools.partial(_are_finite, self._checked)
                self._compiled = tf.function(check, autograph=False).get_concrete_function()
            return bool(self._compiled())

    def snapshot(self) -> Snapshot:
        """TensorFlow copies a variable's memory only when it is next written to."""
        with pause.paused():
            return Snapshot(self._variables, [variable.read_value() for variable in self._variables])
