"""Works out, once per site, everything about recording an op that does not depend on its values."""

import linecache
import math
import re
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from eagerdbg._python import frames
from eagerdbg._tf import attrs as tf_attrs
from eagerdbg._tf import functions, op_hook, tensors
from eagerdbg.op_callbacks.here import Here
from eagerdbg.trace import dtypes, encoding, tensor_proto
from eagerdbg.trace.records import Frame
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.watch import Watch, passes
from eagerdbg.trace.writer import FileSetWriter

FUNCTION_CALL = "FunctionCall"
_UPDATES = re.compile(r"Assign\w*VariableOp|Resource(Apply|SparseApply|Scatter|StridedSliceAssign|CountUpTo)\w*")
# These give the same values as their first input, so its measures serve again.
_SAME_VALUES = frozenset({"Identity", "Reshape", "ExpandDims", "Squeeze", "StopGradient", "Transpose"})


def type_of(tensor: Any, variable: str | None = None) -> TensorType:
    return TensorType(tensors.dtype_number(tensor), tensors.shape_of(tensor), variable)


def updates_variables(op_type: str) -> bool:
    return bool(_UPDATES.fullmatch(op_type)) or functions.compiled_name(op_type) is not None


def _is_scratch(site: Site, slot: int) -> bool:
    """Whether an output can be memory that the kernel never wrote."""
    if site.type.startswith("FusedBatchNorm"):
        return slot >= (3 if "Grad" in site.type or site.attrs.get("is_training") else 1)
    return site.type == "Empty" and not site.attrs.get("init")


class Slot:
    """How to record one tensor of a site."""

    __slots__ = ("dtype", "health_prefix", "integer", "kept", "kind", "number", "size", "value_prefix")

    def __init__(self, number: int, kind: TensorType, watch: Watch, scratch: bool = False) -> None:
        name = dtypes.name_of(kind.dtype)
        dtype = dtypes.numpy_type(kind.dtype)
        self.number, self.kind = number, kind
        self.size = math.prod(kind.shape or ())
        self.integer = dtypes.is_integer(name)
        self.kept = dtype is not None and passes(watch.dtype, name) and watch.mode != "ops" and not scratch
        #: The dtype to measure it in; None if it is not measured.
        self.dtype: np.dtype[Any] | None = dtype if self.kept and dtypes.is_numeric(name) else None
        self.health_prefix = self.value_prefix = b""
        if self.dtype is not None:
            self.health_prefix = encoding.health_prefix(kind)
            byte_count = self.size * self.dtype.itemsize
            self.value_prefix = tensor_proto.content_prefix(kind.dtype, kind.shape or (), byte_count)

    def value(self, tensor: Any) -> list[bytes]:
        """The tensor as the pieces of a TensorProto."""
        if self.dtype is None:
            return [tensor_proto.encode(self.kind.dtype, np.asarray(tensor.numpy(), object))]
        return [self.value_prefix, tensors.flat_view(tensor, self.dtype).view(np.uint8).data]  # type: ignore[list-item]


def program_frames(innermost: FrameType) -> list[FrameType]:
    """The frames that led to an op, innermost first."""
    found = frames.stack_from(innermost)
    if op_hook.is_replica_thread():
        # A replica's thread starts in TensorFlow; the user's call is on the thread that waits for it.
        found += frames.stack_from(sys._current_frames().get(threading.main_thread().ident or 0))
    return found


class Plan:
    """One site under one watch."""

    def __init__(
        self,
        here: Here,
        innermost: FrameType,
        op_type: str,
        scope: str,
        attrs: Any,
        input_types: Sequence[TensorType],
        output_types: Sequence[TensorType],
        device: str,
        forward: "Plan | None",
        watch: Watch,
    ) -> None:
        stack = program_frames(innermost)
        # Plans are looked up by the addresses of these, which must not be given to other code.
        self._code = [frame.f_code for frame in stack]
        self.attrs = attrs
        self.stack = [
            Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
            for frame in reversed(stack)
            if frames.owner_of(frame.f_code.co_filename) is not frames.Owner.EAGERDBG
        ]
        file, line = self._place(here, forward)
        self.scope: str = (f"gradient_tape/{forward.scope if forward else scope}") if here.backward else scope
        plain_attrs = tf_attrs.plain_attrs(op_type, attrs)
        function = functions.compiled_name(op_type)
        if function is not None:
            op_type, plain_attrs = FUNCTION_CALL, {"function": function}
        self.site = site = Site(
            type=op_type,
            stem=self.scope + (f"{function}/" if function else "") + op_type,
            inputs=tuple(input_types),
            outputs=tuple(output_types),
            file=file,
            line=line,
            phase="backward" if here.backward else "forward",
            thread=threading.current_thread().name,
            device=device or None,
            attrs=plain_attrs,
            opaque=function is not None,
        )
        self.stem, self.mode = site.stem, watch.mode
        self.wanted = passes(watch.op_type, op_type) and (
            watch.dtype is None
            or any(passes(watch.dtype, dtypes.name_of(t.dtype)) for t in site.outputs or site.inputs)
        )
        self.inputs = [Slot(-1 - i, kind, watch) for i, kind in enumerate(site.inputs)]
        self.outputs = [Slot(i, kind, watch, _is_scratch(site, i)) for i, kind in enumerate(site.outputs)]
        self.same_values = op_type in _SAME_VALUES
        self.seeded = "Dataset" not in op_type and bool(plain_attrs.get("seed") or plain_attrs.get("seed2"))
        #: How often this site has kept the values around a non-finite result.
        self.evidence_count = 0
        self.id = -1
        self.encoder: encoding.RecordEncoder | None = None

    def _place(self, here: Here, forward: "Plan | None") -> tuple[str | None, int | None]:
        if forward is not None:
            return forward.site.file, forward.site.line
        position = frames.pick_user(frame.file for frame in reversed(self.stack))
        if position is not None:
            return self.stack[-1 - position].file, self.stack[-1 - position].line
        # Under a compiled consumer, a library's function has no frame of the user's above it.
        return here.serving.place if here.serving else (None, None)

    def declare(self, writer: FileSetWriter, site_id: int, output_count: int) -> encoding.RecordEncoder:
        """Write down what this site's records refer to."""
        site = self.site
        for path in dict.fromkeys([*(frame.file for frame in self.stack), *filter(None, [site.file])]):
            if not writer.knows_source(path):
                mine = frames.owner_of(path) is frames.Owner.USER
                linecache.checkcache(path)
                writer.add_source(path, [line.rstrip("\n") for line in linecache.getlines(path)] if mine else [])
        frame_ids, device = writer.frame_ids(self.stack), writer.device_id(site.device or "")
        writer.event("site", vars(site), site_id)
        self.id = site_id
        # tfdbg's own field keeps a compiled function's name, as in TensorFlow's dumps.
        op_type = f"__inference_{site.attrs['function']}" if site.opaque else site.type
        self.encoder = encoding.RecordEncoder(
            op_type, self.mode, len(site.inputs), output_count, writer.host, frame_ids, device
        )
        return self.encoder
