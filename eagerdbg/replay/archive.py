"""The file of a saved step: one uncompressed zip archive. Its names are never used as paths."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eagerdbg.errors import TraceError
from eagerdbg.trace import dump_dirs, folders, protos
from eagerdbg.trace.events import Event

VERSION = 2
MAX_BYTES = 32 << 30
MAX_INDEX_BYTES = 256 << 20
_INDEX = "step.json"
_BLOB = "$blob"
#: What reading a damaged or a cut archive can raise.
DAMAGE = (*protos.MALFORMED, zipfile.BadZipFile, EOFError, OSError, RecursionError, NotImplementedError, AssertionError)


def _fields(value: object) -> dict[str, Any]:
    return value.body() if isinstance(value, Event) else vars(value)


class Blobs:
    """The binary members, which the index refers to by number."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._count = 0

    def add(self, data: bytes | memoryview) -> int:
        with self._archive.open(f"blobs/{self._count}", "w", force_zip64=True) as member:
            member.write(data)
        self._count += 1
        return self._count - 1

    def get(self, number: int) -> bytes:
        return self._archive.read(f"blobs/{number}")

    def put_aside(self, data: Any) -> Any:
        """Plain data that has bytes in it, as JSON can hold it."""
        if isinstance(data, bytes):
            return {_BLOB: self.add(data)}
        if isinstance(data, dict):
            return {key: self.put_aside(value) for key, value in data.items()}
        return [self.put_aside(each) for each in data] if isinstance(data, list | tuple) else data

    def put_back(self, data: Any) -> Any:
        if isinstance(data, dict):
            return self.get(data[_BLOB]) if _BLOB in data else {key: self.put_back(data[key]) for key in data}
        return [self.put_back(each) for each in data] if isinstance(data, list) else data

    def write_index(self, index: object) -> None:
        self._archive.writestr(_INDEX, json.dumps({"version": VERSION, **vars(index)}, default=_fields))


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[Blobs]:
    """The file appears only when it is whole."""
    with folders.replacing(folder / folders.STEP_FILE) as partial, zipfile.ZipFile(partial, "w") as archive:
        yield Blobs(archive)


def find(path: folders.PathLike) -> Path:
    """The run at `path`, or the newest below it that is no replay. The saved step alone will do."""
    if (Path(path).name == folders.STEP_FILE and Path(path).is_file()) or Path(path, folders.STEP_FILE).exists():
        return Path(path).absolute().parent if Path(path).is_file() else Path(path).absolute()
    return dump_dirs.local_run(path, without=folders.REPLAY).absolute()


def _check_sizes(path: Path, members: Sequence[zipfile.ZipInfo]) -> None:
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members")
    if sum(member.file_size for member in members) > path.stat().st_size:
        raise ValueError("its members claim more bytes than it has")
    if any(member.filename == _INDEX and member.file_size > MAX_INDEX_BYTES for member in members):
        raise TraceError(f"{path} is refused: its index is larger than {MAX_INDEX_BYTES >> 20} MiB")


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[tuple[dict[str, Any], Blobs]]:
    """Whatever goes wrong in the block is laid to the file."""
    path = folder / folders.STEP_FILE
    if not path.exists():
        hint = "`eagerdbg why` says what it does hold"
        if others := list(folder.parent.glob(f"*/{folders.STEP_FILE}")):
            hint = f"the newest run that has one is {dump_dirs.location(max(others, key=os.path.getmtime).parent)}"
        raise TraceError(f"{dump_dirs.location(folder)} holds no saved step; {hint}")
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise TraceError(f"{path} is refused: a saved step is a file of at most {MAX_BYTES >> 30} GiB")
    try:
        with zipfile.ZipFile(path) as archive:
            _check_sizes(path, archive.infolist())
            index = json.loads(archive.read(_INDEX))
            if index["version"] > VERSION:
                raise TraceError(f"{path} has format {index['version']}, which needs a later release of eagerdbg")
            yield index, Blobs(archive)
    except TraceError:
        raise
    except DAMAGE as error:
        raise TraceError(f"{path} is damaged or cut ({type(error).__name__}: {str(error)[:200]})") from error
