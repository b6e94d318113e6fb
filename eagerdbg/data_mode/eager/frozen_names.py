"""Keeps the names that a function reads at the values they had when its stage was built.

A traced function reads `k` once. Run eagerly it would read `k` for every element, long after the loop that
built the pipeline has moved on. Names that the code assigns to, such as counters, stay live.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

import tensorflow as tf

from eagerdbg._python import frames, references
from eagerdbg._tf.ops.functions import Function

__tracebackhide__ = True

_UNSET = object()
# In a copy of a module's globals: for the `id` of each copied scope and cell, the copy and its original.
_ORIGINALS = "__eagerdbg_originals__"


def _content(cell: CellType) -> Any:
    return cell.cell_contents if references.is_set(cell) else _UNSET


def _symbolic_parts(value: Any) -> list[Any]:
    if not isinstance(value, tf.Tensor | tf.__internal__.CompositeTensor | list | tuple | dict):
        return []
    try:
        return [part for part in tf.nest.flatten(value, expand_composites=True) if tf.is_symbolic_tensor(part)]
    except (TypeError, ValueError):  # A dict whose keys cannot be sorted.
        return []


def thawed(function: Any) -> Any:
    """A function that frozen code passes on, reading the live names again.

    Generators and py_functions are not traced, so with debug mode off they see every later change.
    """
    if isinstance(function, MethodType):
        return MethodType(thawed(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(thawed(function.func), *function.args, **function.keywords)
    if not isinstance(function, FunctionType) or _ORIGINALS not in function.__globals__:
        return function
    originals = function.__globals__[_ORIGINALS]
    parts: list[Any] = [function.__globals__, *(function.__closure__ or ())]
    scope, *closure = (originals[id(part)][1] if id(part) in originals else part for part in parts)
    live = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, tuple(closure))
    live.__kwdefaults__ = function.__kwdefaults__
    return thawed(live)


class Frozen:
    def __init__(self, function: Any) -> None:
        self._function = function
        reached = references.functions_reachable(function)
        self._functions = [f for f in reached if frames.is_users_code(f.__code__.co_filename)]
        self._written_cells = [
            references.cells_of(f)[name]
            for f in self._functions
            for name in references.names_in(f.__code__).cells_written
        ]
        self._written_globals = [
            (f.__globals__, name) for f in self._functions for name in references.names_in(f.__code__).globals_written
        ]
        self._cells: dict[int, tuple[CellType, Any]] = {}
        self._globals: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}
        self.take_values()

    def take_values(self) -> None:
        for function in self._functions:
            scope = function.__globals__
            for cell in function.__closure__ or ():
                if _content(cell) is not _UNSET and not any(
                    cell is written_cell for written_cell in self._written_cells
                ):
                    self._cells[id(cell)] = cell, cell.cell_contents
            for name in references.names_in(function.__code__).globals_read & scope.keys():
                if not any(
                    scope is written_scope and name == written for written_scope, written in self._written_globals
                ):
                    self._globals[id(scope), name] = scope, scope[name]

    def _values(self) -> list[Any]:
        return [value for _, value in (*self._cells.values(), *self._globals.values())]

    @contextlib.contextmanager
    def without_symbolic_leftovers(self) -> Iterator[None]:
        """Around a trace: take back the symbolic tensors that it leaves in the function's variables and lists."""
        cells = [(cell, _content(cell)) for cell in self._written_cells]
        names = [(scope, name, scope.get(name, _UNSET)) for scope, name in self._written_globals]
        lists = [(value, len(value)) for value in self._values() if type(value) is list]
        try:
            yield
        finally:
            for cell, value in cells:
                if value is not _UNSET and _symbolic_parts(_content(cell)):
                    cell.cell_contents = value
            for scope, name, value in names:
                if value is not _UNSET and _symbolic_parts(scope.get(name)):
                    scope[name] = value
            for items, length in lists:
                items[length:] = [item for item in items[length:] if not _symbolic_parts(item)]

    def captured(self) -> list[Any]:
        """The tensors of an enclosing tf.function that the function names."""
        callables = [f for f in references.reachable(self._function) if isinstance(f, functools.partial)]
        values = [*self._values(), *(f.__defaults__ for f in self._functions)]
        values += [[*partial.args, partial.keywords] for partial in callables]
        return list({id(part): part for value in values for part in _symbolic_parts(value)}.values())

    def _changed(self) -> bool:
        return any(_content(cell) is not value for cell, value in self._cells.values()) or any(
            scope.get(name, _UNSET) is not value for (_, name), (scope, value) in self._globals.items()
        )

    def call(self, arguments: tuple[Any, ...], real: dict[int, Any]) -> Any:
        """`real` gives the value of each captured tensor, by its `id`."""
        if not real and not ((self._cells or self._globals) and self._changed()):
            return self._function(*arguments)
        copier = _Copier(self, real)
        call = vars(type(self._function)).get("__call__")
        users_object = any(call is function for function in self._functions)
        function = copier.copy(MethodType(call, self._function) if call and users_object else self._function)
        before = [(scope, name, copier.scope(scope).get(name, _UNSET)) for scope, name in self._written_globals]
        try:
            return function(*arguments)
        finally:
            for scope, name, value in before:
                if (now := copier.scope(scope).get(name, _UNSET)) is not value and now is not _UNSET:
                    scope[name] = now


class _Copier:
    """Copies functions so that they see the frozen values. Setting the real names would disturb other threads."""

    def __init__(self, frozen: Frozen, real: dict[int, Any]) -> None:
        self._cells = frozen._cells
        self._names = frozen._globals
        self._real = real
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}

    def _once(self, original: Any, make: Callable[[], Any], fill: Callable[[Any], None]) -> Any:
        """Made first and filled in later, as functions can refer to themselves."""
        if id(original) not in self._copies:
            copy = self._copies[id(original)] = make()
            self._originals[id(copy)] = copy, original
            fill(copy)
        return self._copies[id(original)]

    def scope(self, scope: dict[str, Any]) -> dict[str, Any]:
        def fill(copy: dict[str, Any]) -> None:
            copy[_ORIGINALS] = self._originals
            for (owner, name), (_, value) in self._names.items():
                if owner == id(scope):
                    copy[name] = self.copy(value)

        return self._once(scope, scope.copy, fill)

    def _cell(self, cell: CellType) -> CellType:
        value = self._cells[id(cell)][1] if id(cell) in self._cells else _content(cell)
        if id(cell) not in self._cells and not isinstance(value, FunctionType | functools.partial):
            return cell
        return self._once(cell, CellType, lambda new: setattr(new, "cell_contents", self.copy(value)))

    def _function(self, function: FunctionType) -> FunctionType:
        users = frames.is_users_code(function.__code__.co_filename)
        if not users and not function.__closure__:
            return function
        scope = self.scope(function.__globals__) if users else function.__globals__
        closure = tuple(map(self._cell, function.__closure__ or ()))
        copy = FunctionType(function.__code__, scope, function.__name__, self.copy(function.__defaults__), closure)
        copy.__kwdefaults__, copy.__dict__ = self.copy(function.__kwdefaults__), function.__dict__
        return copy

    def copy(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return MethodType(self.copy(value.__func__), value.__self__)
        if isinstance(value, functools.partial):
            return functools.partial(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
        if type(value) is Function and isinstance(value.python_function, FunctionType):
            return tf.function(self.copy(value.python_function), input_signature=value.input_signature)
        if type(value) in (list, tuple) and value and all(isinstance(item, FunctionType) for item in value):
            return type(value)(map(self.copy, value))
        if self._real and _symbolic_parts(value):
            return tf.nest.map_structure(lambda t: self._real.get(id(t), t), value, expand_composites=True)
        return value
