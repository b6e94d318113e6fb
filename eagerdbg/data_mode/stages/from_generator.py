"""`from_generator`. Debug mode and `check` call the generator themselves, so that an error is known by its position."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import muting, references
from eagerdbg._tf import messages
from eagerdbg._tf.data import Spec, Tensors, error_types
from eagerdbg._tf.data.calls import CallSite
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.streams import TEXT, Stream
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.compiled import present
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import (
    Ids,
    Lookup,
    Origin,
    as_ids,
)
from eagerdbg.data_mode.compiled.present import Now, State
from eagerdbg.data_mode.eager import dispatch, frozen_names
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.function import after_call, outer_tag, run_for
from eagerdbg.data_mode.eager.python_streams import Item, stream_from
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.names import Effort
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline import positions
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.label import StageLabel, name_of
from eagerdbg.data_mode.stages.in_memory import Start
from eagerdbg.errors import OutputSpecError
from eagerdbg.trace import tags

__tracebackhide__ = True

_DONE = object()


class _Generator:
    """Gives the values of a generator function as tagged elements."""

    def __init__(self, label: StageLabel, site: CallSite, spec: Spec) -> None:
        self._label = label
        self._function = frozen_names.thawed(site.function)
        self._codec = Codec(spec)
        given = () if site.generator_arguments is None else site.generator_arguments
        self.arguments = [tf.convert_to_tensor(value) for value in given]
        self._outer = outer_tag()

    @functools.cached_property
    def _identity(self) -> tuple[Any, ...]:
        """The same for a generator that is built again, for the same outer element, over the same objects."""
        objects = []
        for reached in references.reachable(self._function):
            if isinstance(reached, FunctionType):
                objects.append(id(reached.__code__))
            elif not isinstance(reached, functools.partial | MethodType):
                objects.append(id(reached))
        return self._label.place, tags.sources(self._outer or tags.NONE), tuple(objects)

    def _pack(self, value: Any) -> Tensors:
        try:
            return self._codec.pack(value, lenient=True)
        except OutputSpecError as error:
            # TensorFlow makes this check too, so programs know the error by its type.
            raise error_types.also_tensorflows(error, renamed=True) from None

    def _items(self, arguments: Tensors) -> Iterator[Item]:
        label = self._label
        values = None
        for index in itertools.count():
            tag = positions.tag(label, index, self._outer)
            stage_call = label.stage_call(index, tag)
            try:
                if values is None:
                    given = [argument.numpy() for argument in arguments]
                    values = iter(run_for(label, stage_call, True, self._function, *given))
                value = run_for(label, stage_call, True, next, values, _DONE)
                if value is _DONE:
                    return
                tensors = self._pack(value)
                label.outermost.read += 1
                item: Item = [*tensors, tf.constant(after_call(stage_call, tag, (), tensors))]
            except Exception as error:
                if dispatch.is_fatal(error):
                    raise
                label.blame(error, index, tag)
                item = error
                if values is None:
                    values = iter(())
            yield item

    def start(self, arguments: Tensors) -> Iterator[Item]:
        """A pass that was begun to find a sample is taken up again, as the generator may not be able to start over.

        The main pipeline's stage holds it, because an inner dataset is built anew each time its element comes by.
        """
        begun = self._label.outermost.begun
        if not begun and not muting.is_muted():
            return self._items(arguments)
        key = self._identity, repr([np.asarray(argument).tolist() for argument in arguments])
        items = begun.pop(key, None) or self._items(arguments)
        if muting.is_muted():
            items, begun[key] = itertools.tee(items)
        return items


class _Tagged(Origin):
    """The id is the tag."""

    width = 1

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return bytes(ids[0])


class FromGenerator(Start):
    methods = ("from_generator",)
    is_repeatable = False
    may_be_endless = True
    comes_from_generator = True

    def now(self, rerun: Rerun, saved: Element, scope: Scope) -> Now:
        # For a generator of Keras's, the flat_map in which TensorFlow starts it is a stage of its own.
        whole = scope.opener or self
        if whole.is_inner:
            return Now(saved, State.UNKNOWN)

        def read() -> dict[Element, Now]:
            own = [record for record in rerun.records if record.position is None]
            last = max((source.index or 0 for record in own for source in tags.sources(record.tag)), default=0)
            return present.in_generator(own, Stream(whole.variant, whole.specs), last)

        return rerun.lookup.once(self, read).get(saved) or Now(saved, State.UNKNOWN)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        label = self.label
        label.function = name_of(self.call.site.function)
        generator = _Generator(label, self.call.site, context.dataset.element_spec)
        specs = context.tagged_specs
        return context.from_streams(lambda: stream_from(label, generator.start, generator.arguments, specs))

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        use = check.uses[self]
        specs = context.plain.specs
        outer = context.carrier.outer

        def blame(outer_ids: Tensors, error: Exception, position: int) -> None:
            around = outer.origin.tag(as_ids(outer_ids), Lookup()) if outer else None
            sources = tags.sources(self.tag(position, [], around))
            check.problems.element(use.fault, self.label, messages.first_line(error), position, sources)

        def through_tensorflow(values: Tensors) -> Iterator[Item]:
            items = feeds.pulled(Stream(values[0], specs).open())
            return check.noting_errors(self, items, functools.partial(blame, values[1:]))

        spec = check.spec(self)
        if spec is None:
            arguments = [context.plain.variant, *context.carrier.outer_ids]
            fed = check.feeds.of_elements(through_tensorflow, arguments, specs, use.reads_ahead)
            return self.with_ids(dataclasses.replace(context, plain=fed))
        generator = _Generator(self.label, self.call.site, spec)

        def directly(values: Tensors) -> Iterator[Item]:
            return check.noting_errors(self, generator.start(values), functools.partial(blame, []))

        tagged = check.feeds.of_elements(directly, generator.arguments, (*specs, TEXT), use.reads_ahead)
        return Carried(tagged, _Tagged())

    def rows_of_file(self, walk: Walk) -> dict[int, str]:
        return walk.scanned(self) if walk.names.effort is Effort.COMPUTED_NAMES else {}

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        """The generator is run up to there."""
        try:
            return walk.fetched(self, position)
        except messages.OP_ERRORS as error:
            return Seen([], None).failed(messages.first_line(error)).noting("on this element, or on one before it")
