"""A folder behind a URL, reached through fsspec."""

import concurrent.futures
import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eagerdbg.errors import EagerdbgError, MissingExtraError, TraceError, UsageError

# One letter is a drive on Windows.
_SCHEME = re.compile(r"([A-Za-z][\w+.:-]+):(//?)")


class _SameThread(concurrent.futures.ThreadPoolExecutor):
    """Thread pools take no work once Python is exiting, and asyncio looks up host names in one."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "concurrent.futures.Future[Any]":
        future = concurrent.futures.Future[Any]()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def _check_driver(url: str, scheme: str) -> None:
    import fsspec

    try:
        fsspec.get_filesystem_class(scheme)
    except ValueError:
        raise UsageError(
            f"cannot use {url}: fsspec knows no {scheme}://; give a folder, or s3://, gs://, ..."
        ) from None
    except ImportError as error:
        raise MissingExtraError(f"cannot use {url}: fsspec's driver for {scheme}:// is missing. {error}") from None


def _local_path(url: str) -> Path:
    """fsspec would take a host for the start of a relative path."""
    from urllib import parse, request

    parts = parse.urlsplit(url)
    if parts.netloc.lower() not in ("", "localhost"):
        raise UsageError(f"{url} names the host {parts.netloc}; a folder on this machine is file:///a/b, or a path")
    return Path(request.url2pathname(parts.path))


@dataclass(frozen=True)
class RemoteFolder:
    """Its methods raise TraceError with the store's reason. Names are relative, with `/` between their parts."""

    url: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "RemoteFolder | Path":
        """The folder that a user's path or URL stands for. Nothing is contacted."""
        text = os.fspath(path)
        found = _SCHEME.match(text)
        if found is None or (found[2] == "/" and os.path.isdir(found[0])):
            return Path(text)
        if found[1].lower() == "file":
            return _local_path(text)
        if found[2] == "/":
            raise UsageError(f"{text} looks like a URL that lost a slash, as in a pathlib.Path; give it as a string")
        _check_driver(text, found[1])
        return cls(found[0] + text[found.end() :].rstrip("/"))

    def __truediv__(self, name: str) -> "RemoteFolder":
        return RemoteFolder(f"{self.url.removesuffix('/')}/{name}")

    @contextlib.contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            system, root = fsspec.url_to_fs(self.url)
            if system.async_impl and not threading.main_thread().is_alive():
                system.loop.set_default_executor(_SameThread())
            yield system, root.rstrip("/") + "/"
        except EagerdbgError:
            raise
        except Exception as error:  # Each driver has exceptions of its own.
            raise TraceError(f"{type(error).__name__}: {error}") from error

    def names(self, depth: int | None = None) -> list[str]:
        """Of the files, down to this depth."""
        with self._connected() as (system, root):
            system.invalidate_cache()
            found = system.find(root, maxdepth=depth)
            return [name.removeprefix(root) for name in found if name.startswith(root) and not name.endswith("/")]

    def modified(self, name: str) -> float:
        with self._connected() as (system, root):
            return system.modified(root + name).timestamp()

    def upload(self, name: str, folder: Path) -> None:
        with self._connected() as (system, root):
            system.put_file(str(folder / name), root + name)

    def download(self, name: str, folder: Path) -> None:
        with self._connected() as (system, root):
            if ".." in name.split("/") or not (folder / name).resolve().is_relative_to(folder.resolve()):
                raise TraceError(f"the stored name {name} leads out of its folder")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            system.get_file(root + name, str(folder / name))

    def remove(self, name: str) -> None:
        with self._connected() as (system, root):
            system.rm_file(root + name)
