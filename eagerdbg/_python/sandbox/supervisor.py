"""Answers the system calls of a program, so that it sees its changes to files and nobody else does.

The kernel carries out a call that only reads what the program has not changed. Any other is carried out here, on the
overlay. This guards against a program's ordinary work, and is no defence against one that wants to get out.
"""

import contextlib
import ctypes
import errno
import os
import socket
import stat
import struct
from collections.abc import Callable
from typing import Any

from eagerdbg._python.sandbox import seccomp, servers, syscalls
from eagerdbg._python.sandbox.overlay import Overlay, Resolved, Stopped, error, is_below
from eagerdbg._python.sandbox.seccomp import Request
from eagerdbg._python.sandbox.syscalls import Action

#: A call's result. None has the kernel carry it out.
Answer = int | None
_RENAME_NOREPLACE = 1
_DNS_PORT = 53
#: Services that look up names, take log lines or share a GPU. Any other might write a file for the program.
_SYSTEM_SOCKETS = "/run/nscd/", "/run/systemd/", "/var/lib/sss/", "/dev/log", "/run/nvidia", "/tmp/nvidia-mps/"


class Supervisor:
    def __init__(self, listener: int, overlay: Overlay, shared: str) -> None:
        """`shared` is the one folder that the program really writes to."""
        self._listener = listener
        self._overlay = overlay
        self._shared = shared
        self._bound_sockets: set[str] = set()
        machine = os.uname().machine
        self._syscalls = syscalls.by_number(machine)
        self._stat_bytes = syscalls.MACHINES[machine][1]
        self._handlers: dict[Action, Callable[[Request], Answer]] = {
            Action.OPEN: self._open,
            Action.LOOK: self._look,
            Action.READ_LINK: self._read_link,
            Action.READ_ATTRIBUTE: self._read_attribute,
            Action.MAKE_FOLDER: self._make_folder,
            Action.MAKE_SYMLINK: self._make_symlink,
            Action.MAKE_HARD_LINK: self._make_hard_link,
            Action.MAKE_SPECIAL_FILE: self._make_special_file,
            Action.REMOVE: self._remove,
            Action.RENAME: self._rename,
            Action.TRUNCATE: self._truncate,
            Action.SET_METADATA: self._set_metadata,
            Action.SET_ATTRIBUTE: self._set_attribute,
            Action.CHANGE_FOLDER: self._change_folder,
            Action.GET_FOLDER: self._get_folder,
            Action.EXECUTE: self._execute,
            Action.BIND: self._bind,
            Action.CONNECT: self._connect,
        }

    def answer_one(self) -> None:
        """Raises Stopped, and leaves the call waiting, if it can be neither allowed nor redirected."""
        try:
            request = Request(self._listener, self._syscalls)
        except FileNotFoundError:  # Its thread has been interrupted.
            return
        failure = 0
        try:
            result = self._handlers[request.syscall.action](request)
        except _InShared:
            result = None
        except OSError as raised:
            result = 0
            failure = raised.errno or errno.EIO
        if failure in (errno.ENOSPC, errno.EDQUOT):
            raise Stopped("the temporary folder has no room for what it writes")
        with contextlib.suppress(FileNotFoundError):
            request.answer(result, failure)

    def _absolute(self, request: Request, text: str, fd_argument: str = "fd") -> str:
        """A path as the kernel would take it. With no text, that of the descriptor."""
        if text.startswith("/"):
            return text
        fd = request.arguments.get(fd_argument, syscalls.AT_FDCWD)
        link = "cwd" if fd == syscalls.AT_FDCWD else f"fd/{fd}"
        start = os.readlink(f"/proc/{request.thread}/{link}")
        return os.path.join(start, text) if text else start

    def _is_shared(self, path: str) -> bool:
        return path.startswith(self._shared) and is_below(os.path.normpath(path), self._shared)

    def _resolve(self, request: Request, follow: bool) -> Resolved:
        text = request.path
        if not text:
            raise error(errno.ENOENT)
        given = self._absolute(request, text)
        if self._is_shared(given):
            raise _InShared
        return self._overlay.resolve(given, follow, request.thread)

    def _resolve_both(self, request: Request, follow: bool) -> tuple[str, str]:
        old = self._absolute(request, request.path)
        new = self._absolute(request, request.text("new_path"), "new_fd")
        if not request.path or not request.text("new_path"):
            raise error(errno.ENOENT)
        if self._is_shared(old) and self._is_shared(new):
            raise _InShared
        if self._is_shared(old) or self._is_shared(new):
            raise error(errno.EXDEV)
        old = self._overlay.resolve(old, follow, request.thread).path
        new = self._overlay.resolve(new, False, request.thread).path
        return old, new

    def _follows(self, request: Request) -> bool:
        return not request.flags & syscalls.AT_SYMLINK_NOFOLLOW

    def _repeat(self, request: Request, location: str) -> int:
        """Makes the same call on another file, and gives the program its result."""
        arguments: dict[str, Any] = {**request.arguments, "path": os.fsencode(location)}
        size = request.syscall.struct_bytes or self._stat_bytes
        if "result" in arguments:
            arguments["result"] = ctypes.create_string_buffer(size)
        if arguments.get("times"):
            arguments["times"] = request.read("times", size)
        result = seccomp.system_call(request.number, *arguments.values())
        if "result" in arguments:
            request.write("result", arguments["result"].raw)
        return result

    def _open(self, request: Request) -> Answer:
        flags = request.flags
        if flags & os.O_PATH:  # The kernel hands over no such descriptor, and one for reading does the same.
            flags &= os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
        writes = bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC))
        if not writes and not flags & os.O_CREAT and self._overlay.is_empty:
            return None
        must_be_new = bool(flags & os.O_CREAT and flags & os.O_EXCL)
        found = self._resolve(request, follow=not must_be_new and not flags & os.O_NOFOLLOW)
        if is_below(found.path, "/proc") or is_below(found.path, "/sys"):
            return self._open_device(request, found)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return self._give(request, os.open(self._overlay.own_folder(found.path), flags, self._mode(request)))
        if flags & os.O_CREAT and (must_be_new or not os.path.lexists(found.location)):
            return self._give(request, self._overlay.create_file(found.path, flags, self._mode(request)))
        if found.is_direct and not writes:
            return None
        mode = os.lstat(found.location).st_mode
        if stat.S_ISCHR(mode) or stat.S_ISFIFO(mode):
            return self._open_device(request, found)
        location = found.location
        if stat.S_ISLNK(mode):
            raise error(errno.ELOOP)
        if writes:
            location = self._overlay.own_file(found.path, keep_content=not flags & os.O_TRUNC)
        else:
            self._overlay.fill(found.path)
        return self._give(request, os.open(location, flags & ~os.O_CREAT))

    def _open_device(self, request: Request, found: Resolved) -> Answer:
        """For what keeps no data: a device, a pipe, or a file of the kernel's."""
        if found.is_direct:
            return None
        # Opening a pipe can wait for the other end, which would wait for this process.
        fd = os.open(found.location, request.flags & ~(os.O_CREAT | os.O_PATH) | os.O_NONBLOCK)
        os.set_blocking(fd, not request.flags & os.O_NONBLOCK)
        return self._give(request, fd)

    def _mode(self, request: Request) -> int:
        return request.arguments["mode"] & 0o7777 & ~request.umask()

    def _give(self, request: Request, fd: int) -> int:
        try:
            return request.give_file(fd, request.flags & os.O_CLOEXEC)
        finally:
            os.close(fd)

    def _changed(self, request: Request, follow: bool) -> Resolved | None:
        """What a call that only reads is about, or None if the kernel would find the same."""
        if self._overlay.is_empty or not request.path:
            return None
        found = self._resolve(request, follow)
        return None if found.is_direct else found

    def _look(self, request: Request) -> Answer:
        found = self._changed(request, self._follows(request))
        if found is None:
            return None
        return self._repeat(request, found.location)

    def _read_link(self, request: Request) -> Answer:
        found = self._changed(request, follow=False)
        if found is None:
            return None
        target = os.fsencode(os.readlink(found.location))[: request.arguments["size"]]
        request.write("result", target)
        return len(target)

    def _read_attribute(self, request: Request) -> Answer:
        found = self._changed(request, self._follows(request))
        if found is None:
            return None
        os.lstat(found.location)
        raise error(errno.ENOTSUP)

    def _make_folder(self, request: Request) -> Answer:
        self._overlay.make_folder(self._resolve(request, follow=False).path, self._mode(request))
        return 0

    def _make_symlink(self, request: Request) -> Answer:
        self._overlay.make_symlink(request.text("target"), self._resolve(request, follow=False).path)
        return 0

    def _make_hard_link(self, request: Request) -> Answer:
        follow = bool(request.flags & syscalls.AT_SYMLINK_FOLLOW)
        self._overlay.make_hard_link(*self._resolve_both(request, follow))
        return 0

    def _make_special_file(self, request: Request) -> Answer:
        path = self._resolve(request, follow=False).path
        if self._overlay.exists(path):
            raise error(errno.EEXIST)
        if is_below(path, "/dev"):  # A GPU's driver tries this, and does without as for any user but root.
            raise error(errno.EPERM)
        raise Stopped(f"it makes the pipe or device {path}")

    def _remove(self, request: Request) -> Answer:
        is_folder = bool(request.flags & syscalls.AT_REMOVEDIR)
        self._overlay.remove(self._resolve(request, follow=False).path, is_folder)
        return 0

    def _rename(self, request: Request) -> Answer:
        old, new = self._resolve_both(request, follow=False)
        if request.flags & ~_RENAME_NOREPLACE:
            raise error(errno.EINVAL)
        if request.flags and self._overlay.exists(new):
            raise error(errno.EEXIST)
        self._overlay.rename(old, new)
        return 0

    def _truncate(self, request: Request) -> Answer:
        size = request.arguments["size"]
        path = self._resolve(request, follow=True).path
        os.truncate(self._overlay.own_file(path, keep_content=size > 0), size)
        return 0

    def _set_metadata(self, request: Request) -> Answer:
        """A file of the user's is not copied for this, so it keeps what it has."""
        if not request.path:
            opened = self._absolute(request, "")
            return None if self._overlay.holds(opened) or self._is_shared(opened) else 0
        location = self._resolve(request, self._follows(request)).location
        if self._overlay.holds(location):
            return self._repeat(request, location)
        os.lstat(location)
        return 0

    def _set_attribute(self, request: Request) -> Answer:
        if request.path:
            os.lstat(self._resolve(request, self._follows(request)).location)
        return 0

    def _change_folder(self, request: Request) -> Answer:
        found = self._changed(request, follow=True)
        if found is None:
            return None
        if not stat.S_ISDIR(os.stat(found.location).st_mode):
            raise error(errno.ENOTDIR)
        if self._overlay.seen_as(self._absolute(request, "")) == found.path:
            return 0
        reached = os.path.realpath(self._absolute(request, request.path))
        if os.path.isdir(reached) and self._overlay.seen_as(reached) == found.path:
            return None
        raise Stopped(f"a program that it starts changes into the new folder {found.path}")

    def _get_folder(self, request: Request) -> Answer:
        location = self._absolute(request, "")
        if not self._overlay.holds(location):
            return None
        path = os.fsencode(self._overlay.seen_as(location)) + b"\0"
        if len(path) > request.arguments["size"]:
            raise error(errno.ERANGE)
        request.write("result", path)
        return len(path)

    def _execute(self, request: Request) -> Answer:
        found = self._changed(request, follow=True)
        if found is None:
            return None
        os.stat(found.location)
        raise Stopped(f"it runs {found.path}, which it has written or moved")

    def _address(self, request: Request) -> tuple[int, bytes]:
        """The family of a socket's address, and the bytes after that."""
        address = request.read("address", max(2, request.arguments["size"] & 0xFF))
        return struct.unpack_from("=H", address)[0], address[2:]

    def _socket_file(self, request: Request, address: bytes) -> Resolved | None:
        """None for a Unix socket that has no file, or has it in the shared folder."""
        name = os.fsdecode(address.partition(b"\0")[0])
        if not name:
            return None
        given = self._absolute(request, name, fd_argument="")
        if self._is_shared(given):
            return None
        return self._overlay.resolve(given, True, request.thread)

    def _bind(self, request: Request) -> Answer:
        family, address = self._address(request)
        if family == socket.AF_UNIX and (found := self._socket_file(request, address)):
            raise Stopped(f"it makes the socket {found.path}")
        self._bound_sockets.add(self._absolute(request, ""))
        return None

    def _connect(self, request: Request) -> Answer:
        """What goes over a connection cannot be seen, so a read from an object store is stopped like a write."""
        family, address = self._address(request)
        if family == socket.AF_UNIX:
            found = self._socket_file(request, address)
            if found is None or found.path.startswith(_SYSTEM_SOCKETS):
                return None
            os.stat(found.location)
            raise Stopped(f"it connects to {found.path}, and a server could change files for it")
        if family not in (socket.AF_INET, socket.AF_INET6):
            return None
        port = int.from_bytes(address[:2])
        protocol = os.getxattr(f"/proc/{request.thread}/fd/{request.arguments['fd']}", "system.sockprotoname")
        if port == _DNS_PORT or protocol.startswith(b"UDP"):  # Looking up a name takes both.
            return None
        host = socket.inet_ntop(family, address[2:6] if family == socket.AF_INET else address[6:22])
        if servers.is_own(family, host, port, self._bound_sockets):  # As the GPUs of one process talk to each other.
            return None
        raise Stopped(f"it connects to {host}, port {port}, and a server or an object store could change files for it")


class _InShared(Exception):
    """The call is about the shared folder, so the kernel can carry it out."""
