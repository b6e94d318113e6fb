"""Keeps a run of a function from changing the program's variables, and holds the elements that it takes."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.ops import kernels, tensors
from eagerdbg._tf.types import Attrs, Handle, TfTensor

#: The op that gives the new value of a copy.
ASSIGNED_BY = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}


class Variables:
    """The program's own."""

    def to_read(self, handle: Handle) -> Handle:
        return handle

    def to_write(self, handle: Handle, dtype: int, first: TfTensor | None = None) -> Handle:
        """`first` is what is about to be assigned, for a variable that may have no value yet."""
        return handle

    def read(self, handle: Handle, dtype: int) -> TfTensor | None:
        """None if the variable has no value of that dtype."""
        return kernels.read(self.to_read(handle), dtype)

    def read_all(self, variables: Sequence[tuple[Handle, int]]) -> list[TfTensor | None]:
        return kernels.read_all(variables)


@dataclass
class Copy:
    """It has a value, a variable of its own, or both."""

    original: Handle
    dtype: int
    #: What the variable held at first, if anything.
    before: TfTensor | None
    value: TfTensor | None
    handle: Handle | None = None


class CopiedVariables(Variables):
    """Each is copied when it is first written to, so no other thread or signal handler sees the rehearsal.

    Most are only read and assigned as a whole. For that a copy is just a tensor, which saves several kernels.
    """

    def __init__(self, outer: Variables) -> None:
        self._outer = outer
        self.copies: dict[int, Copy] = {}
        #: The values of the outer variables that have been read, with their handles, which keep the keys in use.
        self.seen: dict[int, tuple[Handle, TfTensor]] = {}

    def to_read(self, handle: Handle) -> Handle:
        copy = self.copies.get(id(handle))
        if copy is None:
            return self._outer.to_read(handle)
        if copy.handle is None:
            copy.handle = kernels.new_variable(handle, copy.dtype, copy.value)
        return copy.handle

    def to_write(self, handle: Handle, dtype: int, first: TfTensor | None = None) -> Handle:
        if id(handle) not in self.copies:
            value = self.read(handle, dtype)
            # A variable that has no value yet may read as empty.
            if first is not None and (value is None or value.shape == [0]):
                value = first
            self.copies[id(handle)] = Copy(handle, dtype, value, value)
        own = self.to_read(handle)
        self.copies[id(handle)].value = None
        return own

    def read(self, handle: Handle, dtype: int) -> TfTensor | None:
        """The tensor is not the caller's alone, so it must not be given to the stream."""
        if (copy := self.copies.get(id(handle))) is not None:
            is_at_hand = copy.value is not None and copy.dtype == dtype
            return copy.value if is_at_hand else super().read(handle, dtype)
        if id(handle) not in self.seen:
            if (value := self._outer.read(handle, dtype)) is None:
                return None
            self.seen[id(handle)] = handle, value
        value = self.seen[id(handle)][1]
        return value if tensors.dtype_number(value) == dtype else None

    def read_all(self, variables: Sequence[tuple[Handle, int]]) -> list[TfTensor | None]:
        self.read_ahead(variables)
        return [self.read(handle, dtype) for handle, dtype in variables]

    def read_ahead(self, variables: Sequence[tuple[Handle, int]]) -> None:
        """To take many from the outer variables at once is quicker than as they are needed."""
        new = [pair for pair in variables if id(pair[0]) not in self.copies and id(pair[0]) not in self.seen]
        for (handle, _), value in zip(new, self._outer.read_all(new), strict=True):
            if value is not None:
                self.seen[id(handle)] = handle, value

    def assign(self, handle: Handle, before: TfTensor, value: TfTensor) -> None:
        """`before` is what `read` has just given."""
        copy = self.copies.get(id(handle))
        first = before if copy is None else copy.before
        self.copies[id(handle)] = Copy(handle, tensors.dtype_number(value), first, value)

    def look_again(self) -> None:
        """After code has run that may have written to the outer variables."""
        self.seen.clear()

    def as_at_first(self) -> "CopiedVariables":
        """Other copies, from before these were written to."""
        fresh = CopiedVariables(self._outer)
        for key, copy in self.copies.items():
            fresh.copies[key] = Copy(copy.original, copy.dtype, copy.before, copy.before)
        return fresh


class _Thread(threading.local):
    variables = Variables()


_thread = _Thread()


def _redirect_reads(patches: Patches) -> None:
    tensors.redirect_reads(patches, lambda handle: _thread.variables.to_read(handle))


#: Held by whatever can stop the program inside a rehearsal.
read_hooks = SharedPatches(_redirect_reads)


def shown_variables() -> Variables:
    """Those that the user's code reads on this thread."""
    return _thread.variables


def showing(variables: Variables) -> Patches:
    """A context in which the user's code on this thread reads these variables, as long as `read_hooks` is held."""
    return Patches().set(_thread, "variables", variables)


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
