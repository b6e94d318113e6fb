"""The health of each layer over the steps of a run."""

import collections
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from eagerdbg.trace import dtypes, layout, lineage, query
from eagerdbg.trace.records import Array, Health, Op, Tensor
from eagerdbg.trace.sites import BACKWARD_SCOPE, Site
from eagerdbg.trace.trace import Trace

MAX_LAYERS, MAX_COLUMNS = 240, 100
#: Among the flags of a cell, says that some op ran in it.
RAN = 128
_MAX_OPS_READ = 30_000
#: The ops by which a tape puts the gradient of a variable together, and how many of them are looked behind.
_GATHERING, _MAX_HOPS = ("AddN", "AddV2", "ConcatV2", "Identity", "Cast", "UnsortedSegmentSum"), 4

#: A scope; for ops that have none, their file and line.
Key = str | tuple[str | None, int | None]


@dataclass
class Layer:
    key: Key
    #: For each phase and column, the flags of all its ops.
    flags: Array
    #: For each of its forward sites: how far into a step it runs, and how often.
    offsets: list[tuple[float, int]] = field(default_factory=list)
    #: Whether it is the scope that a variable was made in.
    makes_variable: bool = False
    #: By step: the largest absolute value that its last op gave, and the largest among its gradients.
    activations: dict[int, float] = field(default_factory=dict)
    gradients: dict[int, float] = field(default_factory=dict)
    #: Whether those gradients are of variables. If not, they are what its last backward op gave.
    is_trained: bool = False

    def runs_on(self) -> bool:
        return bool(self.flags[:, 1:].any())

    def position(self) -> tuple[bool, float]:
        """What ran only at the start comes first: the first step is longer, so its offsets do not compare."""
        offsets, counts = zip(*self.offsets or [(math.inf, 1)], strict=True)
        return self.runs_on(), float(np.average(offsets, weights=counts))

    def is_set_up(self) -> bool:
        return self.makes_variable and np.count_nonzero(self.flags) == 1 and not (self.flags & layout.TROUBLE).any()


@dataclass(frozen=True)
class LayerHealth:
    #: The first and the last step of each column.
    columns: list[tuple[int, int]]
    layers: list[Layer]
    #: How many layers were left out, and in how many steps sizes were read.
    hidden: int
    sampled_steps: int
    steps: int
    origin: Key | None


def key_of(site: Site) -> Key:
    """TensorFlow gives each `x[i]` a scope, which is no layer."""
    scope = site.stem.removeprefix(BACKWARD_SCOPE).rpartition("/")[0]
    return scope.removesuffix("strided_slice").rstrip("/") or (site.file, site.line)


def size_of(health: Health | None) -> float | None:
    """The largest absolute value; infinite if any value is not finite."""
    if health is None:
        return None
    return health.magnitude if health.is_finite else math.inf


def _size(tensor: Tensor | None) -> float | None:
    return None if tensor is None or dtypes.is_integer(tensor.dtype) else size_of(tensor.health)


def _gives_floats(site: Site) -> bool:
    name = dtypes.name_of(site.outputs[0].dtype) if site.outputs else ""
    return ("float" in name or "complex" in name) and site.type != "ReadVariableOp"


def _common_ending(scope: str, other: str) -> int:
    pairs = zip(reversed(scope.split("/")), reversed(other.split("/")), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


class _Owners:
    """Finds the layers of a variable by its path and its gradient.

    The path starts with the model that built the variable, and an op's scope with the one that called the layer. So
    only their endings agree, and the sub-layers of different blocks may well have one ending.
    """

    def __init__(self, trace: Trace, keys: Iterable[Key]) -> None:
        self._trace = trace
        self._by_name: dict[str, set[str]] = collections.defaultdict(set)
        for key in keys:
            if isinstance(key, str):
                self._by_name[key.rpartition("/")[2]].add(key)

    def _makers(self, gradient: int, among: set[str]) -> set[str]:
        """The layers whose backward ops gave this gradient, or the terms of a sum that is."""
        found, indices = set[str](), [gradient]
        for _ in range(_MAX_HOPS):
            further = []
            for index in indices:
                site = query.site_of(self._trace, index)
                scope = site.stem.removeprefix(BACKWARD_SCOPE)
                if inside := [key for key in among if scope.startswith(f"{key}/")]:
                    found.add(max(inside, key=len))
                elif site.type in _GATHERING:
                    further += lineage.producers(self._trace.ops, index)
            indices = further
        return found

    def of(self, variable: str, gradient: int) -> set[str]:
        """Several for a layer that is called in several scopes; none if the trace does not tell."""
        scope = variable.rpartition("/")[0]
        named = self._by_name[scope.rpartition("/")[2]]
        if len(named) < 2:
            return named
        if makers := self._makers(gradient, named):
            return makers
        longest = max(_common_ending(scope, key) for key in named)
        nearest = {key for key in named if _common_ending(scope, key) == longest}
        return nearest if len(nearest) == 1 else set()


def _variable_gradients(trace: Trace, steps: Collection[int], owners: _Owners) -> Iterator[tuple[str, int, float]]:
    passes = [each for each in query.backward_passes(trace) if each.step in steps]
    # Whole steps are left out, and never the last, so that the layers can be compared in those that stay.
    stride = 1 + sum(len(each.sources) for each in passes) // _MAX_OPS_READ
    read = set(sorted({each.step for each in passes})[::-stride])
    for each in passes:
        for variable, place in each.source_gradients if each.step in read else ():
            if variable and (size := _size(query.tensor_at(trace, *place))) is not None:
                yield from ((key, each.step, size) for key in owners.of(variable, place[0]))


def _add_sizes(trace: Trace, layers: dict[Key, Layer], sampled: set[int], owners: _Owners) -> None:
    last: dict[tuple[Key, str, int], int] = {}
    steps = query.column(trace, "step")
    for site, indices in query.by_site(trace):
        if (key := key_of(site)) in layers and _gives_floats(site):
            indices = indices[np.isin(steps[indices], list(sampled))]
            for step, index in dict(zip(steps[indices].tolist(), indices.tolist(), strict=True)).items():
                last[key, site.phase, step] = max(index, last.get((key, site.phase, step), 0))
    for key, step, found in _variable_gradients(trace, sampled, owners):
        if layer := layers.get(key):
            layer.gradients[step], layer.is_trained = max(found, layer.gradients.get(step, 0)), True
    for (key, phase, step), index in last.items():
        wanted = phase == "forward" or not layers[key].is_trained
        if wanted and (size := _size(trace.ops[index].outputs[0])) is not None:
            (layers[key].activations if phase == "forward" else layers[key].gradients)[step] = size


def _chosen(layers: list[Layer], origin: Key | None) -> list[Layer]:
    """Those on both sides of the origin; then those that went wrong, and the others, each from the whole depth."""
    centre = next((n for n, layer in enumerate(layers) if layer.key == origin), math.inf)

    def rank(n: int) -> tuple[float, ...]:
        from_end = len(layers) - 1 - n
        stride = from_end & -from_end or math.inf
        far, sound = abs(n - centre) > MAX_LAYERS // 4, not (layers[n].flags & layout.TROUBLE).any()
        return far, sound, not layers[n].runs_on(), -stride

    return [layers[n] for n in sorted(sorted(range(len(layers)), key=rank)[:MAX_LAYERS])]


def layer_health(trace: Trace, origin: Op | None, with_sizes: bool) -> LayerHealth:
    """The flags cover every op. The layer and the step of the origin are sure to be there."""
    step_of, flags = query.column(trace, "step"), query.column(trace, "flags")
    steps, first_ops = np.unique(step_of, return_index=True)
    columns = [(int(part[0]), int(part[-1])) for part in np.array_split(steps, MAX_COLUMNS) if len(part)]
    starts = np.array([first for first, _ in columns])
    layers: dict[Key, Layer] = {}
    for site, indices in query.by_site(trace):
        if (key := key_of(site)) not in layers:
            layers[key] = Layer(key, np.zeros((2, len(columns)), np.uint8))
        layer, cells = layers[key], np.searchsorted(starts, step_of[indices], "right") - 1
        np.bitwise_or.at(layer.flags[int(site.phase == "backward")], cells, flags[indices] & layout.TROUBLE | RAN)
        layer.makes_variable |= site.type == "VarHandleOp" and isinstance(key, str)
        if site.phase == "forward":
            offsets = indices - first_ops[np.searchsorted(steps, step_of[indices])]
            layer.offsets.append((float(np.median(offsets)), len(indices)))
    layers = {key: layer for key, layer in layers.items() if not layer.is_set_up()}
    origin_key = key_of(query.site_of(trace, origin.index)) if origin else None
    shown = {layer.key: layer for layer in _chosen(sorted(layers.values(), key=Layer.position), origin_key)}
    turning = int(np.searchsorted(steps, origin.step if origin else 0))
    sampled = {last for _, last in columns} | {*steps[:1].tolist(), *steps[max(turning - 5, 0) : turning + 2].tolist()}
    if with_sizes and query.has_statistics(trace):
        _add_sizes(trace, shown, sampled, _Owners(trace, layers))
    return LayerHealth(columns, list(shown.values()), len(layers) - len(shown), len(sampled), len(steps), origin_key)
