"""Runs a command on Linux, with its changes to files redirected to an overlay."""

import os
import re
import select
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from eagerdbg._python.sandbox import processes, seccomp
from eagerdbg._python.sandbox.overlay import Overlay
from eagerdbg._python.sandbox.processes import Unavailable
from eagerdbg._python.sandbox.supervisor import Supervisor

#: The first that lets a supervisor hand a descriptor over.
_OLDEST_KERNEL = 5, 9
_POLL_MILLISECONDS = 50


def _listener(channel: socket.socket, pid: int) -> int:
    """Takes the descriptor from the launcher, and lets that go on."""
    message, descriptors, _, _ = socket.recv_fds(channel, 1024, 1)
    if not descriptors:
        raise Unavailable(f"the kernel refuses a seccomp listener ({message.decode() or 'no answer'})")
    try:
        open(f"/proc/{pid}/mem", "r+b").close()
    except OSError as error:
        os.close(descriptors[0])
        raise Unavailable(f"a process may not read its child's memory ({error.strerror})") from None
    channel.sendall(b"1")
    return descriptors[0]


def run(command: Sequence[str], scratch: Path, shared: Path, stdout: int | None) -> int:
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        raise Unavailable(f"that takes Linux 5.9, and this is {release}")
    root = scratch / "files"
    root.mkdir()
    ours, theirs = socket.socketpair()
    launch = [sys.executable, "-m", f"{__package__}.launcher", str(theirs.fileno()), *command]
    with ours, theirs, processes.started(launch, stdout, [theirs.fileno()]) as process:
        theirs.close()
        listener = _listener(ours, process.pid)
        try:
            seccomp.hurry(listener)
            supervisor = Supervisor(listener, Overlay(str(root)), str(shared))
            requests = select.poll()
            requests.register(listener, select.POLLIN)
            while process.poll() is None:
                for _, event in requests.poll(_POLL_MILLISECONDS):
                    if event & select.POLLIN:
                        supervisor.answer_one()
            return process.returncode
        finally:
            # First, or the program would go on with calls that fail.
            processes.end(process)
            os.close(listener)
