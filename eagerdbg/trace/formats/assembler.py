"""Builds a store's columns in memory, for the dumps that TensorFlow writes."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from eagerdbg.trace import dtypes, health, layout, protos, store, tensor_proto
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.store import Details

UNKNOWN = TensorType(0, None)
#: For each input, a serial number and a slot, or None.
Links = Sequence[tuple[int, int] | None]


def flags_of(details: Details) -> int:
    flags = 0
    for each in details.health.values():
        flags |= layout.HAS_NAN if each.nan_count or each.flagged else 0
        flags |= layout.HAS_INF if each.inf_count else 0
        flags |= layout.ALL_ZERO if each.zero_count == each.size else 0
    return flags


def add_value(details: Details, slot: int, proto: protos.Message) -> TensorType:
    """Take in a TensorProto that holds a whole tensor."""
    kind = TensorType(proto.dtype, tensor_proto.shape_of(proto))
    if tensor_proto.has_value(proto):
        value = tensor_proto.decode(proto)
        details.values[slot] = value.copy
        if measured := health.health_of(value):
            details.health[slot] = measured
    return kind if kind.dtype else UNKNOWN


def dtype_of(number: float) -> int:
    return dtypes.number_of(dtypes.name_of(int(number)))


class Assembler:
    """An op's serial number is the order in which it is added."""

    def __init__(self) -> None:
        self.sites: dict[int, Site] = {}
        self.count = 0
        self._site_ids: dict[Hashable, int] = {}
        self._rows = bytearray()
        self._links = bytearray()

    def site(self, key: Hashable, make: Callable[[], Site]) -> int:
        if key not in self._site_ids:
            self.sites[len(self.sites)] = make()
            self._site_ids[key] = len(self.sites) - 1
        return self._site_ids[key]

    def add(self, site: int, number: int, step: int, time: float, flags: int, links: Links, at: int) -> None:
        """`at` is for the store to find the op again."""
        links = links[: layout.MAX_INPUTS]
        header = self.count, step, layout.ABSENT, layout.ABSENT, site, number, math.nan, len(links), flags
        self._rows += store.ROW_START.pack(at, time) + layout.HEADER.pack(*header)
        for position, link in enumerate(links):
            self._links += layout.LINK.pack(*(link or (self.count, -1 - position)))
        self.count += 1

    def finish(self, target: store.Store) -> None:
        target.rows, target.links = np.frombuffer(self._rows, store.ROW), np.frombuffer(self._links, store.LINK)
        target.sites = self.sites
