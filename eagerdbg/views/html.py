"""Fills the HTML templates. Whatever a template is given stays text."""

import functools
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from eagerdbg._python.notices import printable
from eagerdbg.trace import tags
from eagerdbg.views import output, summary

_CLASSES = {output.BAD: "bad", output.GOOD: "good", output.DIM: "dim", output.HEADING: "strong", output.NAME: "name"}


def _as_text(value: Any) -> Any:
    """Escaping leaves characters that reorder or hide the text around them."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _pieces(line: output.Line) -> list[tuple[str, str]]:
    return [(text, _CLASSES.get(style, "")) for text, style in output.pieces(line) if text]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eagerdbg.views"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"pieces": _pieces, "count_of": summary.count_of, "thousands": "{:,}".format}
    environment.globals |= {
        function.__name__: function for function in (summary.place, summary.short_place, summary.short_path)
    }
    environment.globals["describe_sources"] = tags.describe
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def render(template: str, /, **names: Any) -> str:
    return _environment().get_template(template).render(names)


def asset(name: str) -> Markup:
    """One of our own styles or scripts, as it is."""
    return Markup((resources.files("eagerdbg.views") / "templates" / name).read_text("utf-8"))
