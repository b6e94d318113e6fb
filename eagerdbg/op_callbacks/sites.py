"""Works out, once per site, everything about an op that does not depend on its values."""

from collections.abc import Sequence

from eagerdbg._tf.ops import attrs, functions, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs.unwritten import is_unwritten
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.slots import Slot
from eagerdbg.trace import dtypes
from eagerdbg.trace.formats.encoding import RecordEncoder
from eagerdbg.trace.op_filter import OpFilter, passes
from eagerdbg.trace.sites import BACKWARD_SCOPE, Site, TensorType

FUNCTION_CALL = "FunctionCall"
# These give the same values as their first input, so its measures serve again.
_SAME_VALUES = frozenset({"Identity", "Reshape", "ExpandDims", "Squeeze", "StopGradient", "Transpose"})


def type_of(tensor: TfTensor, variable: str | None = None) -> TensorType:
    return TensorType(tensors.dtype_number(tensor), tensors.shape_of(tensor), variable)


class FilteredSite:
    """One site under one filter."""

    def __init__(
        self,
        op: ExecutedOp,
        input_types: Sequence[TensorType],
        device: str,
        forward: "FilteredSite | None",
        op_filter: OpFilter,
    ) -> None:
        # It is found by the addresses of these, which must not be given to other objects.
        self.location, self._forward = op.location, forward
        self.attrs = op.attrs
        self.scope: str = (forward or op.location).scope
        if op.location.backward:
            self.scope = BACKWARD_SCOPE + self.scope
        op_type = op.type
        stem = op.type
        plain_attrs = attrs.plain_attrs(op.type, op.attrs)
        function = functions.compiled_name(op.type)
        if function is not None:
            op_type = FUNCTION_CALL
            stem = f"{function}/{FUNCTION_CALL}"
            plain_attrs = {"function": function}
        updated = [type_of(value, tensors.variable_name(handle) or "Variable") for handle, value in op.updated]
        file, line = (forward.site.file, forward.site.line) if forward else op.location.users_line()
        self.site: Site = Site(
            type=op_type,
            stem=self.scope + stem,
            inputs=tuple(input_types),
            outputs=(*map(type_of, op.outputs), *updated),
            file=file,
            line=line,
            phase="backward" if op.location.backward else "forward",
            thread=op.location.thread,
            device=device or None,
            attrs=plain_attrs,
            opaque=function is not None,
        )
        site = self.site
        self.stem = site.stem
        self.mode = op_filter.mode
        has_dtype = any(passes(op_filter.dtype, dtypes.name_of(kind.dtype)) for kind in site.outputs or site.inputs)
        self.wanted = passes(op_filter.op_type, op_type) and (op_filter.dtype is None or has_dtype)
        self.inputs = [Slot(-1 - i, kind, op_filter) for i, kind in enumerate(site.inputs)]
        self.outputs = [
            Slot(i, kind, op_filter, is_unwritten(op_type, plain_attrs, i)) for i, kind in enumerate(site.outputs)
        ]
        self.same_values = op_type in _SAME_VALUES
        self.seeded = "Dataset" not in op_type and bool(plain_attrs.get("seed") or plain_attrs.get("seed2"))
        #: How often this site has kept the values around a non-finite result.
        self.evidence_count = 0
        #: How often it has run, for the few types of op whose values get a closer look now and then.
        self.runs = 0
        self.has_index_out_of_range = False
        #: Its id in the trace and its encoder, once a recorder has written it down.
        self.declared: tuple[int, RecordEncoder] | None = None
        #: What the native core needs to record its later ops; empty if it cannot.
        self.plan: tuple[object, ...] | None = None
