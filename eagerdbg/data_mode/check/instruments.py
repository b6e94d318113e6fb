"""What the compiled pipeline of one check is fitted with, and what can be read from it."""

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter

import tensorflow as tf

from eagerdbg._tf.data import Spec
from eagerdbg.data_mode.check import ledgers
from eagerdbg.data_mode.check.built_stages import BuiltStages
from eagerdbg.data_mode.check.feeds import Feeds, SourceGate, Stuck
from eagerdbg.data_mode.check.ledgers import FiniteCheck, Ledger
from eagerdbg.data_mode.check.non_finite import has_floats
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.check.stray_errors import StrayErrors
from eagerdbg.data_mode.check.suspects import Eager, Watched
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.origins import Origin
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.python_streams import Item
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.label import StageLabel, blame_of
from eagerdbg.data_mode.pipeline.stage import Stage, WholeStage


@dataclass(frozen=True)
class Inspection:
    """The test for non-finite values in what one stage gives."""

    label: StageLabel
    origin: Origin
    check: FiniteCheck


class Instruments:
    """What a stage is given to take part in a check: the counters, the ledgers and the list of problems."""

    def __init__(self, uses: dict[Stage, Use], built: BuiltStages, last: DebugDataset, stderr: str | None) -> None:
        """`stderr` is the file that file descriptor 2 goes to, if the pipeline decodes images."""
        self.uses = uses
        self.built = built
        self.problems = built.problems
        self._stderr = stderr
        self.gate = SourceGate()
        self.feeds = Feeds(self.gate)
        self.watched: dict[Stage, Watched] = {}
        #: The batches whose elements may not fit together, and those whose components may not split alike.
        self.gathering: list[Watched] = []
        #: Each after those of the stages before it.
        self.inspections: list[Inspection] = []
        self.counts: dict[Stage, Callable[[], int]] = {}
        self.clocks: dict[Stage, Callable[[], float]] = {}
        #: For the sources that Python pulls one element at a time.
        self._python_seconds: dict[Stage, float] = collections.defaultdict(float)
        #: The endless repeats that have finished their first pass.
        self.repeating: set[Stage] = set()
        #: Whether a source has been given up, for an error that does not go away.
        self._has_stuck_source = False
        self.strays = StrayErrors(self._calls)
        self._debug = {id(debug.plain): debug for debug in last.walk()}
        for stage in uses:
            if isinstance(stage, WholeStage) and (debug := self.debug_of(stage)):
                stage.label = debug.label

    def _calls(self) -> int:
        return sum(watched.ledger.calls.count() for watched in (*self.watched.values(), *self.gathering))

    @property
    def is_stuck(self) -> bool:
        return self._has_stuck_source or self.strays.is_stuck

    def debug_of(self, stage: Stage) -> DebugDataset | None:
        """None for a stage inside a function."""
        return self._debug.get(id(stage.variant))

    def spec(self, stage: Stage) -> Spec:
        """That of a stage's elements, if their values can be looked at."""
        debug = self.debug_of(stage)
        if debug is None or stage.only_encodes:
            return None
        return debug.element_spec

    def watch(self, stage: Stage, function: TracedFunction, given: Carried) -> Watched:
        """A ledger for a stage's function. The elements that do not come out of it are tried again."""
        captured = len(function.captured) if any(map(tf.is_symbolic_tensor, function.captured)) else 0
        stderr = self._stderr if ledgers.decodes_images(function.traced) else None
        ledger = Ledger(given.origin, captured, stderr)
        eager = None
        debug = self.debug_of(stage)
        if debug is not None and debug.functions and debug.functions[-1].users is not None:
            eager = debug.functions[-1]
        self.watched[stage] = Watched(stage.label, self.uses[stage], ledger, given.origin, function, eager)
        self.clocks[stage] = ledger.seconds.value
        return self.watched[stage]

    def watch_kernel(self, stage: Stage, origin: Origin, explain: Eager) -> Ledger:
        """A ledger for work that is no function of the user's. `explain` raises for an element that has failed."""
        ledger = Ledger(origin, 0, None)
        self.gathering.append(Watched(stage.label, self.uses[stage], ledger, origin, None, explain))
        return ledger

    def finite_check(self, stage: Stage, spec: Spec, origin: Origin) -> FiniteCheck | None:
        if spec is None or not has_floats(spec):
            return None
        self.inspections.append(Inspection(stage.label, origin, FiniteCheck(spec, origin.width)))
        return self.inspections[-1].check

    def noting_errors(
        self, stage: Stage, items: Iterator[Item], blame: Callable[[Exception, int], None]
    ) -> Iterator[Item]:
        """The items of a source that Python pulls, up to an error that never goes away.

        `blame(error, position)` is for an error that does not name its element.
        """
        stuck = Stuck()
        started = perf_counter()
        for position, item in enumerate(items):
            self._python_seconds[stage] += perf_counter() - started
            is_named = isinstance(item, Exception) and blame_of(item) is not None
            # Debug mode always moves on from an element that it names. A generator may not.
            if stuck.after(item) and (not is_named or stage.comes_from_generator):
                self._has_stuck_source = True
                return
            if isinstance(item, Exception) and is_named:
                self.problems.failed(self.uses[stage].fault, item, stage.label)
            elif isinstance(item, Exception) and not stuck.repeats:
                blame(item, position)
            yield item
            started = perf_counter()

    def may_drop_errors_before(self, stage: Stage) -> bool:
        """Whether each error of a stage's input is named already, and need not keep its place."""
        return not self.uses[stage].counted and not stage.inputs[0].has_unwatched_errors

    def count(self, stage: Stage) -> int:
        """How many elements the stage has given."""
        if stage in self.counts:
            return self.counts[stage]()
        return self.count(stage.feeders[-1]) if stage.feeders else 0

    def seconds(self, stage: Stage) -> float:
        """The time of its function or reader, with that of its inner datasets."""
        parts = [stage]
        if stage.inner_dataset is not None:
            parts += [inner for inner in stage.inner_dataset.upstream() if inner.is_inner]
        compiled = sum(self.clocks[part]() for part in parts if part in self.clocks)
        return compiled + sum(self._python_seconds[part] for part in parts)

    def size_of_pass(self, stage: Stage) -> int | None:
        """How many elements a stage gives in a walk of one pass, if that is plain to see."""
        if not self.uses[stage].once:
            return stage.size
        size = self.size_of_pass(stage.inputs[0]) if len(stage.feeders) == 1 else None
        return None if size is None else stage.size_of_pass(size)
