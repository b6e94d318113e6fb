"""Finds the names that a function reads, and the user's functions that it can reach through them."""

import dis
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from eagerdbg._python.frames import Owner, is_users_code, owner_of

_MAX_VISITED = 500


@dataclass(frozen=True)
class Names:
    """The names in a function's code, nested functions included."""

    globals_read: frozenset[str]
    globals_written: frozenset[str]
    cells_written: frozenset[str]
    attributes: frozenset[str]


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    def used(*operations: str) -> set[str]:
        return {step.argval for step in dis.get_instructions(code) if step.opname in operations}

    nested = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    cells_written = used("STORE_DEREF", "DELETE_DEREF").union(*(each.cells_written for each in nested))
    return Names(
        frozenset(used("LOAD_GLOBAL", "LOAD_NAME").union(*(each.globals_read for each in nested))),
        frozenset(used("STORE_GLOBAL", "DELETE_GLOBAL").union(*(each.globals_written for each in nested))),
        frozenset(cells_written & set(code.co_freevars)),
        frozenset(used("LOAD_ATTR", "LOAD_METHOD").union(*(each.attributes for each in nested))),
    )


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def is_set(cell: CellType) -> bool:
    return cell != CellType()


def values_read_by(function: FunctionType) -> dict[str, Any]:
    """The present values of the globals and the enclosing variables that a function names."""
    scope = function.__globals__
    values = {name: scope[name] for name in names_in(function.__code__).globals_read if name in scope}
    return values | {name: cell.cell_contents for name, cell in cells_of(function).items() if is_set(cell)}


def is_users(function: FunctionType) -> bool:
    return owner_of(function.__code__.co_filename) in (Owner.USER, Owner.PACKAGE)


def _parts(value: Any, attributes: set[str]) -> list[Any]:
    if isinstance(value, FunctionType):
        if not is_users_code(value.__code__.co_filename):
            return [cell.cell_contents for cell in value.__closure__ or () if is_set(cell)]
        attributes |= names_in(value.__code__).attributes
        return [*values_read_by(value).values(), *(value.__defaults__ or ())]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, list | tuple):
        return list(value) if len(value) <= 32 else []
    if isinstance(value, ModuleType):
        file = vars(value).get("__file__")
        mine = isinstance(file, str) and owner_of(file) is Owner.USER
        return [vars(value)[name] for name in attributes if name in vars(value)] if mine else []
    # Static lookup, so that no property of the user's runs.
    return [inspect.getattr_static(value, name, None) for name in attributes]


def reachable(start: object) -> Iterator[Any]:
    """`start` and what it refers to by name, followed through the user's code, as far as a bound allows."""
    attributes = {"__call__", "call", "__wrapped__", "_python_function"}
    pending = [start]
    seen = {id(start), id(None)}
    for value in pending:
        yield value
        if isinstance(value, int | float | str | bytes):
            continue
        for part in _parts(value, attributes):
            if id(part) not in seen and len(pending) < _MAX_VISITED:
                seen.add(id(part))
                pending.append(part)


def functions_reachable(start: object) -> list[FunctionType]:
    return [value for value in reachable(start) if isinstance(value, FunctionType)]
