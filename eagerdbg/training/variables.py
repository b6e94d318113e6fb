"""Copies, checks and restores the variables that training changes."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import tensorflow as tf

from eagerdbg._python import signals
from eagerdbg._tf import names
from eagerdbg._tf.keras import attributes
from eagerdbg._tf.ops import kernels, tensors
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.errors import UsageError
from eagerdbg.trace.events import Divergence
from eagerdbg.training import magnitudes
from eagerdbg.training.weight_sizes import SizeHistory

_LARGE = 1 << 18


def handles_of(owner: Any) -> Iterator[Handle]:
    if isinstance(owner, tf.Variable):
        # A distributed variable has one copy per replica, and they can differ.
        yield from (copy.handle for copy in attributes.replica_copies(owner))
    elif isinstance(owner, tf.random.Generator):
        yield from handles_of(owner.state)
    elif isinstance(inner := attributes.wrapped_variable(owner), tf.Variable):
        yield from handles_of(inner)
    elif isinstance(owner, list | tuple | dict):
        for part in owner.values() if isinstance(owner, dict) else owner:
            yield from handles_of(part)
    elif hasattr(owner, "variables"):
        own = owner.variables() if callable(owner.variables) else owner.variables
        yield from handles_of([list(own), attributes.metric_variables(owner)])
    else:
        raise UsageError(f"state takes models, optimizers, metrics, variables and random generators, not {owner!r}")


def name_of(handle: Handle) -> str:
    return tensors.variable_name(handle) or names.UNNAMED_VARIABLE


def is_float(dtype: int | None) -> bool:
    return dtype in magnitudes.FLOATS


def is_step_counter(handle: Handle) -> bool:
    """Whether it is an optimizer's count of its updates."""
    is_named_so = names.STEP_COUNTER.search(name_of(handle)) is not None
    return is_named_so and tensors.is_scalar_variable(handle) and not is_float(kernels.variable_dtype(handle))


def read(handle: Handle) -> TfTensor | None:
    """None for a resource that is no variable, or that has no value yet."""
    dtype = kernels.variable_dtype(handle)
    return None if dtype is None else kernels.read(handle, dtype)


def count_in(counter: Handle) -> int:
    value = read(counter)
    return 0 if value is None else int(value)


def is_finite(tensor: TfTensor) -> bool:
    return math.isfinite(magnitudes.of([tensor])[0])


def is_large(value: TfTensor) -> bool:
    """Whether a copy takes longer than an op."""
    return value.shape.num_elements() >= _LARGE


@dataclass(frozen=True)
class Snapshot:
    """TensorFlow copies a variable's memory only when it is next written to, so taking one is cheap."""

    #: Each variable's handle and value, by the handle's identity.
    values: dict[int, tuple[Handle, TfTensor]]

    @classmethod
    def of(cls, handles: Iterable[Handle]) -> "Snapshot":
        typed = [(handle, dtype) for handle in handles if (dtype := kernels.variable_dtype(handle)) is not None]
        return cls._read(typed)

    @classmethod
    def _read(cls, typed: list[tuple[Handle, int]]) -> "Snapshot":
        return cls({id(handle): (handle, value) for handle, value in kernels.with_values(typed)})

    @signals.undisturbed
    def restore(self) -> None:
        """Assign all the values. Neither a signal's handler nor Ctrl-C finds only some of them assigned."""
        try:
            self._assign()
        except KeyboardInterrupt:
            self._assign()
            raise

    def _assign(self) -> None:
        for handle, value in self.values.values():
            kernels.assign(handle, value)

    def on_host(self, keys: Container[int]) -> "Snapshot":
        """With those values in the host's memory, where a device would need room for them beside their variables."""
        values = dict(self.values)
        for key, (handle, value) in self.values.items():
            if key in keys:
                values[key] = handle, kernels.to_host(value)
        return Snapshot(values)

    def again(self) -> "Snapshot":
        """The same variables, as they are now."""
        for handle, old in self.values.values():
            if is_large(old):
                kernels.share_on_read(handle)
        return self._read([(handle, tensors.dtype_number(old)) for handle, old in self.values.values()])


class Health:
    """Knows which variables have to stay finite."""

    def __init__(self) -> None:
        #: All by the identities of the handles. They are weak, so that a model that is done with is freed.
        self._seen, self._trained, self._exempt, self._from_gradients = (
            WeakValueDictionary[int, Handle]() for _ in range(4)
        )
        self._first_scalars: dict[int, TfTensor] = {}
        self._shapes: dict[int, tuple[int, ...]] = {}
        self._sizes: dict[int, SizeHistory] = {}

    def note_trained(self, handles: Iterable[Handle]) -> None:
        self._trained.update((id(handle), handle) for handle in handles)

    def note_from_gradients(self, handles: Iterable[Handle]) -> None:
        self._from_gradients.update((id(handle), handle) for handle in handles)

    def is_trained(self, handle: Handle) -> bool:
        return id(handle) in self._trained

    def note_first_values(self, snapshot: Snapshot) -> None:
        """What starts out infinite is so by design, as a mask or a running minimum is. Only a weight is never NaN."""
        new = {key: pair for key, pair in snapshot.values.items() if key not in self._seen}
        sizes = magnitudes.of([value for _, value in new.values()])
        for (key, (handle, value)), size in zip(new.items(), sizes, strict=True):
            self._seen[key] = handle
            self._sizes[key] = SizeHistory(size)
            self._shapes[key] = tensors.shape_of(value)
            self._first_scalars[key] = None if value.shape.rank else value
            if not math.isfinite(size) and not (key in self._trained and math.isnan(size)):
                self._exempt[key] = handle

    def first_value(self, handle: Handle) -> TfTensor | None:
        """Of a variable that is one number."""
        return self._first_scalars.get(id(handle))

    def weight_sizes(self) -> dict[str, float]:
        """By name, as they were at the last check."""
        return {name_of(handle): self._sizes[key].latest for key, handle in self._trained.items() if key in self._sizes}

    def diverged(self, state: Snapshot, step: int) -> list[Divergence]:
        """The weights that had, before this step."""
        weights = {
            key: handle for key, (handle, _) in state.values.items() if key in self._trained and key in self._sizes
        }
        onsets = {key: self._sizes[key].divergence(step) for key in weights}
        return [Divergence(name_of(weights[key]), *onset) for key, onset in onsets.items() if onset]

    def note_assigned(self, snapshot: Snapshot) -> None:
        """Outside the weights, the program may put what it likes."""
        others = [pair for key, pair in snapshot.values.items() if key not in self._trained]
        for (handle, _), size in zip(others, magnitudes.of([value for _, value in others]), strict=True):
            if not math.isfinite(size):
                self._exempt[id(handle)] = handle

    def spoiled(self, snapshot: Snapshot, next_step: int | None = None) -> tuple[list[Handle], list[Handle]]:
        """The variables that are not finite: weights, their slots and a layer's statistics; and the others."""
        bad = {}
        checked = {key: pair for key, pair in snapshot.values.items() if key not in self._exempt}
        sizes = magnitudes.of([value for _, value in checked.values()])
        for (key, (handle, value)), size in zip(checked.items(), sizes, strict=True):
            if not math.isfinite(size):
                bad[key] = handle, value
            elif next_step is not None and key in self._sizes:
                self._sizes[key].add(next_step, size)
        shapes = {self._shapes.get(key) for key in self._trained} if bad else set()

        def is_the_models(key: int) -> bool:
            handle, value = bad[key]
            is_slot = key in self._from_gradients and value.shape.rank and tensors.shape_of(value) in shapes
            return key in self._trained or bool(is_slot) or names.LAYER_STATISTIC.search(name_of(handle)) is not None

        own = [handle for key, (handle, _) in bad.items() if is_the_models(key)]
        return own, [handle for key, (handle, _) in bad.items() if not is_the_models(key)]
