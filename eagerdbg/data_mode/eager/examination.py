"""Tells the recordings what only a look at a pipeline's values can show, when it gives its first element."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from eagerdbg._python import muting
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager import equal_rows, paired_augmentation
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.op_callbacks import stream
from eagerdbg.trace.events import Event

if TYPE_CHECKING:
    from eagerdbg.data_mode.eager.debug_dataset import DebugDataset


@dataclass
class _Examined:
    """For each stage: what was found, and who has heard of it."""

    found: weakref.WeakKeyDictionary[DebugDataset, Event | None] = field(default_factory=weakref.WeakKeyDictionary)
    told: weakref.WeakKeyDictionary[stream.Listener, set[int]] = field(default_factory=weakref.WeakKeyDictionary)

    def tell(self, debug: DebugDataset, examine: Callable[[DebugDataset], Event | None]) -> None:
        if debug not in self.found:
            self.found[debug] = None
            with unseen():
                self.found[debug] = examine(debug)
        if (event := self.found[debug]) is None:
            return
        for listener in stream.listeners:
            told = self.told.setdefault(listener, set())
            if debug.label.id not in told:
                told.add(debug.label.id)
                listener.on_event(event)


_rows = _Examined()
_pairs = _Examined()


def _numbered(root: DebugDataset) -> Event | None:
    columns = root.stage.arrays if root.stage else []
    return equal_rows.numbered(root.label.id, columns) if columns else None


@stream.shielded
def first_element(last: DebugDataset, element: Tensors) -> None:
    if last.label.inner or muting.is_muted() or pause.state.aside:
        return
    for debug in last.walk():
        if not debug.inputs:
            _rows.tell(debug, _numbered)
    _pairs.tell(last, lambda debug: paired_augmentation.tried(debug, element))
