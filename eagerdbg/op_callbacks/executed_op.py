"""An op as the stream hands it to its listeners."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from eagerdbg._tf.ops import c_api, functions, kernels, tensors
from eagerdbg._tf.ops.attrs import by_name
from eagerdbg._tf.types import Attrs, Handle, TfTensor
from eagerdbg.graphs import effects
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace.dtypes import RESOURCE, number_of

if TYPE_CHECKING:
    from eagerdbg.op_callbacks.tracker import OpTracker, TrackedOp

#: What each tracker has made of one op. It stands for that op later on, and keeps none of its tensors alive.
Tracked: TypeAlias = dict["OpTracker", "TrackedOp"]
#: The ops whose variable the native core finds by itself, and whether their input is its new value.
ASSIGNS = {"AssignVariableOp": True, "AssignAddVariableOp": False, "AssignSubVariableOp": False}
#: By dtype, the kernel with which it reads that variable otherwise.
READERS = {
    dtype: c_api.typed_kernel("ReadVariableOp", "dtype", dtype)
    for dtype in map(number_of, ["float16", "bfloat16", "float32", "float64", "int32", "int64"])
}


@dataclass(slots=True)
class ExecutedOp:
    type: str
    inputs: Sequence[TfTensor]
    attrs: Attrs
    outputs: Sequence[TfTensor]
    #: The handle and the new value of each variable that it may have changed in place.
    updated: Sequence[tuple[Handle, TfTensor]]
    error: BaseException | None
    duration: float
    location: Location
    stage_call: StageCall | None
    #: The op whose gradient it helps compute.
    forward: "Tracked | None"
    tracked: Tracked
    #: Its inputs as the caller gave them, if they were converted on the way.
    arguments: Sequence[object] = ()


@functools.lru_cache(maxsize=4096)
def updates_variables(op_type: str) -> bool:
    if effects.writes_variable(op_type):
        return not effects.advances_generator(op_type)
    return functions.compiled_name(op_type) is not None


def updated_variables(op_type: str, inputs: Sequence[TfTensor], attrs: Attrs) -> list[tuple[Handle, TfTensor]]:
    if ASSIGNS.get(op_type):
        return [(inputs[0], inputs[1])]
    named = by_name(attrs)
    dtype = named.get("dtype", named.get("T"))
    handles = [tensor for tensor in inputs if tensors.dtype_number(tensor) == RESOURCE]
    typed = [(handle, own) for handle in handles if (own := dtype or tensors.owners_dtype(handle))]
    return kernels.with_values(typed)
