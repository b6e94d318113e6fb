"""The commands that eagerdbg adds to pdb."""

import ast
import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from eagerdbg import commands
from eagerdbg._tf.ops import op_hook
from eagerdbg.analysis import expressions
from eagerdbg.commands import prompt
from eagerdbg.debugger import matchers, parts
from eagerdbg.debugger.breakpoints import Breakpoint
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks import thread_state
from eagerdbg.op_callbacks.recording import recorder
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import loader
from eagerdbg.trace.records import Element, Op
from eagerdbg.trace.trace import Trace
from eagerdbg.views import stop_view, terminal
from eagerdbg.views.output import Line

_PARTS_SHOWN = 50
#: A `pdb.Pdb`, which may be that of pdb++, IPython or pytest.
Debugger: TypeAlias = Any


@dataclass
class Stop:
    """One visit to the prompt, with what its commands ask for."""

    debugger: Debugger
    #: The op that has just run, if the program stopped for one.
    op: Op | None
    element: Element | None
    #: Whether the program is over, so that it cannot be sent on.
    post_mortem: bool
    #: Those that open the debugger.
    breakpoints: list[Breakpoint]
    #: Stop again at the first op that this matches.
    goal: "matchers.What | None" = None
    #: Make no more stops for this element.
    skipped: thread_state.StageCall | None = None

    def local_names(self) -> Mapping[str, Any]:
        # Before 3.13, asking the frame again would undo what has been assigned at the prompt.
        return self.debugger.curframe_locals if sys.version_info < (3, 13) else self.debugger.curframe.f_locals

    def scope(self) -> dict[str, Any]:
        return {**self.debugger.curframe.f_globals, **self.local_names()}

    def write(self, lines: Iterator[Line] | list[Line]) -> None:
        terminal.write(lines, self.debugger.stdout)

    def go_on(self, goal: "matchers.What | None" = None) -> bool:
        if self.post_mortem:
            raise UsageError("the program has ended, so there is nothing to go on to")
        self.goal, typed = goal, self.debugger.lastcmd
        self.debugger.onecmd("continue")
        self.debugger.lastcmd = typed
        return True


def _next_op(stop: Stop, _: str) -> bool:
    """run to the next op on this thread, or on any once it has ended"""
    thread = None if op_hook.is_tensorflows_thread() else threading.current_thread()

    def is_next(op: Op) -> bool:
        if thread is None or not thread.is_alive():
            return True
        return thread is threading.current_thread() or op_hook.is_tensorflows_thread()

    return stop.go_on(is_next)


def _next_match(stop: Stop, what: str) -> bool:
    """run to the next op that a breakpoint matches; or give an op type, a pattern or a filter"""
    if not what and not any(each.enabled for each in stop.breakpoints):
        raise UsageError("no op breakpoint is on; say what to run to, as in: nextmatch has_inf_or_nan")
    goal = what.strip("'\"") if what else None
    if goal is not None:
        matchers.test_for(goal)  # A mistake in it is a message now, while there is still a prompt.
    return stop.go_on(goal)


def _next_element(stop: Stop, _: str) -> bool:
    """run to the first op for this stage's next element, with no more stops for this one"""
    current = stop.skipped = this_thread.stage_call

    def is_next(op: Op) -> bool:
        stage_call = this_thread.stage_call
        if stage_call is None or stage_call is current:
            return False
        return current is None or (stage_call.stage, stage_call.place) == (current.stage, current.place)

    return stop.go_on(is_next)


def _break_off(stop: Stop, _: str) -> None:
    """switch the op breakpoints off"""
    for each in stop.breakpoints:
        each.enabled = False
    stop.write(["The op breakpoints are off."])


def _show_op(stop: Stop, _: str) -> None:
    """show the op that the program stopped after"""
    if stop.op is None:
        raise UsageError("the program stopped at a line, not at an op; nextop runs to one")
    stop.write(stop_view.op_lines(stop.op))


def _element(stop: Stop, _: str) -> None:
    """show the current dataset element's position and sources"""
    if stop.element is None:
        raise UsageError("no element of a pipeline in debug mode has come this way")
    stop.write(stop_view.element_lines(stop.element))


def _summarize(stop: Stop, expression: str) -> None:
    """show the shape, range and NaNs of an expression's tensors; by default, of the local ones"""
    if expression:
        named = {expression: expressions.evaluate(expressions.compiled(expression), stop.scope())}
    else:
        named = {name: value for name, value in stop.local_names().items() if parts.is_tensor_like(value)}
    found = (part for name, value in named.items() for part in parts.parts_of(value, name))
    lines: list[Line] = [part.line() for part in itertools.islice(found, _PARTS_SHOWN)]
    if not lines:
        hint = "" if expression or stop.op is None else "; showop shows those of the op"
        raise UsageError(f"{expression or 'this frame'} holds no tensor that has a value{hint}")
    stop.write(lines if next(found, None) is None else [*lines, "..."])


_COMMANDS: dict[tuple[str, ...], Callable[[Stop, str], bool | None]] = {
    ("nextop", "no"): _next_op,
    ("nextmatch", "nm"): _next_match,
    ("nextelement", "ne"): _next_element,
    ("breakoff",): _break_off,
    ("showop",): _show_op,
    ("element",): _element,
    ("summarize",): _summarize,
}
_BY_NAME = {name: command for names, command in _COMMANDS.items() for name in names}
NAMES = (*_BY_NAME, *commands.NAMES)


def _recording_so_far(stop: Stop) -> Trace:
    if running := recorder.running():
        return loader.open_trace(running[-1].folder)
    # After an exception, the recording has ended with it.
    if stop.post_mortem and (folder := recorder.last_ended()):
        return loader.open_trace(folder)
    raise UsageError("that needs a recording: use `eagerdbg run`, or `with eagerdbg.record():`")


def is_command(stop: Stop, line: str) -> bool:
    """As with pdb++'s own commands, a variable of the same name wins, unless the line starts with `!!`."""
    name = next(iter(line.removeprefix("!!").split()), None)
    if name not in NAMES or line.startswith("!!"):
        return name in NAMES
    try:
        statement = ast.parse(line).body[0]
    except (SyntaxError, ValueError):
        return True
    return isinstance(statement, ast.Expr) and name not in stop.scope()


def run(stop: Stop, line: str) -> bool | None:
    """True if the program is to go on."""
    name, _, rest = line.removeprefix("!!").strip().partition(" ")
    if name in _BY_NAME:
        with prompt.forgiving():
            return _BY_NAME[name](stop, rest.strip())
    else:
        with contextlib.redirect_stdout(stop.debugger.stdout):
            prompt.execute(lambda: _recording_so_far(stop), f"{name} {rest}")
    return None


def show_help(stop: Stop, name: str) -> None:
    if name in _BY_NAME:
        stop.write([f"{name}: {_BY_NAME[name].__doc__}"])
    elif name:
        run(stop, f"{name} --help")
    else:
        own = [(", ".join(names), str(command.__doc__)) for names, command in _COMMANDS.items()]
        at_hand = "At an op, there are op, inputs and outputs; also as _op, _inputs and _outputs."
        stop.write(["eagerdbg's commands (from `why` on, for the recording so far):", *prompt.help_lines(own), at_hand])
