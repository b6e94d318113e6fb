"""Ends a script's training after some steps, in the way that leaves it the best chance to go on to its validation."""

import collections
import dis
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import iterators
from eagerdbg._tf.types import TfTensor
from eagerdbg.checkup.experiments import loss_key
from eagerdbg.experiment.journal import BackwardPass
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.trace.settings import Functions
from eagerdbg.training import events

__tracebackhide__ = True

#: Unless the user asks for a number: so many steps, or fewer but at least the second if they take so many seconds.
STEPS = 100
_FEWEST_STEPS = 10
SECONDS = 10.0
#: For a script that makes new weights in each step: how many losses there may be for each step.
_LOSSES = 20


class Enough(BaseException):
    """Ends the script. Like a KeyboardInterrupt, it is not caught by `except Exception`."""


def _is_pulled_by_for() -> bool:
    """As against a call of `next`, whose caller would not expect the end."""
    for frame in frames.stack_from(sys._getframe()):
        if frames.is_users_code(frame.f_code.co_filename):
            return any(
                step.offset == frame.f_lasti and step.opname == "FOR_ITER"
                for step in dis.get_instructions(frame.f_code)
            )
    return False


class ShortRun(stream.Listener, events.Subscriber):
    """A `fit` stops as a callback would stop it, and a `for` loop finds its dataset at an end.

    If the user has asked for a number of steps, the script ends when it takes up the training of the same weights
    again. Otherwise it goes on until it `is_over`, as a loop that cannot be ended may be nearly done.
    """

    listening = True
    functions = Functions.TRACED

    def __init__(self, steps: int | None, on_cut: Callable[[], None], patches: Patches) -> None:
        """`on_cut` is called once, when there has been enough training."""
        self._asked = steps
        self._on_cut = on_cut
        self._began: float | None = None
        #: For each loss, its steps, and the weights that keep its key in use.
        self._passes = collections.Counter[Hashable]()
        self._weights: list[Sequence[TfTensor]] = []
        self._spent: set[Hashable] = set()
        #: The models whose `fit` is under way, and the batches of each model so far.
        self._fits: list[events.Model] = []
        self._batches = collections.Counter[int]()
        self._first_batch = 0
        #: The iterators that were pulled since the last step, and those that were before it.
        self._pulled: list[object] = []
        self._feeding: list[object] = []
        self._is_feeding_over = False
        self.was_cut = False
        #: Set from outside, to end the script at its next op.
        self.is_over = False
        events.subscribe(self, patches)
        stream.subscribe(self, patches)
        iterators.before_next(patches, self._before_next)

    @property
    def steps(self) -> int:
        """Those of the loss that had the most."""
        return max(self._passes.values(), default=0)

    def _is_enough(self, steps: int) -> bool:
        if steps > 1 and self._began is None:  # The first step traces functions.
            self._began = time.monotonic()
        if self._asked is not None:
            return steps >= self._asked
        is_late = self._began is not None and time.monotonic() - self._began > SECONDS
        return steps >= (_FEWEST_STEPS if is_late else STEPS)

    def _cut(self) -> None:
        if not self.was_cut:
            self.was_cut = True
            self._on_cut()

    def on_op(self, op: ExecutedOp) -> None:
        if self.is_over:
            raise Enough

    def on_backward_pass(
        self, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> None:
        backward = BackwardPass(targets, sources, gradients)
        if not (key := loss_key(backward)):
            return
        if (self._asked and key in self._spent) or len(self._passes) > _LOSSES * (self._asked or STEPS):
            self._cut()
            raise Enough
        if key not in self._passes:
            self._weights.append(backward.weights)
        self._passes[key] += 1
        self._feeding, self._pulled = self._pulled or self._feeding, []
        if not self._fits and self._is_enough(self._passes[key]):
            self._spent.add(key)
            self._is_feeding_over = True
            self._cut()

    def _before_next(self, iterator: object) -> None:
        if self._is_feeding_over and any(iterator is each for each in self._feeding) and _is_pulled_by_for():
            raise StopIteration
        self._pulled = [*(each for each in self._pulled[-3:] if each is not iterator), iterator]

    def fit_begins(self, model: events.Model, arguments: dict[str, Any]) -> None:
        self._fits.append(model)

    def fit_ends(self) -> None:
        del self._fits[-1:]

    def batch_begins(self, batch: int, alone: bool) -> None:
        self._first_batch = batch

    def batch_ends(self, batch: int) -> None:
        for model in self._fits[-1:]:
            self._batches[id(model)] += batch - self._first_batch + 1
            if self._is_enough(self._batches[id(model)]):
                model.stop_training = True
                self._batches[id(model)] = 0  # A later phase trains other weights, and gets steps of its own.
                self._spent.update(self._passes)
                self._cut()
