"""Lets the types of the lower layers display in a notebook."""

import importlib


class Displayed:
    def _repr_html_(self) -> str:
        # The views are a layer above those types, and only a notebook ever asks for them.
        return importlib.import_module("eagerdbg.views.notebook").html_of(self)
