"""Finds the op at which a compiled function and its ops, run one by one, part on being finite."""

import bisect
import dataclasses
from collections.abc import Callable

import numpy as np

from eagerdbg._tf import messages
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import copies
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import PlannedNode
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.rehearsal import CopiedVariables, HeldElements, for_compiled_call
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors
from eagerdbg.trace import dtypes


def _floats(tensor: TfTensor) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]] | None:
    if not isinstance(tensor, tensors.EagerTensor):
        return None
    dtype = dtypes.numpy_type(tensors.dtype_number(tensor))
    if dtype is None or dtype.kind == "O" or dtypes.is_integer(dtypes.name_of(tensors.dtype_number(tensor))):
        return None
    return tensors.flat_view(tensor, dtype)


def is_finite(tensor: TfTensor) -> bool:
    values = _floats(tensor)
    return values is None or bool(np.isfinite(values).all())


def are_close(first: TfTensor, second: TfTensor) -> bool:
    """Up to what compiling a function can change."""
    if first is None or second is None or dtypes.numpy_type(tensors.dtype_number(first)) is None:
        return True
    if tensors.shape_of(first) != tensors.shape_of(second):
        return False
    a = _floats(first)
    b = _floats(second)
    if a is None or b is None:
        return bool(np.array_equal(first.numpy(), second.numpy()))
    tolerance = 0.05 if a.itemsize <= 2 else 1e-4
    a, b = (np.nan_to_num(each.astype(np.complex128)) for each in (a, b))
    with np.errstate(all="ignore"):
        return bool(np.abs(a - b).max(initial=0) <= tolerance * np.abs(a).max(initial=0) + 1e-6)


def _inline(runner: Runner, call: Invocation, inputs: Tensors) -> Tensors:
    return runner.run(call, inputs)


def first_differing(
    runner: Runner, call: Invocation, inputs: Callable[[], Tensors], variables: CopiedVariables
) -> tuple[Invocation, PlannedNode] | None:
    """`call` was rehearsed on `variables`. Compiles the function's first nodes, more and more of them."""
    schedule = call.schedule
    # Two kinds cannot be run again unnoticed, and a collective op would wait for a peer that was cut off.
    if not schedule.effects.isdisjoint({Effect.RANDOM, Effect.REPORTS, Effect.LOCAL_COLLECTIVE}):
        return None
    again = dataclasses.replace(
        runner, variables=variables.as_at_first(), nested=_inline, held=HeldElements(), observed=False
    )
    try:
        values = again.values(dataclasses.replace(call, ops={}, calls={}), inputs(), keep_all=True)
    except OpFailed:
        return None
    steps = schedule.nodes
    made = [slot for step in steps if step.effect is not Effect.CONSTANT for slot in step.node.outputs]
    floats = [slot for slot in made if slot not in schedule.unwritten and _floats(values[slot]) is not None]

    def differs_after(count: int) -> bool:
        """Judged by the tensors that are still to be used, or that have gone into a variable."""
        users = [
            step
            for n, step in enumerate(steps)
            if step.needed and (n >= count or step.effect is Effect.WRITES_VARIABLE)
        ]
        used = {*schedule.body.results, *(slot for step in users for slot in step.node.inputs)}
        slots = [slot for slot in floats if slot in used and slot < steps[count - 1].node.outputs.stop]
        if not slots:
            return False
        given = for_compiled_call(variables.as_at_first(), inputs(), writes=True)
        try:
            compiled = copies.cut(schedule.function, count, slots)(given, call.device)
        except messages.OP_ERRORS:
            return False
        return any(is_finite(tensor) != is_finite(values[slot]) for slot, tensor in zip(slots, compiled, strict=True))

    position = bisect.bisect_left(range(1, len(steps) + 1), True, key=differs_after)
    if position == len(steps):
        return None
    step = steps[position]
    given = [values[slot] for slot in step.node.inputs]
    if step.effect in (Effect.CALL, Effect.BRANCH) and (runs := call.calls.get(step.node.name)):
        given = given[1:] if step.effect is Effect.BRANCH else given
        return first_differing(runner, runs[0], lambda: given, variables) or (call, step)
    return call, step
