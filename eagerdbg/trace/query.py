"""Questions to a Trace. Ops go by their index, so that no record is read until `trace.ops[index]` is wanted."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from eagerdbg.errors import UnknownNameError
from eagerdbg.trace.backward import BackwardPass, gradients_of_tensor, gradients_of_variable
from eagerdbg.trace.events import Backward, Run
from eagerdbg.trace.ops import Process, tensor_in
from eagerdbg.trace.records import Array, Op, Tensor, line_of
from eagerdbg.trace.sites import Site
from eagerdbg.trace.store import E

if TYPE_CHECKING:
    from eagerdbg.trace.trace import Trace

TENSOR_NAME = re.compile(r"(.+):(in)?(\d{1,9})", re.DOTALL)
_OP_NAME = re.compile(r"(.+)_(\d{1,9})", re.DOTALL)


def processes(trace: Trace) -> list[Process]:
    """One for each worker. The ids and links in an event mean something only within its process."""
    return trace.ops._processes


def process_of(trace: Trace, index: int) -> Process:
    return trace.ops._locate(index)[0]


def run(trace: Trace) -> Run:
    return processes(trace)[0].run


def has_statistics(trace: Trace) -> bool:
    return trace.mode not in ("ops", "NO_TENSOR", "SHAPE")


def events(trace: Trace, kind: type[E]) -> list[E]:
    return [event for process in processes(trace) for event in process.events(kind)]


def backward_passes(trace: Trace, last: int = 0) -> list[BackwardPass]:
    """All of them, or only the last few, in order of execution."""
    found = [BackwardPass(process, event) for process in processes(trace) for event in process.events(Backward, last)]
    return sorted(found, key=lambda backward: backward.last_op or 0)[-last:]


def all_backward_passes(trace: Trace) -> list[BackwardPass]:
    """They are read only once, as a long run has many."""
    return trace._passes


def first_backward_passes(trace: Trace, count: int) -> list[BackwardPass]:
    """The first few of each process."""
    return [
        BackwardPass(process, event)
        for process in processes(trace)
        for event in process.store.first_events(Backward, count)
    ]


def stored_files(trace: Trace) -> list[str]:
    return [path for process in processes(trace) for path, lines in process.store.sources.items() if lines]


def code(trace: Trace, file: str | None, line: int | None) -> str:
    return line_of(trace.source(file) if file else (), line)


def sites(trace: Trace) -> list[Site]:
    return [site for process in processes(trace) for site in process.store.sites.values()]


def site_of(trace: Trace, index: int) -> Site:
    process, row = trace.ops._locate(index)
    return process.store.sites[int(process.store.rows["site"][row])]


def element_event(trace: Trace, index: int, kind: type[E]) -> E | None:
    """What was noted of the element that an op served."""
    process, row = trace.ops._locate(index)
    return process.event(kind, int(process.store.rows["element"][row]))


def tensor_at(trace: Trace, index: int, slot: int) -> Tensor | None:
    """None if the op has no such slot."""
    return tensor_in(trace.ops, (index, slot))


def column(trace: Trace, name: Literal["step", "time", "duration", "flags", "element", "number"]) -> Array:
    """One fact of every op, by op index. The flags are those of `layout`."""
    first, *others = processes(trace)
    if not others:
        return first.store.rows[name]
    values = np.empty(len(trace.ops), first.store.rows[name].dtype)
    for process in processes(trace):
        values[process.indices(np.arange(len(process.store.rows)))] = process.store.rows[name]
    return values


def positions(values: Array) -> Iterator[tuple[int, Array]]:
    """Each value of a column of integers, from the lowest, with the positions at which it stands."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def by_site(trace: Trace) -> Iterator[tuple[Site, Array]]:
    """Each site with its ops."""
    for process in processes(trace):
        for key, rows in positions(process.store.rows["site"]):
            yield process.store.sites[key], process.indices(rows)


def select(
    trace: Trace,
    site: Callable[[Site], object] | None = None,
    flags: int = 0,
    steps: range | int | None = None,
    name: Callable[[str], bool] | None = None,
    among: list[Process] | None = None,
) -> Array:
    """The ops that pass all of these tests, in order of execution. Any one of the `flags` is enough."""
    found = [np.empty(0, np.int64)]
    steps = range(steps, steps + 1) if isinstance(steps, int) else steps
    for process in processes(trace) if among is None else among:
        table = process.store.rows
        known = process.store.sites
        rows = np.flatnonzero(table["flags"] & flags) if flags else np.arange(len(table))
        if steps is not None:
            step = table["step"][rows]
            rows = rows[(step >= steps.start) & (step < steps.stop)]
        if steps is not None and steps.step > 1:
            rows = rows[(table["step"][rows].astype(np.int64) - steps.start) % steps.step == 0]
        if site is not None and len(keys := [key for key in known if site(known[key])]) < len(known):
            rows = rows[np.isin(table["site"][rows], keys)]
        if name is not None:
            # A site and a count make a name. Packed into one integer, each such pair is tested once.
            pairs = table["site"][rows].astype(np.int64) << 32 | table["number"][rows].astype(np.int64) + 1
            distinct, back = np.unique(pairs, return_inverse=True)
            passed = [name(known[key >> 32].name((key & 0xFFFFFFFF) - 1)) for key in distinct.tolist()]
            rows = rows[np.array(passed, bool)[back]]
        found.append(process.indices(rows))
    return np.sort(np.concatenate(found))


def names_starting(trace: Trace, start: str, limit: int, with_slots: bool) -> list[str]:
    names = set[str]()
    numbers = column(trace, "number")
    for site, indices in by_site(trace):
        if site.stem.startswith(start) or start.startswith(site.stem):
            ops = [site.name(number) for number in np.unique(numbers[indices])[:100_000].tolist()]
            found = (f"{op}:{slot}" for op in ops for slot in range(len(site.outputs))) if with_slots else ops
            names.update(itertools.islice((name for name in found if name.startswith(start)), limit))
    return sorted(names)[:limit]


def _exactly(trace: Trace, name: str, stems: set[str]) -> Array:
    readings = [(name, -1)]
    if counted := _OP_NAME.fullmatch(name):
        readings.append((counted[1], int(counted[2])))
    for stem, number in readings:
        if stem in stems:
            found = select(trace, lambda site: site.stem == stem)  # noqa: B023
            if len(found := found[column(trace, "number")[found] == number]):
                return found
    return np.empty(0, np.int64)


def named(trace: Trace, name: str) -> Array:
    """The ops of this name. Leading scopes may be left out where that is unambiguous."""
    stems = {site.stem for site in sites(trace)}
    if len(found := _exactly(trace, name, stems)):
        return found
    counted = _OP_NAME.fullmatch(name)
    stem, ending = (counted[1], f"_{counted[2]}") if counted else (name, "")
    longer = sorted(known + ending for known in stems if known.endswith(f"/{stem}"))
    longer += sorted(known for known in stems if ending and known.endswith(f"/{name}"))
    matches = {full: found for full in longer if len(found := _exactly(trace, full, stems))}
    if len(matches) == 1:
        return matches.popitem()[1]
    similar = [] if matches else [*longer, *difflib.get_close_matches(stem, stems, n=5, cutoff=0.5)]
    near = [
        *matches,
        *(n for candidate in similar for n in (candidate, f"{candidate}_0") if len(_exactly(trace, n, stems))),
    ]
    hint = f"did you mean {', '.join(list(dict.fromkeys(near))[:5])}?" if near else "`eagerdbg lt` lists names"
    raise UnknownNameError(f"{'several ops are' if matches else 'no op is'} named {name}; {hint}")


def last_op(trace: Trace, op: Op | str) -> Op:
    """The op itself, or the last of an op's or a tensor's name."""
    if isinstance(op, Op):
        return op
    parts = TENSOR_NAME.fullmatch(op)
    return trace.ops[named(trace, parts[1] if parts else op)[-1]]


def occurrences(trace: Trace, name: str, slot: int = 0) -> tuple[Array, int]:
    """The ops and the slot that a name stands for, with or without its `:slot`."""
    if parts := TENSOR_NAME.fullmatch(name):
        name, is_input, position = parts.groups()
        slot = -1 - int(position) if is_input else int(position)
    found = named(trace, name)
    having = select(trace, lambda site: -len(site.inputs) <= slot < len(site.outputs))
    with_slot = found[np.isin(found, having, kind="table")] if len(having) < len(trace.ops) else found
    if not len(with_slot):
        op = trace.ops[found[0]]
        count = f"{len(op.outputs)} outputs" if slot >= 0 else f"{len(op.inputs)} inputs"
        raise UnknownNameError(f"{op.name} has {count}, so none in slot {max(slot, -1 - slot)}")
    return with_slot, slot


def tensors(trace: Trace, indices: Array, slot: int) -> Iterator[Tensor]:
    return filter(None, (tensor_at(trace, index, slot) for index in indices.tolist()))


def variable_named(trace: Trace, name: str) -> str | None:
    """The variable's full name. Its leading scopes may be left out where that is unambiguous."""
    known = {kind.variable for site in sites(trace) for kind in (*site.inputs, *site.outputs) if kind.variable}
    name = name.removesuffix(":0")
    matches = [name] if name in known else [variable for variable in known if variable.endswith(f"/{name}")]
    return matches[0] if len(matches) == 1 else None


def gradient_tensors(trace: Trace, name: str, slot: int = 0) -> list[Tensor]:
    """The gradients of a variable or a tensor, dense and without loss scaling."""
    found = gradients_of_variable(trace.ops, trace._passes, name)
    if found or variable_named(trace, name) is not None:
        return found
    indices, slot = occurrences(trace, name, slot)
    return gradients_of_tensor(trace.ops, trace._passes, name, {(index, slot) for index in indices.tolist()})
