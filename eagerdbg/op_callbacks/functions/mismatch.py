"""Finds the op at which a compiled function and its ops, run one by one, part."""

import bisect
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from eagerdbg._tf import messages
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import copies
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import PlannedNode, Schedule
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.rehearsal import CopiedVariables, HeldElements, for_compiled_call
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors
from eagerdbg.trace import dtypes

#: Takes a tensor as it is op by op, and as it is compiled.
Differ = Callable[[TfTensor, TfTensor], bool]


@functools.cache
def _float_type(number: int) -> np.dtype[np.generic] | None:
    dtype = dtypes.numpy_type(number)
    return None if dtype is None or dtype.kind == "O" or dtypes.is_integer(dtypes.name_of(number)) else dtype


def floats(tensor: TfTensor) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]] | None:
    if not isinstance(tensor, tensors.EagerTensor):
        return None
    dtype = _float_type(tensors.dtype_number(tensor))
    return None if dtype is None else tensors.flat_view(tensor, dtype)


def is_finite(tensor: TfTensor) -> bool:
    values = floats(tensor)
    return values is None or bool(np.isfinite(values).all())


def differ_on_being_finite(first: TfTensor, second: TfTensor) -> bool:
    return is_finite(first) != is_finite(second)


def are_close(first: TfTensor, second: TfTensor) -> bool:
    """Up to what compiling a function can change."""
    if first is None or second is None or dtypes.numpy_type(tensors.dtype_number(first)) is None:
        return True
    if tensors.shape_of(first) != tensors.shape_of(second):
        return False
    a = floats(first)
    b = floats(second)
    if a is None or b is None:
        return bool(np.array_equal(first.numpy(), second.numpy()))
    tolerance = 0.05 if a.itemsize <= 2 else 1e-4
    a, b = (np.nan_to_num(each.astype(np.complex128)) for each in (a, b))
    with np.errstate(all="ignore"):
        return bool(np.abs(a - b).max(initial=0) <= tolerance * np.abs(a).max(initial=0) + 1e-6)


def _inline(runner: Runner, call: Invocation, inputs: Tensors) -> Tensors:
    return runner.run(call, inputs)


def unobserved(runner: Runner, variables: CopiedVariables) -> Runner:
    """One like it, for a run that nobody is told of."""
    return dataclasses.replace(runner, variables=variables, nested=_inline, held=HeldElements(), observed=False)


def can_run_again(schedule: Schedule) -> bool:
    # Two kinds cannot be run again unnoticed, and a collective op would wait for a peer that was cut off.
    return schedule.effects.isdisjoint({Effect.RANDOM, Effect.REPORTS, Effect.LOCAL_COLLECTIVE})


def first_differing(
    runner: Runner, call: Invocation, inputs: Callable[[], Tensors], variables: CopiedVariables, differ: Differ
) -> tuple[Invocation, PlannedNode] | None:
    """`call` was rehearsed on `variables`. Compiles the function's first nodes, more and more of them."""
    schedule = call.schedule
    if not can_run_again(schedule):
        return None
    again = unobserved(runner, variables.as_at_first())
    try:
        values = again.values(dataclasses.replace(call, ops={}, calls={}), inputs(), keep_all=True)
    except OpFailed:
        return None
    steps = schedule.nodes
    made = [slot for step in steps if step.effect is not Effect.CONSTANT for slot in step.node.outputs]
    float_slots = [slot for slot in made if slot not in schedule.unwritten and floats(values[slot]) is not None]

    def differs_after(count: int) -> bool:
        """Judged by the tensors that are still to be used, or that have gone into a variable."""
        users = [
            step
            for n, step in enumerate(steps)
            if step.needed and (n >= count or step.effect is Effect.WRITES_VARIABLE)
        ]
        used = {*schedule.body.results, *(slot for step in users for slot in step.node.inputs)}
        slots = [slot for slot in float_slots if slot in used and slot < steps[count - 1].node.outputs.stop]
        if not slots:
            return False
        given = for_compiled_call(variables.as_at_first(), inputs(), writes=True)
        try:
            compiled = copies.cut(schedule.function, count, slots)(given, call.device)
        except messages.OP_ERRORS:
            return False
        return any(differ(values[slot], tensor) for slot, tensor in zip(slots, compiled, strict=True))

    position = bisect.bisect_left(range(1, len(steps) + 1), True, key=differs_after)
    if position == len(steps):
        return None
    step = steps[position]
    given = [values[slot] for slot in step.node.inputs]
    if step.effect in (Effect.CALL, Effect.BRANCH) and (runs := call.calls.get(step.node.name)):
        given = given[1:] if step.effect is Effect.BRANCH else given
        return first_differing(runner, runs[0], lambda: given, variables, differ) or (call, step)
    return call, step
