"""Lets the types of the lower layers display in a notebook, without their knowing of views."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    #: Set by the package's `__init__`.
    _as_html: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayed._as_html(self)
