"""Prepares a folder that TensorBoard's Debugger V2 can show."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from eagerdbg.trace import dtypes, folders, protos, query, tensor_proto, tfrecord
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace


def can_show_as_it_is(trace: Trace) -> bool:
    """Debugger V2 hangs on full values, and reads the eager ops of only one worker."""
    run = query.run(trace)
    plain_mode = trace.mode in ("ops", "health", "NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE")
    return plain_mode and not run.watch_fn and not run.worker and not trace.damage


def _vector(tensor: Tensor) -> protos.Message:
    health = tensor.health
    if health is None or not health.counted:
        return protos.TensorProto()
    about = -1, -1, dtypes.number_of(tensor.dtype), len(tensor.shape or ()), health.size
    counts = health.neg_inf_count, health.pos_inf_count, health.nan_count
    signs = health.negative_count or 0, health.zero_count or 0, health.positive_count or 0
    return protos.TensorProto.FromString(tensor_proto.encode(2, np.array([*about, *counts, *signs], np.float64)))


def _tensor_id(tensor: Tensor) -> int:
    return tensor.op.index << 16 | tensor.slot & 0xFFFF


class HealthCopy:
    """A FULL_HEALTH file set with the ops of any trace."""

    def __init__(self, folder: Path, trace: Trace) -> None:
        self._writer = FileSetWriter(folders.prefix_in(folder, None), query.run(trace).tensorflow, None)

    def append(self, trace: Trace, ops: Iterable[Op]) -> None:
        writer = self._writer
        for op in ops:
            for frame in op.stack:
                if not writer.knows_source(frame.file):
                    writer.add_source(frame.file, trace.source(frame.file))
            execution = protos.Execution(
                op_type=op.type,
                num_outputs=len(op.outputs),
                input_tensor_ids=map(_tensor_id, op.inputs),
                output_tensor_ids=map(_tensor_id, op.outputs),
                tensor_debug_mode=protos.FULL_HEALTH,
                tensor_protos=map(_vector, op.outputs),
                code_location={"host_name": writer.host, "stack_frame_ids": writer.frame_ids(op.stack)},
                output_tensor_device_ids=[writer.device_id(op.device or "")] * len(op.outputs),
            )
            event = protos.DebugEvent(wall_time=op.time if math.isfinite(op.time) else 0, execution=execution)
            writer.append("execution", tfrecord.frame(event.SerializeToString()))

    def close(self) -> None:
        self._writer.close()
