"""`eagerdbg replay`: runs the step that a guard has saved."""

import argparse
import bdb
import dataclasses
import os
import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eagerdbg._python import notices, sandbox
from eagerdbg._python.patches import Patches
from eagerdbg.analysis import filters
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.cli import program, replay_script, script_process
from eagerdbg.errors import UsageError
from eagerdbg.replay import archive
from eagerdbg.replay.doubts import not_tried
from eagerdbg.trace import folders, tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.views import finding_view, summary, terminal
from eagerdbg.views.output import Output

if TYPE_CHECKING:
    from eagerdbg.guard.search.evidence import Evidence
    from eagerdbg.replay.reader import SavedElement, SavedStep

__tracebackhide__ = True

HELP = "run the step that a guard has saved: stop inside it, shrink it, or try a fix on it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a guard's folder, or a folder of runs for its newest (default: %(default)s)"
    add("folder", metavar="RUN", nargs="?", default=folders.DEFAULT_DUMP_DIR, help=about)
    add("--json", action="store_true", help="print JSON")
    what = "stop at the first `nan` or `error`, at FILE.py:LINE, or after an op type, name, layer or tensor filter"
    add("--break", dest="breaks", action="append", default=[], metavar="WHAT", help=what)
    add(
        "--shrink",
        action="store_true",
        help="find the fewest rows that fail, and write a script that needs no eagerdbg",
    )
    add("--trust", action="store_true", help="run a graph even if it has ops that are not known to be harmless")
    add("--dump-dir", default=folders.DEFAULT_DUMP_DIR, metavar="DIR", help="for the new trace (default: %(default)s)")
    fix = "take the saved records and weights through this script's own pipeline and step; its arguments follow"
    add("--with", dest="script", nargs=argparse.REMAINDER, metavar="SCRIPT", help=fix)


def _say_kept(trace: str | None) -> None:
    if trace:
        notices.notice(f"all its values are kept; next: eagerdbg lt {shlex.quote(summary.short_path(trace))}")


def _show_view(view: Output, trace: str | None, args: argparse.Namespace, **more: Any) -> int:
    terminal.show(dataclasses.replace(view, data=lambda: {**view.data(), "trace": trace, **more}), args.json)
    _say_kept(trace)
    return view.status


def _show(finding: Finding, path: Path | None, args: argparse.Namespace, **more: Any) -> int:
    return _show_view(finding_view.view(finding), args.dump_dir.publish(path) if path else None, args, **more)


def _shrunk(saved: "SavedStep | SavedElement", found: "Evidence") -> dict[str, Any]:
    from eagerdbg.guard.search import verdicts
    from eagerdbg.replay import reader, script, script_check, shrink

    if isinstance(saved, reader.SavedElement):
        notices.notice("there is nothing to shrink, as one element of a pipeline is saved, and no step")
        return {}
    if found.finding.origin is None or found.path is None:
        notices.notice("there is nothing to shrink, as the fault did not come again")
        return {}
    shrunk = shrink.shrink(saved, found.finding)
    path = script.write(found.path, saved, shrunk, verdicts.text_of(found.finding)[:3])
    named = f" ({tags.describe(shrunk.sources)})" if shrunk.sources else ""
    size = f"{len(shrunk.kept)} of {summary.count_of(shrunk.rows.count, 'row')}{named}"
    whole = "the whole batch, which cannot be cut as a part of it is sparse, ragged or has no rows"
    rows = size if shrunk.kept else whole
    written = summary.short_path(str(path))
    doubt = script_check.doubt_about(path, saved.trial())
    if doubt is None:
        notices.notice(f"wrote {written}, which gives the fault with {rows}")
    else:
        notices.notice(f"the step fails with {rows}. Wrote {written}, but that does not give the fault here: {doubt}")
    return {"script": str(path), "kept_rows": shrunk.kept, "script_fails": doubt is None}


def _replay(args: argparse.Namespace, folder: Path) -> int:
    if args.shrink:  # TensorFlow would take all of a GPU's memory, and leave none for the script that is to be tried.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    from eagerdbg.replay import breaks, reader, rerun

    saved = reader.load(folder, args.trust)
    with Patches() as patches:
        for what in args.breaks:
            breaks.start(what, patches)
        try:
            found = rerun.replay(saved, args.dump_dir)
        except bdb.BdbQuit:
            return 1
    return _show(found.finding, found.path, args, **(_shrunk(saved, found) if args.shrink else {}))


def _keep_trace(written: Path, dump_dir: DumpDir) -> str | None:
    """Moves a trace out of the sandbox, and gives its location."""
    try:
        folder = dump_dir.new_run(folders.REPLAY)
        for file in written.iterdir():
            shutil.move(file, folder)
    except OSError as error:
        notices.notice(str(folders.cannot_write(dump_dir.local, error)))
        return None
    return dump_dir.publish(folder)


def _pass_on(answer: script_process.Answer, shared: Path, args: argparse.Namespace) -> int:
    trace = None
    if answer.get("trace") and Path(answer["trace"]).is_relative_to(shared):
        trace = _keep_trace(Path(answer["trace"]), args.dump_dir)
    view = script_process.unpacked(answer)
    return view if isinstance(view, int) else _show_view(view, trace, args)


def _try_script(args: argparse.Namespace, folder: Path) -> int:
    script = args.script[0]
    try:
        with sandbox.opened() as box:
            # There the script cannot take it away, as by clearing the folder of its logs.
            (box.shared / folders.STEP_FILE).symlink_to(folder / folders.STEP_FILE)
            job = script_process.Job(replay_script.__name__, {"trusted": args.trust}, args.script, args.json)
            return _pass_on(job.answer(box), box.shared, args)
    except script_process.NoAnswer as reason:
        finding = not_tried(str(reason))
    except sandbox.Unavailable as reason:
        cause = f"{script} was not started, as this machine cannot keep it from changing your files: {reason}"
        finding = not_tried(cause, "try it on another machine, which needs only the step and the script")
    except sandbox.Stopped as reason:
        finding = not_tried(f"{script} was stopped: {reason}", "leave that out while you try the fix")
    return _show(finding, None, args)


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
    return _try_script(args, folder)
