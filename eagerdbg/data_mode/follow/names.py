"""Finds the wanted file among the names that pipelines have, and says what there is if it is none of them."""

import difflib
import enum
import os
import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg.errors import UsageError
from eagerdbg.trace.wanted import Wanted

_MAX_KNOWN = 50_000
_MAX_LISTED = 5
_LIKE_A_FILE = re.compile(rb"[^\n\0]{0,500}(\.\w{1,9}|/[^\s/]+)")


class Effort(enum.IntEnum):
    """Each is tried only if those before it have found nothing, so that `1.png` is not taken for `11.png`."""

    WHOLE_NAMES = enum.auto()
    ENDS_OF_NAMES = enum.auto()
    #: Also runs generators, and the functions that compute the names of files.
    COMPUTED_NAMES = enum.auto()
    #: Takes `005` for `005.png`, as a table often has ids from which a function makes the names.
    STEMS = enum.auto()


def _listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


class Names:
    def __init__(self, wanted: Wanted) -> None:
        self.wanted = wanted
        self.effort = Effort.WHOLE_NAMES
        #: Sentences on why something that was looked at is not the wanted element.
        self.misses: dict[str, None] = {}
        self._file = os.fsencode(os.path.normpath(wanted.file or "."))
        self._real = os.path.realpath(self._file)
        self._last_part = os.path.basename(self._file)
        self._matched: dict[bytes, str] = {}
        self._known: dict[bytes, None] = {}

    def _fits(self, name: bytes) -> bool:
        if self.effort is Effort.STEMS:
            return name == os.path.splitext(self._last_part)[0]
        if not name.endswith(self._last_part) or b"\0" in name:
            return False
        plain = os.path.normpath(name)
        if (b"/" + plain).endswith(b"/" + self._file) or os.path.realpath(name) == self._real:
            return True
        # A function may put the folder in front of a name.
        return self.effort > Effort.WHOLE_NAMES and (plain.endswith(self._file) or self._file.endswith(b"/" + plain))

    def positions_in(self, names: Sequence[bytes]) -> list[int]:
        """Those that name the wanted file. Raises UsageError once several files have fitted."""
        if self.wanted.file is None:
            return []
        if len(self._known) < _MAX_KNOWN:
            self._known.update(dict.fromkeys(filter(_LIKE_A_FILE.fullmatch, names[:_MAX_KNOWN])))
        found = [at for at, name in enumerate(names) if self._fits(name)]
        # A path that is given in full is not the end of a longer one.
        found = [at for at in found if os.path.realpath(names[at]) == self._real] or found
        for at in found:
            if not any(os.path.normpath(names[at]).endswith(b"/" + os.fsencode(n)) for n in self._matched.values()):
                self._matched.setdefault(os.path.realpath(names[at]), os.fsdecode(names[at]))
        if len(self._matched) > 1 and self._real in self._matched:
            return [at for at in found if os.path.realpath(names[at]) == self._real]
        if len(self._matched) > 1:
            fitting = sorted(self._matched.values())
            raise UsageError(f"{self.wanted.file} matches {len(fitting):,} files: {_listed(fitting)}; give more of it")
        return found

    def rows_in(self, columns: Tensors) -> dict[int, str]:
        """The rows of some arrays that name the wanted file, each with that name."""
        found: dict[int, str] = {}
        for column in columns:
            if column.dtype == tf.string and column.shape.num_elements():
                table = np.asarray(column.numpy(), object).reshape(len(column), -1)
                names = table.reshape(-1).tolist()
                for at in self.positions_in(names):
                    found.setdefault(at // table.shape[1], os.fsdecode(names[at]))
        return dict(sorted(found.items()))

    def _nearest(self) -> list[str]:
        parts = self._file.count(b"/") + 1
        by_end: dict[str, str] = {}
        for name in self._known:
            by_end.setdefault(os.fsdecode(b"/".join(name.split(b"/")[-parts:])), os.fsdecode(name))
        near = difflib.get_close_matches(os.fsdecode(self._file), by_end, 3)
        return [by_end[end] for end in near or list(by_end)[:3]]

    def why_none(self) -> str:
        """For when no pipeline has the wanted element."""
        reasons = list(self.misses)[:_MAX_LISTED]
        if self.wanted.file is not None and not self._matched:
            nearest = self._nearest()
            no_names = "no stage names a file, so try row:N"
            reasons.insert(0, f"the nearest names are {', '.join(nearest)}" if nearest else no_names)
        return "; ".join([f"nothing matches {self.wanted}", *reasons])
