"""Notices when a script reads a data file that has been written to since its step was saved."""

import contextlib
import os
import sys
import time
from typing import Any

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches


class ChangedFiles:
    """It sees what Python opens, as NumPy and pandas do. A file that the script writes itself does not count."""

    def __init__(self, saved_at: float, patches: Patches) -> None:
        self._saved_at = saved_at
        self._started_at = time.time()
        self._is_on = False
        self.were_read = False
        patches.set(self, "_is_on", True)
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self._is_on or not isinstance(arguments[0], str | os.PathLike):
            return
        path = os.path.abspath(arguments[0])
        is_data = not path.endswith((".py", ".pyc", "keras.json")) and not path.startswith(("/proc", "/sys", "/dev"))
        with contextlib.suppress(OSError):
            if is_data and frames.owner_of(path) is frames.Owner.USER and os.path.isfile(path):
                self.were_read |= self._saved_at < os.path.getmtime(path) < self._started_at
