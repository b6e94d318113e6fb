"""Adds up ops by type, layer or line."""

import collections
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from eagerdbg.trace import layout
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
    stems: collections.Counter[str] = field(default_factory=collections.Counter)


def layer_of(site: Site) -> str:
    return site.stem.rpartition("/")[0] or "(no scope)"


def groups(trace: Trace, key: Callable[[Site], K | None]) -> dict[K, Group]:
    """Sites whose key is None are left out."""
    found: dict[K, Group] = collections.defaultdict(Group)
    for site, rows in trace._by_site():
        if (name := key(site)) is not None:
            group = found[name]
            group.ops += len(rows)
            group.seconds += float(np.nansum(rows["duration"], dtype=np.float64))
            group.with_nan += int(np.count_nonzero(rows["flags"] & layout.HAS_NAN))
            group.with_inf += int(np.count_nonzero(rows["flags"] & layout.HAS_INF))
            group.failed += int(np.count_nonzero(rows["flags"] & layout.FAILED))
            group.types[site.type] += len(rows)
            group.stems[site.stem] += len(rows)
    return dict(found)
