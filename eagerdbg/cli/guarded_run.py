"""The guard's part in `eagerdbg run`."""

import argparse
import dataclasses
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from eagerdbg._python import imports, notices
from eagerdbg._python.patches import Patches
from eagerdbg.errors import NonFiniteError, UsageError
from eagerdbg.guard.options import Options
from eagerdbg.replay import saving
from eagerdbg.trace import dump_dirs, folders, resume_point
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.resume_point import CannotResume
from eagerdbg.training import backends
from eagerdbg.views import summary

if TYPE_CHECKING:
    from eagerdbg.guard.entry.watch import Watch

__tracebackhide__ = True


def _run_to_resume(where: str) -> Path:
    """In a folder of runs, the newest that has a state. An attempt to resume may have left a newer one."""
    saved = list(Path(where).glob(f"*/{resume_point.FILE}"))
    newest = max(saved, key=os.path.getmtime).parent if saved else dump_dirs.local_run(where, without=folders.REPLAY)
    resume_point.read(newest)
    return newest.absolute()


class GuardedRun:
    def __init__(self, args: argparse.Namespace, dump_dir: DumpDir, patches: Patches) -> None:
        if not args.guard and (args.on_fault or args.spike or args.stall or args.resume):
            raise UsageError("--on-fault, --spike, --stall and --resume are settings of the guard; add --guard")
        options = Options.of(saving, dump_dir, args.on_fault or "raise", args.spike)
        self._options = dataclasses.replace(options, stall=args.stall)
        self._resume = _run_to_resume(args.resume) if args.resume else None
        self._watch: Watch | None = None
        self._pid = os.getpid()
        self._is_foreign = False
        if args.guard:
            imports.when_imported("keras", self._look_at_backend, patches)

    def _look_at_backend(self) -> None:
        self._is_foreign = backends.say_if_foreign()

    def start(self) -> None:
        from eagerdbg.guard.entry import program

        self._watch = program.guard.enable(self._options, self._resume)

    def check(self, failure: BaseException | None) -> BaseException | None:
        """A fault in the last steps may not have shown yet."""
        went_well = failure is None or (isinstance(failure, SystemExit) and not failure.code)
        if self._watch is not None and went_well and os.getpid() == self._pid:
            try:
                self._watch.check()
            except NonFiniteError as error:
                return error
            if self._watch.session.verdicts.has_untold_fault:  # A signal's handler has ended the program.
                return SystemExit(1)
            if (catch_up := self._watch.catch_up) is not None:
                return CannotResume(f"cannot resume at step {catch_up.step}, as the script has ended before that")
        return failure

    def finish(self, failure: BaseException | None) -> None:
        if self._watch is None or os.getpid() != self._pid:
            return
        from eagerdbg._tf.data import leftovers
        from eagerdbg.guard.entry import program
        from eagerdbg.guard.search.saved_files import SavedFiles

        files = SavedFiles.kept_with(failure)
        is_refused = isinstance(failure, CannotResume)
        saw_nothing = self._is_foreign and not self._watch.session.numbers.total
        quietly = bool(files and files.path) or is_refused or saw_nothing
        try:
            program.guard.disable(quietly, failure)
        except NonFiniteError as error:  # The program had ended on another exception.
            notices.to_stderr(f"eagerdbg: {error}\n")
            files = SavedFiles.kept_with(error)
        if is_refused:
            leftovers.end_all_at_exit(kept=failure)
        if files is not None and files.path is not None:
            notices.notice(f"next: eagerdbg {files.command} {shlex.quote(summary.run_place(files.path))}")
