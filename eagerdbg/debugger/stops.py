"""Stops the program after an op, one thread at a time.

A stop calls `breakpoint()`, which leaves the choice of debugger to the user.
"""

import bdb
import builtins
import contextlib
import inspect
import os
import pdb
import signal
import sys
import threading
import weakref
from types import FrameType

from eagerdbg._python import breakpoint_frame, console, frames, notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import op_hook
from eagerdbg.debugger import matchers
from eagerdbg.debugger.breakpoints import Breakpoint
from eagerdbg.debugger.pdb_commands import Stop
from eagerdbg.op_callbacks import live_op, locations, thread_state
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace.records import Element, Op
from eagerdbg.views import stop_view, terminal
from eagerdbg.views.output import Line

#: Once a NaN has spread, every op matches.
_UNATTENDED_SHOWN = 50


class _Thread(threading.local):
    #: The op that this thread is about to stop for, and the user's frame that ran it.
    pending: tuple[Op, FrameType | None] | None = None
    last_op: weakref.ref[Op] | None = None
    #: Whether a step has led through our own code, so that the next line to stop at is one of the user's.
    passing = False


class _State:
    """What lasts from one stop to the next."""

    def __init__(self) -> None:
        self.one_prompt = threading.RLock()
        self.goal: Breakpoint | None = None
        #: The limit of the stops that come from no op: line breakpoints, and the program's own `breakpoint()`.
        self.wanted_element: matchers.ElementTest | None = None
        #: Whether pdb is being started without a stop.
        self.is_arming = False
        self.start_afresh()

    def set_goal(self, goal: "matchers.What | None") -> None:
        # The new one starts first, so that ops go on being counted.
        old, self.goal = self.goal, None if goal is None else Breakpoint(goal, stop_at).start()
        if old is not None:
            old.cancel()

    def start_afresh(self) -> None:
        if self.goal is not None:
            self.goal.stop()
        self.goal = None
        self.stop: Stop | None = None
        self.skipped: thread_state.StageCall | None = None
        self.last_command = ""
        self.evaluating = False
        self.unattended_stops = 0
        #: Whether the last prompt was left by a command such as `next`, which asks for another stop.
        self.is_stepping = False
        self.has_passed_an_element = self.has_stopped = False
        #: The threads that were running when the user quit on one of them.
        self.quitting: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


thread_stops = _Thread()
state = _State()


def is_passed_over() -> bool:
    # One of TensorFlow's threads may be working for an expression at the prompt, which would wait for it for ever.
    if state.evaluating and op_hook.is_tensorflows_thread():
        return True
    return state.is_arming or (state.skipped is not None and this_thread.stage_call is state.skipped)


def is_for_another_element(element: Element | None) -> bool:
    """For a stop that comes from no op."""
    if state.wanted_element is None or state.is_stepping or state.wanted_element(element):
        return False
    state.has_passed_an_element = True
    return True


def report_unattended(lines: list[Line]) -> None:
    state.unattended_stops += 1
    if state.unattended_stops <= _UNATTENDED_SHOWN:
        terminal.tell(lines)
    if state.unattended_stops == 1:
        notices.notice("there is no terminal to prompt at, so the program goes on after each stop")
    elif state.unattended_stops == _UNATTENDED_SHOWN + 1:
        notices.notice(f"only the first {_UNATTENDED_SHOWN} stops are shown")


def _has_own_debugger() -> bool:
    """Whether `breakpoint()` leads somewhere other than to pdb on this terminal, as it does under an IDE."""
    chosen = os.environ.get("PYTHONBREAKPOINT", "") not in ("", "pdb.set_trace")
    hook = inspect.unwrap(sys.breakpointhook)
    return chosen or not (inspect.isbuiltin(hook) or hook is pdb.set_trace)


def _open_debugger(op: Op) -> None:
    inputs, outputs = live_op.eager_tensors(op)
    stack = locations.program_frames(sys._getframe(1))
    frame: FrameType | None = stack[frames.pick_user(each.f_code.co_filename for each in stack) or 0]
    assert frame is not None
    file = frame.f_code.co_filename
    line = frame.f_lineno
    scope = frame.f_globals
    names = frame.f_locals
    if this_thread.graph_names is not None and op.file and op.line:
        traced_scope, traced_names = this_thread.graph_names()
        if traced_scope or (op.file, op.line) != (file, line):
            # The frame that made this node was there only while the function was traced.
            frame, file, line, scope, names = None, op.file, op.line, traced_scope or scope, traced_names
    at_hand = {"op": op, "inputs": inputs, "outputs": outputs, "_op": op, "_inputs": inputs, "_outputs": outputs}
    with Patches().set(thread_stops, "pending", (op, frame)) as patches:
        # As builtins, they hide none of the program's names and are left in none of its frames.
        for name, value in at_hand.items():
            patches.set(builtins, name, value)
        breakpoint_frame.breakpoint_at(file, line, scope, {**at_hand, **names})


def _described(op: Op) -> list[Line]:
    with notices.showing("the op"):
        return list(stop_view.op_lines(op))
    return [f"eagerdbg: stopped after {op.name}"]


def stop_at(op: Op) -> None:
    __tracebackhide__ = True
    if is_passed_over() or (thread_stops.last_op and thread_stops.last_op() is op):
        return
    thread_stops.last_op = weakref.ref(op)
    with state.one_prompt:
        if threading.current_thread() in state.quitting:
            raise bdb.BdbQuit
        if os.environ.get("PYTHONBREAKPOINT") == "0":
            return
        if _has_own_debugger() or console.is_attended():
            with contextlib.suppress(OSError, ValueError, AttributeError):  # What the program has printed comes first.
                sys.stdout.flush()
            # The empty line ends that of a progress bar.
            terminal.tell(["", *_described(op)])
            _open_debugger(op)
        else:
            shown = state.unattended_stops < _UNATTENDED_SHOWN
            report_unattended(_described(op) if shown else [])


def quit_all_threads() -> None:
    """pdb's `q` ends only its own thread. Ours and TensorFlow's hand the exception to the thread that waits."""
    thread = threading.current_thread()
    main = threading.main_thread()
    if thread is not main and not (op_hook.is_tensorflows_thread() or thread.name.startswith("eagerdbg")):
        state.quitting.update(each for each in threading.enumerate() if each is not main)
        if hasattr(signal, "pthread_kill") and main.ident is not None and main.is_alive():
            signal.pthread_kill(main.ident, signal.SIGINT)
