"""`eagerdbg run`: runs an unchanged program in debug mode, recording it."""

import argparse
import atexit
import bdb
import contextlib
import math
import re
import sys
import threading

from eagerdbg._python import frames
from eagerdbg.cli import program
from eagerdbg.cli.session import Session
from eagerdbg.commands.command import step_range
from eagerdbg.errors import UsageError
from eagerdbg.trace import folders, op_filter, settings
from eagerdbg.trace.resume_point import CannotResume

__tracebackhide__ = True

HELP = "run a script or a module in debug mode, and record it"


def _size(text: str) -> int | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmgt]?)(?:i?b)?", text.lower())
    if found is None and text.lower() != "none":
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M, 2G or none")
    return found and int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def _steps(text: str) -> range | int:
    return int(text) if text.isdecimal() else step_range(text)


def _factor(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 1 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a factor above 1, such as 10")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0, such as 60")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "eagerdbg run [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    add = parser.add_argument
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("--pdb", action="store_true", help="open the debugger where an exception ends the program")
    add("--seed", type=int, help="make unseeded shuffles, file listings and random ops repeat from run to run")
    add("--prompt", action="store_true", help="pause between the steps of Keras's fit, and record those asked for")
    add("--no-debug-mode", action="store_true", help="leave tf.data as it is")
    add("--no-record", action="store_true", help="write no trace")
    add = parser.add_argument_group("the guard").add_argument
    add("--guard", action="store_true", help="train at full speed, and record only the step that goes wrong")
    add("--on-fault", choices=("raise", "skip"), help="end the run (the default), or drop that batch and train on")
    add("--spike", type=_factor, metavar="FACTOR", help="a loss above FACTOR times its recent level is a fault too")
    add("--stall", type=_seconds, metavar="SECONDS", help="say what the run waits for after so long without a step")
    add("--resume", metavar="RUN", help="train on from the last good state that the guard has saved in RUN")
    add = parser.add_argument_group("breakpoints").add_argument
    what = "stop at FILE:LINE, or after ops of this type, name or layer, or that pass this filter; can be repeated"
    add("--break", dest="breaks", action="append", default=[], metavar="WHAT", help=what)
    add("--break-step", type=step_range, metavar="STEPS", help="only in one step, or in START:STOP")
    which = "only for the element at this position, or from this source; also limits the program's own breakpoint()"
    add("--break-element", metavar="N|TEXT", help=which)
    add = parser.add_argument_group("recording").add_argument
    add(
        "--dump-dir",
        default=folders.DEFAULT_DUMP_DIR,
        metavar="DIR",
        help="a folder or a URL for runs (default: %(default)s)",
    )
    add("--mode", choices=op_filter.MODES, help="what to keep of each tensor (default: health; with --prompt, full)")
    add("--op-type", metavar="REGEX", help="only ops whose type starts with a match")
    add("--name", metavar="REGEX", help="only ops whose name starts with a match")
    add("--dtype", metavar="REGEX", help="only tensors whose dtype starts with a match")
    add("--steps", type=_steps, help="only steps START:STOP, or N for every Nth")
    add("--watch-fn", metavar="FILE.py:FUNCTION", help="a function of the step that picks its mode and filters")
    ways = [Function.value for Function in settings.Functions]
    how = "run a tf.function's graph op by op (the default), or its Python body; or keep it compiled"
    add("--functions", choices=ways, default=settings.Functions.TRACED.value, help=how)
    add("--max-bytes", type=_size, default=settings.DEFAULT_MAX_BYTES, metavar="SIZE", help="default: 4G")
    parser.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _show(error: BaseException) -> None:
    """Show an uncaught exception as Python does."""
    traceback = error.__traceback__ = frames.without_our_frames(error.__traceback__)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, traceback
    sys.excepthook(type(error), error, traceback)


def _post_mortem(error: BaseException, session: Session) -> None:
    if error.__traceback__ is not None:
        import pdb

        session.stop_recording(error)
        pdb.post_mortem(frames.ending_in_caller(error.__traceback__))


def run(args: argparse.Namespace) -> int:
    words = args.script if args.module is None else [*args.module, *args.script]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise UsageError("nothing to run: give a script, or -m and a module")
    if args.module is None:
        program.check_script(words[0])
    session = Session(args)
    failure: BaseException | None = None
    try:
        (program.run_script if args.module is None else program.run_module)(words[0], words[1:])
    except program.CannotStart:
        raise
    except BaseException as error:
        failure = error
    failure = session.check_last_steps(failure)
    if isinstance(failure, CannotResume):
        session.finish(failure)
        raise failure
    try:
        # BdbQuit is the user's `q`.
        if failure is not None and not isinstance(failure, SystemExit | bdb.BdbQuit):
            _show(failure)
            if args.pdb:
                _post_mortem(failure, session)
    finally:
        # As in Python, the program is not over until its threads are.
        if any(not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()):
            atexit.register(session.finish, failure)
        else:
            session.finish(failure)
    if isinstance(failure, SystemExit | KeyboardInterrupt):
        # Python has its own ways to exit on these, by a message or by the signal. The traceback has been shown.
        sys.excepthook = lambda *_: None
        raise failure
    return 0 if failure is None else 1
