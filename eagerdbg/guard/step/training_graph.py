"""Decides whether a traced function trains, and where in it one step lies."""

import collections
import enum
import functools
from collections.abc import Sequence

from eagerdbg._tf.ops import functions, kernels, tensors
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.graphs import effects
from eagerdbg.graphs.call_tree import MANY, CalledFunction
from eagerdbg.graphs.effects import Effect
from eagerdbg.op_callbacks.functions.traced import FunctionState
from eagerdbg.training import variables


class Role(enum.Enum):
    UPDATES = enum.auto()
    #: Computes gradients of variables, for other code to apply.
    GRADIENTS = enum.auto()
    OTHER = enum.auto()


class TrainingGraph:
    """What is known of one traced function. It holds neither that function nor its variables."""

    def __init__(self, function: ConcreteFunction, inputs: Sequence[TfTensor], argument_count: int) -> None:
        atomic = functions.atomic_of(function)
        was_recorded = bool(functions.notes_kept_with(atomic))
        schedule = FunctionState.of(atomic).schedule(atomic)
        self.name = schedule.name
        #: The positions of its variables among its inputs.
        self.variables = [at for at, each in enumerate(inputs) if kernels.variable_dtype(each) is not None]
        #: The inputs after these are what it has captured.
        self.argument_count = argument_count
        self.takes_variables = any(at < self.argument_count for at in self.variables)
        known = set(self.variables)
        self.top = CalledFunction(schedule, [at if at in known else None for at in range(len(inputs))])
        self.trained = self._trained(inputs)
        self._counters = [at for at in self.top.writes if variables.is_step_counter(inputs[at])]
        self._updated = {at for at in self.top.writes if at in self._counters or self._is_updated(at, inputs[at])}
        self.role = Role.OTHER
        if self._updated:
            self.role = Role.UPDATES
        elif self.trained and self.top.backward:
            self.role = Role.GRADIENTS
        self.replicas = len({inputs[at].device for at in self.trained}) or 1
        #: Those of its results that have gone non-finite while the loss was finite.
        self.harmless_scores: set[str] = set()
        #: Whether a call of it has ended, so that it is compiled.
        self.has_run = False
        #: Whether it has been called with no guard looking.
        self.ran_unseen = was_recorded or not schedule.notes.complete
        in_cluster = any("/job:localhost" not in inputs[at].device for at in self.variables)
        op_types = (planned.node.type for planned in schedule.all_nodes(Effect.OTHER))
        self.talks_to_workers = in_cluster and any(map(effects.is_collective, op_types))

    @staticmethod
    def kept_with(function: ConcreteFunction) -> "TrainingGraph | None":
        return vars(function).get("_eagerdbg_training_graph")

    def keep_with(self, function: ConcreteFunction) -> "TrainingGraph":
        function.__dict__["_eagerdbg_training_graph"] = self
        return self

    def _trained(self, inputs: Sequence[TfTensor]) -> list[int]:
        """What its tapes differentiate by. If that is not known, what could be."""
        sources = {id(source) for backward_pass in self.top.passes for source in backward_pass.sources}
        found = [at for at in self.variables if id(inputs[at]) in sources]
        if found or (self.top.passes and not self.takes_variables):
            return found
        floats = [at for at in self.variables if variables.is_float(kernels.variable_dtype(inputs[at]))]
        return [at for at in floats if tensors.is_trainable(inputs[at]) and not self._is_score(at, inputs[at])]

    def _is_score(self, position: int, handle: Handle) -> bool:
        """A total that is kept by hand is trainable too, as any variable is by default."""
        op_types = set(self.top.writes.get(position, ()))
        return bool(op_types) and op_types <= {"AssignAddVariableOp"} and tensors.is_scalar_variable(handle)

    def _is_updated(self, position: int, handle: Handle) -> bool:
        is_only_set = set(self.top.writes[position]) == {"AssignVariableOp"} and position not in self.top.reads
        return position in self.trained and not is_only_set

    @functools.cached_property
    def counter(self) -> int | None:
        """The variable that has the number of the step. Of several optimizers, the slowest sets the pace."""
        return min(self._counters or sorted(self.top.counts), key=self.top.times_written, default=None)

    @functools.cached_property
    def steps(self) -> list[CalledFunction]:
        """The parts that are one step each."""
        if not self._updated:
            return [self.top]
        inner = self.top.steps_inside(self._updated, self.top.backward)
        loops = [part.path for part in self.top.walk() if part.is_looped]
        in_loop = any(step.path[: len(loop)] == loop for step in inner for loop in loops)
        calls = collections.Counter(
            step.schedule for step in inner if step.caller and step.caller.effect is Effect.CALL
        )
        return inner if in_loop or max(calls.values(), default=0) > 1 else [self.top]

    @property
    def has_inner_steps(self) -> bool:
        return self.steps[0] is not self.top

    @property
    def may_make_several_steps(self) -> bool:
        return self.has_inner_steps or self.has_unparted_steps

    @property
    def takes_from_iterator(self) -> bool:
        return Effect.PULLS in self.top.schedule.effects

    @property
    def opens_iterators(self) -> bool:
        """Whether it goes through a dataset from its start in each call, rather than taking from an iterator."""
        schedule = self.top.schedule
        op_types = (planned.node.type for planned in schedule.all_nodes(Effect.OTHER))
        return Effect.DATASET_LOOP in schedule.effects or any(map(effects.opens_iterator, op_types))

    def anchor(self, inputs: Sequence[TfTensor]) -> object:
        """An object that stands for the model, whichever trace of the step trains it."""
        return inputs[self.trained[0]] if self.trained and self.top.backward else self

    def sets_pace(self, step: CalledFunction) -> bool:
        """Of functions that take turns in a loop, as in a GAN, the first one counts the steps."""
        return not self._updated.isdisjoint(step.writes.keys() & self.steps[0].writes.keys()) or step is self.top

    @functools.cached_property
    def has_unparted_steps(self) -> bool:
        """Whether it makes several steps that are no parts of their own: they are unrolled, or inside XLA."""
        if self.has_inner_steps or self.counter is None:
            return False
        times = self.top.times_written(self.counter)
        pulls = len(list(self.top.schedule.all_nodes(Effect.PULLS))) // self.replicas
        return times >= MANY or (times > 1 and pulls > 1)
