"""Switches on what the flags of `eagerdbg run` ask for, around the program."""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from eagerdbg import api
from eagerdbg._python import imports, line_breakpoints, notices, pdb_plus_plus
from eagerdbg._python.line_breakpoints import Line
from eagerdbg._python.patches import Patches
from eagerdbg.analysis import filters
from eagerdbg.cli import closing, guarded_run, user_code
from eagerdbg.errors import UsageError
from eagerdbg.trace import dump_dirs, folders, settings
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.views import summary

if TYPE_CHECKING:
    from eagerdbg.op_callbacks.recording.run import Recording

__tracebackhide__ = True

_RECORDING_OPTIONS = "op_type", "name", "dtype", "steps", "watch_fn", "functions", "max_bytes"


def _check_writable(dump_dir: Path) -> None:
    try:
        dump_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=dump_dir).close()
    except OSError as error:
        raise folders.cannot_write(summary.short_path(str(dump_dir)), error) from error


def _breakpoints(args: argparse.Namespace) -> tuple[list[Line], list[str]]:
    """Those at lines, and those on ops. They are made once TensorFlow is imported, which is no time for an error."""
    script = next((word for word in args.script if word != "--"), None) if args.module is None else None
    lines = []
    on_ops = []
    for what in args.breaks:
        if not what.strip():
            raise UsageError("--break needs FILE:LINE, an op type, a name, a layer or a tensor filter")
        if line := line_breakpoints.line_named(what, script):
            lines.append(line)
        else:
            on_ops.append(what)
            if filters.is_filter(what):
                filters.predicate(what)
    if args.break_step is not None and not on_ops:
        raise UsageError("--break-step limits a breakpoint on ops; give one with --break")
    if args.break_step is not None and lines:
        raise UsageError(f"--break-step limits only breakpoints on ops, and {lines[0]} is a line")
    if args.break_element is not None and not on_ops and (args.guard or args.no_debug_mode):
        raise UsageError("--break-element needs debug mode, which is where elements are known")
    return list(dict.fromkeys(lines)), on_ops


def _point_out_idle_flags(args: argparse.Namespace) -> None:
    defaults = {"functions": settings.Functions.TRACED, "max_bytes": settings.DEFAULT_MAX_BYTES}
    names = _RECORDING_OPTIONS if args.prompt else ("mode", *_RECORDING_OPTIONS)
    if idle := [f"--{name.replace('_', '-')}" for name in names if getattr(args, name) != defaults.get(name)]:
        cause = "--prompt" if args.prompt else "--guard" if args.guard else "--no-record"
        notices.notice(f"with {cause}, {' and '.join(idle)} {'have' if idle[1:] else 'has'} no effect")


class Session:
    """Starts when the program imports TensorFlow, so that settings it makes before that still count."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._folder = os.getcwd()
        self._dump_dir = DumpDir.of(args.dump_dir)
        self._patches = Patches()
        self._records_all = not (args.no_record or args.guard or args.prompt)
        self._recording: Recording | None = None
        self._pid = os.getpid()
        options = {name: getattr(args, name) for name in _RECORDING_OPTIONS}
        options["watch_fn"] = args.watch_fn and user_code.lazy_function(args.watch_fn)
        self._settings = settings.Settings.of(args.mode or "health", **options)
        if not self._records_all:
            _point_out_idle_flags(args)
        self._lines, self._on_ops = _breakpoints(args)
        if not args.no_record:
            _check_writable(self._dump_dir.local)
        self._guard = guarded_run.GuardedRun(args, self._dump_dir, self._patches)
        if self._records_all and self._dump_dir.remote:
            url = self._dump_dir.remote.url
            local = self._dump_dir.local
            notices.notice(f"the run goes to {url} when it ends; if it is killed, it stays in {local}")
        pdb_plus_plus.as_prompt.hold(self._patches)
        imports.when_tensorflow_is_imported(self._start, self._patches)

    def _start(self) -> None:
        from eagerdbg.data_mode.eager import toggle
        from eagerdbg.debugger import line_stops, pdb_hooks

        args = self._args
        pdb_hooks.hooks.hold(self._patches)
        if args.guard:
            self._guard.start()
        if args.prompt:
            imports.when_imported("keras", self._add_prompt, self._patches)
        if not (args.no_debug_mode or args.guard):
            api.enable_debug_mode(args.seed)
        elif args.seed is not None:
            toggle.seed_everything(args.seed)
        if self._records_all:
            self._recording = pdb_hooks.DebuggedRecording(self._dump_dir, self._settings).start()
        element = int(text) if (text := args.break_element) and text.isdecimal() else text
        for what in self._on_ops:
            self._patches.on_undo(api.break_on(what, step=args.break_step, element=element).start().stop)
        if element is not None:
            line_stops.limit_to(element, self._patches)
        if self._lines:
            line_stops.start(self._lines, self._patches)

    def _add_prompt(self) -> None:
        from eagerdbg.keras import Prompt
        from eagerdbg.training.keras_fit import EveryFit

        EveryFit(self._patches, Prompt, self._dump_dir, self._args.mode or "full")

    def stop_recording(self, error: BaseException | None) -> None:
        if self._recording is not None:
            self._recording.stop(error)

    def check_last_steps(self, failure: BaseException | None) -> BaseException | None:
        """What the program has ended on, once the guard has had a last look."""
        return self._guard.check(failure)

    def finish(self, error: BaseException | None) -> None:
        self._guard.finish(error)
        self._patches.undo()
        if not self._records_all or os.getpid() != self._pid:
            return
        if self._recording is None:
            return notices.notice("nothing was recorded, as the program did not get to import TensorFlow")
        self.stop_recording(error)
        with contextlib.suppress(OSError, ValueError, AttributeError):  # The program may have closed it, or have none.
            sys.stdout.flush()
        path = dump_dirs.location(self._recording.path).removeprefix(self._folder + os.sep)
        args = self._args
        program = args.script if args.module is None else ["-m", *args.module, *args.script]
        with notices.showing("what the run has found"):
            closing.say(str(self._recording.path), path, self._recording.op_count, program)
