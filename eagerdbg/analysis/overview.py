"""A run in brief, and what of it went unobserved."""

import collections
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerdbg.trace import layout, tail
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace


@dataclass(frozen=True)
class Gap:
    """Something that the trace does not show, with the way to see it."""

    #: "statistics", "filter", "steps", "functions", "compiled", "pipeline", "stopped" or "damage".
    kind: str
    text: str
    remedy: str | None = None

    def __str__(self) -> str:
        return self.text if self.remedy is None else f"{self.text}; {self.remedy}"


def gaps(trace: Trace) -> list[Gap]:
    run, found = trace._stores[0].run, []
    if not trace._has_statistics:
        found.append(Gap("statistics", f"mode {trace.mode} keeps no statistics", "record with --mode health"))
    for option in ("op_type", "name", "dtype", "watch_fn"):
        if run.get(option) is not None:
            flag = f"--{option.replace('_', '-')}"
            found.append(Gap("filter", f"ops were chosen by {flag} {run[option]}", f"record without {flag}"))
    if run.get("steps") not in (None, 1):
        every = "every " * isinstance(run["steps"], int)
        found.append(Gap("steps", f"only some steps were recorded ({every}{run['steps']})", "record without --steps"))
    sites = [site for store in trace._stores for site in store.sites.values()]
    if run.get("writer") is None and (names := sorted({str(s.attrs.get("function")) for s in sites if s.opaque})):
        text = f"the inside of compiled functions: {', '.join(names[:8])}"
        asked = run.get("functions") == "opaque"
        remedy = "record with --functions op_by_op" if asked else "they have no Python body that can run eagerly"
        found.append(Gap("functions" if asked else "compiled", text, remedy))
    if any(site.type.startswith("IteratorGetNext") and site.inputs for site in sites):
        text = "the inside of datasets that were not in debug mode, which includes arrays given to Keras"
        found.append(Gap("pipeline", text, "build pipelines in debug mode (no --no-debug-mode)"))
    found += [Gap("stopped", text) for text in trace.notices if text.startswith("recording stopped")]
    return found + [Gap("damage", text) for text in trace.damage[:5]]


def ending(trace: Trace) -> dict[str, Any] | None:
    """The exception that ended the run."""
    return next((end["error"] for end in trace._events("end") if isinstance(end.get("error"), dict)), None)


def state(trace: Trace) -> str | None:
    if trace._stores[0].run.get("writer") is not None:
        return None
    if len(trace._events("end")) == len(trace._stores):
        return "failed" if ending(trace) else "finished"
    return "killed" if tail.has_ended(trace) or trace.damage else "running or killed"


def is_cut_off(trace: Trace) -> bool:
    return state(trace) in ("killed", "running or killed")


@dataclass(frozen=True)
class Overview:
    ops: int
    steps: tuple[int, ...]
    seconds: float
    op_types: list[tuple[str, int]]
    threads: list[str]
    non_finite_ops: int
    first_non_finite: Op | None
    failed_ops: int
    dropped_elements: int


def overview(trace: Trace) -> Overview:
    types: collections.Counter[str] = collections.Counter()
    for site, rows in trace._by_site():
        types[site.type] += len(rows)
    flags, times = trace._column("flags"), trace._column("time")
    bad = np.flatnonzero(flags & layout.NON_FINITE)
    return Overview(
        ops=len(trace.ops),
        steps=tuple(np.unique(trace._column("step")).tolist()),
        seconds=float(np.ptp(times)) if len(times) else 0.0,
        op_types=types.most_common(),
        threads=sorted({site.thread for store in trace._stores for site in store.sites.values() if site.thread}),
        non_finite_ops=len(bad),
        first_non_finite=trace.ops[bad[0]] if len(bad) else None,
        failed_ops=int(np.count_nonzero(flags & layout.FAILED)),
        dropped_elements=len(trace._events("dropped")),
    )
