"""The guard that is on for a whole program."""

import atexit
import os
import sys
from pathlib import Path

from eagerdbg._python import notices
from eagerdbg._python.patches import Patches
from eagerdbg.errors import NonFiniteError
from eagerdbg.guard.entry.watch import Watch
from eagerdbg.guard.options import Options

__tracebackhide__ = True


class ProgramGuard:
    def __init__(self) -> None:
        self._patches = Patches()
        self.watch: Watch | None = None

    def enable(self, options: Options, resume: Path | None = None) -> Watch:
        self.disable(quietly=True)
        self.watch = Watch(options)
        self._pid = os.getpid()
        try:
            self.watch.start(self._patches)
            if resume is not None:
                self.watch.resume(resume, self._patches)
        except BaseException:
            self.disable(quietly=True)
            raise
        atexit.register(self._at_exit)
        self._patches.on_undo(atexit.unregister, self._at_exit)
        return self.watch

    def disable(self, quietly: bool = False, error: BaseException | None = None) -> None:
        """`error` is what the program ended on. Raises NonFiniteError if the last steps have spoiled the weights."""
        watch = self.watch
        self.watch = None
        try:
            if watch is not None and self._pid == os.getpid():
                watch.check()
                if not quietly:
                    watch.say_how_many()
        finally:
            self._patches.undo()
            if watch is not None:
                watch.session.end(error or sys.exception())

    def _at_exit(self) -> None:
        try:
            self.disable(quietly=hasattr(sys, "last_value"), error=getattr(sys, "last_value", None))
        except NonFiniteError as error:
            notices.to_stderr(f"eagerdbg: {error}\n")


guard = ProgramGuard()
