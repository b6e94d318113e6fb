"""Keeps a run of a function from changing the program's variables, and holds the elements that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from eagerdbg._tf.ops import kernels
from eagerdbg._tf.types import Attrs, Handle, TfTensor


class Variables:
    """The program's own."""

    def to_read(self, handle: Handle) -> Handle:
        return handle

    def to_write(self, handle: Handle, dtype: int, first: TfTensor | None = None) -> Handle:
        """`first` is what is about to be assigned, for a variable that may have no value yet."""
        return handle


@dataclass(frozen=True)
class Copy:
    original: Handle
    dtype: int
    #: What the variable held at first, if anything.
    before: TfTensor | None
    handle: Handle


class CopiedVariables(Variables):
    """Each is copied when it is first written to, so no other thread or signal handler sees the rehearsal."""

    def __init__(self, outer: Variables) -> None:
        self._outer = outer
        self.copies: dict[int, Copy] = {}

    def to_read(self, handle: Handle) -> Handle:
        copy = self.copies.get(id(handle))
        return self._outer.to_read(handle) if copy is None else copy.handle

    def to_write(self, handle: Handle, dtype: int, first: TfTensor | None = None) -> Handle:
        if id(handle) not in self.copies:
            value = kernels.read(self._outer.to_read(handle), dtype)
            # A variable that has no value yet may read as empty.
            if first is not None and (value is None or value.shape == [0]):
                value = first
            self._copy(handle, dtype, value)
        return self.copies[id(handle)].handle

    def _copy(self, handle: Handle, dtype: int, value: TfTensor | None) -> None:
        self.copies[id(handle)] = Copy(handle, dtype, value, kernels.new_variable(handle, dtype, value))

    def as_at_first(self) -> "CopiedVariables":
        """Other copies, from before these were written to."""
        fresh = CopiedVariables(self._outer)
        for copy in self.copies.values():
            fresh._copy(copy.original, copy.dtype, copy.before)
        return fresh


def for_compiled_call(variables: Variables, inputs: Sequence[TfTensor], writes: bool) -> list[TfTensor]:
    """The inputs for a compiled function, which may write to any variable among them if it `writes` at all."""

    def given(tensor: TfTensor) -> TfTensor:
        if not kernels.is_handle(tensor):
            return tensor
        dtype = kernels.variable_dtype(tensor) if writes else None
        return variables.to_read(tensor) if dtype is None else variables.to_write(tensor, dtype)

    return list(map(given, inputs))


@dataclass
class HeldElements:
    """What has been taken from each iterator."""

    _taken: dict[int, tuple[Attrs, list[Sequence[TfTensor]]]] = field(default_factory=dict)

    def hold(self, iterator: Handle, spec: Attrs, element: Sequence[TfTensor]) -> None:
        self._taken.setdefault(id(iterator), (spec, []))[1].append(element)

    def given_again(self, inputs: Sequence[TfTensor]) -> list[TfTensor]:
        """The inputs, with each of those iterators replaced by one that gives the same elements and then ends."""
        if not self._taken:
            return list(inputs)
        iterators = {id(tensor): tensor for tensor in inputs if id(tensor) in self._taken}
        again = {
            key: kernels.iterator_over(self._taken[key][1], self._taken[key][0], each.device)
            for key, each in iterators.items()
        }
        return [again.get(id(tensor), tensor) for tensor in inputs]
