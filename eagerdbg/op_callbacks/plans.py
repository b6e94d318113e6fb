"""Works out, once per site, everything about recording an op that does not depend on its values."""

import linecache
import re
import threading
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

from eagerdbg._python import frames
from eagerdbg._tf.ops import attrs as tf_attrs
from eagerdbg._tf.ops import functions, op_hook, tensors
from eagerdbg.op_callbacks.slots import Slot
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import dtypes
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.op_filter import OpFilter, passes
from eagerdbg.trace.records import Frame
from eagerdbg.trace.sites import BACKWARD_SCOPE, Site, TensorType

FUNCTION_CALL = "FunctionCall"
_UPDATES = re.compile(r"Assign\w*VariableOp|Resource(Apply|SparseApply|Scatter|StridedSliceAssign)\w*")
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


# Finding a frame's line number means decoding its code's line table. An entry holds its code, whose address is its key.
_frames: dict[tuple[int, int], tuple[CodeType, Frame | None]] = {}
_MAX_FRAMES = 20_000


def _described(frame: FrameType) -> Frame | None:
    """None for a frame of ours."""
    code = frame.f_code
    entry = _frames.get((id(code), frame.f_lasti))
    if entry is None:
        if len(_frames) > _MAX_FRAMES:
            _frames.clear()
        ours = frames.owner_of(code.co_filename) is frames.Owner.EAGERDBG
        entry = code, None if ours else Frame(code.co_filename, frame.f_lineno or 0, code.co_name)
        _frames[id(code), frame.f_lasti] = entry
    return entry[1]


def program_frames(innermost: FrameType) -> list[FrameType]:
    """The frames that led to an op, innermost first."""
    found = frames.stack_from(innermost)
    if op_hook.is_replica_thread():
        # A replica's thread starts in TensorFlow; the user's call is on the thread that waits for it.
        found += frames.stack_from(frames.main_thread_frame())
    return found


class Plan:
    """One site under one watch."""

    def __init__(
        self,
        innermost: FrameType,
        op_type: str,
        scope: str,
        attrs: Any,
        input_types: Sequence[TensorType],
        output_types: Sequence[TensorType],
        device: str,
        forward: "Plan | None",
        op_filter: OpFilter,
    ) -> None:
        stack = program_frames(innermost)
        # Plans are looked up by the addresses of these, which must not be given to other objects.
        self._keyed_by = [forward, *(frame.f_code for frame in stack)]
        self.attrs = attrs
        self.stack = [found for frame in reversed(stack) if (found := _described(frame))]
        file, line = self._place(forward)
        self.scope: str = BACKWARD_SCOPE + (forward.scope if forward else scope) if this_thread.backward else scope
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
            phase="backward" if this_thread.backward else "forward",
            thread=threading.current_thread().name,
            device=device or None,
            attrs=plain_attrs,
            opaque=function is not None,
        )
        self.stem, self.mode = site.stem, op_filter.mode
        self.wanted = passes(op_filter.op_type, op_type) and (
            op_filter.dtype is None
            or any(passes(op_filter.dtype, dtypes.name_of(t.dtype)) for t in site.outputs or site.inputs)
        )
        self.inputs = [Slot(-1 - i, kind, op_filter) for i, kind in enumerate(site.inputs)]
        self.outputs = [Slot(i, kind, op_filter, _is_scratch(site, i)) for i, kind in enumerate(site.outputs)]
        self.same_values = op_type in _SAME_VALUES
        self.seeded = "Dataset" not in op_type and bool(plain_attrs.get("seed") or plain_attrs.get("seed2"))
        #: How often this site has kept the values around a non-finite result.
        self.evidence_count = 0
        self.id = -1
        self.encoder: encoding.RecordEncoder | None = None

    def _place(self, forward: "Plan | None") -> tuple[str | None, int | None]:
        if forward is not None:
            return forward.site.file, forward.site.line
        position = frames.pick_user(frame.file for frame in reversed(self.stack))
        if position is not None:
            return self.stack[-1 - position].file, self.stack[-1 - position].line
        # Under a compiled consumer, a library's function has no frame of the user's above it.
        return this_thread.stage_call.place if this_thread.stage_call else (None, None)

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
