"""Where runs live on disk."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from eagerdbg.errors import TraceError
from eagerdbg.trace import protos, tfrecord

DEFAULT_DUMP_DIR = "eagerdbg_dumps"
#: How the folder of a replay starts.
REPLAY = "replay"
#: The step that a guard has saved, beside its trace.
STEP_FILE = "step.zip"
PathLike = str | os.PathLike[str]
# Workers that start further apart than this are taken to belong to different launches.
_JOIN_SECONDS = 600


def cannot_write(dump_dir: PathLike, error: OSError) -> TraceError:
    reason = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
    return TraceError(f"cannot write traces to {os.fspath(dump_dir)}: {reason}")


def prefix_in(folder: Path, worker: str | None) -> Path:
    return folder / ("tfdbg_events." + re.sub(r"\W", "-", worker or "main"))


def file_sets(folder: Path) -> list[Path]:
    """The prefixes of the tfdbg v2 file sets directly in a folder."""
    return sorted(path.with_suffix("") for path in folder.iterdir() if path.suffix == ".metadata")


def new_run(dump_dir: Path, suffix: str = "", kind: str = "run") -> Path:
    """Make a folder that no other run, in any process, has."""
    dump_dir.mkdir(parents=True, exist_ok=True)
    stem = time.strftime(f"{kind}-%Y%m%d-%H%M%S") + suffix
    for attempt in itertools.count(1):
        folder = dump_dir / (stem if attempt == 1 else f"{stem}-{attempt}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def shared_run(dump_dir: Path, cluster: str, worker: str) -> Path:
    """The folder that the workers of one launch all arrive at, without talking to each other."""
    dump_dir.mkdir(parents=True, exist_ok=True)
    pattern = re.compile(rf"cluster-{cluster}-(\d+)")
    runs = {int(found[1]): path for path in dump_dir.iterdir() if (found := pattern.fullmatch(path.name))}
    own = max((n for n, path in runs.items() if prefix_in(path, worker) in file_sets(path)), default=0)
    recent = [n for n, path in runs.items() if n > own and time.time() - path.stat().st_mtime < _JOIN_SECONDS]
    folder = dump_dir / f"cluster-{cluster}-{min(recent, default=max(runs, default=0) + 1)}"
    folder.mkdir(exist_ok=True)
    return folder


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write under, which takes the place of `path` only if the writing succeeds."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def writing(out: Path) -> Iterator[Path]:
    """Where to write a file that the user has asked for. An earlier one is lost only to a whole new one."""
    try:
        if out.exists() and not out.is_file():  # Such as /dev/stdout, which must not be replaced.
            yield out
        else:
            with replacing(out) as partial:
                yield partial
    except OSError as error:
        raise TraceError(f"cannot write {out}: {error.strerror}") from error


def v1_runs(folder: Path) -> list[Path]:
    """A tfdbg v1 run's folder itself, or those directly below it in the order in which they ran."""

    def is_run(path: Path) -> bool:
        return path.is_dir() and any(name.startswith("_tfdbg_") for name in os.listdir(path))

    if is_run(folder):
        return [folder]
    runs = [path for path in folder.iterdir() if path.name.startswith("run_") and is_run(path)]
    return sorted(runs, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])


def _start_time(folder: Path) -> float | None:
    """When the run in this folder started, or None if there is no run in it."""
    try:
        prefix = file_sets(folder)[0]
    except (OSError, IndexError):
        return None
    try:
        return tfrecord.event_at(Path(f"{prefix}.metadata"), 0).wall_time
    except (TraceError, *protos.MALFORMED):
        return folder.stat().st_mtime


def find_run(path: PathLike, without: str | None = None) -> Path:
    """The run at `path`, or the newest run below it. Those of the kind `without` do not count there."""
    root = Path(path)
    try:
        if v1_runs(root):
            return root
        candidates = [root, *sorted(each for each in root.iterdir() if each.name.partition("-")[0] != without)]
    except OSError as error:
        raise TraceError(f"no trace at {root}: {error.strerror}") from error
    runs = [(started, folder) for folder in candidates if (started := _start_time(folder)) is not None]
    if not runs:
        raise TraceError(f"no trace in {root}; record one with: eagerdbg run SCRIPT")
    return max(runs)[1]
