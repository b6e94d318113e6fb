"""Finds what the first weights of each model were given, in training and elsewhere."""

import collections
import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.analysis.checks import places, training
from eagerdbg.analysis.checks.step_graph import computed_from, made_by, maker, makers, unwrap, weight_of
from eagerdbg.analysis.op_types import PRODUCTS
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.trace import query
from eagerdbg.trace.backward import LOOKUPS
from eagerdbg.trace.events import Place
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_BATCHES_READ = 64
_MAX_OPS_BEFORE = 300


@dataclass
class Feed:
    """The batches that one place in the program gave to the first weights of a model."""

    #: The same for all feeds of those weights, also in a copy of the model that was saved and loaded.
    weights: Hashable
    #: The user's lines, innermost first.
    lines: tuple[Place, ...]
    is_training: bool
    #: Some of them, in order, each with the op that took it.
    batches: list[tuple[Op, Tensor]] = field(default_factory=list)


def _is_layer(op: Op) -> bool:
    if op.type in LOOKUPS:
        return bool(values.variable_of(unwrap(op.inputs[0])))
    if op.type in PRODUCTS:
        return weight_of(op) is not None
    return op.type.startswith("FusedBatchNorm") or (op.type == "Rsqrt" and ran_inside(op, names.NORMALIZATION))


def ops_behind(tensor: Tensor) -> Iterator[Op]:
    return walk(filter(None, [made_by(tensor)]), computed_from, limit=_MAX_OPS_BEFORE)


def is_data(tensor: Tensor) -> bool:
    """Whether it has been through no layer with weights."""
    return not values.variable_of(unwrap(tensor)) and not any(map(_is_layer, ops_behind(tensor)))


def operand(op: Op) -> Tensor | None:
    """What a layer's product multiplies its weights with."""
    weight = weight_of(op)
    return weight and next((given for given in op.inputs if given is not weight and values.is_float(given)), None)


def _is_in_batch_norm(op: Op) -> bool:
    return ran_inside(op, names.BATCH_NORMALIZATION)


def _before_batch_norm(tensor: Tensor) -> Tensor:
    """What comes out of one depends on its mode."""
    last = maker(tensor)
    if last is None or not _is_in_batch_norm(last):
        return tensor
    inside = walk([last], lambda op: filter(_is_in_batch_norm, makers(op)))
    whole = [op for op in inside if op.inputs and op.inputs[0].shape == last.outputs[0].shape]
    return min(whole, key=lambda op: op.index, default=last).inputs[0]


def _input_of(op: Op) -> Tensor | None:
    given = operand(op)
    given = given and _before_batch_norm(given)
    return given if given and given.health and given.health.is_finite and is_data(given) else None


def _caller(op: Op) -> tuple[tuple[Place, ...], bool]:
    """`fit` trains and validates from one line."""
    return places.users_lines(op), names.VALIDATION.is_in(op.stack)


@functools.lru_cache(maxsize=1)
def feeds(trace: Trace) -> list[Feed]:
    trained = {_caller(op) for graph in training.graphs(trace) for op in graph.ops if op.type in PRODUCTS}
    runs: dict[tuple[Hashable, tuple[tuple[Place, ...], bool]], list[int]] = collections.defaultdict(list)
    for site, indices in query.by_site(trace):
        if site.type in PRODUCTS and site.phase == "forward" and _input_of(op := trace.ops[indices[0]]):
            weight = unwrap(weight_of(op) or op.inputs[0])
            runs[(values.variable_of(weight), weight.shape), _caller(op)] += indices.tolist()
    found = []
    for (weights, caller), every in runs.items():
        ops = (trace.ops[index] for index in sorted(every)[:: 1 + len(every) // _BATCHES_READ])
        batches = [(op, given) for op in ops if (given := _input_of(op))]
        found.append(Feed(weights, caller[0], caller in trained, batches))
    return found
