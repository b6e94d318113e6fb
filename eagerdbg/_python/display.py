"""Lets the types of the lower layers display in a notebook, without knowing the views that draw them."""

from collections.abc import Callable
from typing import ClassVar

from eagerdbg._python import notices


class Displayed:
    #: Takes one of these values and gives its HTML. The package's `__init__.py` sets it.
    _html_of: ClassVar[Callable[["Displayed"], str]]

    def _repr_html_(self) -> str | None:
        """Given None, a notebook shows the value as text."""
        with notices.showing(f"a {type(self).__name__} as HTML"):
            return Displayed._html_of(self)
        return None


class Printed(Displayed):
    """One that also prints as its command does."""

    _text_of: ClassVar[Callable[["Printed"], str]]

    def __repr__(self) -> str:
        return Printed._text_of(self)


def draw_with(html_of: Callable[[Displayed], str], text_of: Callable[[Printed], str]) -> None:
    Displayed._html_of = html_of
    Printed._text_of = text_of
