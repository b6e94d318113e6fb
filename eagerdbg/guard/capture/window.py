"""Holds a good state, and all that has happened to it since."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from eagerdbg._python import frames
from eagerdbg._tf.ops import kernels
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.graphs import taps
from eagerdbg.guard.capture.repeatable import RepeatableFunction
from eagerdbg.guard.history.loss_level import LossLevel
from eagerdbg.guard.options import Options
from eagerdbg.guard.step import replayable
from eagerdbg.guard.step.assignment import Assigned
from eagerdbg.guard.step.first_calls import History
from eagerdbg.guard.step.scores import Scores
from eagerdbg.guard.step.training_graph import Role, TrainingGraph
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions.rehearsal import Variables
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.training import variables
from eagerdbg.training.step_numbers import FitPosition
from eagerdbg.training.variables import Health, Snapshot

#: A pipeline remembers the sources of about so many elements, for each call that a window may hold.
STEPS_PER_CALL = 8
_MEASURED_EVERY = 25
_MOST_WEIGHT_VALUES = 1 << 16


@dataclass(eq=False)
class Watched:
    """A function that has been called in a window."""

    function: ConcreteFunction
    graph: TrainingGraph
    repeatable: RepeatableFunction
    location: Location
    #: The smallest weight. Where a step returns no number, this tells of a fault without a look at all of them.
    smallest_weight: Handle | None
    history: History
    calls: int = 0
    #: The bytes that one call adds to the window, and those of them that are in its taps.
    size: int = 0
    _tapped_size: int = 0
    #: The window ends when it has had more.
    most_calls: float = math.inf
    awaits_update: bool = False

    def measure(self, inputs: Sequence[TfTensor]) -> None:
        """After a call with these inputs."""
        if not self.calls:
            self._tapped_size, entries = self.repeatable.taps.load()
            self.awaits_update = self.graph.role is Role.GRADIENTS
            if self.repeatable.doubt is not None or not replayable.can_run_compiled(self.graph.top.schedule):
                self.most_calls = 0
            elif entries:
                self.most_calls = self.repeatable.taps.capacity / (2 * entries)
        self.size = self._tapped_size + taps.bytes_of(inputs[: self.graph.argument_count])

    def needs_look_at_weight(self, scores: Scores) -> bool:
        return self.smallest_weight is not None and scores.values.keys() <= self.graph.harmless_scores

    def scores(self, result: object, state: Variables) -> Scores:
        scores = Scores.of(result)
        dtype = kernels.variable_dtype(self.smallest_weight) if self.needs_look_at_weight(scores) else None
        value = None if dtype is None else state.read(self.smallest_weight, dtype)
        if value is not None:
            scores.weight_size = float(np.abs(value.numpy()).sum(dtype=np.float64))
        return scores


@dataclass(eq=False, slots=True)
class Call:
    watched: Watched
    inputs: list[TfTensor]
    number: int
    place: FitPosition | None
    #: The arguments of the call before, which is to blame if a bad gradient shows one step late.
    batch_before: Sequence[TfTensor] = ()
    scores: Scores = field(default_factory=lambda: Scores({}))
    error: Exception | None = None
    #: The optimizer's count before it, where that has to tell how many steps it made.
    count_before: int = 0


class Window:
    def __init__(self, options: Options, health: Health, levels: dict[int, LossLevel]) -> None:
        self.options = options
        self.health = health
        self.start = Snapshot({})
        #: As they were at its start.
        self.levels = {key: level.copy() for key, level in levels.items()}
        self.entries: list[Call | Assigned] = []
        self.watched: dict[int, Watched] = {}
        self._written: dict[int, tuple[str, int]] = {}
        self._calls = self._steps = self._bytes = 0
        self._is_short = self._awaits_update = False

    @property
    def calls(self) -> list[Call]:
        return [entry for entry in self.entries if isinstance(entry, Call)]

    @property
    def has_writes(self) -> bool:
        return bool(self._written)

    def changed_variables(self) -> set[int]:
        """The identities of the handles that its calls, or other code between them, have written to."""
        changed = set[int]()
        for entry in self.entries:
            if isinstance(entry, Assigned):
                changed.update(entry.values.values)
            else:
                changed.update(id(entry.inputs[at]) for at in entry.watched.graph.top.writes)
        return changed

    def add_variables(self, handles: Sequence[Handle], checked: Snapshot | None = None) -> None:
        """`checked` has the values that the window before has just ended with."""
        held = self.start.values
        if checked is not None:
            held.update((key, checked.values[key]) for key in map(id, handles) if key in checked.values)
        new = Snapshot.of(handle for handle in handles if id(handle) not in held)
        self.health.note_first_values(new)
        held.update(new.values)

    def about_to_write(self, handles: Sequence[Handle]) -> None:
        if tracked := [id(handle) for handle in handles if id(handle) in self.start.values]:
            self._awaits_update &= not any(map(self.health.is_trained, handles))
            self._written.update(dict.fromkeys(tracked, frames.user_line()))

    def note_writes(self) -> None:
        if self._written:
            lines = self._written
            self._written = {}
            values = Snapshot.of(self.start.values[key][0] for key in list(lines))
            self.health.note_assigned(values)
            self.entries.append(Assigned(values, lines))
            self._bytes += taps.bytes_of([value for _, value in values.values.values()])

    def watch(
        self, function: ConcreteFunction, graph: TrainingGraph, inputs: list[TfTensor], history: History
    ) -> Watched:
        repeatable = RepeatableFunction.of(function, graph, self.options.max_bytes, self.options.spike is not None)
        repeatable.clear()
        weights = [self.start.values[id(inputs[at])] for at in graph.trained if id(inputs[at]) in self.start.values]
        small = [weight for weight in weights if weight[1].shape.num_elements() <= _MOST_WEIGHT_VALUES]
        smallest_weight, _ = min(small, key=lambda each: each[1].shape.num_elements(), default=(None, None))
        watched = self.watched[id(function)] = Watched(
            function, graph, repeatable, stream.locator.here(), smallest_weight, history
        )
        return watched

    def add_call(self, watched: Watched, inputs: list[TfTensor], number: int, place: FitPosition | None) -> Call:
        if self._written:
            self.note_writes()
        self.entries.append(call := Call(watched, inputs, number, place))
        graph = watched.graph
        if graph.counter is not None and graph.may_make_several_steps:
            call.count_before = variables.count_in(inputs[graph.counter])
        return call

    def call_ended(self, call: Call, steps: int) -> None:
        watched = call.watched
        # Batches are much of a size, and measuring each would show in the time of a small model.
        if not watched.calls % _MEASURED_EVERY:
            watched.measure(call.inputs)
        watched.calls += 1
        self._awaits_update = watched.awaits_update
        self._calls += 1
        self._steps += steps
        self._bytes += watched.size
        self._is_short |= watched.calls > watched.most_calls

    def is_full(self) -> bool:
        """It goes on for a while so as not to part gradients from the update that applies them."""
        every = self.options.every
        max_bytes = self.options.max_bytes
        if self._awaits_update:
            every = 2 * every
            max_bytes = 2 * max_bytes
        return (
            self._is_short or self._calls >= every or self._steps >= STEPS_PER_CALL * every or self._bytes > max_bytes
        )

    def close(self) -> None:
        for watched in self.watched.values():
            watched.repeatable.taps.clear()
