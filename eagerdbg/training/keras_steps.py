"""Lets a Keras callback stand around each training step, with the step's batch in hand."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from eagerdbg.training.keras_fit import DuringFit

__tracebackhide__ = True


class StepByStep(DuringFit):
    def _step(self, train: Callable[[Any], Any], batches: Iterator[Any]) -> Any:
        """Take one batch and give the logs of `train(batch)`. StopIteration ends the epoch."""
        raise NotImplementedError

    def _train_on(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        logs = None
        try:
            # One batch at a time, even with steps_per_execution: a batch pulled inside a graph is out of reach.
            for _ in range(self.model.steps_per_execution):
                logs = self._step(lambda batch: original(iter([batch])), iterator)
        except (StopIteration, tf.errors.OutOfRangeError):
            if logs is None:
                raise
        return logs
