"""`eagerdbg replay`: runs the step that a guard has saved."""

import argparse
import bdb
import contextlib
import dataclasses
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from eagerdbg._python import frames, imports, notices
from eagerdbg._python.patches import Patches
from eagerdbg.analysis import filters
from eagerdbg.cli import program
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.guard.saved import archive
from eagerdbg.trace import folders, tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.views import finding_view, summary, terminal

if TYPE_CHECKING:
    from eagerdbg.guard.evidence import Evidence
    from eagerdbg.guard.saved.edited import Trial
    from eagerdbg.guard.saved.reader import SavedStep

__tracebackhide__ = True

HELP = "run the step that a guard has saved: stop inside it, shrink it, or try a fix on it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a guard's folder, or a folder of runs for its newest (default: %(default)s)"
    add("folder", metavar="RUN", nargs="?", default=folders.DEFAULT_DUMP_DIR, help=about)
    add("--json", action="store_true", help="print JSON")
    what = "open the debugger at the first `nan`, at FILE.py:LINE, or after an op type, name, layer or tensor filter"
    add("--break", dest="breaks", action="append", default=[], metavar="WHAT", help=what)
    add(
        "--shrink",
        action="store_true",
        help="find the fewest rows that fail, and write a script that needs no eagerdbg",
    )
    add("--trust", action="store_true", help="run a graph even if it can read files, reach the network or call Python")
    add("--dump-dir", default=folders.DEFAULT_DUMP_DIR, metavar="DIR", help="for the new trace (default: %(default)s)")
    fix = "take the saved records and weights through this script's own pipeline and step; its arguments follow"
    add("--with", dest="script", nargs=argparse.REMAINDER, metavar="SCRIPT", help=fix)


def _show(found: "Evidence", args: argparse.Namespace, stdout: TextIO, **more: Any) -> int:
    view, trace = finding_view.view(found.finding), found.path and args.dump_dir.publish(found.path)
    terminal.show(dataclasses.replace(view, data=lambda: {**view.data(), "trace": trace, **more}), args.json, stdout)
    if trace:
        notices.notice(f"all its values are kept; next: eagerdbg lt {shlex.quote(summary.short_path(trace))}")
    return view.status


def _shrunk(saved: "SavedStep", found: "Evidence") -> dict[str, Any]:
    from eagerdbg.guard import verdicts
    from eagerdbg.guard.saved import script, shrink

    if found.finding.origin is None or found.path is None:
        notices.notice("there is nothing to shrink, as the fault did not come again")
        return {}
    shrunk = shrink.shrink(saved, found.finding)
    path = script.write(found.path, saved, shrunk, verdicts.text_of(found.finding)[:3])
    named = f" ({tags.describe(shrunk.sources)})" if shrunk.sources else ""
    size = f"{len(shrunk.kept)} of {summary.count_of(shrunk.rows.count, 'row')}{named}"
    whole = "the whole batch, which cannot be cut as a part of it is sparse, ragged or has no rows"
    notices.notice(
        f"wrote {summary.short_path(str(path))}, which gives the fault with {size if shrunk.kept else whole}"
    )
    return {"script": str(path), "kept_rows": shrunk.kept}


def _replay(args: argparse.Namespace, folder: Path) -> int:
    from eagerdbg.guard.saved import breaks, reader, replay

    saved = reader.load(folder, args.trust)
    with Patches() as patches:
        for what in args.breaks:
            breaks.start(what, patches)
        try:
            found = replay.replay(saved, args.dump_dir)
        except bdb.BdbQuit:
            return 1
    return _show(found, args, sys.stdout, **(_shrunk(saved, found) if args.shrink else {}))


class _WithScript:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self._args, self._folder, self._stdout = args, folder, sys.stdout
        self._patches = Patches()
        self._trial: Trial | None = None

    def _end(self, outcome: "Evidence | EagerdbgError") -> NoReturn:
        """At once, so that no `finally` and no exit handler of the script saves anything."""
        status = 2
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            if isinstance(outcome, EagerdbgError):
                notices.notice(str(outcome))
            else:
                status = _show(outcome, self._args, self._stdout)
            self._stdout.flush()
            sys.stderr.flush()
        os._exit(status)

    def _start(self) -> None:
        from eagerdbg.guard.saved import edited

        try:
            self._trial = edited.Trial(self._folder, self._args.trust, self._args.dump_dir, self._end, self._patches)
        except EagerdbgError as error:
            self._end(error)

    def run(self) -> NoReturn:
        script, *arguments = self._args.script
        imports.when_tensorflow_is_imported(self._start, self._patches)
        if self._args.json:  # What the script prints must not get into the JSON.
            sys.stdout = sys.stderr
        what = "ended without calling a compiled training step"
        try:
            program.run_script(script, arguments)
        except (Exception, SystemExit) as error:
            place = frames.raised_at(error)
            where = f" at {summary.place(*place)}" if place else ""
            first_line = next(iter(str(error).strip().splitlines()), "")[:300]
            what = f"raised {type(error).__name__}{where} before its step: {first_line}"
        refusal = self._trial and self._trial.refusal
        self._end(UsageError(f"{script} {what}" + (f"; {refusal}" if refusal else "")))


def run(args: argparse.Namespace) -> int:
    if args.script is not None and (not args.script or args.breaks or args.shrink):
        raise UsageError("--with takes a script, and goes with neither --break nor --shrink")
    for what in args.breaks:
        if filters.is_filter(what):
            filters.predicate(what)
    folder, args.dump_dir = archive.find(args.folder), DumpDir.of(args.dump_dir)
    # TensorFlow takes seconds to import, which a file that is refused need not wait for.
    with archive.reading(folder):
        pass
    if args.script is None:
        return _replay(args, folder)
    program.check_script(args.script[0])
    _WithScript(args, folder).run()
