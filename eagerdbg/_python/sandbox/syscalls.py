"""Lists the system calls of Linux that name a file or an address, with their numbers and arguments."""

import enum
import os
from dataclasses import dataclass

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
#: By machine: the number by which seccomp knows it, and the bytes of a `struct stat`.
MACHINES = {"x86_64": (0xC000003E, 144), "aarch64": (0xC00000B7, 128)}
#: What a later kernel has added is unknown here, so a program is told that this kernel lacks it.
LAST_KNOWN = 452


class Action(enum.Enum):
    OPEN = enum.auto()
    #: Gives facts about a file, and changes nothing.
    LOOK = enum.auto()
    READ_LINK = enum.auto()
    READ_ATTRIBUTE = enum.auto()
    MAKE_FOLDER = enum.auto()
    MAKE_SYMLINK = enum.auto()
    MAKE_HARD_LINK = enum.auto()
    MAKE_SPECIAL_FILE = enum.auto()
    REMOVE = enum.auto()
    RENAME = enum.auto()
    TRUNCATE = enum.auto()
    #: Changes a file's permissions or times.
    SET_METADATA = enum.auto()
    #: Changes a file's owner or extended attributes.
    SET_ATTRIBUTE = enum.auto()
    CHANGE_FOLDER = enum.auto()
    GET_FOLDER = enum.auto()
    EXECUTE = enum.auto()
    BIND = enum.auto()
    CONNECT = enum.auto()
    #: Would get around the others. The program is told that the kernel lacks it.
    MISSING = enum.auto()


@dataclass(frozen=True)
class Syscall:
    name: str
    x86_64: int
    aarch64: int | None
    action: Action
    #: The names of its arguments, in order. `fd` is the folder that `path` starts from, or else the file itself.
    arguments: str = ""
    #: The flags that it stands for, if it takes none.
    flags: int = 0
    #: The size of the structure at `result` or `times`. None for a `struct stat`, whose size depends on the machine.
    struct_bytes: int | None = None


_ALL = (
    Syscall("open", 2, None, Action.OPEN, "path flags mode"),
    Syscall("creat", 85, None, Action.OPEN, "path mode", os.O_CREAT | os.O_WRONLY | os.O_TRUNC),
    Syscall("openat", 257, 56, Action.OPEN, "fd path flags mode"),
    Syscall("stat", 4, None, Action.LOOK, "path result"),
    Syscall("lstat", 6, None, Action.LOOK, "path result", AT_SYMLINK_NOFOLLOW),
    Syscall("newfstatat", 262, 79, Action.LOOK, "fd path result flags"),
    Syscall("statx", 332, 291, Action.LOOK, "fd path flags mask result", struct_bytes=256),
    Syscall("statfs", 137, 43, Action.LOOK, "path result", struct_bytes=120),
    Syscall("access", 21, None, Action.LOOK, "path mode"),
    Syscall("faccessat", 269, 48, Action.LOOK, "fd path mode"),
    Syscall("faccessat2", 439, 439, Action.LOOK, "fd path mode flags"),
    Syscall("readlink", 89, None, Action.READ_LINK, "path result size"),
    Syscall("readlinkat", 267, 78, Action.READ_LINK, "fd path result size"),
    Syscall("getxattr", 191, 8, Action.READ_ATTRIBUTE, "path"),
    Syscall("lgetxattr", 192, 9, Action.READ_ATTRIBUTE, "path", AT_SYMLINK_NOFOLLOW),
    Syscall("listxattr", 194, 11, Action.READ_ATTRIBUTE, "path"),
    Syscall("llistxattr", 195, 12, Action.READ_ATTRIBUTE, "path", AT_SYMLINK_NOFOLLOW),
    Syscall("mkdir", 83, None, Action.MAKE_FOLDER, "path mode"),
    Syscall("mkdirat", 258, 34, Action.MAKE_FOLDER, "fd path mode"),
    Syscall("symlink", 88, None, Action.MAKE_SYMLINK, "target path"),
    Syscall("symlinkat", 266, 36, Action.MAKE_SYMLINK, "target fd path"),
    Syscall("link", 86, None, Action.MAKE_HARD_LINK, "path new_path"),
    Syscall("linkat", 265, 37, Action.MAKE_HARD_LINK, "fd path new_fd new_path flags"),
    Syscall("mknod", 133, None, Action.MAKE_SPECIAL_FILE, "path"),
    Syscall("mknodat", 259, 33, Action.MAKE_SPECIAL_FILE, "fd path"),
    Syscall("unlink", 87, None, Action.REMOVE, "path"),
    Syscall("rmdir", 84, None, Action.REMOVE, "path", AT_REMOVEDIR),
    Syscall("unlinkat", 263, 35, Action.REMOVE, "fd path flags"),
    Syscall("rename", 82, None, Action.RENAME, "path new_path"),
    Syscall("renameat", 264, 38, Action.RENAME, "fd path new_fd new_path"),
    Syscall("renameat2", 316, 276, Action.RENAME, "fd path new_fd new_path flags"),
    Syscall("truncate", 76, 45, Action.TRUNCATE, "path size"),
    Syscall("chmod", 90, None, Action.SET_METADATA, "path mode"),
    Syscall("fchmod", 91, 52, Action.SET_METADATA, "fd mode"),
    Syscall("fchmodat", 268, 53, Action.SET_METADATA, "fd path mode"),
    Syscall("fchmodat2", 452, 452, Action.SET_METADATA, "fd path mode flags"),
    Syscall("utime", 132, None, Action.SET_METADATA, "path times", struct_bytes=16),
    Syscall("utimes", 235, None, Action.SET_METADATA, "path times", struct_bytes=32),
    Syscall("futimesat", 261, None, Action.SET_METADATA, "fd path times", struct_bytes=32),
    Syscall("utimensat", 280, 88, Action.SET_METADATA, "fd path times flags", struct_bytes=32),
    Syscall("chown", 92, None, Action.SET_ATTRIBUTE, "path"),
    Syscall("fchown", 93, 55, Action.SET_ATTRIBUTE, "fd"),
    Syscall("lchown", 94, None, Action.SET_ATTRIBUTE, "path", AT_SYMLINK_NOFOLLOW),
    Syscall("fchownat", 260, 54, Action.SET_ATTRIBUTE, "fd path owner group flags"),
    Syscall("setxattr", 188, 5, Action.SET_ATTRIBUTE, "path"),
    Syscall("lsetxattr", 189, 6, Action.SET_ATTRIBUTE, "path", AT_SYMLINK_NOFOLLOW),
    Syscall("fsetxattr", 190, 7, Action.SET_ATTRIBUTE, "fd"),
    Syscall("removexattr", 197, 14, Action.SET_ATTRIBUTE, "path"),
    Syscall("lremovexattr", 198, 15, Action.SET_ATTRIBUTE, "path", AT_SYMLINK_NOFOLLOW),
    Syscall("fremovexattr", 199, 16, Action.SET_ATTRIBUTE, "fd"),
    Syscall("chdir", 80, 49, Action.CHANGE_FOLDER, "path"),
    Syscall("getcwd", 79, 17, Action.GET_FOLDER, "result size"),
    Syscall("execve", 59, 221, Action.EXECUTE, "path"),
    Syscall("execveat", 322, 281, Action.EXECUTE, "fd path"),
    Syscall("bind", 49, 200, Action.BIND, "fd address size"),
    Syscall("connect", 42, 203, Action.CONNECT, "fd address size"),
    Syscall("pivot_root", 155, 41, Action.MISSING),
    Syscall("chroot", 161, 51, Action.MISSING),
    Syscall("acct", 163, 89, Action.MISSING),
    Syscall("mount", 165, 40, Action.MISSING),
    Syscall("umount2", 166, 39, Action.MISSING),
    Syscall("swapon", 167, 224, Action.MISSING),
    Syscall("open_by_handle_at", 304, 265, Action.MISSING),
    Syscall("io_uring_setup", 425, 425, Action.MISSING),
    Syscall("move_mount", 429, 429, Action.MISSING),
    Syscall("openat2", 437, 437, Action.MISSING),
    Syscall("mount_setattr", 442, 442, Action.MISSING),
)


def by_number(machine: str) -> dict[int, Syscall]:
    """The calls that one of `MACHINES` has."""
    calls = {}
    for syscall in _ALL:
        number = getattr(syscall, machine)
        if number is not None:
            calls[number] = syscall
    return calls
