"""Builds, for a dataset that TensorFlow has built, the same one with ids."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Tensors, Variant, bodies, calls, graphs, plain_pipelines, rings, shared_seeds
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import Graph
from eagerdbg.data_mode.compiled.carried import Carried, NoIds
from eagerdbg.data_mode.compiled.elements import NotRepeatable
from eagerdbg.data_mode.compiled.functions import StageFunction, has_effects
from eagerdbg.data_mode.compiled.origins import Origin, Unknown
from eagerdbg.data_mode.compiled.starts import Outer
from eagerdbg.data_mode.compiled.taps import Tap

BUILT_EARLIER = "the dataset was built before the guard was on; call eagerdbg.enable_guard() before building it"
#: The kinds of stage that remember something from one iterator to the next.
_WITH_STATE = Kind.shuffle, Kind.global_shuffle, Kind.cache
_MAY_DO_NOTHING = Kind.take, Kind.skip, Kind.repeat, Kind.prefetch, Kind.shard, Kind.map


def _is_real_map(call: Call | None) -> bool:
    return call is not None and call.kind is Kind.map and not graphs.is_identity(call["f"])


def why_no_call(variant: Variant) -> str:
    name = calls.name_of(variant)
    return f"{name} does not pass sources on" if name else BUILT_EARLIER


def _with_unshared_state(variant: Variant) -> Iterator[Call]:
    for source in calls.upstream(variant):
        call = calls.call_of(source)
        if call and call.kind in _WITH_STATE and shared_seeds.generator_of(source) is None:
            yield call


def has_state(variant: Variant) -> bool:
    """Whether it matters that everyone runs the same one of a dataset's two pipelines."""
    return any(_with_unshared_state(variant))


def keep_plain(variant: Variant, why: str) -> None:
    """The pipeline that TensorFlow built is going to run, so no other may stand in for its shuffles and caches."""
    for call in _with_unshared_state(variant):
        if "carried" not in call.notes:
            call.notes["carried"] = None, Unknown(why)


@dataclass(frozen=True)
class Context:
    """What a rule gets to carry ids through one stage."""

    #: With arguments that can be used where the stage is being built again.
    call: Call
    #: As the program made it.
    original: Call
    plain: Stream
    inputs: list[Carried]
    carrier: "Carrier"

    def result(self, call: Call, inputs: list[Carried], id_specs: Specs, origin: Origin) -> Carried:
        specs = (*self.plain.specs, *id_specs)
        given = [each.stream for each in inputs]
        if call.kind is Kind.batch and not _is_real_map(calls.call_of(self.original.inputs[0])):
            given = [rings.unfused(given[0])]
        variant = call.on([each.variant for each in given]).giving(specs).run()
        if call.kind in _MAY_DO_NOTHING and not _is_real_map(self.original):
            rings.pass_mark(given[0].variant, variant)
        taps = dict.fromkeys(tap for each in inputs for tap in each.taps)
        return Carried(Stream(variant, specs), origin, tuple(taps))

    def without_ids(self, why: str) -> Carried:
        """The stage as it is, on inputs that have left their ids behind."""
        inputs = [each.without_ids(why) for each in self.inputs]
        if all(each.variant is given for each, given in zip(inputs, self.call.inputs, strict=True)):
            return Carried(self.plain, Unknown(why))
        return self.result(self.call, inputs, (), Unknown(why))

    def passed_on(self) -> Carried:
        """For a stage whose inputs have no ids."""
        origin = self.inputs[0].origin
        return self.without_ids(origin.why if isinstance(origin, Unknown) else BUILT_EARLIER)

    def tapped(self, given: Carried, function: StageFunction | None) -> Carried:
        tap = Tap(given.origin, given.stream.specs, self.original, function, self.carrier.parent is not None)
        return Carried(tap.ring.fed_by(given.stream), tap, (*given.taps, tap))


Rule = Callable[[Context], Carried]


@dataclass
class Carrier:
    """Works either eagerly, or inside the copy of one function that builds an inner dataset."""

    rules: Mapping[Kind, Rule]
    #: Whether it builds a copy to be searched, which shares no state with the program's pipeline.
    is_copy: bool = False
    #: Whether what it builds is for its owner alone, and not to be kept with the program's datasets.
    is_private: bool = False
    #: Whether every stage that can fail gets a tap.
    taps_all: bool = False
    parent: "Carrier | None" = None
    outer: Outer | None = None
    outer_ids: Tensors = field(default_factory=list)
    #: The graph of the function that is being copied, and that of the copy.
    graphs: tuple[Graph, Graph] | None = None
    copies: bodies.Copies = field(default_factory=dict)
    known: dict[int, Carried] = field(default_factory=dict)
    #: For each placeholder that stands for a captured tensor, that tensor.
    captured: dict[int, Variant] = field(default_factory=dict)

    @property
    def depth(self) -> int:
        return self.outer.depth if self.outer else 0

    def inside(self, function: StageFunction, inputs: Tensors, outer: Outer, outer_ids: Tensors) -> "Carrier":
        """Copy a function into the graph being traced."""
        placeholders = function.traced.graph.inputs[len(function.parameters) :]
        return dataclasses.replace(
            self,
            parent=self,
            outer=outer,
            outer_ids=outer_ids,
            graphs=(function.traced.graph, tf.compat.v1.get_default_graph()),
            copies=bodies.copy_body(function.traced, inputs),
            known={},
            captured=dict(zip(map(id, placeholders), function.captured, strict=True)),
        )

    def here(self, argument: Any) -> Any:
        """What stands for an argument of one of the program's ops."""
        if isinstance(argument, list | tuple):
            return [self.here(each) for each in argument]
        if not tf.is_symbolic_tensor(argument) or self.parent is None:
            return argument
        return self.copies[id(argument)] if id(argument) in self.copies else self.parent.here(argument)

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        with self.graphs[1].as_default() if self.graphs else tf.init_scope():
            yield

    def carry(self, variant: Variant) -> Carried:
        variant = calls.original_of(variant)
        if self.parent and self.graphs:
            if not tf.is_symbolic_tensor(variant) or variant.graph is not self.graphs[0]:
                return self.parent.carry(variant)
            if id(variant) in self.captured:
                return self.parent.carry(self.captured[id(variant)])
            if variant.op.type == "Identity":
                return self.carry(variant.op.inputs[0])
        if id(variant) not in self.known:
            with self._building():
                self.known[id(variant)] = self._shared(variant)
        return self.known[id(variant)]

    def _shared(self, variant: Variant) -> Carried:
        """All datasets that are built on one share its version with ids, as they share its shuffle or its cache."""
        call, plain = calls.call_of(variant), Stream(self.here(variant), calls.specs_of(variant))
        if self.is_copy and (has_effects(call) if call else self.parent is None):
            raise NotRepeatable
        if call is None:
            return Carried(plain, Unknown("from a nested dataset" if self.parent else why_no_call(variant)))
        if self.parent or self.is_copy or self.is_private:
            return self._build(call, plain, {})
        if "carried" not in call.notes:
            carried = self._build(call, plain, shared_seeds.arguments_of(variant))
            plain_pipelines.note_stand_in(variant, carried.stream)
            # The variant holds the call, which must not hold the variant in turn.
            call.notes["carried"] = None if carried.variant is variant else carried, carried.origin
        carried, origin = call.notes["carried"]
        return carried or Carried(plain, origin)

    def _build(self, original: Call, plain: Stream, shared: dict[str, Any]) -> Carried:
        call = original.changed(**{name: self.here(value) for name, value in original.arguments.items()}).changed(
            **shared
        )
        is_whole = original.kind in (Kind.counter, Kind.from_generator) or original.op == "AutoShardDataset"
        inputs = [] if is_whole else [self.carry(each) for each in original.inputs]
        context = Context(call, original, plain, inputs, self)
        try:
            return self.rules[call.kind](context)
        except NoIds as reason:
            return context.without_ids(str(reason))
