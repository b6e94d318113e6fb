"""Keeps the history and the status of a guarded run in its newest folder.

Until there is a fault, that folder has a trace without ops, so that an earlier run's fault is not taken for its own.
"""

import contextlib
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from eagerdbg._python import notices
from eagerdbg.errors import TraceError
from eagerdbg.op_callbacks.recording import recorder, run
from eagerdbg.trace import dump_dirs, events, folders, history, status, thinning
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.history import Block, History, Mark
from eagerdbg.trace.settings import Settings

#: A history of more bytes is thinned to half of that.
MOST_BYTES = 24 << 20
_OWN_FILES = history.FILE, status.FILE
_LONGEST_BETWEEN_UPLOADS = 60.0
#: The one that this process wrote last. A search for hyperparameters must not leave a folder for each `fit`.
_latest: list["RunRecord"] = []


class RunRecord:
    """Training never depends on it: what cannot be written is said once, and left out. Any thread may use it."""

    def __init__(self, dump_dir: DumpDir) -> None:
        self._dump_dir = dump_dir
        self._id = secrets.token_hex(8)
        self._lock = threading.RLock()
        self.folder: Path | None = None
        #: Of the trace without ops, for as long as that is in the folder.
        self._writer: FileSetWriter | None = None
        self._is_closed = self._has_failed = False
        self._pid = os.getpid()
        self.first_fault: int | None = None
        self._opened_at = self._upload_at = time.monotonic()

    def _failed(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            notices.notice(f"the run's history cannot be kept in full ({error}); training goes on")

    def open(self) -> None:
        """Nothing is written beside a recording, which tells more."""
        if recorder.running():
            return
        try:
            folder = self._dump_dir.new_run()
            self._writer = run.new_writer(folder, Settings(), guarded=True)
            (folder / history.ID_FILE).write_text(self._id)
            (folder / history.FILE).write_text(history.line_of(None))
        except OSError as error:
            return self._failed(error)
        self.folder = folder
        if _latest and _latest[0]._dump_dir == self._dump_dir and _latest[0]._is_closed:
            _latest[0]._discard()
        _latest[:] = [self]
        return None

    def _discard(self) -> None:
        if self._writer is not None and os.getpid() == self._pid:
            self._writer.close()
            dump_dirs.discard(self._writer.folder)
            self._writer = self.folder = None

    def move_to(self, folder: Path) -> None:
        """To the folder of a fault, which is now the newest."""
        with self._lock:
            old = self.folder
            if old is None or old == folder:
                return
            try:
                for name in (history.ID_FILE, *_OWN_FILES):
                    if (old / name).exists():
                        shutil.copyfile(old / name, folder / name)
            except OSError as error:
                return self._failed(error)
            if self._writer is None:
                self._dump_dir.withdraw(old, _OWN_FILES)
            self._discard()
            self.folder = folder
            self._upload_at = 0.0

    def note_fault(self, step: int) -> None:
        if self.first_fault is None:
            self.first_fault = step

    def append(self, entries: Iterable[Block | Mark]) -> None:
        text = "".join(map(history.line_of, entries))
        with self._lock:
            if self.folder is None or not text:
                return
            file = self.folder / history.FILE
            try:
                with file.open("a") as lines:
                    lines.write(text)
                if file.stat().st_size > MOST_BYTES:
                    with folders.replacing(file) as partial, partial.open("w") as lines:
                        lines.writelines(thinning.lines(History.read(file), MOST_BYTES // 2))
            except (OSError, TraceError) as error:
                self._failed(error)

    def history(self) -> History:
        with self._lock, contextlib.suppress(TraceError):
            if self.folder is not None:
                return History.read(self.folder / history.FILE)
        return History()

    def set_status(self, now: status.Status) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self.folder is not None:
                status.write(self.folder, now)

    def upload_if_due(self, is_urgent: bool = False) -> None:
        """Often at first, and then once a minute."""
        now = time.monotonic()
        if self._dump_dir.remote is None or (now < self._upload_at and not is_urgent):
            return
        self._upload_at = now + min(max((now - self._opened_at) / 4, 2.0), _LONGEST_BETWEEN_UPLOADS)
        with self._lock:
            if self.folder is None:
                return
            try:
                if self._writer is not None and not dump_dirs.is_copy(self.folder) and not self._has_failed:
                    self._dump_dir.publish(self.folder)
                    self._has_failed = not dump_dirs.is_copy(self.folder)
                else:
                    self._dump_dir.send(self.folder, (history.ID_FILE, *_OWN_FILES))
            except TraceError as error:
                self._failed(error)

    def close(self, steps: int, error: BaseException | None) -> None:
        with self._lock:
            self._is_closed = True
            if self._writer is None:
                return self.upload_if_due(is_urgent=True)
            with contextlib.suppress(TraceError):
                # Another worker has had the fault, and its folder is the one to find.
                if self.first_fault is not None and folders.find_run(self._dump_dir.local) != self.folder:
                    return self._discard()
            with contextlib.closing(self._writer), contextlib.suppress(OSError):
                for event in events.Guarded(steps, self.first_fault), events.End(0, run.describe_error(error)):
                    self._writer.event(event.kind, event.body())
            self._dump_dir.publish(self._writer.folder)
            return None
