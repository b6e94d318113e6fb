"""Reads a file set that TensorFlow's `enable_dump_debug_info` wrote, in-graph traces included."""

import collections
import functools
import heapq
import itertools
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from eagerdbg._python import frames
from eagerdbg._tf import names
from eagerdbg.trace import events, protos, tensor_proto, tfrecord
from eagerdbg.trace.formats.assembler import UNKNOWN, Assembler, add_value, dtype_of, flags_of
from eagerdbg.trace.formats.code_files import CodeFiles
from eagerdbg.trace.formats.index import Progress
from eagerdbg.trace.records import Health, Phase
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.store import Details, E, Store
from eagerdbg.trace.tfrecord import Damage, Scanner

_MODES = {1: "NO_TENSOR", 2: "CURT_HEALTH", 3: "CONCISE_HEALTH", 4: "FULL_HEALTH", 5: "SHAPE", 7: "FULL_TENSOR"}
_FUNCTION = re.compile(r"__(?:inference|forward|backward)_+(.*?)(?:_\d+)*")
_MAX_OUTPUTS = 1 << 16
_SHIFTED = (
    "TensorFlow left some outputs of an op out of the dump without saying which (tensor_dtypes does that), "
    "so the others cannot be put in their slots"
)


def _read_tensor(details: Details, slot: int, mode: int, proto: protos.Message) -> TensorType:
    if mode == protos.FULL_TENSOR:
        return add_value(details, slot, proto)
    vector = tensor_proto.decode(proto).tolist() if proto.dtype and mode != protos.NO_TENSOR else None
    if not vector:
        return UNKNOWN
    if mode == protos.CURT_HEALTH:
        details.health[slot] = Health(0, 0, 0, 0, counted=False, flagged=bool(vector[1]))
    elif mode == protos.CONCISE_HEALTH:
        _, size, neg_inf, pos_inf, nan = vector
        details.health[slot] = Health(int(size), int(nan), int(neg_inf), int(pos_inf))
    elif mode == protos.FULL_HEALTH:
        _, _, dtype, rank, size, neg_inf, pos_inf, nan, negative, zero, _ = vector
        details.health[slot] = Health(int(size), int(nan), int(neg_inf), int(pos_inf), int(zero), int(negative))
        return TensorType(dtype_of(dtype), {0: (), 1: (int(size),)}.get(rank))
    elif mode == protos.SHAPE:
        _, dtype, rank, _, *sizes = vector
        return TensorType(dtype_of(dtype), tuple(map(int, sizes[: int(rank)])) if rank <= 6 else None)
    return UNKNOWN


@dataclass
class _NodeRun:
    """One execution of a graph node. The dump has a record for each of its outputs."""

    node: tuple[str, str]
    time: float
    device: str
    offsets: dict[int, int] = field(default_factory=dict)
    types: dict[int, TensorType] = field(default_factory=dict)
    flags: int = 0
    serial: int = -1


class TfdbgV2Store(Store):
    def __init__(self, prefix: Path, run: events.Run, progress: Progress | None) -> None:
        self._eager_path = Path(f"{prefix}.execution")
        self._graph_path = Path(f"{prefix}.graph_execution_traces")
        self._code = CodeFiles(prefix)
        self._mode, self.damage = protos.NO_TENSOR, self._code.damage
        self.sources = self._code.sources
        self._shifted = False
        graphs = [event for _, event in Scanner(Path(f"{prefix}.graphs"), damage=self.damage).events()]
        self._devices = {event.debugged_device.device_id: event.debugged_device.device_name for event in graphs}
        self._nodes = {(e.graph_op_creation.graph_id, e.graph_op_creation.op_name): e.graph_op_creation for e in graphs}
        self._by_node: dict[tuple[str, str], list[_NodeRun]] = collections.defaultdict(list)
        self._node_runs = self._read_node_runs()
        self._assemble(progress)
        self.run = replace(run, mode=_MODES.get(self._mode, "UNKNOWN"))

    def _read_node_runs(self) -> list[_NodeRun]:
        runs: list[_NodeRun] = []
        seen: collections.Counter[tuple[tuple[str, str], int]] = collections.Counter()
        for offset, event in Scanner(self._graph_path, damage=self.damage).events():
            trace = event.graph_execution_trace
            details = Details()
            node = (trace.tfdbg_context_id, trace.op_name)
            slot = trace.output_slot
            try:
                if not 0 <= slot < _MAX_OUTPUTS:
                    raise ValueError("no such slot")
                kind = _read_tensor(details, slot, trace.tensor_debug_mode, trace.tensor_proto)
            except protos.MALFORMED:
                self.damage.append(Damage(self._graph_path.name, offset))
                continue
            self._mode = trace.tensor_debug_mode
            if seen[node, slot] == len(self._by_node[node]):
                runs.append(_NodeRun(node, event.wall_time, trace.device_name))
                self._by_node[node].append(runs[-1])
            run = self._by_node[node][seen[node, slot]]
            seen[node, slot] += 1
            run.offsets[slot], run.types[slot] = offset, kind
            run.flags |= flags_of(details)
        return runs

    def _site(self, op_type: str, stem: str, location: Any, inputs: int, outputs: Any, device: str | None) -> Site:
        stack = self._code.stack(location.stack_frame_ids)[::-1]
        position = frames.pick_user(frame.file for frame in stack)
        file, line = (None, None) if position is None else stack[position][:2]
        backward = stem.startswith(names.GRADIENT_SCOPE) or names.BACKWARD_PASS.is_in(stack)
        phase: Phase = "backward" if backward else "forward"
        return Site(op_type, stem, (UNKNOWN,) * inputs, outputs, file, line, phase, None, device or None)

    def _eager_details(self, execution: protos.Message) -> tuple[Details, tuple[TensorType, ...]]:
        details = Details(functools.partial(self._code.stack, list(execution.code_location.stack_frame_ids)))
        count = len(execution.output_tensor_ids)
        mode = execution.tensor_debug_mode
        kept = execution.tensor_protos
        if len(kept) == count:
            return details, tuple(_read_tensor(details, slot, mode, proto) for slot, proto in enumerate(kept))
        if kept:
            self._shifted, details.missing = True, dict.fromkeys(range(count), _SHIFTED)
        return details, (UNKNOWN,) * count

    def _eager_site(self, execution: protos.Message, outputs: tuple[TensorType, ...], device: str | None) -> Site:
        op_type = execution.op_type
        inputs = len(execution.input_tensor_ids)
        function = _FUNCTION.fullmatch(op_type)
        if function is None:
            return self._site(op_type, op_type, execution.code_location, inputs, outputs, device)
        stem = f"{function[1]}/FunctionCall"
        site = self._site("FunctionCall", stem, execution.code_location, inputs, outputs, device)
        return replace(site, attrs={"function": function[1]}, opaque=True)

    def _graph_link(self, graph: str, name: str, from_end: int) -> tuple[int, int] | None:
        """A node runs once per call of its graph. Counting from the end fits even if the start was dropped."""
        for _ in range(len(self._nodes)):
            node, _, slot = name.rpartition(":")
            if runs := self._by_node.get((graph, node)):
                found = from_end <= len(runs) and slot.isdecimal() and int(slot) < _MAX_OUTPUTS
                return (runs[-from_end].serial, int(slot)) if found else None
            created = self._nodes.get((graph, node))
            if created is None or created.op_type != "Identity" or not created.input_names:
                break
            name = created.input_names[0]
        return None

    def _assemble(self, progress: Progress | None) -> None:
        entries: list[Any] = []
        assembler = Assembler()
        counts = collections.Counter[str]()
        total = self._eager_path.stat().st_size
        producers: dict[int, tuple[int, int]] = {}
        scanned = Scanner(self._eager_path, damage=self.damage).events()
        eager = ((event.wall_time, offset, event.execution) for offset, event in scanned)
        in_graph = ((run.time, -1, run) for run in self._node_runs)
        for time, at, execution in heapq.merge(in_graph, eager, key=lambda entry: entry[0]):
            if isinstance(execution, _NodeRun):
                execution.serial = len(entries)
                entries.append(execution)
                continue
            try:
                details, outputs = self._eager_details(execution)
            except protos.MALFORMED:
                self.damage.append(Damage(self._eager_path.name, at))
                continue
            self._mode = execution.tensor_debug_mode
            device = self._devices.get(next(iter(execution.output_tensor_device_ids), 0))
            links = [producers.get(number) for number in execution.input_tensor_ids]
            key = execution.op_type, tuple(execution.code_location.stack_frame_ids), len(links), outputs, device
            site = assembler.site(key, functools.partial(self._eager_site, execution, outputs, device))
            producers.update({number: (len(entries), slot) for slot, number in enumerate(execution.output_tensor_ids)})
            stem = assembler.sites[site].stem
            entries.append((site, counts[stem], 0, time, flags_of(details), links, at))
            counts[stem] += 1
            if progress and not len(entries) % 4096:
                progress(at, total)
        # A graph's records can come out of order, so their links wait until every op has its number.
        remaining, places = {node: len(runs) for node, runs in self._by_node.items()}, itertools.count(-1, -1)
        for entry in entries:
            if isinstance(entry, _NodeRun):
                entry = self._graph_entry(assembler, entry, remaining, next(places))
            assembler.add(*entry)
        assembler.finish(self)

    def _graph_entry(self, assembler: Assembler, run: _NodeRun, remaining: dict[Any, int], at: int) -> Any:
        created = self._nodes.get(run.node) or protos.DebugEvent().graph_op_creation
        links = [self._graph_link(run.node[0], name, remaining[run.node]) for name in created.input_names]
        remaining[run.node] -= 1
        count = max(min(created.num_outputs, _MAX_OUTPUTS), max(run.types) + 1)
        outputs = tuple(run.types.get(slot, UNKNOWN) for slot in range(count))
        parts = created.op_type or "unknown", run.node[1], created.code_location, len(links), outputs, run.device
        site = assembler.site((run.node, outputs, run.device), functools.partial(self._site, *parts))
        return site, -1, 0, run.time, run.flags, links, at

    def details(self, row: int) -> Details:
        at = int(self.rows["offset"][row])
        if at >= 0:
            return self._eager_details(tfrecord.event_at(self._eager_path, at).execution)[0]
        run = self._node_runs[-1 - at]
        created = self._nodes.get(run.node)
        details = Details(functools.partial(self._code.stack, created.code_location.stack_frame_ids if created else ()))
        for slot, offset in run.offsets.items():
            trace = tfrecord.event_at(self._graph_path, offset).graph_execution_trace
            _read_tensor(details, slot, trace.tensor_debug_mode, trace.tensor_proto)
        return details

    def events(self, kind: type[E], last: int = 0) -> list[E]:
        return [notice] if self._shifted and isinstance(notice := events.Notice(_SHIFTED), kind) else []
