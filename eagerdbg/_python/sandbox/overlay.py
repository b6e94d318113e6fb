"""Keeps a program's changes to the file system in a folder apart, and says where each path's content now is.

Paths are absolute and have no symbolic links among their folders, as `Overlay.resolve` gives them.
"""

import errno
import os
import shutil
import stat
from dataclasses import dataclass

#: A file is copied when it is opened to be changed in part. Beyond this much in all, it is taken for the data set.
MAX_COPIED_BYTES = 1 << 30
_MAX_LINKS = 40


class Stopped(Exception):
    """The program does something that cannot be kept from the user's files. The message says what."""


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


@dataclass
class _Entry:
    """A file or folder that is in the overlay's own tree."""

    #: The user's file for which it is an empty placeholder, or the user's folder that has its other entries.
    original: str | None
    #: None for a file. A name that was removed has None.
    children: "dict[str, _Entry | None] | None" = None


@dataclass(frozen=True)
class Resolved:
    #: As the program sees it.
    path: str
    #: Where its content is. Nothing is there if the program sees nothing.
    location: str
    #: Whether the kernel, given what the program said, would arrive at that same content.
    is_direct: bool


class Overlay:
    def __init__(self, root: str) -> None:
        """`root` is an empty folder, below which the changed files get their whole paths. Its parent is not listed."""
        self._root = root
        self._top = _Entry("", {})
        self._copied_bytes = 0
        #: Folders that were found to be where the kernel has them, since the last change.
        self._direct_folders: set[str] = set()

    @property
    def is_empty(self) -> bool:
        return not self._top.children

    def holds(self, location: str) -> bool:
        return is_below(location, self._root)

    def seen_as(self, location: str) -> str:
        """The program's name for a path that the kernel reports."""
        if self.holds(location):
            return location.removeprefix(self._root) or "/"
        return location

    def _find(self, path: str) -> tuple[str, _Entry | None]:
        """The location of a path's content, and its entry if it has one."""
        entry = self._top
        names = path.rstrip("/").split("/")
        for depth, name in enumerate(names[1:], 1):
            children = entry.children or {}
            if name not in children and entry.original is not None:
                return "/".join([entry.original, *names[depth:]]), None
            child = children.get(name)
            if child is None:
                return self._root + path, None
            entry = child
        if entry.children is None and entry.original is not None:
            return entry.original, entry
        return self._root + path.rstrip("/"), entry

    def _link_target(self, path: str, location: str, thread: int, is_last: bool) -> str | None:
        """Where a symbolic link leads. None for any other file, and for a link that only the kernel can follow."""
        if path in ("/proc/self", "/proc/thread-self"):
            return str(thread)
        try:
            target = os.readlink(location)
        except OSError as failure:
            if is_last or failure.errno == errno.EINVAL:
                return None
            raise
        if not path.startswith("/proc/"):
            return target
        is_output = path.endswith(("/fd/1", "/fd/2"))
        if is_output or not target.startswith("/") or not os.path.exists(target):
            return None
        return self.seen_as(target)

    def resolve(self, given: str, follow: bool, thread: int) -> Resolved:
        """Follows the links in an absolute path, as the kernel would if the changes were real.

        `follow` says whether that goes for the last name too. `thread` is whom /proc/self stands for.
        """
        is_direct = not self.holds(given)
        path, _, last = given.rpartition("/")
        waiting = [last]
        if path not in self._direct_folders:
            path = ""
            waiting = self.seen_as(given).split("/")[::-1]
        links = 0
        while waiting:
            name = waiting.pop()
            if name in ("", "."):
                continue
            if name == "..":
                path = path.rpartition("/")[0]
                continue
            candidate = f"{path}/{name}"
            location, entry = self._find(candidate)
            if location != candidate and (entry is None or entry.original != candidate):
                is_direct = False
            target = None
            if follow or waiting:
                target = self._link_target(candidate, location, thread, is_last=not any(waiting))
            if target is None:
                path = candidate
                if is_direct and any(waiting):
                    self._direct_folders.add(path)
                continue
            links += 1
            if links > _MAX_LINKS:
                raise error(errno.ELOOP)
            if candidate.startswith("/proc/") and target.startswith("/"):
                is_direct = is_direct and not self.holds(os.readlink(location))
            if target.startswith("/"):
                path = ""
            waiting += target.split("/")[::-1]
        return self._resolved(path or "/", is_direct)

    def _resolved(self, path: str, is_direct: bool) -> Resolved:
        location = self._find(path)[0]
        if location != path and not self.holds(location) and _is_folder(location):
            # It lies in a folder that was renamed, and a descriptor of the original would have the old name.
            self._adopt(path)
            location = self._root + path
        return Resolved(path, location, is_direct and location == path)

    def _adopt(self, path: str) -> _Entry:
        """Gives an existing path an entry. No content is copied."""
        location, entry = self._find(path)
        if entry is not None:
            return entry
        mode = os.lstat(location).st_mode
        siblings = self._children(os.path.dirname(path))
        own = self._root + path
        if stat.S_ISDIR(mode):
            os.mkdir(own, stat.S_IMODE(mode) | stat.S_IRWXU)
            entry = _Entry(location, {})
        elif stat.S_ISLNK(mode):
            os.symlink(os.readlink(location), own)
            entry = _Entry(location)
        else:
            _make_placeholder(own)
            entry = _Entry(location)
        siblings[os.path.basename(path)] = entry
        return entry

    def _children(self, folder: str) -> dict[str, _Entry | None]:
        children = self._adopt(folder).children
        if children is None:
            raise error(errno.ENOTDIR)
        return children

    def _prepare_name(self, path: str) -> None:
        """Makes the folder of a name that is about to come or go, if the program may write there."""
        folder = os.path.dirname(path)
        self._children(folder)
        original = self._adopt(folder).original
        if original is not None and not os.access(original or "/", os.W_OK):
            raise error(errno.EACCES)

    def _set(self, path: str, entry: _Entry | None) -> None:
        self._direct_folders.clear()
        self._children(os.path.dirname(path))[os.path.basename(path)] = entry

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._find(path)[0])

    def _new(self, path: str) -> str:
        if self.exists(path):
            raise error(errno.EEXIST)
        self._prepare_name(path)
        return self._root + path

    def fill(self, path: str) -> None:
        """Lets a folder of the overlay list all that the program should see in it. Does nothing for a file."""
        entry = self._find(path)[1]
        if entry is None or entry.children is None or entry.original is None:
            return
        for name in os.listdir(entry.original or "/"):
            if name not in entry.children and os.path.join(path, name) != os.path.dirname(self._root):
                try:
                    self._adopt(os.path.join(path, name))
                except FileNotFoundError:  # Another program has just removed it.
                    continue

    def own_folder(self, path: str) -> str:
        self._children(path)
        return self._root + path

    def create_file(self, path: str, flags: int, mode: int) -> int:
        """Gives a descriptor of the new file."""
        fd = os.open(self._new(path), flags, mode)
        self._set(path, _Entry(None))
        return fd

    def own_file(self, path: str, keep_content: bool) -> str:
        """The location of an existing file, where it may be changed."""
        location = self._find(path)[0]
        if self.holds(location):
            return location
        status = os.stat(location)
        if stat.S_ISDIR(status.st_mode):
            raise error(errno.EISDIR)
        if not stat.S_ISREG(status.st_mode):
            raise error(errno.EINVAL)
        if not os.access(location, os.W_OK):
            raise error(errno.EACCES)
        entry = self._adopt(path)
        own = self._root + path
        if keep_content:
            self._copied_bytes += status.st_size
            if self._copied_bytes > MAX_COPIED_BYTES:
                raise Stopped(
                    f"it opens {path} for writing, and no more than {MAX_COPIED_BYTES >> 30} GiB is copied for that"
                )
            shutil.copyfile(location, own)
        os.chmod(own, stat.S_IMODE(status.st_mode) | stat.S_IRUSR | stat.S_IWUSR)
        os.utime(own, ns=(status.st_atime_ns, status.st_mtime_ns))
        entry.original = None
        return own

    def make_folder(self, path: str, mode: int) -> None:
        os.mkdir(self._new(path), mode)
        self._set(path, _Entry(None, {}))

    def make_symlink(self, target: str, path: str) -> None:
        os.symlink(target, self._new(path))
        self._set(path, _Entry(None))

    def make_hard_link(self, old: str, new: str) -> None:
        """A link to a file of the user's shows that file, until it is written to."""
        entry = self._adopt(old)
        if entry.children is not None:
            raise error(errno.EPERM)
        if entry.original is None:
            os.link(self._root + old, self._new(new), follow_symlinks=False)
        else:
            _make_placeholder(self._new(new))
        self._set(new, _Entry(entry.original))

    def remove(self, path: str, is_folder: bool) -> None:
        self._adopt(path)
        self._prepare_name(path)
        if is_folder:
            self.fill(path)
            os.rmdir(self._root + path)
        else:
            os.unlink(self._root + path)
        self._set(path, None)

    def rename(self, old: str, new: str) -> None:
        entry = self._adopt(old)
        self._prepare_name(old)
        self._prepare_name(new)
        if self.exists(new):
            self._adopt(new)
            self.fill(new)
        os.rename(self._root + old, self._root + new)
        if not os.path.lexists(self._root + old):  # Two names of one file both stay.
            self._set(old, None)
            self._set(new, entry)


def _is_folder(location: str) -> bool:
    return os.path.isdir(location) and not os.path.islink(location)


def _make_placeholder(location: str) -> None:
    os.close(os.open(location, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
