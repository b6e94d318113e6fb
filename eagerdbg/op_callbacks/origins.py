"""Notes left on live tensors, which say where in the trace each was written down.

A note lives in its tensor's own `__dict__` and dies with it, so links need no table that grows and no reference
that would keep a tensor alive.
"""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.trace import dtypes, health, layout
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.health import Measures
from eagerdbg.trace.sites import TensorType

#: The epoch that it is valid in, the link to its op, the encoded tensor id, the type, the flags and the block.
Origin = tuple[object, Any, bytes, TensorType, int, bytes]

_taken: set[str] = set()
_lock = threading.Lock()


class Origins:
    """One listener's notes."""

    def __init__(self) -> None:
        with _lock:
            # Keys are reused, so long-lived tensors do not collect one per recording.
            self.key = next(k for n in itertools.count() if (k := f"_eagerdbg_{n}") not in _taken)
            _taken.add(self.key)
        self.epoch = object()

    def forget_all(self) -> None:
        self.epoch = object()

    def forget_op(self, serial: int, values: Sequence[TfTensor]) -> None:
        """Take the notes off those of these tensors that link to this op."""
        for tensor in values:
            if (link := link_of(self.of(tensor))) and link[0] == serial:
                del tensor.__dict__[self.key]

    def in_dict(self, attributes: dict[str, Any]) -> Origin | None:
        origin = attributes.get(self.key)
        return origin if origin is not None and origin[0] is self.epoch else None

    def of(self, tensor: TfTensor) -> Origin | None:
        return self.in_dict(getattr(tensor, "__dict__", {}))

    def of_inputs(
        self, inputs: Sequence[TfTensor], arguments: Sequence[Any]
    ) -> tuple[list[Origin | None], list[TensorType]]:
        """Each input's origin, if it has one, and its type."""
        key = self.key
        epoch = self.epoch
        found: list[Origin | None] = []
        types = []
        for tensor in inputs:
            origin = tensor.__dict__.get(key)
            if origin is not None and origin[0] is epoch:
                found.append(origin)
                types.append(origin[3])
                continue
            position = len(found)
            origin, kind = self.unnoted(tensor, arguments[position] if position < len(arguments) else None)
            found.append(origin)
            types.append(kind)
        return found, types

    def unnoted(self, tensor: TfTensor, argument: Any) -> tuple[Origin | None, TensorType]:
        """The origin and the type of an input that has no note, and that the caller gave as `argument`."""
        dtype = tensors.dtype_number(tensor)
        shape = tensors.shape_of(tensor)
        if dtype == dtypes.RESOURCE:
            return None, TensorType(dtype, shape, tensors.variable_name(tensor))
        if not tensors.is_variable(argument):
            return None, TensorType(dtype, shape)
        # TensorFlow reads a variable given as an argument without telling op callbacks.
        kind = TensorType(dtype, shape, tensors.variable_name(argument.handle))
        if (update := self.of(argument.handle)) is None:
            return None, kind
        return (self.epoch, update[1], encoding.tensor_id(tensors.id_of(tensor)), kind, *update[4:]), kind

    def non_finite(self, values: Sequence[TfTensor]) -> list[tuple[int, int] | None]:
        """A link, or None if it has none, for each of these tensors that holds a NaN or an infinity."""
        found = []
        for tensor in values:
            origin = self.of(tensor)
            dtype = dtypes.numpy_type(tensors.dtype_number(tensor))
            measures = measures_of(origin)
            if not measures and dtype is not None and dtype.kind not in "Oiub":
                measures = health.measure(tensors.flat_view(tensor, dtype))
            if measures and any(measures[:3]):
                found.append(link_of(origin))
        return found

    def close(self) -> None:
        _taken.discard(self.key)


def carry_over(tensor: TfTensor, equal: TfTensor) -> None:
    """Give a tensor every listener's origin of another, with the same values."""
    equal.__dict__.update({key: origin for key, origin in vars(tensor).items() if key in _taken})


def measures_of(origin: Origin | None) -> Measures | None:
    return layout.measures_of(origin[5]) if origin and origin[5] else None


def link_of(origin: Origin | None) -> tuple[int, int] | None:
    """The serial number of the op that a tensor was recorded with, and its slot there."""
    return None if origin is None else layout.LINK.unpack(origin[1])
