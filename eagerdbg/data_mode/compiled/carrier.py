"""Builds, for a dataset that TensorFlow has built, the same one with ids."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Tensors, Variant, bodies, calls, plain_pipelines, rings, shared_seeds
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import Graph
from eagerdbg.data_mode.compiled.carried import Carried, NoIds, taps_of
from eagerdbg.data_mode.compiled.origins import Origin, Unknown
from eagerdbg.data_mode.compiled.starts import Outer
from eagerdbg.data_mode.compiled.taps import Tap
from eagerdbg.data_mode.pipeline.elements import NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction, has_effects
from eagerdbg.data_mode.pipeline.stage import Stage, noted_stages, stage_of

BUILT_EARLIER = "the dataset was built before the guard was on; call eagerdbg.enable_guard() before building it"


def why_no_call(variant: Variant) -> str:
    name = calls.name_of(variant)
    return f"{name} does not pass sources on" if name else BUILT_EARLIER


def _with_unshared_state(variant: Variant) -> Iterator[Call]:
    for stage in noted_stages(variant):
        if stage.has_state and shared_seeds.generator_of(stage.variant) is None:
            yield stage.call


def has_state(variant: Variant) -> bool:
    """Whether it matters that everyone runs the same one of a dataset's two pipelines."""
    return any(_with_unshared_state(variant))


def keep_plain(variant: Variant, why: str) -> None:
    """The pipeline that TensorFlow built is going to run, so no other may stand in for its shuffles and caches."""
    for call in _with_unshared_state(variant):
        if "carried" not in call.notes:
            call.notes["carried"] = None, Unknown(why)


@dataclass(frozen=True)
class IdContext:
    """What a stage gets in order to carry ids."""

    stage: Stage
    #: The stage's call, with arguments that can be used where it is being built again.
    call: Call
    plain: Stream
    inputs: list[Carried]
    carrier: "Carrier"

    @property
    def has_ids(self) -> bool:
        return any(given.origin.width for given in self.inputs)

    def with_arguments(self, **changes: Any) -> "IdContext":
        return dataclasses.replace(self, call=self.call.changed(**changes))

    def with_inputs(self, *inputs: Carried) -> "IdContext":
        return dataclasses.replace(self, inputs=list(inputs))

    def result(self, call: Call, inputs: list[Carried], id_specs: Specs, origin: Origin) -> Carried:
        """Run a call on some inputs. It gives the stage's elements, followed by ids with these specs and origin."""
        streams = [given.stream for given in inputs]
        if self.stage.would_fuse_with_added_map:
            streams = [rings.unfused(streams[0])]
        stream = call.over(streams, (*self.plain.specs, *id_specs))
        if self.stage.may_be_optimized_away:
            rings.pass_mark(streams[0].variant, stream.variant)
        return Carried(stream, origin, taps_of(inputs))

    def same_kernel(self) -> Carried:
        """TensorFlow's own kernel, which takes the ids for more parts of the element."""
        (given,) = self.inputs
        return self.result(self.call, [given], given.id_specs, given.origin)

    def without_ids(self, why: str) -> Carried:
        """The stage as it is, on inputs that have left their ids behind."""
        inputs = [given.without_ids(why) for given in self.inputs]
        if all(given.variant is plain for given, plain in zip(inputs, self.call.inputs, strict=True)):
            return Carried(self.plain, Unknown(why))
        return self.result(self.call, inputs, (), Unknown(why))

    def passed_on(self) -> Carried:
        """For a stage whose inputs have no ids."""
        origin = self.inputs[0].origin
        return self.without_ids(origin.why if isinstance(origin, Unknown) else BUILT_EARLIER)

    def tapped(self, given: Carried, function: TracedFunction | None) -> Carried:
        """An input whose last elements are written down, so that one that fails in this stage can be found."""
        tap = Tap(given.origin, given.stream.specs, self.stage.call, function, self.carrier.parent is not None)
        return Carried(tap.ring.fed_by(given.stream), tap, (*given.taps, tap))


def _with_ids(context: IdContext) -> Carried:
    return context.stage.with_ids(context)


@dataclass
class Carrier:
    """Works either eagerly, or inside the copy of one function that builds an inner dataset."""

    #: Builds one stage.
    rule: Callable[[IdContext], Carried] = _with_ids
    #: Whether it builds a copy to be searched, which shares no state with the program's pipeline.
    is_copy: bool = False
    #: Whether what it builds is for its owner alone, and not to be kept with the program's datasets.
    is_private: bool = False
    #: Whether every stage that can fail gets a tap.
    taps_all: bool = False
    #: Whether a batch keeps the rows that it has gathered when the next one fails.
    keeps_rows_on_error: bool = False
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

    def inside(self, function: TracedFunction, inputs: Tensors, outer: Outer, outer_ids: Tensors) -> "Carrier":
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
            return [self.here(item) for item in argument]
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
        call = calls.call_of(variant)
        plain = Stream(self.here(variant), calls.specs_of(variant))
        if self.is_copy and (has_effects(call) if call else self.parent is None):
            raise NotRepeatable
        if call is None:
            return Carried(plain, Unknown("from a nested dataset" if self.parent else why_no_call(variant)))
        if self.parent or self.is_copy or self.is_private:
            return self._build(stage_of(variant), plain, {})
        if "carried" not in call.notes:
            carried = self._build(stage_of(variant), plain, shared_seeds.arguments_of(variant))
            plain_pipelines.note_stand_in(variant, carried.stream)
            # The variant holds the call, which must not hold the variant in turn.
            call.notes["carried"] = None if carried.variant is variant else carried, carried.origin
        carried, origin = call.notes["carried"]
        return carried or Carried(plain, origin)

    def _build(self, stage: Stage, plain: Stream, shared: dict[str, Any]) -> Carried:
        """`shared` has the arguments by which it shares its state with the stage that TensorFlow built."""
        arguments = {name: self.here(value) for name, value in stage.call.arguments.items()}
        call = stage.call.changed(**(arguments | shared))
        inputs = [self.carry(variant) for variant in stage.input_variants]
        context = IdContext(stage, call, plain, inputs, self)
        try:
            return self.rule(context)
        except NoIds as reason:
            return context.without_ids(str(reason))
