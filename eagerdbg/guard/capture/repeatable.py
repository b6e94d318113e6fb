"""Runs a step's compiled function in such a way that it can be run again."""

from collections.abc import Callable, Sequence
from typing import Any

from eagerdbg._tf import messages
from eagerdbg._tf.ops import functions
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.graphs import effects, tapped_copies, taps
from eagerdbg.guard.step.training_graph import TrainingGraph

_RAN_BEFORE = "it has seeded random ops, and ran before the guard was on"


class RepeatableFunction:
    """It lives as long as its function, whose seeded random ops go on in the copy's kernels."""

    def __init__(self, graph: TrainingGraph, max_bytes: int, with_loss: bool, obstacle: str | None = None) -> None:
        top = graph.top
        self._is_seeded = top.has_seeded_ops
        # A copy has kernels of its own, which would draw the first numbers over again.
        obstacle = _RAN_BEFORE if self._is_seeded and graph.ran_unseen else obstacle
        may_copy = obstacle is None
        sites = taps.sites_in(top)
        if graph.may_make_several_steps:  # After a dropped step, Python would have given the later ones other values.
            sites = [site for site in sites if not effects.calls_python(site.planned.node.type)]
        self.taps = taps.Taps(sites if may_copy else [], max_bytes)
        #: What may make a replay depart from the real run.
        self.doubt = obstacle or tapped_copies.why_not_repeatable(top)
        #: Without taps, a replay would take the program's data, or wait for other workers.
        self.can_be_replayed = may_copy or all(taps.can_run_again(site.planned) for site in sites)
        pacing = [step for step in graph.steps if graph.sets_pace(step)]
        self.with_loss = with_loss and may_copy and all(map(tapped_copies.has_loss, pacing))
        inner_steps = pacing if graph.has_inner_steps and may_copy else []
        self._copy = tapped_copies.WritingCopy(top, self.taps, inner_steps, pacing if self.with_loss else [])
        self._result_count = len(top.schedule.body.results)
        self._is_guarded = False
        #: What the tapes of the last call have differentiated.
        self.loss: TfTensor | None = None

    @staticmethod
    def of(function: ConcreteFunction, graph: TrainingGraph, max_bytes: int, with_loss: bool) -> "RepeatableFunction":
        repeatable: RepeatableFunction | None = vars(function).get("_eagerdbg_repeatable")
        if repeatable is None or (with_loss and not repeatable.with_loss and not repeatable._is_seeded):
            try:
                repeatable = RepeatableFunction(graph, max_bytes, with_loss)
            except Exception as error:  # Whatever is new in that graph, the program goes on.
                obstacle = f"eagerdbg failed to copy it ({messages.first_line(error)})"
                repeatable = RepeatableFunction(graph, max_bytes, with_loss, obstacle)
            function.__dict__["_eagerdbg_repeatable"] = repeatable
        return repeatable

    def _run_copy(self, inputs: list[TfTensor]) -> list[TfTensor]:
        copy = self._copy
        if not self._is_guarded:
            self.clear()
        outputs = functions.call_copy(copy.name, inputs, self._result_count + copy.gives_loss, copy.originals)
        self.loss = outputs.pop() if copy.gives_loss else None
        return outputs

    def run(self, function: ConcreteFunction, call: Callable[[], Any]) -> Any:
        """`call` is TensorFlow's own call of the function."""
        __tracebackhide__ = True
        if not self._copy.originals:
            return call()
        atomic = functions.atomic_of(function)
        self._is_guarded = True
        self.loss = None
        functions.substitute(atomic, self._run_copy)
        try:
            return call()
        finally:
            self._is_guarded = False
            if not self._is_seeded:
                functions.substitute(atomic, None)

    def take_count(self) -> int | None:
        """How many steps the last call made, if they are parts of it."""
        if self._copy.count is None:
            return None
        count = self._copy.count.get()
        self._copy.count.set(0)
        return count

    def take_losses(self) -> Sequence[float]:
        """Of each step of the last call."""
        table = self._copy.losses
        if table is None:
            return [] if self.loss is None else [float(self.loss)]
        entries = [table.get(key) for key in range(len(table))]
        table.clear()
        return [float(entry[0]) for entry in entries if entry]

    def clear(self) -> None:
        self.taps.clear()
        self.take_count()
        self.take_losses()
