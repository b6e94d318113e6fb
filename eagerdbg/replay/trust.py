"""Refuses a saved step with anything that is not known to be harmless."""

from collections.abc import Collection
from typing import Any

from eagerdbg._tf.ops import harms
from eagerdbg.data_mode.compiled import saved
from eagerdbg.errors import TraceError


def check_library(library: Any, also_allowed: Collection[str] = ()) -> None:
    """Takes a FunctionDefLibrary, and raises TraceError for its first harm."""
    for harm in harms.harms_in(library, also_allowed):
        raise TraceError(
            f"the saved step has {harm}. If you trust whoever made it, add --trust (in Python, trust=True)"
        )


def check_pipeline(pipeline: saved.Data) -> None:
    """Its functions may read files, since they are given the saved ones and no others."""
    for library in saved.libraries(pipeline):
        check_library(library, also_allowed=["ReadFile"])
