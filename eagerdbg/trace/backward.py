"""What a trace says of one call of `tape.gradient`, in terms of its ops."""

import collections
import dataclasses
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from eagerdbg._python import frames
from eagerdbg._tf import names
from eagerdbg.errors import UnknownNameError, ValueNotKeptError
from eagerdbg.trace import dtypes
from eagerdbg.trace.events import Backward, SparseGradient
from eagerdbg.trace.health import as_health
from eagerdbg.trace.ops import Ops, OpSlot, Process, tensor_in
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.sites import Site, layer_of
from eagerdbg.trace.walk import chain, walk

#: The ops by which TensorFlow puts a gradient together from its terms, and how many terms are looked at.
_GATHERING = frozenset("Add AddN AddV2 ConcatV2 Identity IdentityN UnsortedSegmentSum".split())
_MAX_TERMS = 64
#: Their gradient runs no op: an input gets the very tensor that their output got.
_HAND_ON = frozenset("Add AddN AddV2 Identity ReadVariableOp Sub".split())
_TAKE_LISTS = frozenset("AddN ConcatV2 Einsum Pack".split())
#: These pick from their first input by the indices in their second. Their gradient is sparse.
LOOKUPS = frozenset("Gather GatherNd GatherV2 ResourceGather ResourceGatherNd".split())
_NAMES_SHOWN = 6


class BackwardPass:
    """Its links are resolved on demand, as a long run has many passes."""

    def __init__(self, process: Process, event: Backward) -> None:
        self._process = process
        self._place = process.place
        self._event = event
        self.step = event.step
        self.sources = event.sources
        self.worker = process.run.worker
        #: The index of the last op recorded before it ended.
        self.last_op = process.index_of_serial(event.after - 1)

    @property
    def targets(self) -> list[OpSlot]:
        return list(filter(None, map(self._place, self._event.targets)))

    def last_update(self, position: int) -> OpSlot | None:
        """Where the variable that is this one of the sources got its value, if that was recorded."""
        return self._place(self.sources[position].link)

    def gradient_of(self, position: int) -> OpSlot | None:
        """Where the gradient of this one of the sources is, if that was recorded."""
        return self._place(self.sources[position].gradient)

    @functools.cached_property
    def source_gradients(self) -> list[tuple[str | None, OpSlot]]:
        """For each source whose gradient was recorded: its name if it is a variable, and where the gradient is.

        These tensors tell whether a gradient is finite. For its size or its values, use `Gradients`.
        """
        return [(source.variable, place) for source in self.sources if (place := self._place(source.gradient))]

    @property
    def gradients(self) -> dict[OpSlot, OpSlot | None]:
        """Where the gradient of each tensor on the way is."""
        links = [(pair[:2], pair[2:]) for pair in self._event.outputs]
        sources = [(source.link, source.gradient) for source in self.sources if source.variable is None]
        return {place: self._place(gradient) for link, gradient in (*links, *sources) if (place := self._place(link))}


def _is_loss_scale(variable: str | None) -> bool:
    return names.LOSS_SCALE.search(variable or "") is not None


def may_scale_its_loss(site: Site) -> bool:
    """Whether an op is a sign of loss scaling. A program in float16 may do that by hand."""
    half = dtypes.number_of("float16")
    return any(_is_loss_scale(kind.variable) or kind.dtype == half for kind in site.inputs)


def _before(tensor: Tensor, *op_types: str) -> Tensor:
    """Goes back through ops of these types."""

    def earlier(later: Tensor) -> Tensor | None:
        op = later.producer
        if op and not later.variable and op.type in op_types and op.inputs:
            return op.inputs[0]
        return None

    return chain(tensor, earlier)[-1]


def _read_of(tensor: Tensor, user: Op) -> tuple[str | None, Op]:
    """Takes an input of `user`. Gives the variable whose value it is, if any, and the op that read the variable."""
    tensor = _before(tensor, "Identity")
    if tensor.producer and tensor.op.type == "ReadVariableOp" and tensor.op.inputs:
        return tensor.op.inputs[0].variable, tensor.op
    return tensor.variable, user


def unscaled(target: Tensor) -> tuple[Tensor, float]:
    """Takes what a tape differentiated. Gives the loss before loss scaling, and the scale: NaN if it is not known."""
    op = _before(target, "Identity", "Cast", "Reshape", "Squeeze").producer
    if op is None or op.type != "Mul" or len(op.inputs) != 2:
        return target, 1.0
    loss, factor = op.inputs
    variable, _ = _read_of(_before(factor, "Identity", "Cast"), op)
    callers = [frame for frame in op.stack if frames.owner_of(frame.file) is frames.Owner.FRAMEWORK]
    if not _is_loss_scale(variable) and not names.LOSS_SCALING.is_in(callers):
        return target, 1.0
    if factor.health is None or factor.health.min is None:
        return loss, math.nan
    return loss, factor.health.min


@np.errstate(all="ignore")
def summed_rows(rows: Array, indices: Array) -> tuple[Array, Array]:
    """Takes a sparse gradient. Gives it with one row for each index, which is the sum of that index's rows."""
    order = np.argsort(indices, kind="stable")
    distinct, starts = np.unique(indices[order], return_index=True)
    wide = rows[order].astype(np.promote_types(rows.dtype, np.float32), copy=False)
    return np.add.reduceat(wide, starts), distinct


def _dense(rows: Tensor, indices: Tensor | None, sparse: SparseGradient) -> Tensor:
    def read() -> Array:
        values = rows.value()
        if indices is None:
            raise ValueNotKeptError(f"the trace does not have the indices of the sparse gradient {rows.name}")
        sums, distinct = summed_rows(values, indices.value())
        dense = np.zeros(sparse.shape, values.dtype)
        dense[distinct] = sums
        return dense

    has_value = rows.has_value and indices is not None and indices.has_value
    shape = tuple(sparse.shape)
    health = sparse.measures and as_health(math.prod(shape), sparse.measures)
    return dataclasses.replace(rows, shape=shape, health=health, has_value=has_value, _read=read, _variance=None)


def _divided(tensor: Tensor, scale: float) -> Tensor:
    def read() -> Array:
        value = tensor.value()
        # Loss scaling is there because float16 cannot hold the result.
        return value.astype(np.promote_types(value.dtype, np.float32)) / scale

    health = tensor.health
    if health and health.min is not None and health.max is not None and health.mean is not None:
        health = dataclasses.replace(health, min=health.min / scale, max=health.max / scale, mean=health.mean / scale)
    return dataclasses.replace(tensor, health=health, _read=read, _variance=None)


def _before_joining(gradient: Tensor) -> Tensor | None:
    """One step back, through the ops that hand on the rows of a sparse gradient."""
    op = gradient.producer
    if op is None or not op.inputs:
        return None
    joins_slices = op.type == "ConcatV2" and op.forward is None
    return op.inputs[0] if joins_slices or op.type in ("Cast", "Identity") else None


def _is_rows_of_sparse(gradient: Tensor) -> bool:
    """Whether it is the `values` of an IndexedSlices, by the ops that made it."""
    for tensor in chain(gradient, _before_joining):
        op = tensor.producer
        if op and op.type in ("Reshape", "Identity", "GatherV2") and op.forward and op.forward.type in LOOKUPS:
            return True
    return False


class Gradients:
    """The gradients of the loss in one pass: dense, and without loss scaling. None where the trace cannot tell."""

    def __init__(self, ops: Ops, backward: BackwardPass) -> None:
        self._ops = ops
        self._backward = backward

    @functools.cached_property
    def scale(self) -> float:
        """What the loss was multiplied by; NaN if that is not known."""
        for place in self._backward.targets:
            if (target := tensor_in(self._ops, place)) and target.producer and not target.op.opaque:
                return unscaled(target)[1]
        if any(map(may_scale_its_loss, self._backward._process.store.sites.values())):
            return math.nan
        return 1.0

    def without_scale(self, gradient: Tensor | None) -> Tensor | None:
        """Takes any tensor of the backward pass."""
        if gradient is None or self.scale == 1:
            return gradient
        if not self.scale > 0:
            return None
        return _divided(gradient, self.scale)

    def _recorded(self, position: int) -> Tensor | None:
        return tensor_in(self._ops, self._backward._place(self._backward.sources[position].gradient))

    def _if_dense(self, gradient: Tensor | None) -> Tensor | None:
        if gradient is None or _is_rows_of_sparse(gradient):
            return None
        return self.without_scale(gradient)

    def of_source(self, position: int) -> Tensor | None:
        """Takes a position among the sources of the pass."""
        recorded = self._recorded(position)
        sparse = self._backward.sources[position].sparse
        if recorded is None or sparse is None:
            return self._if_dense(recorded)
        indices = tensor_in(self._ops, self._backward._place(sparse.indices))
        return self.without_scale(_dense(recorded, indices, sparse))

    def of_tensors(self, places: set[OpSlot]) -> Iterator[Tensor | None]:
        """Gives a gradient for each of these tensors that the pass went through."""
        positions = {}
        for position, source in enumerate(self._backward.sources):
            if source.variable is None:
                positions[self._backward._place(source.link)] = position
        for place, gradient in self._backward.gradients.items():
            if gradient is None or place not in places:
                continue
            if place in positions:
                yield self.of_source(positions[place])
            else:
                yield self._if_dense(tensor_in(self._ops, gradient))

    def variables(self) -> Iterator[tuple[int, str]]:
        """The position and TensorFlow's name of each source that is a variable and got a gradient."""
        for position, source in enumerate(self._backward.sources):
            if source.variable and source.gradient:
                yield position, source.variable

    def identity(self, position: int) -> Hashable:
        """The same for one variable in every pass of a process. Many variables can have one name."""
        source = self._backward.sources[position]
        if source.id is not None:
            return source.id
        earlier = [other.variable for other in self._backward.sources[:position]]
        return source.variable, earlier.count(source.variable)

    @functools.cached_property
    def _differentiated(self) -> dict[OpSlot | None, list[int]]:
        """By the place of a gradient, the forward ops whose output has it."""
        found = collections.defaultdict(list)
        for (index, _), gradient in self._backward.gradients.items():
            found[gradient].append(index)
        return found

    def _readers_behind(self, term: Tensor, variable: str) -> list[Op]:
        """The reads of a variable of this name that can have this tensor as their gradient."""
        users = [self._ops[index] for index in self._differentiated.get((term.op.index, term.slot), ())]
        users = [op for op in users if op.type in _HAND_ON]
        if term.producer and term.op.forward:
            users.append(term.op.forward)
        unnamed = []
        for user in users:
            for given in user.inputs:
                if given.shape != term.shape and user.type not in (*LOOKUPS, "ReadVariableOp"):
                    continue
                name, reader = _read_of(given, user)
                if name == variable:
                    return [reader]
                # An eager op that takes a list, as Einsum does, reads the variables in it without a trace.
                if name is None and given.producer is None and user.type in _TAKE_LISTS:
                    unnamed.append(user)
        return unnamed[:1]

    def readers(self, position: int) -> list[Op]:
        """The forward ops that read a variable among the sources, in order. Their scope is its layer.

        Its name does not tell: Keras 3 calls every kernel that is built inside one layer's call `that_layer/kernel`.
        """
        variable = self._backward.sources[position].variable or ""

        def parts(term: Tensor) -> list[Tensor]:
            if not term.producer or term.op.type not in _GATHERING or self._readers_behind(term, variable):
                return []
            return [given for given in term.op.inputs if given.op.phase == "backward"]

        found = []
        for term in walk(filter(None, [self._recorded(position)]), parts, limit=_MAX_TERMS):
            found += self._readers_behind(term, variable)
        return sorted(found, key=lambda op: op.index)

    def layer(self, position: int) -> str:
        """The scope in which a variable among the sources was first read; empty if it has none or that is not known."""
        readers = self.readers(position)
        return layer_of(readers[0].name) if readers else ""


@dataclass
class _Variable:
    #: As TensorFlow has it.
    name: str
    #: The scope of its layer, then its own name.
    path: str
    #: Its path, with a number if other variables have the same.
    label: str = ""
    #: Its passes, and its position among the sources of each.
    uses: list[tuple[BackwardPass, int]] = field(default_factory=list)


def _variables(ops: Ops, passes: Sequence[BackwardPass]) -> list[_Variable]:
    """Takes the passes of one process. Gives the variables that got a gradient in them."""
    found: dict[Hashable, _Variable] = {}
    for backward in passes:
        gradients = Gradients(ops, backward)
        for position, name in gradients.variables():
            identity = gradients.identity(position)
            if identity not in found:
                found[identity] = _Variable(name, name)
                if layer := gradients.layer(position):
                    found[identity].path = f"{layer}/{name.rpartition('/')[2]}"
            found[identity].uses.append((backward, position))
    totals = collections.Counter(variable.path for variable in found.values())
    numbers = collections.Counter[str]()
    for variable in found.values():
        numbers[variable.path] += 1
        variable.label = variable.path
        if totals[variable.path] > 1:
            variable.label += f"#{numbers[variable.path]}"
    return list(found.values())


def _named(variables: list[_Variable], name: str) -> _Variable | None:
    """Leading scopes may be left out where that is unambiguous."""
    matches = [variable for variable in variables if name == variable.label]
    if not matches:
        matches = [variable for variable in variables if name in (variable.name, variable.path)]
    if not matches:
        for variable in variables:
            if any(known.endswith(f"/{name}") for known in (variable.name, variable.path, variable.label)):
                matches.append(variable)
    if len(matches) > 1:
        labels = ", ".join(variable.label for variable in matches[:_NAMES_SHOWN])
        raise UnknownNameError(f"{len(matches)} variables are named {name}; name one of them, such as {labels}")
    return next(iter(matches), None)


def _all_known(gradients: list[Tensor | None], name: str) -> list[Tensor]:
    if None in gradients:
        raise ValueNotKeptError(
            f"the trace cannot give the gradient of {name}: it lacks the indices of a sparse gradient, or the loss "
            "scale. Record the run again with all of its ops, and name a variable"
        )
    return list(filter(None, gradients))


def gradients_of_variable(ops: Ops, passes: Sequence[BackwardPass], name: str) -> list[Tensor]:
    """One for each pass, in order. Empty if no variable of this name got a gradient."""
    uses: list[tuple[BackwardPass, int]] = []
    for worker in {backward.worker for backward in passes}:
        variables = _variables(ops, [backward for backward in passes if backward.worker == worker])
        if variable := _named(variables, name.removesuffix(":0")):
            uses += variable.uses
    uses.sort(key=lambda use: use[0].last_op or 0)
    return _all_known([Gradients(ops, backward).of_source(position) for backward, position in uses], name)


def gradients_of_tensor(ops: Ops, passes: Sequence[BackwardPass], name: str, places: set[OpSlot]) -> list[Tensor]:
    """Takes the places of the tensors of one name. Gives their gradients, in order."""
    found: list[Tensor | None] = []
    for backward in passes:
        found += Gradients(ops, backward).of_tensors(places)
    return _all_known(found, name)
