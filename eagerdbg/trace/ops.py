"""The ops of a trace's stores, as one lazy sequence in order of execution."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from eagerdbg.errors import TraceError, ValueNotKeptError
from eagerdbg.trace import dtypes, events, layout, protos, tags
from eagerdbg.trace.records import Array, Element, Frame, Op, Tensor, tensor_name
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.store import Details, Store

#: An op's index, and a slot.
OpSlot = tuple[int, int]
_SEARCHES_BEFORE_SORTING = 20


class Process:
    """What one process wrote: its run, its events, and the translation from its rows to the trace's op indices."""

    def __init__(self, store: Store, indices: Array | None) -> None:
        self.store = store
        self.run = store.run
        self.events = store.events
        self.event = store.event
        self._indices = indices
        self._searches = 0

    def indices(self, rows: Any) -> Any:
        return rows if self._indices is None else self._indices[rows]

    def row(self, index: int) -> int | None:
        if self._indices is None:
            return index
        row = int(np.searchsorted(self._indices, index))
        return row if row < len(self._indices) and self._indices[row] == index else None

    @functools.cached_property
    def link_ends(self) -> Array:
        return np.cumsum(self.store.rows["input_count"], dtype=np.int64)

    @functools.cached_property
    def _serials(self) -> Array:
        return np.ascontiguousarray(self.store.rows["serial"])

    def links_of(self, row: int) -> Array:
        end = int(self.link_ends[row])
        return self.store.links[end - int(self.store.rows["input_count"][row]) : end]

    @functools.cached_property
    def _links_by_serial(self) -> tuple[Array, Array]:
        order = np.argsort(self.store.links["serial"], kind="stable")
        return self.store.links["serial"][order], order

    def consumer_rows(self, row: int, slot: int | None = None) -> Array:
        """The rows that take one output of this row, or any, as an input."""
        serial = self.store.rows["serial"][row]
        links = self.store.links
        self._searches += 1
        if self._searches < _SEARCHES_BEFORE_SORTING:
            found = np.flatnonzero(links["serial"] == serial)
        else:
            serials, order = self._links_by_serial
            found = order[np.searchsorted(serials, serial) : np.searchsorted(serials, serial, "right")]
        found = found[links["slot"][found] >= 0 if slot is None else links["slot"][found] == slot]
        return np.unique(np.searchsorted(self.link_ends, found, "right"))

    def index_of_serial(self, serial: int) -> int | None:
        """None if there is no such op, or if damage took it."""
        if 0 <= serial < len(self.store.rows) and self.store.rows["serial"][serial] == serial:
            return int(self.indices(serial))
        row = int(np.searchsorted(self._serials, serial))
        found = row < len(self._serials) and self._serials[row] == serial
        return int(self.indices(row)) if found else None

    def place(self, link: events.Link | None) -> OpSlot | None:
        index = None if link is None else self.index_of_serial(link[0])
        return None if link is None or index is None else (index, link[1])


def _merge(stores: Sequence[Store]) -> list[Process]:
    if len(stores) == 1:
        return [Process(stores[0], None)]
    # Each worker's own order holds even where its clock stepped back.
    times = np.concatenate([np.fmax.accumulate(store.rows["time"]) for store in stores])
    indices = np.empty(len(times), np.int64)
    indices[np.argsort(times, kind="stable")] = np.arange(len(times))
    ends = np.cumsum([len(store.rows) for store in stores])
    return [Process(store, own) for store, own in zip(stores, np.split(indices, ends[:-1]), strict=True)]


class Ops(Sequence[Op]):
    def __init__(self, stores: Sequence[Store]) -> None:
        self._processes = _merge(stores)
        self._length = sum(len(store.rows) for store in stores)
        self._read = functools.lru_cache(maxsize=256)(self._read_uncached)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<{self._length} ops>"

    def __iter__(self) -> Iterator[Op]:
        return map(self._read, range(self._length))

    @overload
    def __getitem__(self, index: int) -> Op: ...
    @overload
    def __getitem__(self, index: slice) -> list[Op]: ...
    def __getitem__(self, index: int | slice) -> Op | list[Op]:
        if isinstance(index, slice):
            return [self._read(i) for i in range(self._length)[index]]
        if not -self._length <= index < self._length:
            raise IndexError(f"the trace has {self._length} ops, so there is no op {index}")
        return self._read(int(index) % self._length)

    def _locate(self, index: int) -> tuple[Process, int]:
        return next((process, row) for process in self._processes if (row := process.row(index)) is not None)

    def _read_uncached(self, index: int) -> Op:
        process, row = self._locate(index)
        links = _StoredLinks(self, process, row)
        site = links.site
        header = links.header
        return Op(
            index=index,
            type=site.type,
            name=site.name(header.number),
            step=header.step,
            file=site.file,
            line=site.line,
            phase=site.phase,
            thread=site.thread,
            device=site.device,
            worker=process.run.worker,
            attrs=site.attrs,
            error=links.details.error if header.flags & layout.FAILED else None,
            opaque=site.opaque,
            time=links.time,
            duration=None if math.isnan(header.duration) else header.duration,
            _links=links,
        )


def tensor_in(ops: Ops, place: OpSlot | None) -> Tensor | None:
    """None if the op has no such slot."""
    if place is None:
        return None
    index, slot = place
    op = ops[index]
    tensors, position = (op.outputs, slot) if slot >= 0 else (op.inputs, -1 - slot)
    return tensors[position] if position < len(tensors) else None


class _StoredLinks:
    def __init__(self, ops: Ops, process: Process, row: int) -> None:
        self._ops = ops
        self._process = process
        self._row = row
        _, self.time, *header = process.store.rows[row].item()
        self.header = layout.Header(*header)
        self.site: Site = process.store.sites[self.header.site]

    @functools.cached_property
    def details(self) -> Details:
        return self._process.store.details(self._row)

    def _op(self, serial: int) -> Op | None:
        index = self._process.index_of_serial(serial)
        return None if index is None else self._ops[index]

    def _value(self, name: str, slot: int, kind: TensorType) -> Array:
        if slot in self.details.values:
            try:
                return self.details.values[slot]()
            except protos.MALFORMED as error:
                raise TraceError(f"the stored value of {name} is malformed: {error}") from error
        mode = self._process.run.mode
        if slot in self.details.missing:
            why = self.details.missing[slot]
        elif kind.dtype in (dtypes.RESOURCE, dtypes.VARIANT):
            why = f"a {dtypes.name_of(kind.dtype)} tensor is a handle, and has no value to keep"
        elif self._process.run.tfdbg == 2:
            why = f"TensorFlow's mode {mode} did not keep it; FULL_TENSOR does, as does eagerdbg's mode full"
        elif mode == "full":
            why = "a filter or the size limit left it out"
        else:
            why = f"mode '{mode}' does not keep values; record with --mode full (in Python, mode=\"full\")"
        raise ValueNotKeptError(f"the trace has no value for {name}: {why}")

    def tensor(self, op: Op, slot: int, kind: TensorType) -> Tensor:
        name = tensor_name(op.name, slot)
        return Tensor(
            name=name,
            dtype=dtypes.name_of(kind.dtype),
            shape=kind.shape,
            health=self.details.health.get(slot),
            variable=kind.variable,
            op=op,
            slot=slot,
            has_value=slot in self.details.values,
            _variance=self.details.variance.get(slot),
            _order=self.details.order.get(slot),
            _read=functools.partial(self._value, name, slot, kind),
        )

    def stack(self) -> tuple[Frame, ...]:
        return self.details.stack()

    def source(self, file: str) -> Sequence[str]:
        return self._process.store.sources.get(file, ())

    def outputs(self, op: Op) -> tuple[Tensor, ...]:
        return tuple(self.tensor(op, slot, kind) for slot, kind in enumerate(self.site.outputs))

    def _input(self, op: Op, position: int, serial: int, slot: int) -> Tensor:
        own = self.tensor(op, -1 - position, self.site.inputs[position])
        holder = self._op(serial) if serial != self.header.serial else None
        if holder is None or not isinstance(links := holder._links, _StoredLinks):
            return own
        kinds, at = (links.site.outputs, slot) if slot >= 0 else (links.site.inputs, -1 - slot)
        if at >= len(kinds):
            return own
        linked = links.tensor(holder, slot, kinds[at])
        # An op that failed or went non-finite keeps the values of its inputs in its own record.
        if own.has_value and not linked.has_value:
            return dataclasses.replace(linked, has_value=True, _read=own._read)
        return linked

    def inputs(self, op: Op) -> tuple[Tensor, ...]:
        links = self._process.links_of(self._row).tolist()
        return tuple(self._input(op, i, *link) for i, link in enumerate(links[: len(self.site.inputs)]))

    def forward(self) -> Op | None:
        return self._op(self.header.forward)

    def element(self) -> Element | None:
        element_id = self.header.element
        seen = None if element_id == layout.ABSENT else self._process.event(events.ElementSeen, element_id)
        try:
            return None if seen is None else tags.element(seen.stage, seen.index, seen.tag)
        except protos.MALFORMED:
            return None
