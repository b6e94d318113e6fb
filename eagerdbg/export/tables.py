"""Exports to one file: CSV, npz or Perfetto's JSON."""

import csv
import json
import zipfile
from pathlib import Path

import numpy as np

from eagerdbg._python.notices import printable
from eagerdbg.errors import ValueNotKeptError
from eagerdbg.export.names import UniqueNames
from eagerdbg.trace import tags, tensor_proto
from eagerdbg.trace.trace import Trace

_OP_COLUMNS = "index step name type phase file line thread worker device time duration".split()


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, and a terminal would obey control characters."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip()[:1] in tuple("=+-@")
    return f"'{printable(value)}" if is_formula else printable(value)


def to_csv(trace: Trace, path: Path) -> str:
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow([*_OP_COLUMNS, "inputs", "outputs", "nan_count", "inf_count", "min", "max", "sources", "error"])
        for op in trace.ops:
            measured = [tensor.health for tensor in op.outputs if tensor.health and tensor.health.counted]
            row = [
                *(getattr(op, column) for column in _OP_COLUMNS),
                " ".join(tensor.name for tensor in op.inputs),
                " ".join(f"{t.dtype}{'' if t.shape is None else list(t.shape)}" for t in op.outputs),
                sum(each.nan_count for each in measured) if measured else None,
                sum(each.inf_count for each in measured) if measured else None,
                min((each.min for each in measured if each.min is not None), default=None),
                max((each.max for each in measured if each.max is not None), default=None),
                op.element and tags.describe(op.element.sources),
                op.error and str(op.error),
            ]
            writer.writerow(map(_cell, row))
    return f"{len(trace.ops):,} ops"


def to_npz(trace: Trace, path: Path) -> str:
    names = UniqueNames()
    count = 0
    with zipfile.ZipFile(path, "w") as archive:
        for tensor in (tensor for op in trace.ops for tensor in op.outputs if tensor.has_value):
            worker = f"{tensor.op.worker}/" if tensor.op.worker else ""
            key = f"{names(f'{worker}step_{tensor.op.step}/{tensor.op.name}_{tensor.slot}')}.npy"
            with archive.open(key, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, tensor_proto.portable(tensor.value()), allow_pickle=False)
            count += 1
    if not count:
        raise ValueNotKeptError(f"the trace has no values: it is in mode {trace.mode}; record with --mode full")
    return f"{count:,} tensors"


def to_perfetto(trace: Trace, path: Path) -> str:
    lanes: dict[tuple[str | None, str | None], tuple[int, int]] = {}
    workers: dict[str | None, int] = {}
    start = trace.ops[0].time - (trace.ops[0].duration or 0) if trace.ops else 0
    with open(path, "w") as file:
        file.write('{"traceEvents": [\n')
        for op in trace.ops:
            pid = workers.setdefault(op.worker, len(workers) + 1)
            _, tid = lanes.setdefault((op.worker, op.thread), (pid, len(lanes) + 1))
            bad = any(tensor.health and not tensor.health.is_finite for tensor in op.outputs)
            details = {"step": op.step, "type": op.type, "file": op.file, "line": op.line, "non_finite": bad}
            duration = op.duration or 0
            timing = {"ts": round((op.time - duration - start) * 1e6, 1), "dur": round(duration * 1e6, 1)}
            event = {"name": op.name, "cat": op.phase, "ph": "X", "pid": pid, "tid": tid, **timing, "args": details}
            file.write(json.dumps(event) + ",\n")
        labels = [("process_name", pid, 0, worker or "main") for worker, pid in workers.items() or [(None, 1)]]
        labels += [("thread_name", *lane, thread or "ops") for (_, thread), lane in lanes.items()]
        metadata = ({"name": kind, "ph": "M", "pid": p, "tid": t, "args": {"name": n}} for kind, p, t, n in labels)
        file.write(",\n".join(map(json.dumps, metadata)) + "\n]}\n")
    return f"{len(trace.ops):,} ops"
