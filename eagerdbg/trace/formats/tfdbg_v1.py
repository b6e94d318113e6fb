"""Reads the folders that tfdbg v1 writes for Session.run calls. Each run becomes one step."""

import bisect
import collections
import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eagerdbg.errors import TraceError
from eagerdbg.trace import events, health, protos, tensor_proto
from eagerdbg.trace.formats import v1_protos
from eagerdbg.trace.formats.assembler import UNKNOWN, Assembler, add_value, dtype_of, flags_of
from eagerdbg.trace.formats.index import Progress
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.store import Details, Store
from eagerdbg.trace.tfrecord import Damage

_DUMP_NAME = re.compile(r"(.+)_(\d{1,4})_([A-Za-z0-9]+)_(\d{1,18})(?:-(\d{1,9}))?", re.DOTALL)
_INPUT = re.compile(r"(.*?)(?::(\d{1,4}))?", re.DOTALL)
_UNINITIALIZED = "it was not initialized yet"
_ONLY_SUMMARY = "DebugNumericSummary keeps no values; DebugIdentity does"


@dataclass
class _Node:
    type: str = "unknown"
    device: str = ""
    inputs: list[tuple[str, int]] = field(default_factory=list)
    control: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    runs: list["_Run"] = field(default_factory=list)


@dataclass
class _Run:
    """One execution of a node, with the slot, debug op and path of each of its dump files."""

    name: str
    time: int
    files: list[tuple[int, str, Path]] = field(default_factory=list)
    serial: int = -1


def _device(folder: str) -> str:
    parts = folder.removeprefix(v1_protos.DEVICE_PREFIX).split(",")
    return "/".join(part.replace("_", ":", 2 if part.startswith("device_") else 1) for part in parts)


def _read_dump(details: Details, slot: int, debug_op: str, path: Path) -> TensorType:
    proto = v1_protos.Event.FromString(path.read_bytes()).summary.value[0].tensor
    shape = tensor_proto.shape_of(proto)
    if debug_op == "DebugNumericSummary":
        vector = tensor_proto.decode(proto).tolist()
        initialized, size, nan, neg_inf, negative, zero, _, pos_inf, low, high, mean, variance, dtype, _ = vector[:14]
        if initialized:
            details.health[slot] = health.as_health(int(size), (nan, neg_inf, pos_inf, zero, negative, low, high, mean))
            details.variance[slot] = variance
        details.missing[slot] = _ONLY_SUMMARY if initialized else _UNINITIALIZED
        return TensorType(dtype_of(dtype), tuple(map(int, vector[14:])))
    if debug_op != "DebugIdentity":
        return UNKNOWN
    if tensor_proto.has_value(proto) and all(shape) and not (proto.tensor_content or proto.string_val):
        details.missing[slot] = _UNINITIALIZED
        return TensorType(proto.dtype, shape)
    return add_value(details, slot, proto)


def _read_graph(path: Path, device: str, nodes: dict[str, _Node]) -> None:
    for node in v1_protos.GraphDef.FromString(v1_protos.Event.FromString(path.read_bytes()).graph_def).node:
        name, *inputs = (re.sub("/+", "/", v1_protos.text(each)) for each in (node.name, *node.input))
        data = [_INPUT.fullmatch(given) for given in inputs if not given.startswith("^")]
        taken = [(found[1], int(found[2] or 0)) for found in data if found]
        control = [given[1:] for given in inputs if given.startswith("^")]
        nodes[name] = _Node(v1_protos.text(node.op), device, taken, control, v1_protos.attrs_of(node))


def _without_debug_nodes(nodes: dict[str, _Node]) -> dict[str, _Node]:
    """The graph as it was before tfdbg rewrote it, with each _Recv fed by its _Send."""
    copies = {name: node.inputs[0] for name, node in nodes.items() if name.startswith("__copy_") and node.inputs}
    kept = {name: node for name, node in nodes.items() if not name.startswith(("__copy_", "__dbg_"))}
    for node in kept.values():
        node.inputs = [copies.get(name, (name, slot)) for name, slot in node.inputs]
        node.control = [name for name in node.control if name in kept]
    sent = {str(node.attrs.get("tensor_name")): node.inputs for node in kept.values() if node.type.endswith("Send")}
    for node in kept.values():
        if node.type.endswith("Recv"):
            node.inputs = sent.get(str(node.attrs.get("tensor_name")), [])
    return kept


def _place_unwatched(nodes: dict[str, _Node]) -> None:
    """A node that dumped nothing still belongs to the graph. It goes right after its inputs."""
    start = min((run.time for node in nodes.values() for run in node.runs), default=0)
    for first in nodes:
        pending = [first]
        entered = {first}
        while pending and not nodes[first].runs:
            node = nodes[pending[-1]]
            before = [name for name in (*(name for name, _ in node.inputs), *node.control) if name in nodes]
            if waiting := [name for name in before if not nodes[name].runs and name not in entered]:
                entered.add(waiting[0])
                pending.append(waiting[0])
            else:
                time = max((nodes[name].runs[-1].time + 1 for name in before if nodes[name].runs), default=start - 1)
                node.runs.append(_Run(pending.pop(), time))


class TfdbgV1Store(Store):
    def __init__(self, folders: Sequence[Path], progress: Progress | None) -> None:
        self.run = events.Run(mode="tfdbg1", tfdbg=1)
        self.damage = []
        self._runs: list[_Run] = []
        self.session_runs: list[dict[str, object]] = []
        assembler = Assembler()
        for step, folder in enumerate(folders):
            self.session_runs.append({"step": step, "folder": folder.name, **self._about(folder)})
            self._add_step(assembler, step, self._nodes(folder))
            if progress:
                progress(step + 1, len(folders))
        assembler.finish(self)

    def _about(self, folder: Path) -> dict[str, Any]:
        about: dict[str, Any] = {}
        keys = {v1_protos.FETCHES_FILE: "fetches", v1_protos.FEEDS_FILE: "feeds"}
        for path in sorted(folder.iterdir()):
            try:
                if path.name in keys or path.name.startswith(v1_protos.METADATA_PREFIX):
                    message = v1_protos.text(v1_protos.Event.FromString(path.read_bytes()).log_message.message)
                    about |= {keys[path.name]: message} if path.name in keys else dict(json.loads(message))
            except protos.MALFORMED:
                self.damage.append(Damage(str(path), 0))
        return about

    def _nodes(self, folder: Path) -> dict[str, _Node]:
        nodes: dict[str, _Node] = {}
        dumps = []
        for root in sorted(path for path in folder.iterdir() if path.name.startswith(v1_protos.DEVICE_PREFIX)):
            for path in sorted(each for each in root.rglob("*") if each.is_file()):
                try:
                    if path.name.startswith(v1_protos.GRAPH_PREFIX):
                        _read_graph(path, _device(root.name), nodes)
                    elif found := _DUMP_NAME.fullmatch(path.relative_to(root).as_posix()):
                        dumps.append((int(found[4]), int(found[5] or 0), found[1], int(found[2]), found[3], path, root))
                    else:
                        raise ValueError("not a dump file")
                except protos.MALFORMED:
                    self.damage.append(Damage(str(path), 0))
        nodes = _without_debug_nodes(nodes)
        seen: collections.Counter[tuple[str, int, str]] = collections.Counter()
        for time, _, name, slot, debug_op, path, root in sorted(dumps):
            runs = nodes.setdefault(name, _Node(device=_device(root.name))).runs
            # In a loop a node runs many times, and dumps each of its outputs once per run.
            if seen[name, slot, debug_op] == len(runs):
                runs.append(_Run(name, time))
            runs[seen[name, slot, debug_op]].files.append((slot, debug_op, path))
            seen[name, slot, debug_op] += 1
        times = {path: time for time, *_, path, _ in dumps}
        for node in nodes.values():
            if node.type.endswith("Switch"):  # It dumps only the output that it takes.
                node.runs = [_Run(run.name, times[file[2]], [file]) for run in node.runs for file in run.files]
                node.runs.sort(key=lambda run: run.time)
        _place_unwatched(nodes)
        return nodes

    def _read(self, run: _Run) -> tuple[Details, dict[int, TensorType]]:
        details = Details()
        types = {}
        for file in list(run.files):
            try:
                kind = _read_dump(details, *file)
            except protos.MALFORMED:
                self.damage.append(Damage(str(file[2]), 0))
                run.files.remove(file)
                continue
            if kind != UNKNOWN or file[0] not in types:
                types[file[0]] = kind
        return details, types

    def _add_step(self, assembler: Assembler, step: int, nodes: dict[str, _Node]) -> None:
        runs = sorted((run for node in nodes.values() for run in node.runs), key=lambda run: run.time)
        for serial, run in enumerate(runs, assembler.count):
            run.serial = serial
        used: dict[str, int] = {}
        for name, slot in (given for node in nodes.values() for given in node.inputs):
            used[name] = max(used.get(name, 0), slot + 1)

        def link(name: str, slot: int, time: int) -> tuple[int, int] | None:
            earlier = nodes[name].runs if name in nodes else []
            latest = bisect.bisect_right(earlier, time, key=lambda run: run.time) - 1
            return (earlier[max(latest, 0)].serial, slot) if earlier else None

        for run in runs:
            node, (details, types) = nodes[run.name], self._read(run)
            count = max(used.get(run.name, 0), max(types, default=-1) + 1)
            outputs = tuple(types.get(slot, UNKNOWN) for slot in range(count))
            links = [link(name, slot, run.time) for name, slot in node.inputs]
            make = functools.partial(
                Site, node.type, run.name, (UNKNOWN,) * len(links), outputs,
                device=node.device, attrs=node.attrs, control_inputs=tuple(node.control),
            )  # fmt: skip
            site = assembler.site((run.name, node.type, node.device, outputs, len(links), *node.control), make)
            assembler.add(site, -1, step, run.time / 1e6, flags_of(details), links, 0)
        self._runs += runs

    def details(self, row: int) -> Details:
        try:
            details = self._read(self._runs[row])[0]
        except OSError as error:
            raise TraceError(f"cannot read {error.filename}: {error.strerror}") from error
        for slot in range(len(self.sites[int(self.rows["site"][row])].outputs)):
            details.missing.setdefault(slot, "no DebugIdentity watch dumped it")
        return details
