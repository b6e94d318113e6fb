"""Guards a loop that has no compiled step: it holds the ops of the step under way, and answers from those."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.ops import gradients, kernels, op_hook, pause, tensors
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.experiment.journal import PULLS, Journal
from eagerdbg.experiment.rows import Changes, row_count
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.trials import Ending, Reweigh
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.functions import python_body, traced
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags
from eagerdbg.trace.settings import Functions
from eagerdbg.training import variables
from eagerdbg.training.variables import Health, Snapshot

#: Outside a tape, the ops are cut back to the last few whenever there are so many more and all is finite.
_KEPT_OPS, _SPARE_OPS, _MOST_OPS = 200, 2000, 200_000
_READS = "ReadVariableOp", "ResourceGather"


def is_programs_thread() -> bool:
    """Not one on which a pipeline or a graph calls Python."""
    return not op_hook.is_tensorflows_thread() or op_hook.is_replica_thread()


class EagerStep(Journal):
    """From the start of one step's tape to that of the next."""

    def __init__(self, health: Health, patches: Patches) -> None:
        super().__init__()
        self._health = health
        #: The variables that it has written, as they were before.
        self.state = Snapshot({})
        #: What its tapes have differentiated with respect to variables.
        self.losses: list[float] = []
        self.has_updated = False
        #: While true, tf.functions run op by op though no tape is recording.
        self.wants_functions = False
        #: While true, all its ops stay, as it may yet turn out to be a spike.
        self.is_kept = False
        #: The metrics that it has made non-finite.
        self.bad_scores: list[Handle] = []
        self._unchecked: dict[int, Handle] = {}
        self._ops_outside = 0
        self._is_spoiled = False
        patches.on_undo(self.close)
        python_body.hooks.hold(patches)
        traced.hooks.hold(patches)
        stream.subscribe(self, patches)

    @property
    def functions(self) -> Functions:  # type: ignore[override]
        is_training = self.wants_functions or this_thread.backward or not gradients.no_tape_is_recording()
        return Functions.TRACED if is_training and is_programs_thread() else Functions.OPAQUE

    def begin(self) -> None:
        """The last ops stay, as they have the new step's batch."""
        written = [at for at, op in enumerate(self.entries) if isinstance(op, ExecutedOp) and op.updated]
        self.keep_last(min(_KEPT_OPS, len(self.entries) - 1 - max(written, default=-1)))
        self.state = Snapshot({})
        self.losses = []
        self._unchecked = {}
        self.has_updated = self._is_spoiled = False

    def about_to_write(self, handles: Sequence[Handle]) -> None:
        new = Snapshot.of(
            handle for handle in handles if id(handle) not in self.state.values and kernels.has_value(handle)
        )
        self._health.note_first_values(new)
        self.state.values.update(new.values)
        self._unchecked.update((id(handle), handle) for handle in handles if id(handle) in self.state.values)
        self.has_updated |= bool(self.losses)

    def on_op(self, op: ExecutedOp) -> None:
        is_in_pipeline = op.stage_call is not None and op.stage_call.stage != tags.OUTPUT
        if is_in_pipeline or not is_programs_thread() or len(self.entries) > _MOST_OPS:
            return
        if gradients.no_tape_is_recording() and not this_thread.backward:
            self._ops_outside += 1
            if self._ops_outside > _SPARE_OPS or (self.has_updated and op.type.startswith(PULLS)):
                self.forget_if_finite()
        super().on_op(op)

    def on_backward_pass(
        self, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> None:
        super().on_backward_pass(targets, sources, gradients)
        if weights := self.passes[-1].weights:
            self._health.note_trained(weights)
            self.losses.append(sum(map(scores.total, self.passes[-1].targets)))

    @property
    def gradients(self) -> list[TfTensor]:
        found = [getattr(gradient, "values", gradient) for backward in self.passes for gradient in backward.gradients]
        return [self.as_made(gradient) for gradient in found if isinstance(gradient, tensors.EagerTensor)]

    def _has_finite_gradients(self) -> bool:
        return all(map(variables.is_finite, self.gradients))

    def is_finite(self, next_step: int | None = None) -> bool:
        """Whether its losses are, and all that it has written."""
        unchecked = self._unchecked
        self._unchecked = {}
        spoiled, self.bad_scores = self._health.spoiled(Snapshot.of(unchecked.values()), next_step)
        if any(not tensors.is_scalar_variable(score) for score in self.bad_scores) and not self._has_finite_gradients():
            self._health.note_from_gradients(self.bad_scores)
            spoiled, self.bad_scores = self._health.spoiled(Snapshot.of(unchecked.values()))
        self._is_spoiled |= bool(spoiled)
        return not self._is_spoiled and all(map(math.isfinite, self.losses))

    def forget_if_finite(self) -> None:
        """Accumulated gradients and validation must not cost the memory of all their activations."""
        self._ops_outside = 0
        is_innocent = self.has_updated or self._has_finite_gradients()
        if self.is_finite() and is_innocent and not self.is_kept:
            self.keep_last(_KEPT_OPS)


@dataclass(frozen=True)
class PlayedStep:
    journal: EagerStep
    state: Snapshot
    #: What the step was called with, if that is known.
    given: Sequence[Any] = ()
    computed_outside: Sequence[TfTensor] = ()

    @property
    def replicas(self) -> int:
        return len({op.location.thread for op in self._taped()})

    def _taped(self) -> list[ExecutedOp]:
        """The ops that the loss is computed from."""
        return self.journal.upstream([target for backward in self.journal.passes for target in backward.targets])

    def _pulls(self) -> list[ExecutedOp]:
        return [op for op in self._taped() if op.type.startswith(PULLS)]

    def _from_outside(self) -> Iterator[TfTensor]:
        for op in self._taped():
            for at, tensor in enumerate(op.inputs):
                is_variable = at < len(op.arguments) and tensors.is_variable(op.arguments[at])
                if not is_variable and tensor.dtype != tf.resource and self.journal.producer(tensor) is None:
                    yield tensor

    @property
    def groups(self) -> list[list[TfTensor]]:
        if pulls := self._pulls():
            return [list(op.outputs) for op in pulls]
        if given := [each for each in self.given if isinstance(each, tensors.EagerTensor)]:
            return [given]
        outside = list({id(each): each for each in self._from_outside()}.values())
        largest = sorted(outside, key=lambda each: each.shape.num_elements())[-1:]
        return [[each for each in outside if tensors.shape_of(each)[:1] == (row_count(largest),)]]

    @property
    def batch(self) -> list[TfTensor]:
        return list(self.given) or [each for group in self.groups for each in group]

    def again(self, health: Health, changes: Changes, reweigh: Reweigh | None = None) -> Ending | None:
        """As far as its losses and gradients."""
        journal = self.journal
        losses = [target for backward in journal.passes if backward.weights for target in backward.targets]
        reads = [op for op in journal.ops if op.type in _READS and health.is_trained(op.inputs[0])]
        try:
            with pause.paused():
                weights = {id(op.outputs[0]): reweigh(op.outputs[0]) for op in reads} if reweigh else {}
                results = journal.computed_again([*losses, *journal.gradients], changes | weights)
        except messages.OP_ERRORS as error:
            return Ending(is_finite=False, error=error)
        if results is None:
            return None
        return Ending(all(map(variables.is_finite, results)), sum(map(scores.total, results[: len(losses)])))

    def show(self, shares: Sequence[ReplicaBatch], next_step: Callable[[], None]) -> None:
        # In debug mode, a pull has its sources already.
        plain = {id(op) for op in self._pulls() if op.stage_call is None}
        for share in shares if plain or not self._pulls() else ():
            share.show()
        self.journal.play(without=plain)
