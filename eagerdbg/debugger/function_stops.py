"""Calls a function with the debugger stopped at its first line."""

import bdb
from collections.abc import Callable
from typing import Any

from eagerdbg._python import pdb_plus_plus
from eagerdbg.debugger import pdb_hooks, stops
from eagerdbg.views import terminal

__tracebackhide__ = True


def call_in_debugger(heading: str, function: Callable[[], Any]) -> Any:
    """Raises BdbQuit if the user quits."""
    results = []

    def call() -> None:
        results.append(function())

    terminal.tell([f"eagerdbg: {heading}"])
    with pdb_hooks.hooks:
        debugger = pdb_plus_plus.new_debugger()
        # Its first stop would be at the `def`.
        vars(debugger)["user_call"] = lambda *_: vars(debugger).pop("user_call")
        try:
            # The hooks pass over our own frames, up to the user's first line.
            debugger.runcall(call)
        finally:
            stops.thread_stops.passing = False
    if not results:
        raise bdb.BdbQuit
    return results[0]
