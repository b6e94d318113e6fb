"""What the compiled pipeline of one check is fitted with, and what can be read from it."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass

from eagerdbg._tf.data import Spec, Variant
from eagerdbg._tf.data.builders import Kind
from eagerdbg.data_mode.check.built_stages import BuiltStage, BuiltStages
from eagerdbg.data_mode.check.feeds import Brake, Feeds
from eagerdbg.data_mode.check.ledgers import FiniteCheck
from eagerdbg.data_mode.check.non_finite import has_floats
from eagerdbg.data_mode.check.plan import BATCHES, Use
from eagerdbg.data_mode.check.shape import Node
from eagerdbg.data_mode.check.stray_errors import StrayErrors
from eagerdbg.data_mode.check.suspects import Watched
from eagerdbg.data_mode.compiled.functions import stage_of
from eagerdbg.data_mode.compiled.origins import Origin
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.stages.stage import Stage


@dataclass(frozen=True)
class Inspection:
    """The test for non-finite values in what one stage gives."""

    stage: Stage
    origin: Origin
    check: FiniteCheck


class Instruments:
    def __init__(self, uses: dict[Node, Use], stages: BuiltStages, last: DebugDataset, stderr: str | None) -> None:
        """`stderr` is the file that file descriptor 2 goes to, if the pipeline decodes images."""
        self.uses, self.problems, self.stderr = uses, stages.problems, stderr
        self.brake = Brake()
        self.feeds = Feeds(self.brake)
        self.watched: dict[Node, Watched] = {}
        #: The batches whose elements may not fit together, and those whose components may not split alike.
        self.gathering: list[Watched] = []
        #: Each after those of the stages before it.
        self.inspections: list[Inspection] = []
        self.counts: dict[Node, Callable[[], int]] = {}
        self.clocks: dict[Node, Callable[[], float]] = {}
        #: For the sources that Python pulls one element at a time.
        self.python_seconds: dict[Node, float] = collections.defaultdict(float)
        #: The endless repeats that have finished their first pass.
        self.repeating: set[Node] = set()
        #: Whether a source has been given up, for an error that does not go away.
        self.has_stuck_source = False
        self.strays = StrayErrors(self._calls)
        self._built = {id(each.debug.plain): each for each in stages.pipeline(last)}
        self._debug = {id(debug.plain): debug for debug in last.walk()}
        self._nodes = {id(node.variant): node for node in uses}

    def _calls(self) -> int:
        return sum(each.ledger.calls.count() for each in (*self.watched.values(), *self.gathering))

    @property
    def is_stuck(self) -> bool:
        return self.has_stuck_source or self.strays.is_stuck

    def node_of(self, variant: Variant) -> Node | None:
        return self._nodes.get(id(variant))

    def built(self, node: Node) -> BuiltStage | None:
        return self._built.get(id(node.variant))

    def debug_of(self, node: Node) -> DebugDataset | None:
        return self._debug.get(id(node.variant))

    def stage(self, node: Node) -> Stage:
        if debug := self.debug_of(node):
            return debug.stage
        return stage_of(node.call.site) if node.call else Stage("dataset")

    def spec(self, node: Node) -> Spec:
        """None inside a function, and for a map of tf.data's own, which only encodes what it is given."""
        built = self.built(node)
        if built is None or (built.built.kind is Kind.map and built.function is None):
            return None
        return built.built.dataset.element_spec

    def finite_check(self, node: Node, spec: Spec, origin: Origin) -> FiniteCheck | None:
        if spec is None or not has_floats(spec):
            return None
        self.inspections.append(Inspection(self.stage(node), origin, FiniteCheck(spec, origin.width)))
        return self.inspections[-1].check

    def count(self, node: Node) -> int:
        """How many elements the stage has given."""
        if node in self.counts:
            return self.counts[node]()
        return self.count(node.feeders[-1]) if node.feeders else 0

    def seconds(self, node: Node) -> float:
        inner = [each for each in node.inner.upstream if each.is_inner] if node.inner else []
        compiled = sum(self.clocks[each]() for each in (node, *inner) if each in self.clocks)
        return compiled + sum(self.python_seconds[each] for each in (node, *inner))

    def size_of_pass(self, node: Node) -> int | None:
        """How many elements a stage gives in a walk of one pass, if that is plain to see."""
        if not self.uses[node].once:
            return node.size
        size = self.size_of_pass(node.inputs[0]) if len(node.feeders) == 1 else None
        if size is not None and node.kind in BATCHES:
            return math.ceil(size / int(node.known("batch_size")))
        return size if node.kind in (Kind.repeat, Kind.map, Kind.shuffle, Kind.prefetch, Kind.with_options) else None
