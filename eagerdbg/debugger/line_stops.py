"""Stops at lines of the program that are named on the command line, with pdb's own breakpoints."""

import os
import sys
from collections.abc import Sequence

from eagerdbg._python import notices, pdb_plus_plus
from eagerdbg._python.line_breakpoints import Line
from eagerdbg._python.patches import Patches
from eagerdbg.data_mode.pipeline import positions
from eagerdbg.debugger import matchers, pdb_hooks
from eagerdbg.debugger.stops import state, stop_at


def limit_to(element: int | str, patches: Patches) -> None:
    """Have line breakpoints and the program's own `breakpoint()` stop for one element only."""
    patches.set(state, "wanted_element", matchers.element_test(element))
    if isinstance(element, str):
        patches.set(positions, "asked_for", [os.fsencode(element)])

    def say_if_unmatched() -> None:
        if state.has_passed_an_element and not state.has_stopped:
            notices.notice(f"no breakpoint was reached for the element {element}")

    patches.on_undo(say_if_unmatched)


def start(lines: Sequence[Line], patches: Patches) -> None:
    # While a breakpoint on ops is on, a tf.function that has one of the lines runs its Python body.
    patches.on_undo(pdb_hooks.DebuggedBreakpoint(lambda op: False, stop_at).start().cancel)
    debugger = pdb_plus_plus.new_debugger()
    for line in lines:
        debugger.set_break(line.file, line.number)
    reached = [point for line in lines for point in debugger.get_breaks(line.file, line.number)]

    def stop_tracing() -> None:
        sys.settrace(None)
        for line, point in zip(lines, reached, strict=False):
            if not point.hits:
                notices.notice(f"the breakpoint at {line} was not reached")
        debugger.clear_all_breaks()

    patches.on_undo(stop_tracing)
    # pdb has no other way to begin than by stopping, and it announces that stop.
    with Patches().set(state, "is_arming", True).set(debugger, "message", lambda text: None):
        debugger.set_trace(sys._getframe())
        debugger.set_continue()
