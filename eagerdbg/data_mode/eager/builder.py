"""Gives each dataset its twin as it is built."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import codec, datasets
from eagerdbg._tf.data.construction import FunctionRequest
from eagerdbg._tf.data.recipes import Built
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager import (
    batching,
    findings,
    generators,
    ignoring,
    mapping,
    nesting,
    ordering,
    readers,
    sources,
)
from eagerdbg.data_mode.eager.node import Node
from eagerdbg.data_mode.eager.output_specs import Arguments, Preparation
from eagerdbg.data_mode.eager.rule import Context, node_of, with_tag
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags

_RULES = {
    kind: rule
    for module in (sources, generators, readers, mapping, nesting, batching, ordering, ignoring)
    for kind, rule in module.RULES.items()
}


@dataclass
class _Construction:
    kind: str
    arguments: dict[str, Any]
    prepared: list[Preparation] = field(default_factory=list)

    def source(self) -> tuple[Node, Any, Arguments] | None:
        """Where sample arguments for a function of this stage come from."""
        dataset = self.arguments.get("input_dataset")
        if dataset is None:
            return None
        return node_of(dataset), dataset.element_spec, self._arguments_for

    def _arguments_for(self, element: Any) -> Any:
        if self.kind == "scan":
            return codec.normalize(self.arguments["initial_state"]), element
        if self.kind == "group_by_window":
            # Only the reduce function is sampled, and the key function was prepared before it.
            key = self.prepared[0].function
            return key(None, tags.NONE, key.inputs.pack(element))[1][0], tf.data.Dataset.from_tensors(element)
        return element


class _Thread(threading.local):
    construction: _Construction | None = None


class _Nested(Node):
    """A dataset that arrived as a tensor, inside an element or as the argument of a tf.function."""

    def runnable(self) -> Any:
        return self.plain


def _describe(node: Node, dataset: Any) -> None:
    if not node.stage.inner:
        size = int(dataset.cardinality()) if not node.inputs and tf.executing_eagerly() else -1
        inputs = (each.stage for each in node.inputs)
        node.stage.place_in_pipeline(inputs, codec.describe(dataset.element_spec), size if size >= 0 else None)


class Builder:
    """Listens to TensorFlow's constructors."""

    def __init__(self, debugging: Callable[[], bool]) -> None:
        self.debugging = debugging
        self._thread = _Thread()

    def wants_functions(self) -> bool:
        return self._thread.construction is not None

    def function_requested(self, request: FunctionRequest) -> None:
        construction, self._thread.construction = self._thread.construction, None
        try:
            with datasets.plain(False), pause.paused():
                if construction is None:
                    preparation = Preparation(request, request.method, None)
                    function = preparation.function
                    if function.users is not None and function.graph_function is not None:
                        preparation.stand_in(function)
                else:
                    construction.prepared.append(Preparation(request, construction.kind, construction.source()))
        finally:
            self._thread.construction = construction

    def build(self, kind: str, arguments: dict[str, Any], construct: Callable[[], Built]) -> Any:
        construction = _Construction(kind, arguments)
        with pause.paused():
            # Other stages may trace functions too, but only tf.data's own.
            takes_function = kind in mapping.RULES or kind in nesting.RULES
            self._thread.construction = construction if takes_function else None
            try:
                built = construct()
            finally:
                self._thread.construction = None
            functions = [preparation.function for preparation in construction.prepared]
            users = [function for function in functions if function.users is not None]
            if built.inputs and not users and all(datasets.twin_of(each) is None for each in built.inputs):
                return built.dataset
            stage = (users or functions)[-1 if kind == "scan" else 0].stage if functions else Stage(kind)
            plain = datasets.stream_of(built.dataset)
            node = _RULES[kind](Context(built, stage, [node_of(each) for each in built.inputs], functions, plain))
            if node is None:
                return built.dataset
            if kind == "map":
                node.sample = construction.prepared[0].sample
            node.build()
            _describe(node, built.dataset)
            if findings.collector is not None:
                findings.collector.built(node, built, functions)
        return datasets.adopt(built.dataset, node)

    def built_other(self, dataset: Any, variant: Any) -> None:
        if (node := datasets.twin_behind(variant)) is not None:
            # A reader is a flat_map over its file names.
            if (name := type(dataset).__name__.removesuffix("V2")) in readers.RULES:
                node.stage.kind = name
            datasets.adopt(dataset, node)
            return
        inputs = [node for each in datasets.inputs_of(dataset) if (node := datasets.twin_of(each)) is not None]
        kind = type(dataset).__name__.strip("_")
        plain = datasets.stream_of(dataset)
        unknown = tags.unknown(f"{kind} does not pass sources on")
        cls = _Nested if kind == "VariantDataset" else Node
        node = cls(Stage(kind), variant, plain.specs, inputs, lambda *_: with_tag(plain, unknown), hand_off=True)
        node.stage.place_in_pipeline((each.stage for each in inputs), "")
        datasets.adopt(dataset, node)
