"""Adds up ops by type, layer or line."""

import collections
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from eagerdbg.trace import layout, query
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace

K = TypeVar("K", bound=Hashable)


@dataclass
class Group:
    ops: int = 0
    seconds: float = 0.0
    with_nan: int = 0
    with_inf: int = 0
    failed: int = 0
    types: collections.Counter[str] = field(default_factory=collections.Counter)


def layer_of(site: Site) -> str:
    return site.stem.rpartition("/")[0] or "(no scope)"


def groups(trace: Trace, key: Callable[[Site], K | None]) -> dict[K, Group]:
    """Sites whose key is None are left out."""
    found: dict[K, Group] = collections.defaultdict(Group)
    durations = query.column(trace, "duration")
    flags = query.column(trace, "flags")
    for site, indices in query.by_site(trace):
        if (name := key(site)) is not None:
            group = found[name]
            group.ops += len(indices)
            group.seconds += float(np.nansum(durations[indices], dtype=np.float64))
            group.with_nan += int(np.count_nonzero(flags[indices] & layout.HAS_NAN))
            group.with_inf += int(np.count_nonzero(flags[indices] & layout.HAS_INF))
            group.failed += int(np.count_nonzero(flags[indices] & layout.FAILED))
            group.types[site.type] += len(indices)
    return dict(found)
