"""Holds a good state, and all that has happened to it since."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from eagerdbg._python import frames
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.graphs import taps
from eagerdbg.guard.capture.repeatable import RepeatableFunction
from eagerdbg.guard.history.loss_level import LossLevel
from eagerdbg.guard.history.step_log import Stamp
from eagerdbg.guard.options import MOST_BYTES, Options
from eagerdbg.guard.step import replayable
from eagerdbg.guard.step.assignment import Assigned
from eagerdbg.guard.step.first_calls import History
from eagerdbg.guard.step.scores import Scores, Unread
from eagerdbg.guard.step.training_graph import Role, TrainingGraph
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.training import magnitudes, variables
from eagerdbg.training.step_numbers import FitPosition
from eagerdbg.training.variables import Health, Snapshot

#: A pipeline remembers the sources of about so many elements, for each call that a window may hold.
STEPS_PER_CALL = 8
#: Among unread results, the loss that the step's tape has differentiated.
OWN_LOSS = " loss"
_LEAST_BYTES = 16 << 20
_JUMP = 100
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
    #: Whether its results are read at the window's end, as reading each at once would mean waiting for a device.
    is_read_late: bool = False
    #: By their columns in the history, the arguments that are settings.
    given_settings: Mapping[str, int] = field(default_factory=dict)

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

    def scores(self, result: object) -> Scores:
        found = Scores.of(result)
        value = variables.read(self.smallest_weight) if self.needs_look_at_weight(found) else None
        if value is not None:
            found.weight_size = magnitudes.of([value])[0]
        return found


@dataclass(eq=False, slots=True)
class Call:
    watched: Watched
    inputs: list[TfTensor]
    number: int
    place: FitPosition | None
    #: The arguments of the call before, which is to blame if a bad gradient shows one step late.
    batch_before: Sequence[TfTensor] = ()
    #: How many calls came before it in the whole run.
    index: int = 0
    scores: Scores = field(default_factory=lambda: Scores({}))
    error: Exception | None = None
    #: The optimizer's count before it, where that has to tell how many steps it made.
    count_before: int = 0
    unread: Unread | None = None
    #: For the history, while its results are unread.
    stamp: Stamp | None = None
    loss: float | None = None


class Window:
    def __init__(
        self, options: Options, health: Health, levels: dict[int, LossLevel], loss_before: float | None
    ) -> None:
        self.options = options
        #: That of the last call before it.
        self.loss_before = loss_before
        self._max_bytes = options.max_bytes or _LEAST_BYTES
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

    def add_variables(
        self, handles: Sequence[Handle], written: Sequence[Handle], checked: Snapshot | None = None
    ) -> None:
        """`checked` has the values that the window before has just ended with. Those not `written` need no copy."""
        held = self.start.values
        known = {} if checked is None else checked.values
        new = Snapshot.of(handle for handle in handles if id(handle) not in held and id(handle) not in known)
        self.health.note_first_values(new)
        new.values.update((key, known[key]) for key in map(id, handles) if key in known and key not in held)
        held.update(new.on_host(set(map(id, written))).values)
        if self.options.max_bytes is None and new.values:
            # A copy of the variables is made for each window, so a large model gets a long one.
            size = taps.bytes_of([value for _, value in held.values()])
            self._max_bytes = min(max(_LEAST_BYTES, size), MOST_BYTES)

    def read_results(self) -> list[Call]:
        """Those of the calls that were left unread. Gives those calls."""
        calls = [call for call in self.calls if call.unread]
        for call, found in zip(
            calls, Scores.of_calls([call.unread or {} for call in calls]) if calls else (), strict=True
        ):
            call.loss = found.values.pop(OWN_LOSS, None)
            call.scores = found
            call.unread = None
        return calls

    def jump(self) -> Call | None:
        """The first call whose loss is far above those before it, and finite."""
        highest = abs(self.loss_before or 0.0)
        for call in self.calls:
            loss = call.scores.likely_loss() or 0.0
            if 0 < _JUMP * highest < loss < math.inf:
                return call
            highest = max(highest, abs(loss))
        return None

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
        self, function: ConcreteFunction, graph: TrainingGraph, inputs: list[TfTensor], history: History, in_fit: bool
    ) -> Watched:
        # What `fit` gives as the loss is its mean over the epoch, which is of no use to the history.
        with_loss = self.options.spike is not None or (in_fit and not graph.may_make_several_steps)
        repeatable = RepeatableFunction.of(function, graph, self.options.most_bytes, with_loss)
        repeatable.clear()
        weights = [self.start.values[id(inputs[at])] for at in graph.trained if id(inputs[at]) in self.start.values]
        small = [weight for weight in weights if weight[1].shape.num_elements() <= _MOST_WEIGHT_VALUES]
        if self.options.only_looks_for_nans:
            small = [weight for weight in small if tensors.is_host(weight[0].device)]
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

    def _has_reached(self, times: int) -> bool:
        every = times * self.options.every
        return self._calls >= every or self._steps >= STEPS_PER_CALL * every or self._bytes > times * self._max_bytes

    def is_full(self) -> bool:
        """It goes on for a while so as not to part gradients from their update, or a jump of the loss from its NaN."""
        if self._is_short or not self._has_reached(1):
            return self._is_short
        return self._has_reached(2) or not (self._awaits_update or self._has_just_jumped())

    def _has_just_jumped(self) -> bool:
        calls = self.calls
        last, first = (calls[at].scores.likely_loss() or 0.0 for at in (-1, 0))
        return 0 < _JUMP * max(abs(first if calls[1:] else 0.0), abs(self.loss_before or 0.0)) < last

    @property
    def held_bytes(self) -> int:
        return self._bytes

    @property
    def has_large_batches(self) -> bool:
        """Whether a pipeline's log of them would take much more memory than the window does."""
        return STEPS_PER_CALL * self._bytes > _LEAST_BYTES

    def close(self) -> None:
        for watched in self.watched.values():
            watched.repeatable.taps.clear()
