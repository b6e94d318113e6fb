"""Finds the single numbers that a step depends on and does not change, such as its learning rate."""

import contextlib
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._tf import names
from eagerdbg._tf.keras import models
from eagerdbg._tf.ops import kernels, pause, tensors
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.graphs import contents
from eagerdbg.guard.history.step_log import Series, StepLog
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.training_graph import TrainingGraph
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.trace import history
from eagerdbg.trace.history import MarkKind
from eagerdbg.trace.records import Array
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot

_MOST = 16


def is_setting(handle: Handle) -> bool:
    """For a variable that no step writes to."""
    return tensors.is_scalar_variable(handle) and variables.is_float(kernels.variable_dtype(handle))


def _name(handle: Handle) -> str:
    name = variables.name_of(handle)
    return "learning_rate" if names.LEARNING_RATE.search(name) else name


def _traced(schedule: Callable[[TfTensor], Any], dtype: tf.DType) -> ConcreteFunction | None:
    """It takes many steps at once. None for a schedule that has effects, or does not give one number."""

    def rates(counts: TfTensor) -> TfTensor:
        return tf.map_fn(
            lambda count: tf.reshape(tf.cast(schedule(count), tf.float32), []), counts, fn_output_signature=tf.float32
        )

    with contextlib.suppress(Exception), unseen():
        function = tf.function(rates).get_concrete_function(tf.TensorSpec([None], dtype))
        return function if contents.is_pure(function) else None
    return None


class Settings:
    def __init__(self, log: StepLog) -> None:
        self._log = log
        #: By the identity of an optimizer's counter, the schedule of its learning rate.
        self._schedules: dict[int, Any] = {}
        self._traced: dict[int, ConcreteFunction | None] = {}
        self._positions = weakref.WeakKeyDictionary[TrainingGraph, dict[str, int]]()
        self._setters: dict[int, tuple[str, int]] = {}

    def optimizer_used(self, optimizer: Any) -> None:
        if (schedule := models.schedule_of(optimizer)) is not None:
            for handle in variables.handles_of(models.update_counter(optimizer)):
                self._schedules[id(handle)] = schedule
                weakref.finalize(handle, self._forget, id(handle))

    def _forget(self, key: int) -> None:
        self._schedules.pop(key, None)
        self._traced.pop(key, None)

    def about_to_write(self, handles: Sequence[Handle], step: int) -> None:
        known = self._log.latest.settings if self._log.latest else {}
        if not known:
            return
        for handle in handles:
            name = _name(handle)
            if history.SETTING + name in known and self._setters.get(id(handle)) != (line := frames.user_line()):
                self._setters[id(handle)] = line
                self._log.mark(MarkKind.SETTER, step, name, place=line)

    def positions(self, function: ConcreteFunction, graph: TrainingGraph, inputs: Sequence[TfTensor]) -> dict[str, int]:
        """By their columns, those among the inputs: variables, and arguments that are in the host's memory."""
        if graph not in self._positions:
            read = [at for at in graph.variables if at not in graph.top.writes and at not in graph.trained]
            found = {_name(inputs[at]): at for at in reversed(read) if is_setting(inputs[at])}
            found = {name: at for name, at in found.items() if "/replica_" not in name}
            for at, given in enumerate(inputs[: graph.argument_count]):
                if scores.is_score(given) and tensors.is_on_host(given):
                    found[function.graph.inputs[at].op.name] = at
            self._positions[graph] = {history.SETTING + name: at for name, at in list(found.items())[:_MOST]}
        return self._positions[graph]

    @staticmethod
    def values(positions: Mapping[str, int], inputs: Sequence[TfTensor]) -> dict[str, float]:
        given = {name: inputs[at] for name, at in positions.items()}
        read = {name: variables.read(each) if kernels.is_handle(each) else each for name, each in given.items()}
        return {
            name: tensors.number_in(each) for name, each in read.items() if each is not None and not each.shape.rank
        }

    @staticmethod
    def read_by(ops: Iterable[ExecutedOp], written: Snapshot, known: Container[str]) -> dict[str, float]:
        """Those of an eager step, to which it is counted that a `known` one is set for the next."""
        reads = (op for op in ops if op.type == "ReadVariableOp" and op.outputs and scores.is_score(op.outputs[0]))
        found: dict[str, float] = {}
        for op in reads:
            name = history.SETTING + _name(op.inputs[0])
            if len(found) < _MOST and (id(op.inputs[0]) not in written.values or name in known):
                found.setdefault(name, tensors.number_in(op.outputs[0]))
        return found

    def follow_schedule(self, series: Series, counter: Handle, step: int) -> None:
        """`step` is the number of the next one, which is more than the counter once a step has been skipped."""
        if id(counter) not in self._schedules or (count := variables.read(counter)) is None:
            return
        if id(counter) not in self._traced:
            self._traced[id(counter)] = _traced(self._schedules[id(counter)], count.dtype)
        if (function := self._traced[id(counter)]) is None:
            return
        offset = int(count) - step
        dtype = count.dtype

        def rates(steps: Array) -> Array:
            with pause.paused(), tf.device("CPU:0"):
                return np.asarray(function(tf.constant((steps + offset).astype(np.int64), dtype)), float)

        series.rates = rates
