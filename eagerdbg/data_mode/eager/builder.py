"""Gives each dataset its debug dataset as it is built."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Dataset, Variant, callers, calls, codec, construction, datasets, options
from eagerdbg._tf.data.calls import Call, CallSite
from eagerdbg._tf.data.codec import stream_of
from eagerdbg._tf.data.construction import Construction
from eagerdbg._tf.data.function_requests import FunctionRequest
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.function import PythonFunction
from eagerdbg.data_mode.eager.output_specs import Preparation, SampleSource
from eagerdbg.data_mode.eager.rule import DebugContext, debug_dataset_of, with_tag
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.data_mode.pipeline.stage import Stage, class_of, stage_of
from eagerdbg.trace import tags

#: Each is called with every dataset that gets a debug side, while the call that builds it is under way.
watchers: list[Callable[[DebugDataset, Dataset], None]] = []


@dataclass
class _UnderWay:
    """A construction, with the functions that tf.data has asked for so far."""

    construction: Construction
    functions: list[PythonFunction] = field(default_factory=list)

    def source(self) -> SampleSource | None:
        """Where sample arguments for a function of this stage come from."""
        dataset = self.construction.input_dataset
        if dataset is None:
            return None
        return debug_dataset_of(dataset), dataset.element_spec, self._arguments_for

    def _arguments_for(self, element: Any) -> Any:
        stage_class = class_of(self.construction.method)
        return stage_class.sample_arguments(element, self.construction.arguments, self.functions)


def _stage_of(variant: Variant, method: str, functions: list[PythonFunction]) -> Stage:
    stage_class = class_of(method)
    main = stage_class.main_function(functions) if functions else None
    label = StageLabel(method) if main is None else main.label
    if calls.call_of(variant) is not None:
        stage = stage_of(variant)
    else:
        # It runs on another device, where its call is not noted.
        stage = stage_class(Call("", {}, CallSite(method, label.place, main and main.users)), variant)
    stage.label = label
    return stage


def _describe(debug: DebugDataset, dataset: Dataset) -> None:
    """Give the label what a trace says of the stage."""
    size = int(dataset.cardinality()) if not debug.inputs and tf.executing_eagerly() else -1
    inputs = [source.label for source in debug.inputs]
    debug.label.place_in_pipeline(inputs, codec.describe(dataset.element_spec), size if size >= 0 else None)
    debug.label.keys = codec.keys_of(dataset.element_spec)


def _has_default_options(dataset: Dataset) -> bool:
    debug = datasets.debug_side(dataset)
    return debug is not None and debug.options == options.UNSET


def _debug_dataset(
    construction: Construction, dataset: Dataset, functions: list[PythonFunction]
) -> DebugDataset | None:
    """None for a stage that stays as TensorFlow built it."""
    inputs = construction.inputs_of(dataset)
    has_users_function = any(function.users is not None for function in functions)
    if inputs and not has_users_function and all(datasets.debug_side(source) is None for source in inputs):
        return None
    plain = stream_of(dataset)
    stage = _stage_of(plain.variant, construction.method, functions)
    debug_inputs = [debug_dataset_of(source) for source in inputs]
    debug = stage.in_debug_mode(DebugContext(stage.call, stage.label, dataset, inputs, debug_inputs, functions, plain))
    if debug is None:
        return None
    debug.stage = stage
    debug.functions = functions
    debug.element_spec = dataset.element_spec
    # Built now, in the graph that the dataset is being built in.
    _ = debug.chain
    if not all(map(_has_default_options, inputs)):
        debug.take_options(datasets.options_of(dataset))
    if not debug.label.inner:
        _describe(debug, dataset)
    return debug


def _adopted(dataset: Dataset, debug: DebugDataset) -> Dataset:
    for watcher in watchers:
        watcher(debug, dataset)
    return datasets.adopt(dataset, debug)


class Builder(threading.local):
    """Listens to TensorFlow's constructors, each thread for itself."""

    def __init__(self, active: Callable[[], bool]) -> None:
        self.active = active
        self._under_way: _UnderWay | None = None

    def wants_functions(self) -> bool:
        return self._under_way is not None or (self.active() and callers.is_users_pipeline())

    def prepare_function(self, request: FunctionRequest) -> None:
        under_way = self._under_way
        self._under_way = None
        try:
            with datasets.plain(False), pause.paused():
                if under_way is None:
                    preparation = Preparation(request, None, None)
                    function = preparation.function
                    if function.users is not None and function.graph_function is not None:
                        preparation.answer_through_python(function)
                else:
                    preparation = Preparation(request, under_way.construction.method, under_way.source())
                    under_way.functions.append(preparation.function)
        finally:
            self._under_way = under_way

    def build(self, construction: Construction) -> Dataset:
        under_way = _UnderWay(construction)
        with pause.paused():
            self._under_way = under_way if class_of(construction.method).takes_function else None
            try:
                dataset = construction.run()
            finally:
                self._under_way = None
            debug = _debug_dataset(construction, dataset, under_way.functions)
            if debug is None:
                if findings.collector is None:
                    # The guard would build a second one beside it, with a shuffle or a cache of its own.
                    calls.forget(stream_of(dataset).variant)
                return dataset
            if findings.collector is not None:
                findings.collector.built(debug, dataset)
        return _adopted(dataset, debug)

    def built_other(self, dataset: Dataset, variant: Variant) -> None:
        if (debug := datasets.debug_side_behind(variant)) is not None:
            debug.label.method = construction.reader_method(dataset) or debug.label.method
            datasets.adopt(dataset, debug)
            return
        inputs = list(filter(None, map(datasets.debug_side, datasets.inputs_of(dataset))))
        name = construction.class_name(dataset)
        given = stream_of(dataset)
        plain = Stream(datasets.plain_variant(variant), given.specs)
        unknown = tags.unknown(f"{name} does not pass sources on")
        debug = DebugDataset(StageLabel(name), plain, inputs, lambda *_: with_tag(given, unknown), hand_off=True)
        debug.label.needs_debug_mode = bool(inputs) and plain.variant is variant
        debug.take_options(datasets.options_of(dataset))
        if construction.came_as_tensor(dataset):
            debug.runnable = variant
        debug.label.place_in_pipeline([source.label for source in inputs], "")
        _adopted(dataset, debug)
