"""`eagerdbg run`: runs an unchanged program in debug mode, recording it."""

import argparse
import atexit
import contextlib
import os
import re
import shlex
import sys
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from eagerdbg import api
from eagerdbg._python import frames, imports, notices
from eagerdbg._python.patches import Patches
from eagerdbg.analysis import root_cause
from eagerdbg.cli import program, reading, user_code
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.op_callbacks import here
from eagerdbg.trace import folders, settings, watch
from eagerdbg.views import finding_view, summary, terminal
from eagerdbg.views.commands.command import Parser, step_range

if TYPE_CHECKING:
    from eagerdbg.op_callbacks.recording import Recording

__tracebackhide__ = True

HELP = "run a script or a module in debug mode, and record it"


def _size(text: str) -> int | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmgt]?)(?:i?b)?", text.lower())
    if found is None and text.lower() != "none":
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M, 2G or none")
    return found and int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def _steps(text: str) -> range | int:
    return int(text) if text.isdecimal() else step_range(text)


def _parser() -> Parser:
    usage = "eagerdbg run [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    parser = Parser(prog="eagerdbg run", usage=usage, description=HELP, allow_abbrev=False)
    add = parser.add_argument
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("--pdb", action="store_true", help="open the debugger where an exception ends the program")
    add("--seed", type=int, help="make unseeded shuffles, file listings and random ops repeat from run to run")
    add("--guard", action="store_true", help="keep Keras's fit compiled; record only the step that goes non-finite")
    add("--no-debug-mode", action="store_true", help="leave tf.data as it is")
    add("--no-record", action="store_true", help="write no trace")
    add = parser.add_argument_group("recording").add_argument
    add("--dump-dir", default=folders.DEFAULT_DUMP_DIR, metavar="DIR", help="where runs go (default: %(default)s)")
    add("--mode", choices=watch.MODES, default="health", help="what to keep of each tensor (default: %(default)s)")
    add("--op-type", metavar="REGEX", help="only ops whose type starts with a match")
    add("--name", metavar="REGEX", help="only ops whose name starts with a match")
    add("--dtype", metavar="REGEX", help="only tensors whose dtype starts with a match")
    add("--steps", type=_steps, help="only steps START:STOP, or N for every Nth")
    add("--watch-fn", metavar="FILE.py:FUNCTION", help="a function of the step that picks its mode and filters")
    add("--functions", choices=settings.FUNCTIONS, default="op_by_op", help="opaque keeps tf.functions compiled")
    add("--max-bytes", type=_size, default=settings.DEFAULT_MAX_BYTES, metavar="SIZE", help="default: 4G")
    parser.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _check_writable(dump_dir: Path) -> None:
    try:
        dump_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=dump_dir).close()
    except OSError as error:
        raise folders.cannot_write(summary.short_path(str(dump_dir)), error) from error


class _Session:
    """Starts when the program imports TensorFlow, so that settings it makes before that still count."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._folder = os.getcwd()
        self._dump_dir = Path(args.dump_dir).absolute()
        self._patches = Patches()
        self._recording: Recording | None = None
        self._pid = os.getpid()
        watch_fn = args.watch_fn and user_code.lazy_function(args.watch_fn)
        chosen = watch.Watch(args.mode, args.op_type, args.name, args.dtype)
        self._settings = settings.Settings(chosen, args.steps, watch_fn, args.functions, args.max_bytes)
        if not args.no_record:
            _check_writable(self._dump_dir)
        imports.when_imported("tensorflow", self._start, self._patches, importers=("keras", "tf_keras"))

    def _start(self) -> None:
        from eagerdbg.data_mode import toggle
        from eagerdbg.op_callbacks.recording import Recording

        if self._args.guard:
            imports.when_imported("keras", self._guard_every_fit, self._patches)
        if not (self._args.no_debug_mode or self._args.guard):
            api.enable_debug_mode(self._args.seed)
        elif self._args.seed is not None:
            toggle.seed_everything(self._args.seed)
        if not (self._args.no_record or self._args.guard):
            self._recording = Recording(self._dump_dir, self._settings).start()

    def _guard_every_fit(self) -> None:
        from eagerdbg.live import keras_guard

        keras_guard.guard_every_fit(self._dump_dir, self._patches)

    def finish(self, error: BaseException | None) -> None:
        self._patches.undo()
        if self._args.no_record or self._args.guard or os.getpid() != self._pid:
            return
        if self._recording is None:
            return notices.notice("nothing was recorded, as the program did not get to import TensorFlow")
        self._recording.stop(error)
        with contextlib.suppress(OSError, ValueError):  # The program may have closed it.
            sys.stdout.flush()
        path = str(self._recording.path).removeprefix(self._folder + os.sep)
        found = self._explain(self._recording.path)
        notices.notice(f"recorded {summary.count_of(self._recording.op_count, 'op')} in {path}")
        notices.notice(f"next: eagerdbg {'why' if found else 'lt'} {shlex.quote(path)}")

    def _explain(self, path: Path) -> bool:
        """Show the finding, if something went wrong that the program's own traceback does not show as well."""
        try:
            trace = reading.open_trace(str(path))
            finding = root_cause.why(trace, with_notes=False)
        except EagerdbgError as error:
            notices.notice(str(error))
            return False
        if finding.origin is not None:
            print(file=sys.stderr)
            terminal.show(finding_view.view(trace, finding), stream=sys.stderr)
            print(file=sys.stderr)
        return finding.origin is not None


def _report(error: BaseException, post_mortem: bool) -> None:
    """Show an uncaught exception as Python does."""
    traceback = error.__traceback__ = frames.without_our_frames(error.__traceback__)
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, traceback
    sys.excepthook(type(error), error, traceback)
    if post_mortem and traceback is not None and type(error).__name__ != "BdbQuit":
        import pdb

        with here.paused():
            pdb.post_mortem(frames.ending_in_caller(traceback))


def main(arguments: list[str]) -> int:
    args = _parser().parse_args(arguments)
    words = args.script if args.module is None else [*args.module, *args.script]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise UsageError("nothing to run: give a script, or -m and a module")
    if args.module is None:
        program.check_script(words[0])
    session = _Session(args)
    failure: BaseException | None = None
    try:
        (program.run_script if args.module is None else program.run_module)(words[0], words[1:])
    except program.CannotStart:
        raise
    except BaseException as error:
        failure = error
    try:
        if failure is not None and not isinstance(failure, SystemExit):
            _report(failure, args.pdb)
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
