"""Makes pdb an op debugger, for as long as debug mode, a recording or a breakpoint is on.

The hooks go on the `Pdb` classes of pdb and of pdb++, so they reach every way into them: `breakpoint()`, a line
breakpoint, post-mortem, and the subclasses of pytest and IPython.
"""

import atexit
import bdb
import contextlib
import pdb
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self

from eagerdbg._python import breakpoint_frame, console, frames, imports, notebook, pdb_plus_plus
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.ops import pause
from eagerdbg.analysis.why import fault_ops
from eagerdbg.data_mode.pipeline.label import blame_of
from eagerdbg.debugger import breakpoints, pdb_commands, stops
from eagerdbg.debugger.breakpoints import Breakpoint
from eagerdbg.debugger.pdb_commands import Debugger, Stop
from eagerdbg.debugger.stops import state, thread_stops
from eagerdbg.op_callbacks import thread_state
from eagerdbg.op_callbacks.recording.run import Recording
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import folders, tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.records import Element
from eagerdbg.trace.settings import Settings
from eagerdbg.views import summary


class DebuggedRecording(Recording):
    """A recording during which pdb has our commands."""

    def __init__(self, dump_dir: folders.PathLike | DumpDir, settings: Settings, **options: Any) -> None:
        super().__init__(dump_dir, settings, fault_ops.FINDERS, **options)

    def start(self) -> Self:
        super().start()
        hooks.hold(self.patches)
        return self


class DebuggedBreakpoint(Breakpoint):
    def _install(self) -> None:
        hooks.hold(self.patches)
        super()._install()


def _current_element(post_mortem: bool) -> Element | None:
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if post_mortem and error is not None and (blame := blame_of(error)):
        return tags.element(blame.stage, blame.index, blame.tag)
    if this_thread.stage_call is not None:
        return this_thread.stage_call.element()
    return this_thread.delivered and tags.element(tags.OUTPUT, *this_thread.delivered)


class _Scripted:
    """Stands in for a standard input that is no terminal. Where pdb would quit or wait for ever, it goes on."""

    def readline(self) -> str:
        return console.scripted_line() or "continue\n"


@contextlib.contextmanager
def _at_prompt(stop: Stop) -> Iterator[None]:
    debugger = stop.debugger
    changes = Patches()
    if debugger.use_rawinput and not console.is_interactive():
        # Without `nosigint`, pdb would turn the next Ctrl-C into one more stop that nobody answers.
        for name, value in (("use_rawinput", False), ("stdin", _Scripted()), ("nosigint", True)):
            changes.set(debugger, name, value)
    debugger.lastcmd = debugger.lastcmd or state.last_command
    state.stop = stop
    try:
        with changes, thread_state.aside():
            yield
    finally:
        state.stop, state.skipped, state.last_command = None, stop.skipped, debugger.lastcmd
        state.set_goal(stop.goal)


def _go_on_unasked(debugger: Debugger) -> None:
    with Patches().set(debugger, "nosigint", True):
        debugger.do_continue("")


def _interaction(original: Callable[..., Any], debugger: Debugger, frame: FrameType | None, traceback: Any) -> Any:
    pending, thread_stops.pending, thread_stops.passing = thread_stops.pending, None, False
    if state.stop is not None and pause.state.aside and pending is None:  # pdb's `debug` command.
        return original(debugger, frame, traceback)
    if frame is not None and stops.is_passed_over():
        return _go_on_unasked(debugger)
    if frame is not None and pending is None and stops.is_for_another_element(_current_element(False)):
        return _go_on_unasked(debugger)
    state.has_stopped = True
    op, users_frame = pending or (None, None)
    frame = users_frame or frame
    with state.one_prompt:
        if threading.current_thread() in state.quitting:
            return debugger.set_quit()
        prompting = [each for each in breakpoints.active if each.action is stops.stop_at and each is not state.goal]
        stop = Stop(debugger, op, _current_element(frame is None), frame is None, prompting)
        if frame is not None and debugger.use_rawinput and not console.is_attended(wait=False):
            place = summary.place(frame.f_code.co_filename, frame.f_lineno)
            about = f", {summary.element_in_brief(stop.element)}" if stop.element else ""
            stops.report_unattended([f"eagerdbg: stopped at {place} in {frame.f_code.co_name}{about}"])
            state.set_goal(None)
            return _go_on_unasked(debugger)
        with _at_prompt(stop):
            result = original(debugger, frame, traceback)
        # After `continue`, bdb has no line to stop at.
        state.is_stepping = getattr(debugger, "stoplineno", -1) != -1
        if getattr(debugger, "quitting", False) and frame is not None:
            stops.quit_all_threads()
        return result


def _stop_here(original: Callable[..., bool], debugger: Debugger, frame: FrameType) -> bool:
    """Stepping does not show our own code, nor the parts of TensorFlow that lie between it and the user's."""
    if not original(debugger, frame):
        return False
    if thread_stops.pending is not None or breakpoint_frame.is_breakpoint_frame(frame):
        return thread_stops.pending is not None and breakpoint_frame.is_breakpoint_frame(frame)
    owner = frames.owner_of(frame.f_code.co_filename)
    thread_stops.passing = thread_stops.passing or owner is frames.Owner.EAGERDBG
    if not thread_stops.passing:
        return True
    # "<string>" is where a dataclass's methods come from.
    users = owner is frames.Owner.USER and frame.f_code.co_filename != "<string>"
    return users or (owner is frames.Owner.PACKAGE and not pause.state.paused)


def _programs_stack(
    original: Callable[..., Any], debugger: Debugger, frame: FrameType | None, traceback: Any
) -> tuple[list[Any], int]:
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


def _one_command(original: Callable[..., Any], debugger: Debugger, line: str) -> Any:
    stop = state.stop
    with Patches().set(state, "evaluating", True):
        if stop and stop.debugger is debugger and not debugger.commands_defining:
            name, _, topic = line.strip().partition(" ")
            if pdb_commands.is_command(stop, line):
                debugger.lastcmd = line
                return pdb_commands.run(stop, line)
            if name in ("help", "h", "?") and topic.strip() in ("", *pdb_commands.NAMES):
                if not topic:
                    original(debugger, line)
                return pdb_commands.show_help(stop, topic.strip())
        return original(debugger, line)


def _quit(original: Callable[..., Any], debugger: Debugger, argument: str) -> Any:
    """In its "inline" mode, pdb asks through input() and then raises SystemExit, which ends only a worker thread."""
    with Patches().set(debugger, "mode", None):
        return original(debugger, argument)


def _complete_names(original: Callable[..., list[str]], debugger: Debugger, text: str, *rest: Any) -> list[str]:
    return [*original(debugger, text, *rest), *(name for name in pdb_commands.NAMES if name.startswith(text))]


def _hook_class(patches: Patches, debugger_class: type) -> None:
    patches.wrap(debugger_class, "interaction", _interaction)
    patches.wrap(debugger_class, "stop_here", _stop_here)
    patches.wrap(debugger_class, "onecmd", _one_command)
    patches.wrap(debugger_class, "completenames", _complete_names)
    if sys.version_info >= (3, 14):
        for name in "do_quit", "do_q", "do_exit":
            patches.wrap(debugger_class, name, _quit)


def _install(patches: Patches) -> None:
    patches.on_undo(state.start_afresh)
    # Debug mode is often left on to the end, and a `nextmatch` that has found nothing still has to say so.
    atexit.register(state.start_afresh)
    patches.on_undo(atexit.unregister, state.start_afresh)
    notebook.mend_debugger(patches)
    pdb_plus_plus.as_prompt.hold(patches)
    # pdb++ sorts out its hidden frames in its own get_stack, from what this one gives.
    patches.wrap(bdb.Bdb, "get_stack", _programs_stack)
    _hook_class(patches, pdb.Pdb)
    # pdb++ builds on a copy of the standard module, so its class has none of those hooks.
    imports.when_imported("pdbpp", lambda: _hook_class(patches, sys.modules["pdbpp"].Pdb), patches)


hooks = SharedPatches(_install)
