"""Holds the first steps of each loss in a journal, and tries the model on them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from eagerdbg._tf import messages
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import TfTensor
from eagerdbg.analysis.checks.diagnosis import Outcome
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.checkup import mixed_rows
from eagerdbg.checkup.leaks import Leaks
from eagerdbg.checkup.step_ops import StepOps, size_of
from eagerdbg.experiment.journal import BackwardPass, Journal
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.trace.problem import Problem

#: A leak has to hold in each of so many steps.
_STEPS = 8
_MAX_LOSSES = 16
_MAX_OPS = 200_000
_MAX_BYTES = 4 * 2**30


def loss_key(backward: BackwardPass) -> Hashable:
    """The same in each step of one loss, for as long as its weights are alive."""
    return tuple(map(id, backward.weights))


@dataclass
class _Loss:
    weights: Sequence[TfTensor]
    passes: int = 0
    #: None until it has been tried.
    mixed: list[Problem] | None = None
    leaks: Leaks = field(default_factory=Leaks)
    has_targets: bool = False

    @property
    def is_done(self) -> bool:
        return self.passes > _STEPS or (self.mixed is not None and self.leaks.is_settled)

    def try_on(self, step: StepOps) -> None:
        if self.mixed is None and mixed_rows.batches(step):
            self.mixed = list(mixed_rows.problems(step))
        if not self.leaks.is_settled:
            self.has_targets |= self.leaks.look_at(step)


class Experiments(Journal):
    """A loss's first step is left out, as what the program did to prepare its data and its layers is part of it."""

    def __init__(self) -> None:
        super().__init__()
        self._losses: dict[Hashable, _Loss] = {}
        #: The losses that have a step in the journal.
        self._held: set[Hashable] = set()
        self._bytes = 0
        self._is_wanted = False
        self._is_whole = True
        #: Why a step could not be tried.
        self._failure: str | None = None

    def _forget(self) -> None:
        self.keep_last(0)
        self._held.clear()
        self._bytes = 0

    def on_op(self, op: ExecutedOp) -> None:
        if not self._is_wanted:
            return
        self._bytes += sum(size_of(tensor) * tensor.dtype.size for tensor in op.outputs if tensor.dtype.is_floating)
        if self._bytes > _MAX_BYTES or len(self.entries) > _MAX_OPS:
            self._forget()
            self._is_whole = False
        super().on_op(op)

    def _try(self, loss: _Loss, backward: BackwardPass) -> None:
        if not self._is_whole:
            self._failure = f"a step takes over {_MAX_BYTES >> 30} GB or {_MAX_OPS:,} ops; try a smaller batch"
            return
        try:
            with pause.paused():
                loss.try_on(StepOps(self, backward))
        except Exception as error:  # The program goes on, and the other checks still have something to say.
            self._failure = f"a bug in eagerdbg: {messages.first_line(error)}. Please report it"

    def on_backward_pass(
        self, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> None:
        backward = BackwardPass(self.as_made(list(targets)), sources, gradients)
        key = loss_key(backward)
        if not backward.weights or (key not in self._losses and len(self._losses) == _MAX_LOSSES):
            return
        loss = self._losses.setdefault(key, _Loss(backward.weights))
        if loss.passes and not loss.is_done:
            self._try(loss, backward)
        loss.passes += 1
        # Two losses may share their ops, so those go only when a loss comes round again.
        if key in self._held or not self._is_wanted:
            self._forget()
        else:
            self._held.add(key)
        self._is_whole = True
        self._is_wanted = not all(each.is_done for each in self._losses.values())

    def outcomes(self) -> dict[ProblemKind, Outcome]:
        losses = self._losses.values()
        mixed = [problem for loss in losses for problem in loss.mixed or ()]
        leaked = [problem for loss in losses for problem in loss.leaks.problems()]
        has_rows = any(loss.mixed is not None for loss in losses)
        has_targets = any(loss.has_targets for loss in losses)
        return {
            ProblemKind.ROWS_MIXED: self._outcome(mixed, has_rows, "no layer got a batch of two rows or more"),
            ProblemKind.TARGET_LEAK: self._outcome(leaked, has_targets, "no loss compared outputs with given targets"),
        }

    def _outcome(self, problems: list[Problem], was_tried: bool, lack: str) -> Outcome:
        if problems or was_tried:
            return Outcome(problems)
        if self._failure:
            return Outcome(not_checked=self._failure, has_failed=True)
        has_steps = any(loss.passes > 1 for loss in self._losses.values())
        return Outcome(not_checked=lack if has_steps else "it takes 2 training steps to tell")
