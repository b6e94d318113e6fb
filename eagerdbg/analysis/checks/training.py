"""The losses that a run trained on."""

import collections
import functools
import math
from collections.abc import Hashable, Iterator

import numpy as np

from eagerdbg._python import frames
from eagerdbg.analysis.checks.step_graph import StepGraph
from eagerdbg.trace import query
from eagerdbg.trace.backward import BackwardPass, unscaled
from eagerdbg.trace.events import Place
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

_GRAPHS = 4
_MAX_LOSSES = 16


class Loss:
    """What one place in a program differentiated by the same variables, step after step."""

    def __init__(self, trace: Trace, passes: list[BackwardPass]) -> None:
        self._trace = trace
        self.passes = passes
        #: Whether its steps alternate with those of another loss, as in a GAN.
        self.takes_turns = False
        #: Whether it goes on with weights that an earlier loss has trained, as in fine-tuning.
        self.is_later_phase = False

    @property
    def variables(self) -> set[str]:
        return {source.variable for source in self.passes[0].sources if source.variable}

    def tensors(self, position: int) -> list[Tensor]:
        found = (query.tensor_at(self._trace, *place) for place in self.passes[position].targets)
        return [unscaled(tensor)[0] for tensor in found if tensor]

    def _value(self, position: int) -> float:
        healths = [tensor.health for tensor in self.tensors(position)]
        means = [
            health.mean if health and health.is_finite and health.mean is not None else math.nan for health in healths
        ]
        return sum(means) if means else math.nan

    @functools.cached_property
    def curve(self) -> list[float]:
        """Its value in each step, up to the first that is not finite."""
        found = []
        for position in range(len(self.passes)):
            if not math.isfinite(value := self._value(position)):
                break
            found.append(value)
        return found

    @functools.cached_property
    def graphs(self) -> list[StepGraph]:
        """Of a few steps of the curve, from its first to its last."""
        positions = np.linspace(0, max(len(self.curve) - 1, 0), _GRAPHS).round().astype(int)
        return [StepGraph(self._trace, self.passes[position]) for position in np.unique(positions)]

    def runs_of(self, *types: str) -> Iterator[tuple[StepGraph, list[Op]]]:
        """For each op of these types that is in all of the graphs: the last graph, and the op in each."""
        for key, op in self.graphs[-1].by_position.items():
            if op.type in types and all(key in graph.by_position for graph in self.graphs):
                yield self.graphs[-1], [graph.by_position[key] for graph in self.graphs]

    @property
    def place(self) -> Place:
        op = next((tensor.op for tensor in self.tensors(0)), None)
        if op is None and (last := self.passes[0].last_op) is not None:
            op = self._trace.ops[last]
        return (op and op.file) or "<unknown>", (op and op.line) or 0

    def step(self, position: int) -> int | None:
        """None in a loop that counts no steps, having no Keras optimizer."""
        return self.passes[position].step if self._trace.ops[-1].step else None

    def when(self, position: int) -> str:
        step = self.step(position)
        return f"backward pass {position}" if step is None else f"step {step}"


@functools.lru_cache(maxsize=1)
def losses(trace: Trace) -> list[Loss]:
    """The first few. A sampler or an attack differentiates too, but not by variables."""

    @functools.cache
    def call_of(site: int) -> Hashable:
        stack = trace.ops[first_at[site]].stack
        return tuple(frame for frame in stack if frames.owner_of(frame.file) is frames.Owner.USER)

    first_at: dict[int, int] = {}
    found: dict[Hashable, list[BackwardPass]] = collections.defaultdict(list)
    for backward in query.all_backward_passes(trace):
        names = tuple(source.variable for source in backward.sources)
        if any(names):
            sites = {id(query.site_of(trace, index)): index for index, _ in backward.targets}
            first_at |= sites
            found[names, tuple(map(call_of, sites)), backward.worker].append(backward)
    spans = {key: (passes[0].last_op or 0, passes[-1].last_op or 0) for key, passes in found.items()}
    result = []
    for key in list(found)[:_MAX_LOSSES]:
        result.append(loss := Loss(trace, found[key]))
        start, end = spans[key]
        others = (
            span for other, span in spans.items() if other != key and found[other][0].worker == loss.passes[0].worker
        )
        loss.takes_turns = any(first < end and last > start for first, last in others)
        loss.is_later_phase = any(earlier.variables & loss.variables for earlier in result[:-1])
    return result


def graphs(trace: Trace) -> Iterator[StepGraph]:
    return (graph for loss in losses(trace) for graph in loss.graphs)
