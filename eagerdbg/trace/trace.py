"""A recorded run, read back."""

import difflib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg._python.display import Displayed
from eagerdbg.errors import UnknownNameError
from eagerdbg.trace import backward, lineage
from eagerdbg.trace.ops import Ops, Part
from eagerdbg.trace.records import Array, Op, Tensor, line_of
from eagerdbg.trace.sites import Site
from eagerdbg.trace.store import Store

_TENSOR_NAME = re.compile(r"(.+):(in)?(\d{1,9})", re.DOTALL)
_OP_NAME = re.compile(r"(.+)_(\d{1,9})", re.DOTALL)


class Trace(Displayed):
    """The ops of one run. Made by `eagerdbg.load`."""

    def __init__(self, path: Path, stores: Sequence[Store]) -> None:
        self.path = path
        self.ops = Ops(stores)
        self._stores = stores

    def __repr__(self) -> str:
        return f"<Trace of {len(self.ops)} ops in {self.path}>"

    @property
    def mode(self) -> str:
        return str(self._stores[0].run["mode"])

    @property
    def _has_statistics(self) -> bool:
        return self.mode not in ("ops", "NO_TENSOR", "SHAPE")

    @property
    def damage(self) -> list[str]:
        """One sentence for each stretch of the files that could not be read."""
        return [str(damage) for store in self._stores for damage in store.damage]

    @property
    def notices(self) -> list[str]:
        """What the recorder had to say about what it left out."""
        return [str(event.get("text")) for event in self._events("notice")]

    def source(self, file: str) -> tuple[str, ...]:
        """The lines of one of the user's files as they were during the run; empty if not stored."""
        return next((lines for store in self._stores if (lines := store.sources().get(file))), ())

    def _code(self, file: str | None, line: int | None) -> str:
        return line_of(self.source(file) if file else (), line)

    @property
    def workers(self) -> list[str]:
        """The workers of a distributed run, such as "worker:0"; empty for a single process."""
        return [store.run["worker"] for store in self._stores if store.run.get("worker")]

    def _select(
        self,
        site: Callable[[Site], object] | None = None,
        rows: Callable[[Array], Array] | None = None,
        name: Callable[[str], bool] | None = None,
        worker: Callable[[str | None], bool] | None = None,
    ) -> Array:
        """The indices of the ops that pass all of these tests, found without reading their records."""
        found = [np.empty(0, np.int64)]
        for part in self.ops._parts:
            table, sites = part.store.rows, part.store.sites
            if worker is not None and not worker(part.store.run.get("worker")):
                continue
            mask = np.ones(len(table), bool) if rows is None else rows(table)
            chosen = np.flatnonzero(mask)
            if site is not None and len(keys := [key for key, each in sites.items() if site(each)]) < len(sites):
                chosen = chosen[np.isin(table["site"][chosen], keys)]
            if name is not None:
                pairs = table["site"][chosen].astype(np.int64) << 32 | table["number"][chosen].astype(np.int64) + 1
                distinct, back = np.unique(pairs, return_inverse=True)
                passed = [name(sites[key >> 32].name((key & 0xFFFFFFFF) - 1)) for key in distinct.tolist()]
                chosen = chosen[np.array(passed, bool)[back]]
            found.append(part.indices(chosen))
        return np.sort(np.concatenate(found))

    def _column(self, name: str) -> Array:
        """One field of every op's row, by op index."""
        parts = self.ops._parts
        if len(parts) == 1:
            return parts[0].store.rows[name]
        column = np.empty(len(self.ops), parts[0].store.rows[name].dtype)
        for part in parts:
            column[part.indices(np.arange(len(part.store.rows)))] = part.store.rows[name]
        return column

    def _grouped(self) -> Iterator[tuple[Site, Part, Array]]:
        for part in self.ops._parts:
            order = np.argsort(part.store.rows["site"], kind="stable")
            keys, starts = np.unique(part.store.rows["site"][order], return_index=True)
            for key, rows in zip(keys.tolist(), np.split(order, starts[1:]), strict=False):
                yield part.store.sites[key], part, rows

    def _by_site(self) -> Iterator[tuple[Site, Array]]:
        """Each site with its rows."""
        return ((site, part.store.rows[rows]) for site, part, rows in self._grouped())

    def _indices_by_site(self) -> Iterator[tuple[Site, Array]]:
        return ((site, part.indices(rows)) for site, part, rows in self._grouped())

    def _names_starting(self, start: str, limit: int, with_slots: bool) -> list[str]:
        names: set[str] = set()
        for site, rows in self._by_site():
            if site.stem.startswith(start) or start.startswith(site.stem):
                ops = [site.name(number) for number in np.unique(rows["number"])[:100_000].tolist()]
                found = (f"{op}:{slot}" for op in ops for slot in range(len(site.outputs))) if with_slots else ops
                names.update(itertools.islice((name for name in found if name.startswith(start)), limit))
        return sorted(names)[:limit]

    def _stems(self) -> set[str]:
        return {site.stem for store in self._stores for site in store.sites.values()}

    def _exactly(self, name: str) -> Array:
        counted = _OP_NAME.fullmatch(name)
        for stem, number in [(name, -1), *([(counted[1], int(counted[2]))] if counted else [])]:
            if stem in self._stems():
                found = self._select(lambda site: site.stem == stem, lambda rows: rows["number"] == number)  # noqa: B023
                if len(found):
                    return found
        return np.empty(0, np.int64)

    def _named(self, name: str) -> Array:
        """The indices of the ops of this name. Leading scopes may be left out where that is unambiguous."""
        if len(found := self._exactly(name)):
            return found
        counted = _OP_NAME.fullmatch(name)
        stem, ending = (counted[1], f"_{counted[2]}") if counted else (name, "")
        longer = sorted(each + ending for each in self._stems() if each.endswith(f"/{stem}"))
        longer += sorted(each for each in self._stems() if ending and each.endswith(f"/{name}"))
        matches = {each: found for each in longer if len(found := self._exactly(each))}
        if len(matches) == 1:
            return matches.popitem()[1]
        near = list(matches) or [
            known
            for each in [*longer, *difflib.get_close_matches(stem, self._stems(), n=5, cutoff=0.5)]
            for known in (each, f"{each}_0")
            if len(self._exactly(known))
        ]
        hint = f"did you mean {', '.join(list(dict.fromkeys(near))[:5])}?" if near else "`eagerdbg lt` lists names"
        raise UnknownNameError(f"{'several ops are' if matches else 'no op is'} named {name}; {hint}")

    def get_ops(self, name: str) -> list[Op]:
        """Every execution of the op of this name: one per step."""
        return [self.ops[index] for index in self._named(name).tolist()]

    def _occurrences(self, name: str, slot: int = 0) -> tuple[Array, int]:
        """The op indices and the slot that a name stands for, with or without its `:slot`."""
        if parts := _TENSOR_NAME.fullmatch(name):
            name, slot = parts[1], -1 - int(parts[3]) if parts[2] else int(parts[3])
        found = self._named(name)
        having = self._select(lambda site: -len(site.inputs) <= slot < len(site.outputs))
        if not len(with_slot := found[np.isin(found, having, kind="table")] if len(having) < len(self.ops) else found):
            op = self.ops[found[0]]
            count = f"{len(op.outputs)} outputs" if slot >= 0 else f"{len(op.inputs)} inputs"
            raise UnknownNameError(f"{op.name} has {count}, so none in slot {max(slot, -1 - slot)}")
        return with_slot, slot

    def _tensor(self, index: int, slot: int) -> Tensor:
        op = self.ops[index]
        return op.outputs[slot] if slot >= 0 else op.inputs[-1 - slot]

    def _tensors(self, name: str, slot: int = 0) -> Iterator[Tensor]:
        indices, slot = self._occurrences(name, slot)
        return (self._tensor(index, slot) for index in indices.tolist())

    def get_tensors(self, name: str, slot: int = 0) -> list[Array]:
        """The values of one op's output, in order of execution."""
        return [tensor.value() for tensor in self._tensors(name, slot)]

    def _variable_named(self, name: str) -> str | None:
        """The variable's full name. Its leading scopes may be left out where that is unambiguous."""
        sites = (site for store in self._stores for site in store.sites.values())
        known = {kind.variable for site in sites for kind in (*site.inputs, *site.outputs) if kind.variable}
        name = name.removesuffix(":0")
        matches = [name] if name in known else [each for each in known if each.endswith(f"/{name}")]
        return matches[0] if len(matches) == 1 else None

    @functools.cached_property
    def _passes(self) -> list[backward.BackwardPass]:
        return backward.passes(self.ops)

    def _gradient_tensors(self, name: str, slot: int = 0) -> list[Tensor]:
        if (variable := self._variable_named(name)) is not None:
            found = [s.gradient for each in self._passes for s in each.sources if s.variable == variable]
        else:
            indices, slot = self._occurrences(name, slot)
            wanted = set(indices.tolist())
            found = [g for each in self._passes for (at, s), g in each.gradients.items() if s == slot and at in wanted]
        return [tensor for place in found if place and (tensor := self._tensor_at(place))]

    def _tensor_at(self, place: backward.Place) -> Tensor | None:
        op = self.ops[place[0]]
        return self._tensor(*place) if -len(op.inputs) <= place[1] < len(op.outputs) else None

    def gradients(self, name: str, slot: int = 0) -> list[Array]:
        """The gradients that tapes found for a tensor or a variable, in order of execution."""
        return [tensor.value() for tensor in self._gradient_tensors(name, slot)]

    def _op(self, op: Op | str) -> Op:
        if isinstance(op, Op):
            return op
        parts = _TENSOR_NAME.fullmatch(op)
        return self.ops[self._named(parts[1] if parts else op)[-1]]

    def producers(self, op: Op | str) -> list[Op]:
        """The ops whose outputs this op takes. Here and below, a name stands for the last op of that name."""
        return [self.ops[index] for index in lineage.producers(self.ops, self._op(op).index)]

    def consumers(self, of: Op | Tensor | str) -> list[Op]:
        """The ops that take a tensor, or any output of an op."""
        if isinstance(of, str) and _TENSOR_NAME.fullmatch(of):
            indices, slot = self._occurrences(of)
            of = self._tensor(int(indices[-1]), slot)
        place = (of.op.index, of.slot) if isinstance(of, Tensor) else (self._op(of).index, None)
        return [self.ops[index] for index in lineage.consumers(self.ops, *place)]

    def transitive_inputs(self, op: Op | str) -> list[Op]:
        """Every op that this op's inputs were computed from, in order of execution."""
        return [self.ops[index] for index in sorted(lineage.ancestors(self.ops, self._op(op).index))]

    def find_path(self, start: Op | str, end: Op | str) -> list[Op]:
        """A shortest chain of ops through which data flowed from `start` to `end`; empty if there is none."""
        starts = {start.index} if isinstance(start, Op) else set(self._named(self._op(start).name).tolist())
        return [self.ops[index] for index in lineage.path(self.ops, starts, self._op(end).index)]

    @property
    def devices(self) -> list[str]:
        return sorted({site.device for store in self._stores for site in store.sites.values() if site.device})

    def _events(self, kind: str) -> list[dict[str, Any]]:
        return [event for store in self._stores for event in store.events(kind)]

    @property
    def session_runs(self) -> list[dict[str, Any]]:
        """For a tfdbg v1 dump, the fetches, feeds and metadata of each Session.run, which is one step."""
        return self._events("session_run")

    def find(self, predicate: Callable[[Tensor, Array | None], object], first_n: int = 0) -> list[Tensor]:
        """The outputs for which `predicate(tensor, value)` holds; `value` is None where it was not kept.

        The search stops after `first_n` matches, if that is positive.
        """
        tensors = (tensor for op in self.ops for tensor in op.outputs)
        matches = (t for t in tensors if predicate(t, t.value() if t.has_value else None))
        return list(itertools.islice(matches, first_n if first_n and first_n > 0 else None))
