"""Gives each dataset its debug dataset as it is built."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Dataset, Variant, callers, codec, datasets, options
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.function_requests import FunctionRequest
from eagerdbg._tf.data.recipes import Built
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager import batches, ignore_errors, inner_datasets, maps, order, sources
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.output_specs import Preparation, SampleSource
from eagerdbg.data_mode.eager.rule import Context, Rule, debug_dataset_of, with_tag
from eagerdbg.data_mode.stages.kinds import PASSAGES, WITH_FUNCTION, Passage
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags

#: A stage is run by the rule for the way that sources pass it, unless its kernel needs a rule of its own.
_RULES: dict[Passage | Kind, Rule] = {
    Passage.STARTS_POSITIONS: sources.by_position,
    Passage.READS_RECORDS: sources.reader,
    Passage.PASSES_ON: order.same_kernel,
    Passage.MAY_REARRANGE_ROWS: maps.map_,
    Passage.MAY_REARRANGE_ROWS | Passage.GATHERS_ROWS: maps.map_,
    Passage.MIXES_ROWS: maps.scan,
    Passage.SPLITS_ROWS: batches.split_rows,
    Passage.SPLITS_ROWS | Passage.GATHERS_ROWS: batches.split_rows,
    Passage.GATHERS_ROWS: batches.batch,
    Passage.GATHERS_ROWS | Passage.OPENS_INNER_DATASETS: inner_datasets.group_by_window,
    Passage.JOINS_INPUTS: order.zip_,
    Passage.OPENS_INNER_DATASETS: inner_datasets.open_each,
    Kind.from_generator: sources.from_generator,
    Kind.filter: maps.by_predicate,
    Kind.take_while: maps.by_predicate,
    Kind.parse_example: maps.parse_example,
    Kind.window: batches.window,
    Kind.ignore_errors: ignore_errors.ignore_errors,
    Kind.shuffle: order.shuffle,
    Kind.repeat: order.repeat,
    Kind.prefetch: order.left_out,
    Kind.with_options: order.left_out,
    Kind.concatenate: order.concatenate,
    Kind.choose_from_datasets: order.choose,
    Kind.cache: order.cache,
    Kind.global_shuffle: order.global_shuffle,
    Kind.auto_shard: order.auto_shard,
}
_READERS = {kind.name for kind, passage in PASSAGES.items() if passage is Passage.READS_RECORDS}


@dataclass
class _Construction:
    kind: Kind
    arguments: dict[str, Any]
    prepared: list[Preparation] = field(default_factory=list)

    def source(self) -> SampleSource | None:
        """Where sample arguments for a function of this stage come from."""
        dataset = self.arguments.get("input_dataset")
        if dataset is None:
            return None
        return debug_dataset_of(dataset), dataset.element_spec, self._arguments_for

    def _arguments_for(self, element: Any) -> Any:
        if self.kind is Kind.scan:
            return codec.normalize(self.arguments["initial_state"]), element
        if self.kind is Kind.group_by_window:
            # Only the reduce function is sampled, and the key function was prepared before it.
            key = self.prepared[0].function
            return key(None, tags.NONE, key.inputs.pack(element))[1][0], tf.data.Dataset.from_tensors(element)
        return element


def _describe(debug: DebugDataset, built: Built) -> None:
    dataset = built.dataset
    if not debug.stage.inner:
        size = int(dataset.cardinality()) if not debug.inputs and tf.executing_eagerly() else -1
        inputs = (each.stage for each in debug.inputs)
        debug.stage.place_in_pipeline(inputs, codec.describe(dataset.element_spec), size if size >= 0 else None)
        debug.stage.keys = codec.keys_of(dataset.element_spec)
        if built.kind is Kind.cache and tf.executing_eagerly():
            debug.stage.endless = int(dataset.cardinality()) == tf.data.INFINITE_CARDINALITY
        if built.kind in (Kind.take, Kind.skip) and tf.executing_eagerly():
            debug.stage.count = int(built["count"])


def _has_default_options(dataset: Dataset) -> bool:
    debug = datasets.debug_side(dataset)
    return debug is not None and debug.options == options.UNSET


class Builder(threading.local):
    """Listens to TensorFlow's constructors, each thread for itself."""

    def __init__(self, active: Callable[[], bool]) -> None:
        self.active = active
        self._construction: _Construction | None = None

    def wants_functions(self) -> bool:
        return self._construction is not None or (self.active() and callers.is_users_pipeline())

    def prepare_function(self, request: FunctionRequest) -> None:
        construction, self._construction = self._construction, None
        try:
            with datasets.plain(False), pause.paused():
                if construction is None:
                    preparation = Preparation(request, None, None)
                    function = preparation.function
                    if function.users is not None and function.graph_function is not None:
                        preparation.answer_through_python(function)
                else:
                    construction.prepared.append(Preparation(request, construction.kind, construction.source()))
        finally:
            self._construction = construction

    def build(self, kind: Kind, arguments: dict[str, Any], construct: Callable[[], Built]) -> Dataset:
        construction = _Construction(kind, arguments)
        with pause.paused():
            self._construction = construction if kind in WITH_FUNCTION else None
            try:
                built = construct()
            finally:
                self._construction = None
            functions = [preparation.function for preparation in construction.prepared]
            users = [function for function in functions if function.users is not None]
            if built.inputs and not users and all(datasets.debug_side(each) is None for each in built.inputs):
                return built.dataset
            # TensorFlow traces the function of a scan several times, and keeps the last.
            main = -1 if kind is Kind.scan else 0
            stage = (users or functions)[main].stage if functions else Stage(kind.name)
            plain = datasets.stream_of(built.dataset)
            rule = _RULES.get(kind) or _RULES[PASSAGES[kind]]
            debug = rule(Context(built, stage, [debug_dataset_of(each) for each in built.inputs], functions, plain))
            if debug is None:
                return built.dataset
            if kind is Kind.map:
                debug.sample = construction.prepared[0].sample
            inherits_options = kind is Kind.with_options or not all(map(_has_default_options, built.inputs))
            # Built now, in the graph that the dataset is being built in.
            _ = debug.chain
            if inherits_options:
                debug.take_options(datasets.options_of(built.dataset))
            _describe(debug, built)
            if findings.collector is not None:
                findings.collector.built(debug, built, functions)
        return datasets.adopt(built.dataset, debug)

    def built_other(self, dataset: Dataset, variant: Variant) -> None:
        if (debug := datasets.debug_side_behind(variant)) is not None:
            # A reader is a flat_map over its file names.
            if (name := type(dataset).__name__.removesuffix("V2")) in _READERS:
                debug.stage.method = name
            datasets.adopt(dataset, debug)
            return
        inputs = [debug for each in datasets.inputs_of(dataset) if (debug := datasets.debug_side(each)) is not None]
        name = type(dataset).__name__.strip("_")
        given = datasets.stream_of(dataset)
        plain = Stream(datasets.plain_variant(variant), given.specs)
        unknown = tags.unknown(f"{name} does not pass sources on")
        debug = DebugDataset(Stage(name), plain, inputs, lambda *_: with_tag(given, unknown), hand_off=True)
        debug.stage.needs_debug_mode = bool(inputs) and plain.variant is variant
        debug.take_options(datasets.options_of(dataset))
        if name == "VariantDataset":
            # It arrived as a tensor, inside an element or as the argument of a tf.function.
            debug.runnable = variant
        debug.stage.place_in_pipeline((each.stage for each in inputs), "")
        datasets.adopt(dataset, debug)
