"""Tells the TCP servers of a sandboxed program from all others."""

import contextlib
import socket
from collections.abc import Collection, Iterator

_LISTENING = "0A"


def _listeners(port: int) -> Iterator[str]:
    """Each as /proc shows a descriptor of it."""
    for table in "tcp", "tcp6":
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            for line in lines:
                fields = line.split()
                if fields[3] == _LISTENING and fields[1].endswith(f":{port:04X}"):
                    yield f"socket:[{fields[9]}]"


def _is_this_machine(family: int, host: str) -> bool:
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((host, 0))
        except OSError:
            return False
    return True


def is_own(family: int, host: str, port: int, own_sockets: Collection[str]) -> bool:
    """Whether only sockets that the program has bound listen at an address."""
    listeners = set(_listeners(port))
    return bool(listeners) and listeners.issubset(own_sockets) and _is_this_machine(family, host)
