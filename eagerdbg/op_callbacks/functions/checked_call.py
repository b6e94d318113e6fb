"""Shows the ops of a function, and gives the program what the compiled function gives.

The ops run first, as a rehearsal on copies of the variables. The compiled call that follows is the one that counts,
so the program's numbers, draws and errors are those that it has without us. Then the two are compared.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._tf import messages
from eagerdbg._tf.ops import kernels, pause
from eagerdbg._tf.types import TfTensor
from eagerdbg.errors import DivergenceWarning
from eagerdbg.graphs.effects import Effect
from eagerdbg.op_callbacks import origins, stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp, Tracked
from eagerdbg.op_callbacks.functions import mismatch, rounding
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.rehearsal import CopiedVariables, HeldElements, for_compiled_call
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.trace.events import Mismatch, MismatchKind

__tracebackhide__ = True

Compiled = Callable[[Tensors], Tensors]


class CheckedCall:
    def __init__(self, runner: Runner, call: Invocation, inputs: Tensors, compiled: Compiled) -> None:
        """`runner` is the caller's, whose variables the compiled function works on."""
        self._outer = runner
        self._call = call
        self._inputs = inputs
        self._compiled = compiled
        self._variables = CopiedVariables(runner.variables)
        self._held = HeldElements()
        self._runner = dataclasses.replace(runner, variables=self._variables, held=self._held)

    def run(self) -> Tensors:
        if self._call.schedule.stays_compiled:
            outputs = self._run_compiled(None)
            self._show_as_one_op(outputs)
            return outputs
        try:
            rehearsed = self._runner.run(self._call, self._inputs)
        except OpFailed as failure:
            failed = failure.op
            # The compiled function may get to other random ops than the rehearsal did.
            self._runner.random.guessed = True
        else:
            outputs = self._run_compiled(None)
            self._compare(rehearsed, outputs)
            # A handle that passes through has to stay the object that its copy is known by.
            inner = self._call.caller is not None
            return [
                old if inner and kernels.is_handle(old) else new for old, new in zip(rehearsed, outputs, strict=True)
            ]
        outputs = self._run_compiled(failed)
        self._survived(failed, outputs)
        return outputs

    def _as_one_op(self, outputs: Tensors, error: Exception | None = None) -> ExecutedOp:
        name = self._call.schedule.function.name
        location = self._call.location
        return ExecutedOp(name, self._inputs, (), outputs, (), error, math.nan, location, None, None, {})

    def _run_compiled(self, failed: ExecutedOp | None) -> Tensors:
        """If it raises, then `failed`, the op that raised in the rehearsal, is to blame."""
        writes = Effect.WRITES_VARIABLE in self._call.schedule.effects
        given = for_compiled_call(self._outer.variables, self._inputs_again(), writes)
        try:
            with pause.paused():
                return self._compiled(given)
        except messages.OP_ERRORS as error:
            op = failed or self._as_one_op([], error)
            if self._call.caller is not None:
                raise OpFailed(op, error) from None
            show_failure(op)
            raise

    def _show_as_one_op(self, outputs: Tensors) -> Tracked:
        op = self._as_one_op(outputs)
        if self._outer.observed:
            handles = [given for given in self._inputs if kernels.is_handle(given)]
            values = (
                [(each, self._value(each)) for each in handles]
                if Effect.WRITES_VARIABLE in self._call.schedule.effects
                else []
            )
            op.updated = [(handle, value) for handle, value in values if value is not None]
            stream.publish(op)
        return op.tracked

    def _value(self, handle: TfTensor) -> TfTensor | None:
        dtype = kernels.variable_dtype(handle)
        return None if dtype is None else self._outer.variables.read(handle, dtype)

    def _compare(self, rehearsed: Tensors, outputs: Tensors) -> None:
        schedule = self._call.schedule
        written = [(copy.original, copy.dtype) for copy in self._variables.copies.values()]
        olds = [*rehearsed, *self._variables.read_all(written)]
        news = [*outputs, *self._outer.variables.read_all(written)]
        pairs = dict(enumerate(zip(olds, news, strict=True)))
        for position, slot in enumerate(schedule.body.results):
            if slot in schedule.unwritten:
                del pairs[position]
        if self._draws_are_in_doubt():
            # An optimizer can turn rounding into a visible change of a weight, so results are the better witness.
            results = [pair for position, pair in pairs.items() if position < len(outputs)]
            if not all(mismatch.are_close(*pair) for pair in results or pairs.values()):
                return self._tell(MismatchKind.OTHER_DRAWS, outputs)
        with np.errstate(all="ignore"):
            apart = {position: pair for position, pair in pairs.items() if not rounding.agree(*pair)}
        finite = [(mismatch.is_finite(old), mismatch.is_finite(new)) for old, new in apart.values()]
        if (True, False) in finite or (False, True) in finite:
            kind = MismatchKind.COMPILED_NOT_FINITE if (True, False) in finite else MismatchKind.COMPILED_FINITE
            return self._tell(kind, outputs, *self._first_differing(kind, mismatch.differ_on_being_finite))
        if apart and mismatch.can_run_again(schedule):
            differences = rounding.differences_of(schedule)
            trials = rounding.Trials(self._runner, self._call, self._inputs_again, self._variables)
            if (real := differences.first_real(apart, trials)) is not None:
                kind = MismatchKind.OTHER_NUMBERS
                first = self._first_differing(kind, differences.is_gross)
                return self._tell(kind, outputs, *first, rounding.furthest_apart(*apart[real]))
        for old, new in zip(rehearsed, outputs, strict=True):
            origins.carry_over(old, new)
        return None

    def _inputs_again(self) -> Tensors:
        return self._held.given_again(self._inputs)

    def _draws_are_in_doubt(self) -> bool:
        schedule = self._call.schedule
        if Effect.RANDOM not in schedule.effects:
            return False
        # XLA has a generator of its own, and a function that was traced before may have been called before.
        return self._call.xla or self._runner.random.guessed or not schedule.notes.complete

    def _first_differing(
        self, kind: MismatchKind, differ: mismatch.Differ
    ) -> tuple[Tracked, str | None, Location | None]:
        """It is searched for once. What is kept are the names of the calls that lead to the op, then its own."""
        known = self._call.schedule.mismatches
        if kind not in known:
            with pause.paused():
                found = mismatch.first_differing(self._runner, self._call, self._inputs_again, self._variables, differ)
            known[kind] = () if found is None else (*found[0].path[len(self._call.path) :: 2], found[1].node.name)
        return self._op_at(known[kind])

    def _op_at(self, names: tuple[str, ...]) -> tuple[Tracked, str | None, Location | None]:
        call = self._call
        for name in names[:-1]:
            call = call.calls.get(name, [call])[0]
        planned = next((planned for planned in call.schedule.nodes if (planned.node.name,) == names[-1:]), None)
        if planned is None:
            return {}, None, None
        return call.ops.get(planned.node.name, {}), planned.node.type, call.locations[planned]

    def _survived(self, failed: ExecutedOp, outputs: Tensors) -> None:
        """The compiled function has got past an op that raises by itself."""
        assert failed.error is not None
        if messages.is_about_missing_kernel(failed.error):
            self._call.schedule.stays_compiled = f"its {failed.type} works only compiled"
            self._show_as_one_op(outputs)
        else:
            show_failure(failed)
            self._tell(MismatchKind.RAISES, outputs, failed.tracked, failed.type, failed.location)

    def _tell(
        self,
        kind: MismatchKind,
        outputs: Tensors,
        op: Tracked | None = None,
        op_type: str | None = None,
        location: Location | None = None,
        values: tuple[float, float] | None = None,
    ) -> None:
        """From here on the trace has the compiled function's results."""
        schedule = self._call.schedule
        whole = self._show_as_one_op(outputs)
        file, line = (location or self._call.location).users_line()
        event = Mismatch(schedule.name, kind, self._call.xla, op_type, file, line, values=values)
        stream.mismatch(event, op or {}, whole)
        if self._outer.observed and kind not in schedule.warned_of:
            schedule.warned_of.add(kind)
            notices.warn(
                f"{event.describe()}. The program goes on with the compiled results.",
                DivergenceWarning,
                (file or "<unknown>", line or 0),
            )


def show_failure(op: ExecutedOp) -> None:
    """Neither the end of the data nor an exception on its way out of a pipeline is a failure of the op."""
    assert op.error is not None
    ended = isinstance(op.error, tf.errors.OutOfRangeError) and op.type.startswith(("IteratorGetNext", "__"))
    if not ended and messages.number_marked(op.error) is None:
        stream.publish(op)


def call_nested(runner: Runner, call: Invocation, inputs: Tensors) -> Tensors:
    """A function inside another is checked by itself if XLA compiles it, or if its caller cannot be checked."""
    schedule = call.schedule
    function = call.schedule.function
    assert call.caller is not None
    starts_xla = function.xla and not call.caller.xla
    unchecked = runner.held is None and schedule.is_checked_as(Effect.CALL)
    if not (starts_xla or unchecked or schedule.stays_compiled):
        return runner.run(call, inputs)

    def compiled(given: Tensors) -> Tensors:
        return kernels.call_function(function.name, given, len(schedule.body.results), call.device)

    return CheckedCall(runner, call, inputs, compiled).run()
