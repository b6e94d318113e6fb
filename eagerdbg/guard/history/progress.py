"""Counts how far a program has got, in a way that holds when it is run again."""

import collections
import dataclasses
import json
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import Handle
from eagerdbg.trace import folders
from eagerdbg.trace.resume_point import ResumePoint
from eagerdbg.training.variables import Health, Snapshot

#: The variables of so many of the last different steps are the state, as a GAN has two.
_RECENT = 4


class Progress:
    def __init__(self, health: Health) -> None:
        self.health = health
        #: How many calls of a compiled step have begun, and steps of an eager loop.
        self.calls = 0
        #: The number of the first step.
        self.first_step: int | None = None
        self._models: dict[frozenset[int], int] = {}
        self._recent = collections.OrderedDict[object, list[weakref.ref[Handle]]]()

    def note_step(self, number: int) -> None:
        if self.first_step is None:
            self.first_step = number

    def model(self, weights: Iterable[Handle]) -> int:
        """The number of a set of weights, in the order in which the program has first trained them."""
        return self._models.setdefault(frozenset(map(tensors.id_of, weights)), len(self._models))

    def uses(self, model: int, handles: Sequence[Handle]) -> None:
        self._recent[model] = list(map(weakref.ref, handles))
        self._recent.move_to_end(model)
        if len(self._recent) > _RECENT:
            self._recent.popitem(last=False)

    def fit_begins(self) -> None:
        self._recent.clear()

    def state(self) -> Snapshot:
        """As it is now."""
        handles = {id(handle): handle for own in self._recent.values() for ref in own if (handle := ref()) is not None}
        return Snapshot.of(handles.values())

    def save(
        self,
        file: Path,
        state: Snapshot,
        state_file: str,
        calls: int,
        step: int,
        has_diverged: bool,
        is_exact: bool = True,
    ) -> None:
        """`state` is from before the call of this number."""
        saved = {tensors.id_of(handle) for handle, _ in state.values.values()}
        others = [number for weights, number in self._models.items() if not weights <= saved]
        point = ResumePoint(state_file, calls, step, self.first_step or 0, others, has_diverged, is_exact)
        with folders.replacing(file) as partial:
            partial.write_text(json.dumps(dataclasses.asdict(point)))
