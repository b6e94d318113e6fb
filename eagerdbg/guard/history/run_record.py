"""Leaves a trace without ops for a guarded run, so that an earlier run's fault is not taken for its own."""

import contextlib
import os

from eagerdbg.errors import TraceError
from eagerdbg.op_callbacks.recording import recorder, run
from eagerdbg.trace import dump_dirs, events, folders
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.settings import Settings

#: The one that this process wrote last. A search for hyperparameters must not leave a folder for each `fit`.
_latest: list["RunRecord"] = []


class RunRecord:
    """Training never depends on it: if it cannot be written, there is none."""

    def __init__(self, dump_dir: DumpDir) -> None:
        self._dump_dir = dump_dir
        self._writer: FileSetWriter | None = None
        self._was_opened = False
        self._pid = os.getpid()
        self._first_fault: int | None = None

    def open(self) -> None:
        """Nothing is written where no run can have been before, or beside a recording, which tells more."""
        may_have_runs = self._dump_dir.remote is not None or self._dump_dir.local.is_dir()
        is_wanted = may_have_runs and not self._was_opened and not recorder.running()
        self._was_opened = True
        if not is_wanted:
            return
        with contextlib.suppress(OSError):
            self._writer = run.new_writer(self._dump_dir.new_run(), Settings(), guarded=True)
        if _latest and _latest[0]._dump_dir == self._dump_dir:
            _latest[0]._discard()
        _latest[:] = [self]

    def _discard(self) -> None:
        if self._writer is not None and os.getpid() == self._pid:
            self._writer.close()
            dump_dirs.discard(self._writer.folder)
            self._writer = None

    def give_way(self) -> None:
        """Remove it if there is a newer run, such as the trace of a fault."""
        if self._writer is not None:
            with contextlib.suppress(TraceError):
                if folders.find_run(self._dump_dir.local) != self._writer.folder:
                    self._discard()

    def note_fault(self, step: int) -> None:
        if self._first_fault is None:
            self._first_fault = step

    def close(self, steps: int, error: BaseException | None) -> None:
        self.give_way()
        if self._writer is None or os.getpid() != self._pid:
            return
        with contextlib.closing(self._writer), contextlib.suppress(OSError):
            for event in events.Guarded(steps, self._first_fault), events.End(0, run.describe_error(error)):
                self._writer.event(event.kind, event.body())
        self._dump_dir.publish(self._writer.folder)
