"""Turns the ops of one step into the graph and the dumps of one tfdbg v1 Session.run."""

import collections
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg.export.names import UniqueNames
from eagerdbg.trace import dtypes, protos, query, tensor_proto
from eagerdbg.trace.formats import v1_protos
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

_DEVICE = re.compile(r"/job:[A-Za-z0-9]{1,40}/replica:\d{1,9}/task:\d{1,9}/device:[A-Z]{1,9}:\d{1,9}")
_DEFAULT_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"


@dataclass(frozen=True)
class Dump:
    device: str
    node: str
    slot: int
    debug_op: str
    microseconds: int
    proto: protos.Message

    def event(self, proto: protos.Message = None, chunk: int = 0, chunks: int = 1) -> protos.Message:
        about = {"device": self.device, "outputSlot": self.slot, "numChunks": chunks, "chunkIndex": chunk}
        value = {
            "tag": self.node,
            "node_name": f"{self.node}:{self.slot}:{self.debug_op}",
            "tensor": proto or self.proto,
            "metadata": {"plugin_data": {"plugin_name": "debugger", "content": json.dumps(about).encode()}},
        }
        return v1_protos.Event(wall_time=self.microseconds, summary={"value": [value]})


def _dumped(tensor: Tensor) -> tuple[str, bytes] | None:
    if tensor.has_value:
        return "DebugIdentity", tensor_proto.encode(dtypes.number_of(tensor.dtype), tensor.value())
    if tensor.health is None or not tensor.health.counted:
        return None
    summary = np.array([*tensor.numeric_summary(), *(tensor.shape or ())], np.float64)
    return "DebugNumericSummary", tensor_proto.encode(dtypes.number_of("float64"), summary)


class SessionRun:
    """Some ops of one step. Inputs from outside them become placeholders."""

    def __init__(self, trace: Trace, ops: Iterable[Op], names: UniqueNames | None = None) -> None:
        self._trace = trace
        self._names = names or UniqueNames()
        self.graphs: dict[str, protos.Message] = collections.defaultdict(v1_protos.GraphDef)
        self.feeds: list[str] = []
        self._nodes: dict[int, str] = {}
        self._placeholders: dict[tuple[int, int], str] = {}
        #: The device, node, slot, op index, slot in that op and time of each tensor to dump.
        self._tensors: list[tuple[str, str, int, int, int, int]] = []
        self._clock = self.start = self.step = 0
        self.last = ""
        for op in ops:
            self._add(op)

    def _node(self, device: str, name: str, op_type: str, inputs: list[str], attrs: dict[str, Any]) -> str:
        name = self._names(name)
        encoded = [{"key": key.encode(errors="replace"), "value": v1_protos.attr_value(v)} for key, v in attrs.items()]
        self.graphs[device].node.add(
            name=name.encode(),
            op=re.sub(r"\W", "_", op_type, flags=re.ASCII).encode(),
            input=[given.encode() for given in inputs],
            device=device.encode(),
            attr=encoded,
        )
        return name

    def _dump(self, device: str, node: str, slot: int, tensor: Tensor) -> None:
        # TensorFlow's reader rejects a tensor that is not younger than its inputs.
        self._clock += 1
        self._tensors.append((device, node, slot, tensor.op.index, tensor.slot, self._clock))

    def _input(self, device: str, tensor: Tensor) -> str:
        if tensor.slot >= 0 and (node := self._nodes.get(tensor.op.index)):
            return f"{node}:{tensor.slot}" if tensor.slot else node
        place = tensor.op.index, tensor.slot
        if place not in self._placeholders:
            name = f"inputs/{tensor.variable or tensor.name}"
            self._placeholders[place] = node = self._node(device, name, "Placeholder", [], {"dtype": tensor.dtype})
            self.feeds.append(f"{node}:0")
            self._dump(device, node, 0, tensor)
        return self._placeholders[place]

    def _add(self, op: Op) -> None:
        self._clock = max(self._clock, int(op.time * 1e6) if 0 < op.time < 1e10 else 1)
        self.start = self.start or self._clock
        self.step = op.step
        device = op.device if op.device and _DEVICE.fullmatch(op.device) else _DEFAULT_DEVICE
        inputs = [self._input(device, tensor) for tensor in op.inputs]
        name = f"{op.worker}/{op.name}" if op.worker else op.name
        self._nodes[op.index] = self.last = self._node(device, name, op.type, inputs, dict(op.attrs))
        for tensor in op.outputs:
            self._dump(device, self.last, tensor.slot, tensor)

    def metadata(self) -> protos.Message:
        about = {
            "global_step": self.step,
            "session_run_index": self.step,
            "executor_step_index": self.step,
            "input_names": self.feeds,
            "output_names": [],
            "target_nodes": [self.last],
        }
        return v1_protos.Event(wall_time=self.start, log_message={"message": json.dumps(about).encode()})

    def dumps(self) -> Iterator[Dump]:
        """Values are read only now, one at a time."""
        for device, node, slot, index, own_slot, time in self._tensors:
            tensor = query.tensor_at(self._trace, index, own_slot)
            if dumped := tensor and _dumped(tensor):
                yield Dump(device, node, slot, dumped[0], time, v1_protos.TensorProto.FromString(dumped[1]))


def _write(path: Path, event: protos.Message) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(event.SerializeToString())


def _write_run(run: SessionRun, folder: Path) -> None:
    def device_folder(device: str) -> Path:
        return folder / (v1_protos.DEVICE_PREFIX + device.replace("/", ",").replace(":", "_"))

    _write(folder / f"{v1_protos.METADATA_PREFIX}sessionrun{run.step:014d}_{run.start}", run.metadata())
    for name, about in ((v1_protos.FETCHES_FILE, [run.last]), (v1_protos.FEEDS_FILE, run.feeds)):
        _write(folder / name, v1_protos.Event(log_message={"message": repr(about).encode()}))
    for device, graph in run.graphs.items():
        event = v1_protos.Event(wall_time=run.start, graph_def=graph.SerializeToString())
        _write(device_folder(device) / f"{v1_protos.GRAPH_PREFIX}hash0_{run.start}", event)
    for dump in run.dumps():
        name = f"{dump.node}_{dump.slot}_{dump.debug_op}_{dump.microseconds}"
        _write(device_folder(dump.device) / name, dump.event())


def to_folders(trace: Trace, root: Path) -> str:
    steps = dict(query.positions(query.column(trace, "step")))
    for step, indices in steps.items():
        run = SessionRun(trace, map(trace.ops.__getitem__, indices))
        _write_run(run, root / f"run_{run.start}_{step}")
    return f"{len(steps):,} run folders"
