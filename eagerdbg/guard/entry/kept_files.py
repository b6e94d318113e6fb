"""Keeps a resumed program from destroying the files that its first run wrote.

While it catches up, it saves no model and no checkpoint, and what else it writes there is put back. A log that it holds
open goes on at the end. From then on, a file of the first run's is copied before it is overwritten.
"""

import contextlib
import functools
import gc
import glob
import io
import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import tensorflow as tf

from eagerdbg._python import frames, imports, notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf.keras import inputs as keras_inputs
from eagerdbg._tf.ops import step_hooks
from eagerdbg.errors import TraceError
from eagerdbg.trace import history, resume_point, status
from eagerdbg.views import summary

__tracebackhide__ = True

FOLDER = "overwritten"
#: A program may write for so long after its guard's last word.
_SECONDS_AFTER = 60.0


class KeptFiles:
    def __init__(self, run: Path, new_run: Callable[[], Path | None], patches: Patches) -> None:
        self._new_run = new_run
        self._began = 0.0
        self._ended = (run / resume_point.FILE).stat().st_mtime + _SECONDS_AFTER
        with contextlib.suppress(TraceError):
            first = status.read(history.folder_of(run) or run)
            self._began, self._ended = first.started - 1, first.updated + _SECONDS_AFTER
        self._ended = min(self._ended, time.time())
        self._copies: dict[str, Path] = {}
        self._numbers = itertools.count(1)
        self._to_put_back: set[str] = set()
        self._is_training = self._has_arrived = self._is_on = False
        patches.set(self, "_is_on", True)
        patches.on_undo(self.put_back, has_ended=True)
        sys.addaudithook(self._audit)
        patches.wrap(tf.io.gfile.GFile, "__init__", self._open_gfile)
        patches.wrap(tf.train.CheckpointManager, "save", self._save_by_manager)
        patches.wrap(tf.train.Checkpoint, "save", self._save_checkpoint)
        patches.wrap(tf.train.Checkpoint, "write", self._write_checkpoint)
        step_hooks.around_checkpoints(patches, self._write_files)
        for module in keras_inputs.MODULES:
            imports.when_imported(module, functools.partial(self._wrap_keras, module, patches), patches)

    @property
    def _is_catching_up(self) -> bool:
        return self._is_training and not self._has_arrived

    def training_begins(self) -> None:
        """What the program has written and closed by now, such as its data, stays."""
        self._is_training = True

    def _keep(self, name: Any) -> None:
        path = os.path.realpath(os.fsdecode(name))
        run = self._new_run()
        if path not in self._copies:
            is_users = frames.owner_of(path) is frames.Owner.USER and os.path.isfile(path)
            is_users &= run is not None and not Path(path).is_relative_to(run.parent.resolve())
            if run is None or not is_users or not self._began <= os.path.getmtime(path) <= self._ended:
                return
            copy = (
                run.with_name(f"{FOLDER}-{run.name.partition('-')[2]}")
                / f"{next(self._numbers)}-{os.path.basename(path)}"
            )
            self._copies[path] = copy
            copy.parent.mkdir(exist_ok=True)
            shutil.copy2(path, copy)
            if self._has_arrived:
                notices.notice(f"the first run's {summary.short_path(path)} is kept as {summary.short_path(str(copy))}")
        if self._is_catching_up:
            self._to_put_back.add(path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on or event not in ("open", "os.rename", "os.remove"):
            return
        name = arguments[event == "os.rename"]
        is_change = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
        only_appends = event == "open" and arguments[2] & os.O_APPEND and self._has_arrived
        if is_change and not only_appends and not isinstance(name, int):
            self._keep(name)

    def _open_gfile(self, original: Callable[..., None], file: Any, name: Any, mode: str = "r") -> None:
        if "w" in mode or ("a" in mode and not self._has_arrived):
            self._keep(name)
        original(file, name, mode)

    def _wrap_keras(self, module: str, patches: Patches) -> None:
        def save(original: Callable[..., Any], model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_catching_up:
                return None
            self._keep(filepath)
            return original(model, filepath, *args, **kwargs)

        for method in "save", "save_weights":
            patches.wrap(sys.modules[module].Model, method, save)

    def _save_by_manager(self, original: Callable[..., Any], manager: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_catching_up:
            return original(manager, *args, **kwargs)
        manager.checkpoint.save_counter.assign_add(1)  # So the later ones get the numbers that they would have had.
        return manager.latest_checkpoint

    def _save_checkpoint(
        self, original: Callable[..., Any], checkpoint: Any, file_prefix: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._is_catching_up:
            return original(checkpoint, file_prefix, *args, **kwargs)
        return f"{os.fspath(file_prefix)}-{int(checkpoint.save_counter.assign_add(1))}"

    def _write_checkpoint(
        self, original: Callable[..., Any], checkpoint: Any, file_prefix: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return os.fspath(file_prefix) if self._is_catching_up else original(checkpoint, file_prefix, *args, **kwargs)

    def _write_files(self, save: Callable[..., Any], saver: Any, file_prefix: Any, *args: Any, **kwargs: Any) -> Any:
        for name in glob.glob(glob.escape(file_prefix) + ".*") if isinstance(file_prefix, str) else ():
            self._keep(name)
        return save(saver, file_prefix, *args, **kwargs)

    def put_back(self, has_ended: bool = False) -> None:
        """At the step at which training goes on. If the program has ended before that, all that it wrote goes back."""
        if self._has_arrived:
            return
        self._has_arrived = True
        held = [file for file in psutil.Process().open_files() if file.path in self._copies]
        for file in (each for each in gc.get_objects() if held and type(each) in (io.TextIOWrapper, io.BufferedWriter)):
            with contextlib.suppress(OSError, ValueError):
                file.flush()
        for path in set(self._copies) if has_ended else self._to_put_back | {file.path for file in held}:
            copy = self._copies[path]
            shutil.copy2(copy, path)
            del self._copies[path]
            copy.unlink()
            with contextlib.suppress(OSError):
                copy.parent.rmdir()
        for open_file in held:
            os.lseek(open_file.fd, 0, os.SEEK_END)
