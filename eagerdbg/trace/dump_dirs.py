"""A dump directory, which may be behind a URL. Runs are always written and read in a local folder."""

import atexit
import contextlib
import functools
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from eagerdbg._python import notices
from eagerdbg.errors import TraceError
from eagerdbg.trace import folders
from eagerdbg.trace.remote import RemoteFolder

#: The local runs that are whole copies of a stored one. They are removed at exit.
_copies: dict[Path, RemoteFolder] = {}


@functools.cache
def _scratch(pid: int) -> Path:
    try:
        folder = Path(tempfile.mkdtemp(prefix="eagerdbg-"))
    except OSError as error:
        raise folders.cannot_write("a temporary folder", error) from error
    atexit.register(_remove_copies, folder, pid)
    return folder


def _remove_copies(scratch: Path, pid: int) -> None:
    if os.getpid() != pid:
        return
    for copy in _copies:
        if copy.is_relative_to(scratch):
            shutil.rmtree(copy, ignore_errors=True)
    for folder, _, _ in os.walk(scratch, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _new_folder() -> Path:
    return _scratch(os.getpid()) / secrets.token_hex(4)


def _files(run: Path) -> list[str]:
    """The metadata comes last: a reader that finds it finds the whole run."""
    files = [path for path in run.rglob("*") if path.is_file() and path.suffix not in (".index", ".partial")]
    return [path.relative_to(run).as_posix() for path in sorted(files, key=lambda path: path.suffix == ".metadata")]


def location(run: Path) -> str:
    """Where the user finds a run: at its URL if it has one."""
    return _copies[run].url if run in _copies else str(run)


def is_copy(run: Path) -> bool:
    return run in _copies


def discard(run: Path) -> None:
    """Remove a run that this process has written, and what it has uploaded of it."""
    if stored := _copies.pop(run, None):
        with contextlib.suppress(TraceError):
            for name in reversed(_files(run)):
                stored.remove(name)
    shutil.rmtree(run, ignore_errors=True)


@dataclass(frozen=True)
class DumpDir:
    #: Where runs are written. It may not exist yet.
    local: Path
    remote: RemoteFolder | None = None

    @classmethod
    def of(cls, where: "folders.PathLike | DumpDir") -> "DumpDir":
        """Refuses a URL that no installed driver takes."""
        if isinstance(where, DumpDir):
            return where
        folder = RemoteFolder.at(where)
        return cls(folder.absolute()) if isinstance(folder, Path) else cls(_new_folder(), folder)

    def new_run(self, kind: str = "run") -> Path:
        # A job on another machine may start in the same second.
        return folders.new_run(self.local, f"-{secrets.token_hex(3)}" if self.remote else "", kind)

    def shared_run(self, cluster: str, worker: str) -> Path:
        """As `folders.shared_run`, for workers that may have only the URL in common."""
        if self.remote is None:
            return folders.shared_run(self.local, cluster, worker)
        try:
            name = _stored_launch(self.remote, cluster, worker)
        except TraceError as error:
            notices.notice(f"{worker} gets a folder of its own, as {self.remote.url} cannot be listed: {error}")
            return self.new_run()
        # Set apart, as a folder of this name may be left from an upload that failed.
        folder = self.local / secrets.token_hex(4) / name
        folder.mkdir(parents=True)
        return folder

    def claim(self, run: Path) -> None:
        """Upload the start of a run that goes on."""
        self.publish(run)
        _copies.pop(run, None)

    def send(self, run: Path, names: Sequence[str]) -> None:
        """Upload some files of a run that goes on, if there is a URL. Raises TraceError."""
        if self.remote is not None:
            for name in names:
                (self.remote / run.name).upload(name, run)

    def withdraw(self, run: Path, names: Sequence[str]) -> None:
        """Remove some files of a run, also from the store."""
        for name in names:
            (run / name).unlink(missing_ok=True)
            if self.remote is not None:
                with contextlib.suppress(TraceError):
                    (self.remote / run.name).remove(name)

    def publish(self, run: Path) -> str:
        """Upload a run if there is a URL, and give its location. A failure is said, not raised."""
        if self.remote is None:
            return str(run)
        stored = self.remote / run.name
        _copies.pop(run, None)
        try:
            for name in _files(run):
                stored.upload(name, run)
        except TraceError as error:
            notices.notice(f"the upload to {stored.url} failed ({error}); the run is kept in {run}")
        except KeyboardInterrupt:
            notices.notice(f"the upload to {stored.url} was interrupted; the run is kept in {run}")
            raise
        else:
            _copies[run] = stored
        return location(run)


def _stored_launch(remote: RemoteFolder, cluster: str, worker: str) -> str:
    """The stored launches are laid out as empty files, for the local rule to choose among."""
    with tempfile.TemporaryDirectory() as outline:
        for name in remote.names(depth=2):
            if re.fullmatch(rf"cluster-{cluster}-\d+/[\w.-]+\.metadata", name):
                file = Path(outline, name)
                modified = remote.modified(name)
                file.parent.mkdir(exist_ok=True)
                file.touch()
                os.utime(file.parent, (modified, modified))
        return folders.shared_run(Path(outline), cluster, worker).name


def _download_newest(remote: RemoteFolder, root: Path, without: str | None, only: Container[str] | None) -> Path:
    listed = remote.names(depth=2)
    starts = [name for name in listed if name.endswith(".metadata")]
    if not starts and not any("_tfdbg_" in name for name in listed):
        raise TraceError("there is no trace there")
    for name in starts:
        remote.download(name, root)
    run = folders.find_run(root, without) if starts else root
    stored = remote if run == root else remote / run.name
    other_runs = tuple(name.partition("/")[0] + "/" for name in starts if "/" in name and run == root)
    for name in starts:
        (root / name).unlink()
    for name in stored.names():
        if not name.startswith(other_runs) and (only is None or name in only):
            stored.download(name, run)
    _copies[run] = stored
    return run


def local_run(where: folders.PathLike, without: str | None = None, only: Container[str] | None = None) -> Path:
    """The folder of the run at a path or a URL, or of the newest run below it. A stored one is downloaded.

    With `only`, no other files of it are.
    """
    folder = RemoteFolder.at(where)
    if isinstance(folder, Path):
        return folders.find_run(folder, without)
    name = folder.url.rpartition("/")[2]
    root = _new_folder() / (name if name.replace("-", "_").isidentifier() else "run")
    try:
        return _download_newest(folder, root, without, only)
    except BaseException as error:
        shutil.rmtree(root, ignore_errors=True)
        if isinstance(error, TraceError):
            raise TraceError(f"cannot read {folder.url}: {error}") from error
        raise
