"""Lets the types of the lower layers display in a notebook, without their knowing of views."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    _as_html: ClassVar[Callable[[Any], str]]

    @staticmethod
    def render_with(as_html: Callable[[Any], str]) -> None:
        Displayed._as_html = as_html

    def _repr_html_(self) -> str:
        return Displayed._as_html(self)
