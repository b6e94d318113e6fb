"""Runs one step's traced graph op by op, on the values that the real run had."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.ops import functions, kernels, pause
from eagerdbg._tf.ops.function_defs import CollectiveGroup
from eagerdbg._tf.types import Attrs, Handle, TfTensor
from eagerdbg.experiment.rows import Changes
from eagerdbg.graphs import effects, tapped_copies, taps
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Path, PlannedNode, Schedule
from eagerdbg.graphs.tables import Entry
from eagerdbg.graphs.taps import Fed, Taps
from eagerdbg.guard.step.first_calls import History
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.private_state import PrivateState
from eagerdbg.guard.step.scores import Scores
from eagerdbg.guard.step.trials import Ending, Reweigh
from eagerdbg.op_callbacks.functions import checked_call
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams
from eagerdbg.op_callbacks.functions.rehearsal import for_compiled_call
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.training import variables
from eagerdbg.training.variables import Health, Snapshot

__tracebackhide__ = True

#: Gives what the tapped node at a path gave next. Raises KeyError for a node that is not tapped.
Feed = Callable[[Path], Entry]


@dataclass
class FedRunner(Runner):
    """Takes from a feed what cannot be computed again, and leaves out effects on the world."""

    feed: Feed = field(kw_only=True)

    def _kernel(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        if tapped_copies.is_left_out(planned):
            return []
        try:
            entry = self.feed((*call.path, planned.node.name))
        except KeyError:
            return self._computed(call, planned, inputs)
        if entry is None and taps.can_run_again(planned):  # An error ended the real call before it got here.
            return self._computed(call, planned, inputs)
        if entry is None:
            raise tf.errors.OutOfRangeError(None, None, f"the real run did not get to this {planned.node.type}")
        return entry

    def _computed(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        return super()._kernel(call, planned, inputs)

    def _run_collectives(self, call: Invocation, group: CollectiveGroup, values: Tensors) -> None:
        if group.is_local:
            super()._run_collectives(call, group, values)

    def _open(self, dataset: TfTensor, spec: Attrs) -> Handle:
        return None

    def _next_element(self, call: Invocation, planned: PlannedNode, iterator: Handle, spec: Attrs) -> Tensors:
        element = self.feed((*call.path, planned.node.name))
        if element is None:
            raise tf.errors.OutOfRangeError(None, None, "End of sequence")
        return element

    def run_for_real(self, call: Invocation, inputs: Tensors) -> Tensors:
        try:
            return self.run(call, inputs)
        except OpFailed as failure:
            failed = failure
        if self.observed:
            checked_call.show_failure(failed.op)
        raise failed.error


def _looks_outside(planned: PlannedNode, inputs: Tensors) -> bool:
    """Whether a node needs more than tensors and variables: a table, a file, Python, or another device."""
    is_lookup = planned.effect is Effect.PURE and any(map(kernels.is_handle, inputs))
    is_foreign = effects.calls_python(planned.node.type) or effects.reads_files(planned.node.type)
    return is_lookup or is_foreign or planned.effect is Effect.LOCAL_COLLECTIVE


@dataclass
class _ShowingRunner(FedRunner):
    step: "ReplayableStep" = field(kw_only=True)
    shares: Sequence[ReplicaBatch] = field(kw_only=True)
    next_step: Callable[[], None] = field(kw_only=True)

    def _computed(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        outputs = super()._computed(call, planned, inputs)
        if self.observed and _looks_outside(planned, inputs):
            self.step.from_outside.setdefault((*call.path, planned.node.name), []).append(outputs)
        return outputs

    def _written(self, handle: Handle) -> None:
        if self.step.counter is not None and handle is self.step.inputs[self.step.counter]:
            self.next_step()

    def _next_element(self, call: Invocation, planned: PlannedNode, iterator: Handle, spec: Attrs) -> Tensors:
        element = super()._next_element(call, planned, iterator, spec)
        _show_shares_among(element, self.shares if self.observed else (), call.locations[planned])
        return element


def _show_shares_among(given: Sequence[TfTensor], shares: Sequence[ReplicaBatch], location: Location) -> None:
    identities = set(map(id, given))
    for share in shares:
        if any(id(tensor) in identities for tensor in share.tensors):
            share.show(location)


def can_run_compiled(schedule: Schedule) -> bool:
    """No copy can feed a loop over a dataset."""
    return Effect.DATASET_LOOP not in schedule.effects


def run_compiled(copy: tapped_copies.ReadingCopy, schedule: Schedule, inputs: Tensors) -> Tensors:
    return functions.call_copy(copy.name, inputs, len(schedule.body.results) + copy.gives_loss, copy.originals)


class _Compiled:
    """One reading copy for a step and all its variants, as each new one would be compiled anew."""

    def __init__(self) -> None:
        self._made: tuple[Taps, tapped_copies.ReadingCopy] | None = None

    def run(self, step: "ReplayableStep", inputs: Tensors) -> tuple[Tensors, float | None]:
        if self._made is None:
            tapped = Taps.holding(step.top, step.fed)
            self._made = tapped, tapped_copies.ReadingCopy(step.top, tapped, with_loss=True)
        tapped, copy = self._made
        tapped.fill(step.fed)
        outputs = run_compiled(copy, step.schedule, inputs)
        return (outputs[:-1], float(outputs[-1])) if copy.gives_loss else (outputs, None)


@dataclass(eq=False)
class ReplayableStep:
    schedule: Schedule
    inputs: Tensors
    #: The positions of the inputs that change from step to step.
    arguments: Sequence[int]
    state: Snapshot
    fed: Fed
    #: Where it was called.
    location: Location
    replicas: int = 1
    #: If the graph makes several steps, the position of the variable that counts them.
    counter: int | None = None
    #: False for a whole loop of steps, and for a graph whose pulls were not tapped.
    is_runnable: bool = True
    history: History = field(default_factory=History)
    #: What its ops have looked up in tables and files, or had from Python. Showing it fills this in.
    from_outside: Fed = field(default_factory=dict)
    _compiled: _Compiled = field(default_factory=_Compiled)

    @functools.cached_property
    def top(self) -> CalledFunction:
        return CalledFunction(
            self.schedule, [at if kernels.is_handle(each) else None for at, each in enumerate(self.inputs)]
        )

    def writes_to(self, handles: Sequence[Handle]) -> bool:
        return not set(map(id, handles)).isdisjoint(id(self.inputs[at]) for at in self.top.writes)

    def with_tensors(self, new: Mapping[int, TfTensor]) -> "ReplayableStep":
        """`new` has what takes the place of some of its tensors, by their identities."""

        def replaced(given: Sequence[TfTensor]) -> Tensors:
            return [new.get(id(each), each) for each in given]

        fed = {path: [entry and replaced(entry) for entry in entries] for path, entries in self.fed.items()}
        return dataclasses.replace(self, inputs=replaced(self.inputs), fed=fed, from_outside={})

    @property
    def computed_outside(self) -> Tensors:
        """What it is fed that was computed from its own values: by Python, by other workers, or in a saved lookup."""
        own = {site.path for site in taps.sites_in(self.top) if site.is_pull or site.planned.effect is Effect.RANDOM}
        entries = (entry for path in self.fed.keys() - own for entry in self.fed[path])
        return [tensor for entry in entries for tensor in entry or ()]

    @functools.cached_property
    def _pulled(self) -> list[Tensors]:
        pulls = [site.path for site in taps.sites_in(self.top) if site.is_pull]
        return [entry for path in pulls for entry in self.fed.get(path, ()) if entry]

    @property
    def batch(self) -> Tensors:
        return [each for element in self._pulled for each in element] or [self.inputs[at] for at in self.arguments]

    @property
    def groups(self) -> list[Tensors]:
        if self._pulled:
            return self._pulled
        # A distributed value is flattened replica by replica.
        batch = [tensor for tensor in self.batch if tensor.shape.rank] if self.replicas > 1 else self.batch
        count = 1 if len(batch) % self.replicas else self.replicas
        return [batch[replica::count] for replica in range(count)]

    def _feed(self) -> Feed:
        waiting = {path: collections.deque(entries) for path, entries in self.fed.items()}
        return lambda path: waiting[path].popleft() if waiting[path] else None

    def _results_and_loss(self, state: PrivateState) -> tuple[Tensors, float | None]:
        if can_run_compiled(self.schedule):
            return self._compiled.run(self, for_compiled_call(state, self.inputs, writes=True))
        runner = FedRunner(state, RandomStreams(), Runner.run, observed=False, feed=self._feed())
        return runner.run_for_real(Invocation(self.schedule, self.location), self.inputs), None

    def again(self, health: Health, changes: Changes, reweigh: Reweigh | None = None) -> Ending | None:
        if not self.is_runnable:
            return None
        weights = [handle for handle, _ in self.state.values.values() if health.is_trained(handle)]
        state = PrivateState(self.state)
        try:
            with pause.paused():
                if reweigh is not None:
                    values = (self.state.values[id(handle)] for handle in weights)
                    state.load(Snapshot({id(handle): (handle, reweigh(value)) for handle, value in values}))
                outputs, loss = self.with_tensors(changes)._results_and_loss(state)
        except messages.OUT_OF_MEMORY:
            raise
        except messages.OP_ERRORS as error:
            return Ending(is_finite=False, error=error)
        loss = Scores.of(outputs).likely_loss() if loss is None else loss
        only_gives_gradients = self.top.backward and not self.writes_to(weights)
        has_bad_gradients = only_gives_gradients and not all(map(variables.is_finite, outputs))
        is_spoiled = has_bad_gradients or bool(health.spoiled(state.snapshot())[0])
        return Ending(not is_spoiled and math.isfinite(loss or 0.0), loss)

    def show(self, shares: Sequence[ReplicaBatch], next_step: Callable[[], None]) -> None:
        """It runs on copies, so no variable of the program's changes."""
        if not self.is_runnable:
            return
        self.from_outside.clear()
        fields = {"feed": self._feed(), "step": self, "shares": shares, "next_step": next_step}
        runner = _ShowingRunner(PrivateState(self.state), RandomStreams(), checked_call.call_nested, **fields)  # type: ignore[arg-type]
        call = Invocation(self.schedule, self.location, xla=self.schedule.function.xla)
        _show_shares_among(self.inputs, shares, self.location)
        if can_run_compiled(self.schedule):
            checked_call.CheckedCall(runner, call, self.inputs, lambda given: self._compiled.run(self, given)[0]).run()
        else:
            dataclasses.replace(runner, nested=Runner.run).run_for_real(call, self.inputs)
