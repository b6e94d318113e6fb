"""Finds the plan for an op that has just run."""

import functools
import sys
import threading
from collections.abc import Sequence
from typing import Any

from eagerdbg._tf.ops import op_hook, tensors
from eagerdbg.op_callbacks import plans
from eagerdbg.op_callbacks.plans import Plan
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace.dtypes import RESOURCE
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.sites import TensorType
from eagerdbg.training import steps

# Programs with ever new shapes make ever new sites.
_MAX_PLANS = 10_000
_MAX_ATTR_VARIANTS = 64

_updates_variables = functools.lru_cache(maxsize=4096)(plans.updates_variables)
_dtype_number, _shape_of = tensors.dtype_number, tensors.shape_of


def updated_variables(op_type: str, inputs: Sequence[Any], attrs: Any) -> list[tuple[Any, Any]]:
    """The handle and the new value of each variable that an op may have changed in place."""
    if not _updates_variables(op_type):
        return []
    named = dict(zip(attrs[::2], attrs[1::2], strict=False)) if attrs else {}
    dtype = named.get("dtype", named.get("T"))
    handles = [tensor for tensor in inputs if _dtype_number(tensor) == RESOURCE]
    return [(h, value) for h in handles if (value := tensors.read_variable(h, dtype)) is not None]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.about = threading.current_thread().name, op_hook.is_replica_thread()


class Planner:
    def __init__(self) -> None:
        self._plans: dict[int, list[Plan]] = {}
        self._thread = _Thread()
        self._scopes = op_hook.scope_reader()

    def plan(
        self,
        op_type: str,
        input_types: list[TensorType],
        attrs: Any,
        outputs: Sequence[Any],
        updated: list[tuple[Any, Any]],
        forward: Plan | None,
        op_filter: OpFilter,
    ) -> Plan:
        name, replica = self._thread.about
        stage_call = this_thread.stage_call
        scope = (stage_call.scope if stage_call else steps.current_scope()) + self._scopes.scope_name
        device = outputs[0].device if outputs else op_hook.requested_device()
        key = [op_type, scope, name, device, this_thread.backward, forward, id(op_filter), *input_types]
        for tensor in outputs:
            key += _dtype_number(tensor), _shape_of(tensor)
        for _, value in updated:
            key.append(_shape_of(value))
        # Between here and the op are only frames of ours.
        innermost = sys._getframe(5)
        if replica:
            key += [(id(each.f_code), each.f_lasti) for each in plans.program_frames(innermost)]
        else:
            frame: Any = innermost
            while frame is not None:
                key += id(frame.f_code), frame.f_lasti
                frame = frame.f_back
        # Comparing keys part by part would fetch each from cold memory; 64 bits tell a few thousand sites apart.
        digest = hash(tuple(key))
        variants = self._plans.get(digest) or self._plans.setdefault(digest, [])
        for plan in variants:
            try:
                if plan.attrs == attrs:
                    return plan
            except (ValueError, TypeError):  # Arrays and shapes among the attrs can refuse to be compared.
                if repr(plan.attrs) == repr(attrs):
                    return plan
        output_types = [plans.type_of(tensor) for tensor in outputs]
        output_types += [plans.type_of(value, tensors.variable_name(h) or "Variable") for h, value in updated]
        plan = Plan(innermost, op_type, scope, attrs, input_types, output_types, device, forward, op_filter)
        variants[:] = [plan, *variants[:_MAX_ATTR_VARIANTS]]
        if len(self._plans) > _MAX_PLANS:
            self._plans.clear()
        return plan
