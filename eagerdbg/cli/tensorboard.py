"""`eagerdbg tensorboard`: serves a run in Debugger V2, on this machine alone."""

import contextlib
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from argparse import ArgumentParser, Namespace
from pathlib import Path

from eagerdbg._python import extras
from eagerdbg.cli import trace_argument
from eagerdbg.errors import UsageError
from eagerdbg.export import tensorboard
from eagerdbg.trace import tail

HELP = "open a run in TensorBoard's Debugger V2"
_HOST = "127.0.0.1"
_USUAL_PORT = 6006


def _free_port(wanted: int | None) -> int:
    ports = (_USUAL_PORT, 0) if wanted is None else (wanted,)
    for port in ports:
        with contextlib.suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise UsageError(f"port {wanted} cannot be used; choose another with --port")


def _wait_until_serving(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return
        time.sleep(0.2)
    raise UsageError(f"TensorBoard did not start: {(log.read_text(errors='replace').splitlines() or [''])[-1]}")


def _without_pattern(folder: Path, link: Path) -> Path | None:
    """A name for the folder that TensorFlow's reader, which takes it for a glob pattern, can open."""
    if re.fullmatch(r"[\w .:/~-]+", folder.as_posix()):
        return folder
    try:
        link.symlink_to(folder, target_is_directory=True)
    except OSError:  # On Windows it takes a privilege.
        return None
    return link


def add_arguments(parser: ArgumentParser) -> None:
    trace_argument.add_trace_argument(parser)
    parser.add_argument("--port", type=int, help=f"default: {_USUAL_PORT}, or any free port")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(args: Namespace) -> int:
    trace = trace_argument.open_trace(args.trace)
    extras.need("tensorboard", "tensorboard", "this command")
    port = _free_port(args.port)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="eagerdbg-")))
        logdir = scratch / "run"
        log = scratch / "log"
        copy = None
        batches = tail.new_ops(trace, follow=True)
        if tensorboard.can_show_as_it_is(trace) and (own := _without_pattern(trace.path.absolute(), logdir)):
            logdir = own
        else:
            logdir.mkdir()
            copy = stack.enter_context(contextlib.closing(tensorboard.HealthCopy(logdir, trace)))
            copy.append(*next(batches))
        flags = ["--logdir", str(logdir), "--host", _HOST, "--port", str(port), "--load_fast", "false"]
        output = stack.enter_context(open(log, "wb"))
        server = subprocess.Popen([sys.executable, "-m", "tensorboard.main", *flags], stdout=output, stderr=output)
        stack.callback(server.wait)
        stack.callback(server.terminate)
        _wait_until_serving(server, port, log)
        address = f"http://{_HOST}:{port}/#debugger-v2"
        print(f"Debugger V2 is at {address} (Ctrl-C stops it)", flush=True)
        if sys.stdout.isatty() and not args.no_browser:
            webbrowser.open(address)
        while copy is not None and server.poll() is None and (batch := next(batches, None)):
            copy.append(*batch)
        server.wait()
    return 0
