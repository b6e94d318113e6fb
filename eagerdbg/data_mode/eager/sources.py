"""Rules for the stages that start a pipeline, and with it the sources of its elements."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import muting, references
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, callbacks, callers, error_types
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.recipes import Built, Recipe
from eagerdbg._tf.data.streams import HANDLE, GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import dispatch, frozen_names
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.function import after_call, run_for
from eagerdbg.data_mode.eager.rule import Context, with_tag
from eagerdbg.data_mode.stages import starts
from eagerdbg.data_mode.stages.records import RecordPosition
from eagerdbg.data_mode.stages.stage import Stage, name_of
from eagerdbg.errors import OutputSpecError
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags

__tracebackhide__ = True

_DONE = object()


def _inherited() -> bytes | None:
    """For a dataset built inside another stage's function, the sources of the element it was built for."""
    stage_call = this_thread.stage_call
    if stage_call is None:
        return None
    if not tags.has_rows(stage_call.tag):
        return stage_call.tag
    return tags.join([tags.mixed(stage_call.tag), tags.unknown("which of the rows before")])


def _tag_by_position(column: int | None, position: TfTensor, *tensors: TfTensor) -> Tensors:
    if column is None:
        *element, start, end = tensors
        return [*element, tf.strings.join([start, tf.as_string(position), end])]
    *element, start, middle, end = tensors
    file = tf.io.encode_base64(element[column])
    return [*element, tf.strings.join([start, tf.as_string(position), middle, file, end])]


def by_position(context: Context) -> DebugDataset:
    outer = _inherited()
    if outer is not None and context.built.kind is Kind.from_tensors:
        return context.from_streams(lambda: with_tag(context.plain, outer))
    if callers.building_helper_source():
        return context.from_streams(lambda: with_tag(context.plain, tags.NONE))
    source_kind, file_column = starts.sources_of(context.built)
    pieces = list(tags.source_template(source_kind, starts.label(context.stage), file_column is not None))
    if outer is not None:
        pieces[0] = b"[" + outer + b"," + pieces[0]
        pieces[-1] += b"]"
    tagger = GraphFunction(_tag_by_position, context.tagged_specs, (file_column,), tuple(pieces))
    return context.from_streams(lambda: context.plain.numbered().map(tagger))


#: An element's tensors followed by its tag, or the exception that takes its place.
Item = Tensors | Exception


class _Cursor:
    def __init__(self, start: Callable[[], Iterator[Item]]) -> None:
        self._start = start
        self._items: Iterator[Item] | None = None
        self._position = 0

    def __call__(self, tensors: Tensors) -> Tensors:
        if self._items is None:
            self._items = self._start()
        wanted = int(callbacks.scalar(tensors[0]))
        if self._position < wanted:
            # The iterator was restored from a checkpoint, which holds the position alone.
            with muting.muted():
                for _ in range(wanted - self._position):
                    next(self._items, None)
        self._position = wanted + 1
        item = next(self._items, None)
        if item is None:
            raise dispatch.End
        if isinstance(item, Exception):
            raise item
        return item


def stream_from(
    stage: Stage, start: Callable[[Tensors], Iterator[Item]], arguments: Sequence[Any], specs: Specs
) -> Stream:
    """Each pass reads a new `start(arguments)`, which is called, like each `next`, on the iterating thread."""

    def begin_pass(tensors: Tensors) -> Tensors:
        cursor = _Cursor(lambda: start(tensors[1:]))
        return [Stream.count().map(dispatch.python(stage, cursor, specs, may_end=True), may_end=True).variant]

    return Stream.once([tf.constant(0), *arguments]).flat_map(dispatch.python(stage, begin_pass, (HANDLE,)), specs)


class Generator:
    def __init__(self, stage: Stage, built: Built) -> None:
        self._stage, self._function = stage, frozen_names.thawed(built["generator"])
        self._codec = Codec(built.dataset.element_spec)
        self.arguments = [tf.convert_to_tensor(value) for value in (() if built["args"] is None else built["args"])]
        self._outer = _inherited()

    @functools.cached_property
    def _identity(self) -> tuple[Any, ...]:
        """The same for a generator that is built again, for the same outer element, over the same objects."""
        reached = [
            each
            for each in references.reachable(self._function)
            if not isinstance(each, functools.partial | MethodType)
        ]
        objects = tuple(id(each.__code__ if isinstance(each, FunctionType) else each) for each in reached)
        return self._stage.place, tags.sources(self._outer or tags.NONE), objects

    def _pack(self, value: Any) -> Tensors:
        try:
            return self._codec.pack(value, lenient=True)
        except OutputSpecError as error:
            # TensorFlow makes this check too, so programs know the error by its type.
            raise error_types.also_tensorflows(error, renamed=True) from None

    def _items(self, arguments: Tensors) -> Iterator[Item]:
        stage, values = self._stage, None
        for index in itertools.count():
            tag = tags.source("position", index, label=starts.label(stage))
            tag = tag if self._outer is None else tags.join([self._outer, tag])
            stage_call = stage.stage_call(index, tag)
            try:
                if values is None:
                    values = iter(run_for(stage, stage_call, True, self._function, *(a.numpy() for a in arguments)))
                value = run_for(stage, stage_call, True, next, values, _DONE)
                if value is _DONE:
                    return
                tensors = self._pack(value)
                stage.outermost.read += 1
                item: Item = [*tensors, tf.constant(after_call(stage_call, tag, (), tensors))]
            except Exception as error:
                if dispatch.is_fatal(error):
                    raise
                stage.blame(error, index, tag)
                item, values = error, iter(()) if values is None else values
            yield item

    def start(self, arguments: Tensors) -> Iterator[Item]:
        """A pass that was begun to find a sample is taken up again, as the generator may not be able to start over.

        The main pipeline's stage holds it, because an inner dataset is built anew each time its element comes by.
        """
        begun = self._stage.outermost.begun
        if not begun and not muting.is_muted():
            return self._items(arguments)
        key = self._identity, repr([np.asarray(argument).tolist() for argument in arguments])
        items = begun.pop(key, None) or self._items(arguments)
        if muting.is_muted():
            items, begun[key] = itertools.tee(items)
        return items


def from_generator(context: Context) -> DebugDataset:
    built, stage = context.built, context.stage
    stage.function = name_of(built["generator"])
    generator = Generator(stage, built)
    return context.from_streams(lambda: stream_from(stage, generator.start, generator.arguments, context.tagged_specs))


def _read(stage: Stage, kind: Kind, recipe: Recipe, file: bytes) -> Iterator[Item]:
    pull = recipe.build(filenames=file).open()
    position = RecordPosition(kind, recipe.arguments, file)
    goes_on = True
    while goes_on:
        started, index = perf_counter(), position.index
        item: Item
        try:
            tensors = pull()
        except tf.errors.OutOfRangeError:
            return
        except messages.OP_ERRORS as error:
            tag, goes_on = position.after_error(error)
            stage.blame(error, index, tag)
            item = error
        else:
            stage.outermost.read += 1
            item = [*tensors, tf.constant(position.tag())]
            position.advance(tensors[0])
        finally:
            stage.spent(perf_counter() - started)
        yield item


def reader(context: Context) -> DebugDataset:
    """Python steps TensorFlow's own reader, so that an error is known by its record."""
    stage, kind = context.stage, context.built.kind
    recipe = context.built.reader_recipe()
    files = tf.convert_to_tensor(context.built["filenames"], tf.string)
    if recipe.is_symbolic():
        return context.from_streams(lambda: with_tag(context.plain, tags.unknown("the reader's settings are symbolic")))

    def start(arguments: Tensors) -> Iterator[Item]:
        for file in tf.reshape(arguments[0], [-1]).numpy():
            yield from _read(stage, kind, recipe, file)

    return context.from_streams(lambda: stream_from(stage, start, [files], context.tagged_specs))
