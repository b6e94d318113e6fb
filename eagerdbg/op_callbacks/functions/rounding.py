"""Tells a real difference between a compiled function and its ops from one that rounding has made.

Size alone cannot: rounding turns a sum near zero, a tie, or Adam's step on a gradient near zero into quite another
number. But it makes another one for each input, so a difference counts only if it stays when the inputs are nudged.
"""

import collections
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.ops import kernels, pause
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.op_callbacks.functions import mismatch
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.rehearsal import CopiedVariables, for_compiled_call
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors
from eagerdbg.trace.records import Array

#: Rounding errors take few distinct values, so one may well come again a few times.
_TRIALS = 12
#: The share of a difference by which it may change in a trial.
_DRIFT = 0.25


@dataclass(frozen=True)
class Precision:
    #: A gross difference is more than this share of the tensor's largest value,
    share: float
    #: and more than this, since XLA's tanh and the like are off by a little where they level out.
    least: float
    #: The largest share by which a trial changes an input. It is enough to change how that is rounded.
    nudge: float
    #: XLA skips roundings to half precision. Errors of one sign can add up to this share of the inputs.
    skipped: float = 0


_SINGLE = Precision(share=0.05, least=1e-4, nudge=2**-10)
#: The coarsest first.
_HALVES = {
    tf.bfloat16.as_datatype_enum: Precision(share=0.5, least=0.05, nudge=2**-5, skipped=2**-7),
    tf.float16.as_datatype_enum: Precision(share=0.25, least=0.01, nudge=2**-8, skipped=2**-10),
}


def _precision_of(schedule: Schedule) -> Precision:
    """That of its coarsest dtype, whatever the dtypes of its results are."""
    nodes = [planned.node.definition for called in schedule.all_called for planned in called.nodes]
    used = {attr.type for node in nodes for attr in node.attr.values()}
    return next((precision for dtype, precision in _HALVES.items() if dtype in used), _SINGLE)


def _finite_values(old: TfTensor, new: TfTensor) -> tuple[Array, Array] | None:
    """With zeros where either is not finite. None unless they are floats of one size."""
    first = mismatch.floats(old)
    second = mismatch.floats(new)
    if first is None or second is None or first.size != second.size:
        return None
    wide = np.complex128 if first.dtype.kind == "c" else np.float64
    finite = np.isfinite(first) & np.isfinite(second)
    return np.where(finite, first.astype(wide), 0), np.where(finite, second.astype(wide), 0)


def _difference(old: TfTensor, new: TfTensor) -> Array:
    values = _finite_values(old, new)
    return np.zeros(0) if values is None else values[1] - values[0]


def _largest(values: Array) -> float:
    return float(np.abs(values).max(initial=0))


def furthest_apart(old: TfTensor, new: TfTensor) -> tuple[float, float] | None:
    values = _finite_values(old, new)
    if values is None or values[0].dtype.kind == "c":
        return None
    position = np.abs(values[1] - values[0]).argmax()
    return float(values[0][position]), float(values[1][position])


def agree(old: TfTensor, new: TfTensor) -> bool:
    """A quick look, which most pairs pass: both are finite, and nowhere far apart."""
    first = mismatch.floats(old)
    second = mismatch.floats(new)
    if first is None or second is None:
        return first is second
    return first.size == second.size and bool(np.abs(np.subtract(first, second)).max(initial=0) <= _SINGLE.least)


@dataclass(frozen=True)
class Trials:
    """Runs a call again, op by op and compiled, on nudged inputs and nudged copies of the variables."""

    runner: Runner
    call: Invocation
    inputs: Callable[[], Tensors]
    #: Those that the call was rehearsed on.
    variables: CopiedVariables

    def _run(self, given: Tensors, weights: Sequence[tuple[Handle, TfTensor]], compiled: bool) -> Tensors:
        """Gives the results, and then the variables that the rehearsal wrote to."""
        variables = self.variables.as_at_first()
        for handle, value in weights:
            variables.assign(handle, value, value)
        schedule = self.call.schedule
        if compiled:
            given = for_compiled_call(variables, given, writes=True)
            results = kernels.call_function(schedule.function.name, given, len(schedule.body.results), self.call.device)
        else:
            call = dataclasses.replace(self.call, ops={}, calls={})
            results = mismatch.unobserved(self.runner, variables).run(call, given)
        written = [(copy.original, copy.dtype) for copy in self.variables.copies.values()]
        return [*results, *variables.read_all(written)]

    def _weights(self) -> Iterator[tuple[Handle, TfTensor]]:
        variables = self.variables.as_at_first()
        for handle in filter(kernels.is_handle, self.inputs()):
            dtype = kernels.variable_dtype(handle)
            if dtype is not None and mismatch.floats(value := variables.read(handle, dtype)) is not None:
                yield handle, value

    def total_of_inputs(self) -> float:
        """The sum of the absolute values of its floats, with those of its variables."""
        given = map(mismatch.floats, [*self.inputs(), *(value for _, value in self._weights())])
        return sum(float(np.nansum(np.abs(values).astype(np.float64))) for values in given if values is not None)

    def run(self, nudge: float, random: np.random.Generator) -> list[tuple[TfTensor, TfTensor]] | None:
        """None if there is no float to nudge, or if either way of running fails."""

        def nudged(tensor: TfTensor) -> TfTensor:
            value = np.asarray(tensor.numpy())
            # Away from zero, so that a label which is cast to an integer stays what it was.
            factors = 1 + nudge * random.random(value.shape, np.float32)
            with tf.device(tensor.device):
                return tf.constant((value * factors).astype(value.dtype))

        floats = {n: nudged(tensor) for n, tensor in enumerate(self.inputs()) if mismatch.floats(tensor) is not None}
        weights = [(handle, nudged(value)) for handle, value in self._weights()]
        if not floats and not weights:
            return None
        sides = []
        for compiled in False, True:
            given = [floats.get(n, tensor) for n, tensor in enumerate(self.inputs())]
            try:
                sides.append(self._run(given, weights, compiled))
            except (OpFailed, *messages.OP_ERRORS):
                return None
        return list(zip(*sides, strict=True))


class Differences:
    """What is known of one function's. Its results, and then the variables that it writes, go by their positions."""

    def __init__(self, schedule: Schedule) -> None:
        self._precision = _precision_of(schedule)
        self._times_gross = collections.Counter[int]()
        self._real: set[int] = set()

    def is_gross(self, old: TfTensor, new: TfTensor) -> bool:
        values = _finite_values(old, new)
        if values is None:
            return False
        size = max(map(_largest, values))
        return _largest(values[1] - values[0]) > max(self._precision.share * size, self._precision.least)

    def _that_stay(self, differences: dict[int, Array], trials: Trials) -> set[int]:
        staying = set(differences)
        if staying and self._precision.skipped:
            explained = self._precision.skipped * trials.total_of_inputs()
            staying = {position for position in staying if np.abs(differences[position]).sum() > explained}
        random = np.random.default_rng(0)
        for _ in range(_TRIALS):
            if not staying or (pairs := trials.run(self._precision.nudge, random)) is None:
                return set()
            for position in sorted(staying):
                first = differences[position]
                again = _difference(*pairs[position])
                if again.size != first.size or np.linalg.norm(again - first) > _DRIFT * np.linalg.norm(first):
                    staying.remove(position)
        return staying

    def first_real(self, pairs: dict[int, tuple[TfTensor, TfTensor]], trials: Trials) -> int | None:
        """Takes tensors as they are op by op and compiled, by position. Gives one at which they really differ."""
        with pause.paused(), np.errstate(all="ignore"):
            gross = [position for position, pair in pairs.items() if self.is_gross(*pair)]
            self._times_gross.update(gross)
            # A tensor that is all rounding may be so in every step. It is tried the 1st, 2nd, 4th... time.
            due = [position for position in gross if self._times_gross[position].bit_count() == 1]
            if self._real.isdisjoint(gross):
                self._real |= self._that_stay({position: _difference(*pairs[position]) for position in due}, trials)
        return next((position for position in gross if position in self._real), None)


_known = weakref.WeakKeyDictionary[Schedule, Differences]()


def differences_of(schedule: Schedule) -> Differences:
    if schedule not in _known:
        _known[schedule] = Differences(schedule)
    return _known[schedule]
