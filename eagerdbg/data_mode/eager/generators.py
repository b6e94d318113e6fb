"""The twin of `from_generator`."""

import functools
import itertools
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import muting, references
from eagerdbg._tf.data.codec import Codec
from eagerdbg.data_mode.eager import cursors, frozen_names, pulling, sources
from eagerdbg.data_mode.eager.function import after_call, serve
from eagerdbg.data_mode.eager.node import Node
from eagerdbg.data_mode.eager.rule import Context, Rule
from eagerdbg.data_mode.stages.stage import Stage, name_of
from eagerdbg.trace import tags

__tracebackhide__ = True

_DONE = object()


class _Generator:
    def __init__(self, stage: Stage, function: Any, spec: Any) -> None:
        self._stage, self._function, self._codec = stage, function, Codec(spec)
        self._outer = sources.inherited()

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

    def _items(self, arguments: list[Any]) -> Iterator[cursors.Item]:
        stage, values = self._stage, None
        for index in itertools.count():
            tag = tags.source("position", index, label=sources.label(stage))
            tag = tag if self._outer is None else tags.join([self._outer, tag])
            stage_call = stage.stage_call(index, tag)
            try:
                if values is None:
                    values = iter(serve(stage, stage_call, True, self._function, *(a.numpy() for a in arguments)))
                value = serve(stage, stage_call, True, next, values, _DONE)
                if value is _DONE:
                    return
                tensors = self._codec.pack(value, lenient=True)
                stage.outermost.read += 1
                item: cursors.Item = [*tensors, tf.constant(after_call(stage_call, tag, (), tensors))]
            except Exception as error:
                if pulling.is_fatal(error):
                    raise
                stage.blame(error, index, tag)
                item, values = error, iter(()) if values is None else values
            yield item

    def start(self, arguments: list[Any]) -> Iterator[cursors.Item]:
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


def _from_generator(context: Context) -> Node:
    built, stage = context.built, context.stage
    stage.function = name_of(built["generator"])
    generator = _Generator(stage, frozen_names.thawed(built["generator"]), built.dataset.element_spec)
    arguments = [tf.convert_to_tensor(value) for value in (() if built["args"] is None else built["args"])]
    return context.node(lambda: cursors.stream_from(stage, generator.start, arguments, context.tagged_specs))


RULES: dict[str, Rule] = {"from_generator": _from_generator}
