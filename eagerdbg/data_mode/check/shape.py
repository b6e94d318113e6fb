"""What can be told of a pipeline from the calls that built it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Variant, bodies, calls
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.types import ConcreteFunction

_ENDLESS_RANGE = 2**63 - 1
#: tf.data makes each of these from several ops. Only the last is looked at.
_WHOLE = Kind.counter, Kind.from_generator
#: These need their input to be just as TensorFlow built it.
_OPAQUE = Kind.global_shuffle, Kind.auto_shard
OPENING = Kind.flat_map, Kind.interleave


@dataclass(eq=False)
class Node:
    """One stage, of the main pipeline or of an inner one."""

    variant: Variant
    #: None for a stage that can only be run whole, with all that is before it.
    call: Call | None
    inputs: list["Node"] = field(default_factory=list)
    #: The last stage of the dataset that its function builds.
    inner: "Node | None" = None

    @property
    def kind(self) -> Kind | None:
        return self.call.kind if self.call else None

    @property
    def is_inner(self) -> bool:
        return bool(tf.is_symbolic_tensor(self.variant))

    @property
    def feeders(self) -> list["Node"]:
        return [*self.inputs, self.inner] if self.inner else self.inputs

    def known(self, argument: str) -> Any:
        """An argument's value, or None if it has none or is computed for each inner dataset."""
        value = self.call and self.call.arguments.get(argument)
        return tf.get_static_value(value) if tf.is_tensor(value) else value

    @functools.cached_property
    def upstream(self) -> list["Node"]:
        """This stage and all that feed it, each once and after its feeders."""
        return list(dict.fromkeys([*(node for each in self.feeders for node in each.upstream), self]))

    @property
    def repeats_for_ever(self) -> bool:
        return self.kind in (Kind.repeat, Kind.shuffle) and (self.known("count") or 0) < 0

    @property
    def functions(self) -> list[ConcreteFunction]:
        """Those of this stage and of all before it."""
        arguments = [value for each in self.upstream if each.call for value in each.call.arguments.values()]
        return [value for value in arguments if isinstance(value, tf.types.experimental.ConcreteFunction)]

    @functools.cached_property
    def is_endless(self) -> bool:
        endless = [each.is_endless for each in self.feeders]
        match self.kind:
            case None:
                return not self.is_inner and _cardinality(self.variant) == tf.data.INFINITE_CARDINALITY
            case Kind.counter | Kind.random:
                return True
            case Kind.range:
                return bool(self.known("stop") == _ENDLESS_RANGE)
            case Kind.take:
                return (self.known("count") or 0) < 0 and endless[0]
            case Kind.take_while:
                return False
            case Kind.zip:
                return all(endless)
            case Kind.choose_from_datasets:
                return endless[0] and (all(endless[1:]) if self.known("stop_on_empty_dataset") else any(endless[1:]))
        return self.repeats_for_ever or any(endless)

    @functools.cached_property
    def may_be_endless(self) -> bool:
        if self.is_endless or self.kind is Kind.from_generator:
            return True
        return self.kind is not Kind.take and any(each.may_be_endless for each in self.feeders)

    @property
    def endless_data(self) -> Iterator["Node"]:
        """The feeders that make it endless, without the one that only chooses among the others."""
        skipped = self.kind is Kind.choose_from_datasets
        return (each for each in self.feeders[skipped:] if each.is_endless)

    @functools.cached_property
    def has_passes(self) -> bool:
        """Whether it is endless only by `repeat`, so that one pass over it has all of its data."""
        feeders = [each.has_passes for each in self.endless_data]
        if not self.is_endless or not feeders:
            return self.repeats_for_ever
        if self.kind is Kind.zip:
            return sum(feeders) == 1 if self.is_inner else any(feeders)
        return all(feeders)

    @property
    def size(self) -> int | None:
        size = -1 if self.is_inner else _cardinality(self.variant)
        return size if size >= 0 else None


def _cardinality(variant: Variant) -> int:
    return int(tf.raw_ops.DatasetCardinality(input_dataset=variant))


class _Reader:
    def __init__(self) -> None:
        self._nodes: dict[int, Node] = {}
        #: For each placeholder that stands for a captured tensor, that tensor.
        self._captured: dict[int, Variant] = {}

    def node(self, variant: Variant) -> Node:
        variant = calls.original_of(variant)
        if id(variant) in self._captured:
            return self.node(self._captured[id(variant)])
        if tf.is_symbolic_tensor(variant) and variant.op.type == "Identity":
            return self.node(variant.op.inputs[0])
        if id(variant) not in self._nodes:
            self._nodes[id(variant)] = self._new(variant)
        return self._nodes[id(variant)]

    def _new(self, variant: Variant) -> Node:
        call = calls.call_of(variant)
        if call is None or call.kind in _OPAQUE:
            return Node(variant, None)
        node = Node(variant, call, [] if call.kind in _WHOLE else list(map(self.node, call.inputs)))
        if call.kind in (*OPENING, Kind.group_by_window):
            name = "f" if call.kind in OPENING else "reduce_func"
            function = call[name]
            captured = call["other_arguments" if name == "f" else "reduce_func_other_arguments"]
            placeholders = function.graph.inputs[len(bodies.parameters(function)) :]
            self._captured.update(zip(map(id, placeholders), captured, strict=True))
            node.inner = self.node(bodies.results(function)[0])
        return node


def read(variant: Variant) -> Node:
    """The last stage of a pipeline."""
    return _Reader().node(variant)
