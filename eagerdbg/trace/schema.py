"""Turns parsed JSON into the type that an annotation names. What does not fit raises one of `protos.MALFORMED`."""

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

Reader = Callable[[Any], Any]


def _checked(kinds: Any, value: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{value!r:.40} is not of type {kinds}")
    return value


def _reader(kind: Any) -> Reader:
    """A dataclass skips keys that it does not know, as a later release may add some."""
    origin = typing.get_origin(kind)
    parts = typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = typing.get_type_hints(kind)
        fields = [
            (each.name, each.name.removesuffix("_"), reader(hints[each.name])) for each in dataclasses.fields(kind)
        ]
        return lambda body: kind(**{name: read(body[key]) for name, key, read in fields if key in _checked(dict, body)})
    if origin in (types.UnionType, typing.Union) and len(parts) == 2:
        read = reader(parts[0])
        return lambda value: None if value is None else read(value)
    if origin is Sequence or Ellipsis in parts:
        read = reader(parts[0])
        return lambda items: tuple(map(read, _checked(list, items)))
    if origin is tuple or hasattr(kind, "_fields"):
        make = getattr(kind, "_make", tuple)
        readers = list(map(reader, parts or typing.get_type_hints(kind).values()))
        return lambda items: make([read(item) for read, item in zip(readers, _checked(list, items), strict=True)])
    if isinstance(kind, enum.EnumType):
        return kind
    if origin is typing.Literal:
        return {part: part for part in parts}.__getitem__
    return functools.partial(_checked, {float: int | float}.get(kind, dict if origin is dict else kind))


reader: Callable[[Any], Reader] = functools.cache(_reader)
