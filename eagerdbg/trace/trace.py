"""A recorded run, read back."""

import difflib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from eagerdbg.errors import UnknownNameError
from eagerdbg.trace.ops import Ops
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.sites import Site
from eagerdbg.trace.store import Store

_TENSOR_NAME = re.compile(r"(.+):(in)?(\d{1,9})", re.DOTALL)
_OP_NAME = re.compile(r"(.+)_(\d{1,9})", re.DOTALL)


class Trace:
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
    def damage(self) -> list[str]:
        """One sentence for each stretch of the files that could not be read."""
        return [str(damage) for store in self._stores for damage in store.damage]

    @property
    def notices(self) -> list[str]:
        """What the recorder had to say about what it left out."""
        return [str(event.get("text")) for store in self._stores for event in store.events("notice")]

    def source(self, file: str) -> tuple[str, ...]:
        """The lines of one of the user's files as they were during the run; empty if not stored."""
        return next((lines for store in self._stores if (lines := store.sources().get(file))), ())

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
            if site is not None:
                mask &= np.isin(table["site"], [key for key, each in sites.items() if site(each)])
            chosen = np.flatnonzero(mask)
            if name is not None:
                keys = table["site"][chosen].astype(np.int64) << 32 | table["number"][chosen].astype(np.int64) + 1
                distinct, back = np.unique(keys, return_inverse=True)
                passed = [name(sites[key >> 32].name((key & 0xFFFFFFFF) - 1)) for key in distinct.tolist()]
                chosen = chosen[np.array(passed, bool)[back]]
            found.append(part.indices(chosen))
        return np.sort(np.concatenate(found))

    def _stems(self) -> set[str]:
        return {site.stem for store in self._stores for site in store.sites.values()}

    def _exactly(self, name: str) -> Array:
        counted = _OP_NAME.fullmatch(name)
        for stem, number in [(name, -1), *([(counted[1], int(counted[2]))] if counted else [])]:
            found = self._select(lambda site: site.stem == stem, lambda rows: rows["number"] == number)  # noqa: B023
            if len(found):
                break
        return found

    def _named(self, name: str) -> Array:
        """The indices of the ops of this name. Leading scopes may be left out where that is unambiguous."""
        if len(found := self._exactly(name)):
            return found
        counted = _OP_NAME.fullmatch(name)
        stem, ending = (counted[1], f"_{counted[2]}") if counted else (name, "")
        longer = sorted(each + ending for each in self._stems() if each.endswith(f"/{stem}"))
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
        if not len(with_slot := np.intersect1d(found, having, assume_unique=True)):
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

    def find(self, predicate: Callable[[Tensor, Array | None], object], first_n: int = 0) -> list[Tensor]:
        """The outputs for which `predicate(tensor, value)` holds; `value` is None where it was not kept.

        The search stops after `first_n` matches, if that is positive.
        """
        tensors = (tensor for op in self.ops for tensor in op.outputs)
        matches = (t for t in tensors if predicate(t, t.value() if t.has_value else None))
        return list(itertools.islice(matches, first_n if first_n and first_n > 0 else None))
