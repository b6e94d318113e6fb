"""Makes pdb an op debugger, for as long as debug mode, a recording or a breakpoint is on.

The hooks go on the `pdb.Pdb` class, so they reach every way into it: `breakpoint()`, a line breakpoint, post-mortem,
and the subclasses of pytest and IPython. An op breakpoint calls `breakpoint()` too, which leaves the choice of
debugger to the user.
"""

import atexit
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
from collections.abc import Callable, Container, Iterator
from types import FrameType
from typing import Any

from eagerdbg._python import console, frames, notebook, notices, stand_in
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import op_hook
from eagerdbg.data_mode.stage import blame_of
from eagerdbg.live import breakpoints, debugger_commands, matching
from eagerdbg.live.breakpoints import Breakpoint
from eagerdbg.live.debugger_commands import Stop
from eagerdbg.op_callbacks import here, live_records, plans
from eagerdbg.trace import tags
from eagerdbg.trace.records import Element, Op
from eagerdbg.views import stop_view, summary, terminal
from eagerdbg.views.output import Line

#: Once a NaN has spread, every op matches.
_UNATTENDED_SHOWN = 50


class _Thread(threading.local):
    #: The op that this thread is about to stop for, and the user's frame that ran it.
    pending: tuple[Op, FrameType] | None = None
    last_op: weakref.ref[Op] | None = None
    #: Whether a step has led through our own code, so that the next line to stop at is one of the user's.
    passing = False


class _State:
    def __init__(self) -> None:
        self.stop: Stop | None = None
        self.goal: Breakpoint | None = None
        self.skipped: here.Serving | None = None
        self.last_command = ""
        self.evaluating = False
        self.unattended_stops = 0
        #: The threads that were running when the user quit on one of them.
        self.quitting: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


_thread, _state = _Thread(), _State()
_one_prompt = threading.RLock()


def _is_passed_over() -> bool:
    # One of TensorFlow's threads may be working for an expression at the prompt, which would wait for it for ever.
    if _state.evaluating and op_hook.is_tensorflows_thread():
        return True
    return _state.skipped is not None and here.local.here.serving is _state.skipped


def _report_unattended(lines: list[Line]) -> None:
    _state.unattended_stops += 1
    if _state.unattended_stops <= _UNATTENDED_SHOWN:
        terminal.write(lines, sys.stderr)
    if _state.unattended_stops == 1:
        notices.notice("there is no terminal to prompt at, so the program goes on after each stop")
    elif _state.unattended_stops == _UNATTENDED_SHOWN + 1:
        notices.notice(f"only the first {_UNATTENDED_SHOWN} stops are shown")


def _has_own_debugger() -> bool:
    """Whether `breakpoint()` leads somewhere other than to pdb on this terminal, as it does under an IDE."""
    chosen = os.environ.get("PYTHONBREAKPOINT", "") not in ("", "pdb.set_trace")
    hook = inspect.unwrap(sys.breakpointhook)
    return chosen or not (inspect.isbuiltin(hook) or hook is pdb.set_trace)


def _open_debugger(op: Op) -> None:
    inputs, outputs = live_records.eager_tensors(op)
    stack = plans.program_frames(sys._getframe(1))
    frame = stack[frames.pick_user(each.f_code.co_filename for each in stack) or 0]
    at_hand = {"op": op, "inputs": inputs, "outputs": outputs, "_op": op, "_inputs": inputs, "_outputs": outputs}
    names = Patches()
    # As builtins, they hide none of the program's names and are left in none of its frames.
    for name, value in at_hand.items():
        names.set(builtins, name, value)
    _thread.pending = op, frame
    try:
        stand_in.breakpoint_in(frame, at_hand)
    finally:
        _thread.pending = None
        names.undo()


def stop_at(op: Op) -> None:
    __tracebackhide__ = True
    if _is_passed_over() or (_thread.last_op and _thread.last_op() is op):
        return
    _thread.last_op = weakref.ref(op)
    with _one_prompt:
        if threading.current_thread() in _state.quitting:
            raise bdb.BdbQuit
        if os.environ.get("PYTHONBREAKPOINT") == "0":
            return
        if _has_own_debugger() or console.is_attended():
            with contextlib.suppress(OSError, ValueError):  # What the program has printed comes first.
                sys.stdout.flush()
            # The empty line ends that of a progress bar.
            terminal.write(["", *stop_view.op_lines(op)], sys.stderr)
            _open_debugger(op)
        else:
            shown = _state.unattended_stops < _UNATTENDED_SHOWN
            _report_unattended(list(stop_view.op_lines(op)) if shown else [])


def break_on(
    what: matching.What,
    action: Callable[[Op], object] | None,
    step: Container[int] | int | None,
    element: Container[int] | int | str | None,
) -> Breakpoint:
    return Breakpoint(what, stop_at if action is None else action, step, element, hooks)


def _set_goal(goal: "matching.What | None") -> None:
    # The new one starts first, so that ops go on being counted.
    old, _state.goal = _state.goal, None if goal is None else Breakpoint(goal, stop_at).start()
    if old is not None:
        old.cancel()


def _current_element(post_mortem: bool) -> Element | None:
    state, error = here.local.here, sys.exc_info()[1] or getattr(sys, "last_value", None)
    if post_mortem and error is not None and (blame := blame_of(error)):
        return tags.element(blame.stage, blame.index, blame.tag)
    if state.serving is not None:
        return state.serving.element()
    return state.delivered and tags.element("output", *state.delivered)


class _Scripted:
    """Stands in for a standard input that is no terminal. Where pdb would quit or wait for ever, it goes on."""

    def readline(self) -> str:
        return console.scripted_line() or "continue\n"


@contextlib.contextmanager
def _at_prompt(stop: Stop) -> Iterator[None]:
    debugger, changes = stop.debugger, Patches()
    if debugger.use_rawinput and not console.is_interactive():
        # Without `nosigint`, pdb would turn the next Ctrl-C into one more stop that nobody answers.
        for name, value in (("use_rawinput", False), ("stdin", _Scripted()), ("nosigint", True)):
            changes.set(debugger, name, value)
    debugger.lastcmd = debugger.lastcmd or _state.last_command
    _state.stop = stop
    try:
        with here.aside():
            yield
    finally:
        changes.undo()
        _state.stop, _state.skipped, _state.last_command = None, stop.skipped, debugger.lastcmd
        _set_goal(stop.goal)


def _quit_all_threads() -> None:
    """pdb's `q` ends only its own thread. Ours and TensorFlow's hand the exception to the thread that waits."""
    thread, main = threading.current_thread(), threading.main_thread()
    if thread is not main and not (op_hook.is_tensorflows_thread() or thread.name.startswith("eagerdbg")):
        _state.quitting.update(each for each in threading.enumerate() if each is not main)
        if hasattr(signal, "pthread_kill") and main.ident is not None and main.is_alive():
            signal.pthread_kill(main.ident, signal.SIGINT)


def _go_on_unasked(debugger: Any) -> None:
    quiet = Patches()
    quiet.set(debugger, "nosigint", True)
    debugger.do_continue("")
    quiet.undo()


def _interaction(original: Callable[..., Any], debugger: Any, frame: FrameType | None, traceback: Any) -> Any:
    pending, _thread.pending, _thread.passing = _thread.pending, None, False
    if _state.stop is not None and here.local.here.aside and pending is None:  # pdb's `debug` command.
        return original(debugger, frame, traceback)
    if frame is not None and _is_passed_over():
        return _go_on_unasked(debugger)
    op, frame = pending or (None, frame)
    with _one_prompt:
        if threading.current_thread() in _state.quitting:
            return debugger.set_quit()
        prompting = [each for each in breakpoints.active if each.action is stop_at and each is not _state.goal]
        stop = Stop(debugger, op, _current_element(frame is None), frame is None, prompting)
        if frame is not None and debugger.use_rawinput and not console.is_attended(wait=False):
            place = summary.place(frame.f_code.co_filename, frame.f_lineno)
            about = f", {summary.element_in_brief(stop.element)}" if stop.element else ""
            _report_unattended([f"eagerdbg: stopped at {place} in {frame.f_code.co_name}{about}"])
            _set_goal(None)
            return _go_on_unasked(debugger)
        with _at_prompt(stop):
            result = original(debugger, frame, traceback)
        if getattr(debugger, "quitting", False) and frame is not None:
            _quit_all_threads()
        return result


def _stop_here(original: Callable[..., bool], debugger: Any, frame: FrameType) -> bool:
    """Stepping does not show our own code, nor the parts of TensorFlow that lie between it and the user's."""
    if not original(debugger, frame):
        return False
    if _thread.pending is not None or stand_in.is_stand_in(frame):
        return _thread.pending is not None and stand_in.is_stand_in(frame)
    owner = frames.owner_of(frame.f_code.co_filename)
    _thread.passing = _thread.passing or owner is frames.Owner.EAGERDBG
    if not _thread.passing:
        return True
    # "<string>" is where a dataclass's methods come from.
    users = owner is frames.Owner.USER and frame.f_code.co_filename != "<string>"
    return users or (owner is frames.Owner.PACKAGE and not here.local.here.paused)


def _programs_stack(original: Callable[..., Any], debugger: Any, frame: Any, traceback: Any) -> tuple[list[Any], int]:
    """`where`, `up` and `down` see neither our frames nor what started `eagerdbg run`."""
    stack, position = original(debugger, frame, traceback)
    if not stack:
        return stack, position
    start = 0 if frame is None else position + 1 - len(frames.stack_from(frame))
    kept = [
        entry
        for number, entry in enumerate(stack)
        if number == position
        or (number >= start and frames.owner_of(entry[0].f_code.co_filename) is not frames.Owner.EAGERDBG)
    ]
    return kept, kept.index(stack[position])


def _one_command(original: Callable[..., Any], debugger: Any, line: str) -> Any:
    stop, outer = _state.stop, _state.evaluating
    _state.evaluating = True
    try:
        if stop and stop.debugger is debugger and not debugger.commands_defining:
            name, _, topic = line.strip().partition(" ")
            if debugger_commands.is_command(stop, line):
                debugger.lastcmd = line
                return debugger_commands.run(stop, line)
            if name in ("help", "h", "?") and topic.strip() in ("", *debugger_commands.NAMES):
                if not topic:
                    original(debugger, line)
                return debugger_commands.show_help(stop, topic.strip())
        return original(debugger, line)
    finally:
        _state.evaluating = outer


def _complete_names(original: Callable[..., list[str]], debugger: Any, text: str, *rest: Any) -> list[str]:
    return [*original(debugger, text, *rest), *(name for name in debugger_commands.NAMES if name.startswith(text))]


def _start_afresh() -> None:
    global _state
    if _state.goal is not None:
        _state.goal.stop()
    _state = _State()


def _install(patches: Patches) -> None:
    patches.on_undo(_start_afresh)
    # Debug mode is often left on to the end, and a `nextmatch` that has found nothing still has to say so.
    atexit.register(_start_afresh)
    patches.on_undo(lambda: atexit.unregister(_start_afresh))
    notebook.mend_debugger(patches)
    patches.wrap(pdb.Pdb, "interaction", _interaction)
    patches.wrap(pdb.Pdb, "stop_here", _stop_here)
    # pdb++ sorts out its hidden frames in its own get_stack, from what this one gives.
    patches.wrap(bdb.Bdb, "get_stack", _programs_stack)
    patches.wrap(pdb.Pdb, "onecmd", _one_command)
    patches.wrap(pdb.Pdb, "completenames", _complete_names)


hooks = SharedPatches(_install)
