"""Lets the types of the lower layers display in a notebook."""

import importlib

from eagerdbg._python import notices


class Displayed:
    def _repr_html_(self) -> str | None:
        """Given None, a notebook shows the value as text."""
        with notices.showing(f"a {type(self).__name__} as HTML"):
            # The views are a layer above those types, and only a notebook ever asks for them.
            return importlib.import_module("eagerdbg.views.notebook").html_of(self)
        return None
