"""The health of each layer over the steps of a run."""

import collections
import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.trace import dtypes, layout, query
from eagerdbg.trace.backward import BackwardPass, Gradients
from eagerdbg.trace.records import Array, Health, Op, Tensor
from eagerdbg.trace.sites import Site, layer_of
from eagerdbg.trace.trace import Trace

MAX_LAYERS = 240
MAX_COLUMNS = 100
#: Among the flags of a cell, says that some op ran in it.
RAN = 128
_MAX_OPS_READ = 30_000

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
    #: How many layers with variables have this very scope.
    namesakes: int = 1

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
    return layer_of(site.stem) or (site.file, site.line)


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


def _made_in(variable: str) -> str:
    """The scope in TensorFlow's name for a variable; without one, the name. A layer's variables have the same."""
    return variable.rpartition("/")[0] or variable


def _layer_names(gradients: Gradients) -> Iterator[tuple[int, str]]:
    """Gives each variable's position among the sources, and the name of its layer. Namesakes get a number."""
    variables = dict(gradients.variables())
    scopes = {position: gradients.layer(position) for position in variables}
    # A bias must not be judged apart from a kernel whose layer is not known.
    unplaced = {_made_in(variables[position]) for position in variables if not scopes[position]}
    counts = collections.Counter[tuple[str, str]]()
    for position, variable in variables.items():
        name = scopes[position]
        if "/" not in variable:  # No layer made it.
            name = variable.replace(names.UNNAMED_VARIABLE, f"variable {position} of the list")
        elif _made_in(variable) in unplaced:
            name = _made_in(variable)
        counts[name, variable] += 1
        if counts[name, variable] > 1:
            name += f"#{counts[name, variable]}"
        yield position, name


def largest_gradients(trace: Trace, backward: BackwardPass) -> dict[str, Tensor]:
    """By the name of each layer, the largest of its variables' gradients in one pass. Only finite ones count."""
    gradients = Gradients(trace.ops, backward)
    found: dict[str, Tensor] = {}
    unknown = set()
    for position, name in _layer_names(gradients):
        gradient = gradients.of_source(position)
        if gradient is None or gradient.health is None:
            unknown.add(name)
        elif gradient.health.is_finite and gradient.health.magnitude is not None:
            found[name] = max(found.get(name, gradient), gradient, key=values.magnitude)
    return {name: gradient for name, gradient in found.items() if name not in unknown}


def _owners(trace: Trace, readers: list[Op]) -> list[Key]:
    """Takes the ops that read a variable. Gives its layer, under each scope in which that was called.

    What reads it later under another name, such as a regularizer or a tied output, does not own it.
    """
    keys = list(dict.fromkeys(key_of(query.site_of(trace, op.index)) for op in readers))
    own_names = [str(key).rpartition("/")[2] for key in keys]
    return [key for key, name in zip(keys, own_names, strict=True) if name == own_names[0]]


def _passes_to_read(trace: Trace, steps: Collection[int]) -> list[BackwardPass]:
    passes = [backward for backward in query.all_backward_passes(trace) if backward.step in steps]
    # Whole steps are left out, and never the last, so that the layers can be compared in those that stay.
    stride = 1 + sum(len(backward.sources) for backward in passes) // _MAX_OPS_READ
    read = set(sorted({backward.step for backward in passes})[::-stride])
    return [backward for backward in passes if backward.step in read]


def _add_variable_gradients(trace: Trace, layers: dict[Key, Layer], steps: Collection[int]) -> None:
    """A layer gets a figure for a step only if the gradients of all its variables are known."""
    owners: dict[Hashable, list[Key]] = {}
    candidates = collections.defaultdict(set)
    for site in query.sites(trace):
        for kind in site.inputs:
            if kind.variable:
                candidates[_made_in(kind.variable)].add(key_of(site))
    unknown: set[tuple[Key, int]] = set()
    for backward in _passes_to_read(trace, steps):
        gradients = Gradients(trace.ops, backward)
        counts = collections.Counter[tuple[Key, str]]()
        for position, variable in gradients.variables():
            gradient = gradients.of_source(position)
            use = backward.worker, gradients.identity(position), gradient and gradient.name
            if use not in owners:
                owners[use] = _owners(trace, gradients.readers(position))
            if not owners[use]:
                unknown.update((key, backward.step) for key in candidates[_made_in(variable)])
            for key in layers.keys() & owners[use]:
                layer = layers[key]
                layer.is_trained = True
                if "/" in variable:
                    counts[key, variable] += 1
                    layer.namesakes = max(layer.namesakes, counts[key, variable])
                if (size := _size(gradient)) is None:
                    unknown.add((key, backward.step))
                else:
                    layer.gradients[backward.step] = max(size, layer.gradients.get(backward.step, 0))
    for key, step in unknown:
        if key in layers:
            layers[key].is_trained = True
            layers[key].gradients.pop(step, None)


def _last_ops(trace: Trace, layers: dict[Key, Layer], sampled: set[int]) -> dict[tuple[Key, str, int], int]:
    """By layer, phase and step, the last op that gave floats."""
    last: dict[tuple[Key, str, int], int] = {}
    steps = query.column(trace, "step")
    for site, indices in query.by_site(trace):
        if (key := key_of(site)) in layers and _gives_floats(site):
            indices = indices[np.isin(steps[indices], list(sampled))]
            for step, index in dict(zip(steps[indices].tolist(), indices.tolist(), strict=True)).items():
                last[key, site.phase, step] = max(index, last.get((key, site.phase, step), 0))
    return last


def _add_sizes(trace: Trace, layers: dict[Key, Layer], sampled: set[int]) -> None:
    _add_variable_gradients(trace, layers, sampled)
    passes = collections.defaultdict(list)
    for backward in query.all_backward_passes(trace):
        if backward.step in sampled:
            passes[backward.worker, backward.step].append((backward.last_op or 0, Gradients(trace.ops, backward)))
    for (key, phase, step), index in _last_ops(trace, layers, sampled).items():
        layer = layers[key]
        if phase == "backward" and layer.is_trained:
            continue
        op = trace.ops[index]
        if phase == "backward" and op.forward is None:  # It puts together the gradient of some other layer.
            continue
        output: Tensor | None = op.outputs[0]
        curve = layer.activations
        if phase == "backward":
            curve = layer.gradients
            if own := next((gradients for end, gradients in passes[op.worker, step] if end >= index), None):
                output = own.without_scale(output)
        if (size := _size(output)) is not None:
            curve[step] = size


def _chosen(layers: list[Layer], origin: Key | None) -> list[Layer]:
    """Those on both sides of the origin; then those that went wrong, and the others, each from the whole depth."""
    centre = next((n for n, layer in enumerate(layers) if layer.key == origin), math.inf)

    def rank(n: int) -> tuple[float, ...]:
        from_end = len(layers) - 1 - n
        stride = from_end & -from_end or math.inf
        far = abs(n - centre) > MAX_LAYERS // 4
        sound = not (layers[n].flags & layout.TROUBLE).any()
        return far, sound, not layers[n].runs_on(), -stride

    return [layers[n] for n in sorted(sorted(range(len(layers)), key=rank)[:MAX_LAYERS])]


def layer_health(trace: Trace, origin: Op | None, with_sizes: bool) -> LayerHealth:
    """The flags cover every op. The layer and the step of the origin are sure to be there."""
    step_of = query.column(trace, "step")
    flags = query.column(trace, "flags")
    steps, first_ops = np.unique(step_of, return_index=True)
    columns = [(int(part[0]), int(part[-1])) for part in np.array_split(steps, MAX_COLUMNS) if len(part)]
    starts = np.array([first for first, _ in columns])
    layers: dict[Key, Layer] = {}
    for site, indices in query.by_site(trace):
        if (key := key_of(site)) not in layers:
            layers[key] = Layer(key, np.zeros((2, len(columns)), np.uint8))
        layer = layers[key]
        cells = np.searchsorted(starts, step_of[indices], "right") - 1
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
        _add_sizes(trace, shown, sampled)
    return LayerHealth(columns, list(shown.values()), len(layers) - len(shown), len(sampled), len(steps), origin_key)
