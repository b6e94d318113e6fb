"""Has Linux hand a process's system calls to another process; see seccomp_unotify(2). It needs no privilege."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import signal
import struct
from typing import Any

from eagerdbg._python.sandbox import syscalls
from eagerdbg._python.sandbox.syscalls import Action, Syscall

_libc = ctypes.CDLL(None, use_errno=True)

_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
_NEW_LISTENER = 8
#: Since Linux 5.19. Without it, a signal can break off a call that has been carried out already.
_WAIT_KILLABLE = 32
_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38

_LOAD = 0x20
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_GREATER = 0x25
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_FAIL_AS_MISSING = 0x00050000 | errno.ENOSYS

_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_IS_WAITING = 0x40082102
_ADD_FD = 0x40182103
_SET_FLAGS = 0x40082104
_SYNC_WAKE_UP = 1
_CONTINUE = 1
_REQUEST = struct.Struct("=QIIiIQ6q")
_PATH_MAX = 4096
#: These are C ints, so the upper half of their register means nothing.
_INTS = "fd", "new_fd", "flags", "mode"


def system_call(number: int, *arguments: Any) -> int:
    """Takes integers, bytes and ctypes buffers. Raises OSError if the call fails."""
    words = []
    for argument in arguments:
        if isinstance(argument, int):
            argument = ctypes.c_long(argument)
        words.append(argument)
    result = _libc.syscall(ctypes.c_long(number), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _filter(machine: str) -> list[tuple[int, int, int, int]]:
    """BPF instructions: the operation, how many to skip if true and if false, and the operand."""
    architecture = syscalls.MACHINES[machine][0]
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _FAIL_AS_MISSING),
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_GREATER, 0, 1, syscalls.LAST_KNOWN),
        (_RETURN, 0, 0, _FAIL_AS_MISSING),
    ]
    for number, syscall in syscalls.by_number(machine).items():
        program.append((_JUMP_IF_EQUAL, 0, 1, number))
        program.append((_RETURN, 0, 0, _FAIL_AS_MISSING if syscall.action is Action.MISSING else _NOTIFY))
    program.append((_RETURN, 0, 0, _ALLOW))
    return program


def install() -> int:
    """From now on, the listed calls of this thread and its children wait for an answer on the descriptor given."""
    machine = os.uname().machine
    if machine not in syscalls.MACHINES:
        raise OSError(errno.ENOSYS, f"the system calls of {machine} are not known")
    program = _filter(machine)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    unused = [ctypes.c_ulong(0)] * 3
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), *unused)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), *unused)
    try:
        return system_call(_SECCOMP[machine], _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, header)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return system_call(_SECCOMP[machine], _SET_MODE_FILTER, _NEW_LISTENER, header)


def hurry(listener: int) -> None:
    """Lets the kernel switch straight between a caller and its supervisor, which it can since Linux 6.6."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


class Request:
    """One system call, whose thread waits for the answer. Its methods raise OSError once that thread is gone."""

    def __init__(self, listener: int, known: dict[int, Syscall]) -> None:
        self._listener = listener
        received = bytearray(_REQUEST.size)
        fcntl.ioctl(listener, _RECEIVE, received)
        self._id, self.thread, _, self.number, _, _, *values = _REQUEST.unpack(received)
        self.syscall = known[self.number]
        self.arguments: dict[str, int] = dict(zip(self.syscall.arguments.split(), values, strict=False))
        for name in _INTS:
            if name in self.arguments:
                self.arguments[name] = ctypes.c_int(self.arguments[name]).value
        self.flags = self.arguments.get("flags", self.syscall.flags)

    def is_waiting(self) -> bool:
        try:
            fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("=Q", self._id))
        except OSError:
            return False
        return True

    def read(self, argument: str, size: int) -> bytes:
        """The bytes that an argument points to."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self.arguments[argument])
        finally:
            os.close(memory)

    def text(self, argument: str) -> str:
        """The string that an argument points to. Empty if there is none."""
        if not self.arguments.get(argument):
            return ""
        return os.fsdecode(self.read(argument, _PATH_MAX).partition(b"\0")[0])

    @functools.cached_property
    def path(self) -> str:
        return self.text("path")

    def write(self, argument: str, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            if self.is_waiting():  # Or else the number may be another thread's by now.
                os.pwrite(memory.fileno(), data, self.arguments[argument])

    def umask(self) -> int:
        with open(f"/proc/{self.thread}/status", "rb") as status:
            return int(status.read().partition(b"\nUmask:")[2].split()[0], 8)

    def give_file(self, fd: int, close_on_exec: int) -> int:
        """Copies a descriptor into the process, and gives its number there."""
        message = bytearray(struct.pack("=QIIII", self._id, 0, fd, 0, close_on_exec))
        return fcntl.ioctl(self._listener, _ADD_FD, message)

    def answer(self, result: int | None, error: int = 0) -> None:
        """With a result of None, the kernel carries the call out as it was made."""
        flags = _CONTINUE if result is None else 0
        fcntl.ioctl(self._listener, _SEND, struct.pack("=QqiI", self._id, result or 0, -error, flags))
