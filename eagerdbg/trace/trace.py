"""A recorded run, read back."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from eagerdbg._python.display import Displayed
from eagerdbg.trace import backward, events, lineage, query
from eagerdbg.trace.ops import Ops
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.store import Store


class Trace(Displayed):
    """The ops of one run. Made by `eagerdbg.load`."""

    def __init__(self, path: Path, stores: Sequence[Store]) -> None:
        self.path = path
        self.ops = Ops(stores)

    def __repr__(self) -> str:
        return f"<Trace of {len(self.ops)} ops in {self.path}>"

    @property
    def mode(self) -> str:
        return query.run(self).mode

    @property
    def damage(self) -> list[str]:
        """One sentence for each stretch of the files that could not be read."""
        return [str(damage) for process in query.processes(self) for damage in process.store.damage]

    @property
    def notices(self) -> list[str]:
        """What the recorder had to say about what it left out."""
        return [notice.text for notice in query.events(self, events.Notice)]

    def source(self, file: str) -> tuple[str, ...]:
        """The lines of one of the user's files as they were during the run; empty if not stored."""
        return next((lines for process in query.processes(self) if (lines := process.store.sources.get(file))), ())

    @property
    def workers(self) -> list[str]:
        """The workers of a distributed run, such as "worker:0"; empty for a single process."""
        return [process.run.worker for process in query.processes(self) if process.run.worker]

    def get_ops(self, name: str) -> list[Op]:
        """Every execution of the op of this name: one per step."""
        return [self.ops[index] for index in query.named(self, name).tolist()]

    def get_tensors(self, name: str, slot: int = 0) -> list[Array]:
        """The values of one op's output, in order of execution."""
        return [tensor.value() for tensor in query.tensors(self, *query.occurrences(self, name, slot))]

    @functools.cached_property
    def _passes(self) -> list[backward.BackwardPass]:
        return query.backward_passes(self)

    def gradients(self, name: str, slot: int = 0) -> list[Array]:
        """The gradients that tapes found for a tensor or a variable, in order of execution."""
        return [tensor.value() for tensor in query.gradient_tensors(self, name, slot)]

    def producers(self, op: Op | str) -> list[Op]:
        """The ops whose outputs this op takes. Here and below, a name stands for the last op of that name."""
        return [self.ops[index] for index in lineage.producers(self.ops, query.last_op(self, op).index)]

    def consumers(self, of: Op | Tensor | str) -> list[Op]:
        """The ops that take a tensor, or any output of an op."""
        if isinstance(of, str) and query.TENSOR_NAME.fullmatch(of):
            indices, slot = query.occurrences(self, of)
            of = next(query.tensors(self, indices[-1:], slot))
        place = (of.op.index, of.slot) if isinstance(of, Tensor) else (query.last_op(self, of).index, None)
        return [self.ops[index] for index in lineage.consumers(self.ops, *place)]

    def transitive_inputs(self, op: Op | str) -> list[Op]:
        """Every op that this op's inputs were computed from, in order of execution."""
        return [self.ops[index] for index in sorted(lineage.ancestors(self.ops, query.last_op(self, op).index))]

    def find_path(self, start: Op | str, end: Op | str) -> list[Op]:
        """A shortest chain of ops through which data flowed from `start` to `end`; empty if there is none."""
        first = query.last_op(self, start)
        starts = {first.index} if isinstance(start, Op) else set(query.named(self, first.name).tolist())
        return [self.ops[index] for index in lineage.path(self.ops, starts, query.last_op(self, end).index)]

    @property
    def devices(self) -> list[str]:
        return sorted({site.device for site in query.sites(self) if site.device})

    @property
    def session_runs(self) -> list[dict[str, Any]]:
        """For a tfdbg v1 dump, the fetches, feeds and metadata of each Session.run, which is one step."""
        return [run for process in query.processes(self) for run in process.store.session_runs]

    def find(self, predicate: Callable[[Tensor, Array | None], object], first_n: int = 0) -> list[Tensor]:
        """The outputs for which `predicate(tensor, value)` holds; `value` is None where it was not kept.

        The search stops after `first_n` matches, if that is positive.
        """
        tensors = (tensor for op in self.ops for tensor in op.outputs)
        matches = (t for t in tensors if predicate(t, t.value() if t.has_value else None))
        return list(itertools.islice(matches, first_n if first_n and first_n > 0 else None))
