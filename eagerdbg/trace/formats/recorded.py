"""Reads a file set that eagerdbg recorded."""

import functools
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg.errors import TraceError
from eagerdbg.trace import dtypes, health, layout, protos, tensor_proto, tfrecord
from eagerdbg.trace.formats import index
from eagerdbg.trace.formats.code_files import CodeFiles
from eagerdbg.trace.records import OpError
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.store import Details, Store


def _as_dict(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


class RecordedStore(Store):
    def __init__(self, prefix: Path, run: dict[str, Any], progress: index.Progress | None) -> None:
        if run["format"] > layout.FORMAT_VERSION:
            raise TraceError(
                f"{prefix.parent} is in trace format {run['format']}, and this eagerdbg reads up to "
                f"format {layout.FORMAT_VERSION}; upgrade eagerdbg to open it"
            )
        self.run = run
        self._ops_path, self._events_path = Path(f"{prefix}.execution"), Path(f"{prefix}.graphs")
        found = index.open_index(prefix, progress)
        self._code = CodeFiles(prefix)
        self.rows, self.links, self._events = found.rows, found.links, found.events
        self.damage = found.damage + self._code.damage
        self.sites = self._read_sites()

    def _bodies(self, entries: Any, parse: Any) -> Iterator[tuple[int, Any]]:
        for offset, event_id in zip(entries["offset"].tolist(), entries["id"].tolist(), strict=True):
            data = tfrecord.read_at(self._events_path, offset)
            try:
                body = parse(protos.DebugEvent.FromString(data).event_body)
            except protos.MALFORMED:
                damage = tfrecord.Damage(self._events_path.name, offset, "malformed")
                self.damage += [] if damage in self.damage else [damage]
            else:
                yield event_id, body

    def _of_kind(self, kind: str) -> Any:
        return self._events[self._events["kind"] == kind.encode()]

    def _read_sites(self) -> dict[int, Site]:
        sites = dict(self._bodies(self._of_kind("site"), Site.from_json))
        # Sites are numbered from 0 without gaps, so the highest number tells whether any is lost.
        if self.rows["site"].max(initial=0) < len(sites) == max(sites, default=0) + 1 and min(sites) == 0:
            return sites
        orphans = np.flatnonzero(~np.isin(self.rows["site"], list(sites)))
        _, first = np.unique(self.rows["site"][orphans], return_index=True)
        for row in orphans[first].tolist():
            # The site's record is lost; tfdbg's own fields still say what ran.
            execution = self._event(row).execution
            unknown = (TensorType(0, None),)
            inputs = unknown * int(self.rows["input_count"][row])
            outputs = unknown * len(execution.output_tensor_ids)
            sites[int(self.rows["site"][row])] = Site(execution.op_type, execution.op_type, inputs, outputs)
        return sites

    def _event(self, row: int) -> Any:
        return protos.DebugEvent.FromString(tfrecord.read_at(self._ops_path, int(self.rows["offset"][row])))

    def details(self, row: int) -> Details:
        event = self._event(row)
        execution, header = event.execution, layout.header_of(event.op)
        site = self.sites[header.site]
        types = dict(enumerate(site.outputs)) | {-1 - i: kind for i, kind in enumerate(site.inputs)}
        details = Details(functools.partial(self._code.stack, list(execution.code_location.stack_frame_ids)))
        for slot, flags, measures in layout.blocks_of(event.op, header):
            kind = types.get(slot)
            if kind and kind.shape is not None and dtypes.is_numeric(dtypes.name_of(kind.dtype)):
                details.health[slot] = health.as_health(math.prod(kind.shape), measures)
            if flags & layout.TOO_LARGE:
                details.missing[slot] = "it is too large for one record, so only its health was kept"
        kept = [(value.slot, value.tensor) for value in event.values]
        if execution.tensor_debug_mode == protos.FULL_TENSOR:
            kept += enumerate(execution.tensor_protos)
        for slot, proto in kept:
            if tensor_proto.has_value(proto):
                details.values[slot] = functools.partial(tensor_proto.decode, proto)
        if event.error:
            details.error = OpError(*event.error.partition(": ")[::2])
        return details

    def sources(self) -> Mapping[str, tuple[str, ...]]:
        return self._code.sources

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [body for _, body in self._bodies(self._of_kind(kind), _as_dict)]

    @functools.cached_property
    def _by_id(self) -> tuple[Any, Any]:
        order = np.argsort(self._events["id"], kind="stable")
        return self._events["id"][order], order

    def _with_id(self, kind: str, event_id: int) -> Any:
        ids, order = self._by_id
        found = self._events[order[np.searchsorted(ids, event_id) : np.searchsorted(ids, event_id, "right")]]
        return found[found["kind"] == kind.encode()]

    def event(self, kind: str, event_id: int) -> dict[str, Any] | None:
        return dict(self._bodies(self._with_id(kind, event_id), _as_dict)).get(event_id)
