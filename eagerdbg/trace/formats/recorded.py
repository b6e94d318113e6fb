"""Reads a file set that eagerdbg recorded."""

import functools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from eagerdbg.errors import TraceError
from eagerdbg.trace import dtypes, events, health, layout, protos, tensor_proto, tfrecord
from eagerdbg.trace.formats import held_values, index
from eagerdbg.trace.formats.code_files import CodeFiles
from eagerdbg.trace.records import Array, OpError
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.store import Details, E, Store

T = TypeVar("T")


class RecordedStore(Store):
    def __init__(self, prefix: Path, run: events.Run, progress: index.Progress | None) -> None:
        self.run = run
        self._ops_path = Path(f"{prefix}.execution")
        self._events_path = Path(f"{prefix}.graphs")
        found = index.open_index(prefix, progress)
        self._code = CodeFiles(prefix)
        self.rows = found.rows
        self.links = found.links
        self._events = found.events
        self.damage = found.damage + self._code.damage
        self.sites, self.sources = self._read_sites(), self._code.sources
        self._held = held_values.of(prefix)
        #: By an op's serial number, the offset of the event that has its values.
        self._later_values = {serial: offset for offset, serial, _ in self._of_kind(layout.VALUES_EVENT).tolist()}

    def _parsed(self, entries: Array, parse: Callable[[dict[str, Any], int], T]) -> Iterator[tuple[int, T]]:
        for offset, event_id, _ in entries.tolist():
            try:
                yield event_id, parse(json.loads(tfrecord.event_at(self._events_path, offset).event_body), event_id)
            except protos.MALFORMED:
                if (damage := tfrecord.Damage(self._events_path.name, offset)) not in self.damage:
                    self.damage.append(damage)

    def _of_kind(self, kind: str) -> Array:
        return self._events[self._events["kind"] == index.kind_code(kind)]

    def _read_sites(self) -> dict[int, Site]:
        sites = dict(self._parsed(self._of_kind("site"), lambda body, _: Site.from_body(body)))
        # Sites are numbered from 0 without gaps, so the highest number tells whether any is lost.
        if self.rows["site"].max(initial=0) < len(sites) == max(sites, default=0) + 1 and min(sites) == 0:
            return sites
        orphans = np.flatnonzero(~np.isin(self.rows["site"], list(sites)))
        self.lost_sites = bool(len(orphans))
        _, first = np.unique(self.rows["site"][orphans], return_index=True)
        for row in orphans[first].tolist():
            # The site's record is lost; tfdbg's own fields still say what ran.
            execution = self._event(row).execution
            unknown = (TensorType(0, None),)
            inputs = unknown * int(self.rows["input_count"][row])
            outputs = unknown * len(execution.output_tensor_ids)
            sites[int(self.rows["site"][row])] = Site(execution.op_type, execution.op_type, inputs, outputs)
        return sites

    def _event(self, row: int) -> protos.Message:
        event = tfrecord.event_at(self._ops_path, int(self.rows["offset"][row]))
        if layout.header_of(event.op).serial != self.rows["serial"][row]:
            raise TraceError(f"{self._ops_path} has dropped its oldest ops since it was opened; open it again")
        return event

    def _decode_held(self, serial: int, proto: protos.Message) -> Array:
        assert self._held is not None
        self._held.looked_at.add(serial)
        return tensor_proto.decode(proto)

    def _values(self, serial: int, event: protos.Message) -> dict[int, Callable[[], Array]]:
        """By slot, a function that gives the value."""
        kept = [(value.slot, value.tensor) for value in event.values]
        if event.execution.tensor_debug_mode == protos.FULL_TENSOR:
            kept += enumerate(event.execution.tensor_protos)
        if serial in self._later_values:
            later = tfrecord.event_at(self._events_path, self._later_values[serial])
            kept += [(value.slot, value.tensor) for value in later.values]
        values: dict[int, Callable[[], Array]] = {}
        for slot, proto in kept:
            if tensor_proto.has_value(proto):
                values[slot] = functools.partial(tensor_proto.decode, proto)
        if self._held is not None:
            for value in protos.DebugEvent.FromString(self._held.fields.get(serial, b"")).values:
                values[value.slot] = functools.partial(self._decode_held, serial, value.tensor)
        return values

    def details(self, row: int) -> Details:
        event = self._event(row)
        execution = event.execution
        header = layout.header_of(event.op)
        site = self.sites[header.site]
        types = dict(enumerate(site.outputs)) | {-1 - i: kind for i, kind in enumerate(site.inputs)}
        details = Details(functools.partial(self._code.stack, list(execution.code_location.stack_frame_ids)))
        orders = iter(event.orders)
        for slot, flags, measures in layout.blocks_of(event.op, header):
            if (order := next(orders, None)) is not None:
                details.order[slot] = order
            kind = types.get(slot)
            if kind and kind.shape is not None and dtypes.is_numeric(dtypes.name_of(kind.dtype)):
                details.health[slot] = health.as_health(math.prod(kind.shape), measures)
            if flags & layout.TOO_LARGE:
                details.missing[slot] = "it is too large for one record, so only its health was kept"
        details.values = self._values(header.serial, event)
        if event.error:
            details.error = OpError(*event.error.partition(": ")[::2])
        return details

    def events(self, kind: type[E], last: int = 0) -> list[E]:
        return [event for _, event in self._parsed(self._of_kind(kind.kind)[-last:], kind.from_body)]

    def first_events(self, kind: type[E], count: int) -> list[E]:
        return [event for _, event in self._parsed(self._of_kind(kind.kind)[:count], kind.from_body)]

    @functools.cached_property
    def _by_id(self) -> tuple[Array, Array]:
        order = np.argsort(self._events["id"], kind="stable")
        return self._events["id"][order], order

    def event(self, kind: type[E], event_id: int) -> E | None:
        ids, order = self._by_id
        entries = self._events[order[np.searchsorted(ids, event_id) : np.searchsorted(ids, event_id, "right")]]
        return dict(self._parsed(entries[entries["kind"] == index.kind_code(kind.kind)], kind.from_body)).get(event_id)
