"""`eagerdbg export`: writes a trace in another tool's format."""

import contextlib
import itertools
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from eagerdbg._python import notices
from eagerdbg.cli import trace_argument
from eagerdbg.errors import TraceError, UsageError
from eagerdbg.export import tables, tfdbg1
from eagerdbg.trace import folders
from eagerdbg.trace.remote import RemoteFolder
from eagerdbg.trace.trace import Trace
from eagerdbg.views import file_names
from eagerdbg.views.output import Output

HELP = "write a trace as tfdbg v1 folders, npz, CSV or for Perfetto"
_FILES = {"npz": tables.to_npz, "csv": tables.to_csv, "perfetto": tables.to_perfetto}
_ENDINGS = {"npz": ".npz", "csv": ".csv", "perfetto": ".json"}
_GRPC = "grpc://"


def _wait_for_run(where: str) -> None:
    path = RemoteFolder.at(where)
    if isinstance(path, RemoteFolder):
        raise UsageError("--follow needs a local folder: a run gets to its URL only when it ends")
    for attempt in itertools.count():
        with contextlib.suppress(TraceError):
            folders.find_run(path)
            return
        if attempt == 0:
            notices.notice(f"waiting for a run to start in {path}")
        time.sleep(0.5)


def _write(trace: Trace, kind: str, out: Path) -> str:
    if kind != "tfdbg1":
        file_names.check_ending(out, _ENDINGS[kind])
        with folders.writing(out) as path:
            return _FILES[kind](trace, path)
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise UsageError(f"{out} is in the way; name a new or empty folder")
        out.mkdir(parents=True, exist_ok=True)
        return tfdbg1.to_folders(trace, out)
    except OSError as error:
        raise TraceError(f"cannot write {out}: {error.strerror}") from error


def add_arguments(parser: ArgumentParser) -> None:
    trace_argument.add_trace_argument(parser)
    parser.add_argument("--to", required=True, choices=["tfdbg1", *_FILES])
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help=f"for tfdbg1, a folder or {_GRPC}HOST:PORT"
    )
    parser.add_argument("--follow", action="store_true", help="keep sending to a listener until the run ends")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> Output:
    streaming = args.output.startswith(_GRPC)
    if (streaming and args.to != "tfdbg1") or (args.follow and not streaming):
        raise UsageError(f"streaming needs both --to tfdbg1 and -o {_GRPC}HOST:PORT")
    if args.follow:
        _wait_for_run(args.trace)
    trace = trace_argument.open_trace(args.trace)
    if streaming:
        from eagerdbg.export import listener

        written = listener.stream(trace, args.output.removeprefix(_GRPC).rstrip("/"), args.follow)
    else:
        written = _write(trace, args.to, Path(args.output))
    result = {"format": args.to, "output": args.output, "written": written}
    return Output(lambda: [f"wrote {written} to {args.output}"], lambda: result)
