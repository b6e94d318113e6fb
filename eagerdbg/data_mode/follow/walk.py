"""What a stage gets in order to follow one element: its feeders' elements, and ways to learn about the others.

No dataset of the program's is run if it has state. A copy is, which shares no shuffle or cache with it.
"""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, bodies, calls, streams
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import ENDLESS, GraphFunction, Specs, Stream
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.follow.names import Names
from eagerdbg.data_mode.follow.seen import CannotTell, Place, Seen, Stop
from eagerdbg.data_mode.pipeline.elements import NOTHING, Element, NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.graphs import contents, effects
from eagerdbg.trace.journey import Fate

#: How long one question about the other elements may take.
PATIENCE_SECONDS = 120.0
_CHUNK = 256
#: Calls a stage's Python function on an element where the user can step through it. Gives its results, if it can.
StepThrough = Callable[[Stage, Seen], Tensors | None]


def pulled(stream: Stream) -> Iterator[Tensors]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    pull = stream.open()
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while time.monotonic() < deadline:
            yield pull()
        raise CannotTell(f"it takes more than {PATIENCE_SECONDS:.0f} s to go through the other elements")


def length_of(stream: Stream) -> int:
    """How many of its elements do not fail."""
    numbers = stream.ignore_errors().numbered().pick(slice(1)).batch(_CHUNK)
    return sum(len(chunk) for (chunk,) in pulled(numbers))


def numbers_of(stream: Stream) -> np.ndarray[Any, Any]:
    """The values of a stream of single numbers."""
    return np.concatenate([np.zeros(0, np.int64), *(chunk.numpy() for (chunk,) in pulled(stream.batch(64 * _CHUNK)))])


def stream_of(elements: list[Tensors], specs: Specs) -> Stream:
    packed = tf.stack([streams.pack(*tensors) for tensors in elements])
    return Stream.slices(packed).map(GraphFunction(streams.unpack, specs, (streams.dtypes_of(specs),)))


@dataclass(frozen=True, eq=False)
class Walk:
    names: Names
    #: The end of the pipeline.
    last: Stage
    step_through: StepThrough | None = None
    #: Inside a function that builds a dataset: the element that it is built for, and the values of the placeholders.
    outer: Seen | None = None
    scope: Element = NOTHING
    #: For a parameter that is a dataset, by its `id`: the wanted element in it.
    given: dict[int, Seen] = field(default_factory=dict)
    #: Whether copies leave out shuffles and repeats, as any of the elements will do.
    takes_any_order: bool = False
    #: Whether the elements around the wanted one are out of reach.
    is_alone: bool = False
    lookup: Lookup = field(default_factory=Lookup)

    # The wanted element.

    def follow(self, stage: Stage) -> Iterator[Seen]:
        """Each form of the wanted element that a stage gives or has lost, as far as is asked for."""
        if self.outer is not None and not stage.is_inner:
            # A dataset that was built outside the function.
            return dataclasses.replace(self, outer=None, scope=NOTHING, given={}).follow(stage)
        if id(stage.variant) in self.given:
            return iter([self.given[id(stage.variant)]])
        return (self.after(stage, seen) for seen in stage.follow(self))

    def after(self, stage: Stage, seen: Seen) -> Seen:
        """The element with a stop for the stage that it is leaving."""
        if seen.has_ended:
            return seen
        has_ended = seen.fate is not Fate.DELIVERED
        structure = seen.structure if has_ended else calls.structure_of(stage.variant)
        stop = Stop(stage, seen.tensors, structure, seen.rows, seen.notes, seen.error)
        stops = (*seen.stops, stop)
        return dataclasses.replace(seen, structure=structure, stops=stops, has_ended=has_ended, notes=(), error=None)

    def each(self, before: Stage, change: Callable[[Seen], Seen | Iterator[Seen]]) -> Iterator[Seen]:
        """What `change` makes of each form of the element that has come through the stage `before`."""
        for seen in self.follow(before):
            if seen.has_ended:
                yield seen
                continue
            try:
                made = change(seen)
                yield from [made] if isinstance(made, Seen) else made
            except CannotTell as reason:
                yield seen.lost(str(reason))
            except NotRepeatable:
                yield seen.lost("its settings are computed in a way that cannot be repeated")
            except messages.OP_ERRORS as error:
                yield seen.lost(f"the elements around it give {messages.first_line(error)}")

    def stepped(self, stage: Stage, seen: Seen) -> Tensors | None:
        if self.step_through is None or not seen.source or stage.call.site.function is None:
            return None
        return self.step_through(stage, seen)

    def called(self, stage: Stage, function: TracedFunction, seen: Seen) -> Seen:
        """With the results of a function in place of its tensors, or failed."""
        is_random = any(map(effects.draws_numbers, bodies.op_types(function.traced)))
        # What the user has seen in the debugger must be what goes on, also if the next call gave something else.
        results = self.stepped(stage, seen)
        if results is None or not (is_random or contents.calls_python(function.traced)):
            try:
                results = function(seen.tensors, self.scope.value_of(function.captured))
            except messages.OP_ERRORS as error:
                return seen.failed(messages.first_line(error))
        made = dataclasses.replace(seen, tensors=results)
        return made.noting("it draws at random; this is one draw") if is_random else made

    def inside(self, function: TracedFunction, outer: Seen) -> "Walk":
        """For the dataset that a function builds for an `outer` element."""
        values = [*outer.tensors, *self.scope.value_of(function.captured)]
        around = dict(zip(map(id, function.traced.graph.inputs), values, strict=True))
        scope = dataclasses.replace(NOTHING, around=self.scope.around | around)
        return dataclasses.replace(self, outer=outer, scope=scope, lookup=Lookup())

    # The other elements.

    def real(self, stage: Stage) -> Call:
        """The stage's call, with the real values of its arguments."""
        return self.lookup.once((stage, "call"), lambda: self.scope.real(stage.call))

    def element_at(self, stage: Stage, position: int) -> Seen | None:
        """None if the stage has not that many."""
        seen = stage.element_at(self, position)
        return None if seen is None else self.after(stage, seen.at(Place.fixed(position)))

    def fetched(self, stage: Stage, position: int) -> Seen | None:
        """As `Stage.element_at`, by going through all elements before it. Quickest if asked in their order."""
        key = stage, "reader"
        start, rest = self.lookup.memo.get(key, (None, None))
        if start != position:
            rest = pulled(self.copy(stage).skip(position))
        self.lookup.memo[key] = position + 1, rest
        tensors = next(rest, None)
        return None if tensors is None else Seen(tensors, None)

    def around(self, stage: Stage, seen: Seen | None, positions: range) -> list[Tensors]:
        """The stage's elements at these positions, as far as it has any. That of `seen` is not made a second time."""
        own = seen.place.position() if seen is not None and seen.place is not None else None
        found = []
        for position in positions:
            other = seen if position == own else self.element_at(stage, position)
            if other is None:
                break
            if other.has_ended:
                raise CannotTell(f"element {position:,}, which is beside it, raises {other.stops[-1].error}")
            found.append(other.tensors)
        return found

    def scanned(self, stage: Stage) -> dict[int, str]:
        """The first element of a stage that names the wanted file, by its position. It takes a pass to find."""
        if any(spec.dtype == tf.string for spec in stage.specs):
            for position, tensors in enumerate(pulled(self.copy(stage))):
                if found := self.names.rows_in([tensor[None] for tensor in tensors if tensor.dtype == tf.string]):
                    return {position: found[0]}
        return {}

    def count(self, stage: Stage) -> int:
        if stage.is_endless:
            return ENDLESS
        size = stage.size
        return self.lookup.once((stage, "count"), lambda: stage.count_in(self)) if size is None else size

    def counted(self, stage: Stage) -> int:
        """As `Stage.count_in`, by going through them all."""
        return length_of(self.copy(stage))

    def copy(self, stage: Stage) -> Stream:
        if not stage.call.op or not stage.input_variants:
            return Stream(self.scope.value_of(stage.variant), stage.specs)
        return stage.copy(self, [self.copy(source) for source in stage.inputs])

    def any_elements(self, stage: Stage) -> Iterator[Tensors]:
        """Those of one pass, without waiting for a shuffle."""
        return pulled(dataclasses.replace(self, takes_any_order=True).copy(stage).ignore_errors())

    def place_by_running(self, stage: Stage, seen: Seen, offset: int = 0) -> Place | None:
        """For a stage that gives any number of elements for each: after all that it gives for the earlier ones."""
        place = seen.place
        if place is None:
            return None

        def find(limit: int) -> int:
            earlier = self.copy(stage.inputs[0]).take(place.position())
            return length_of(stage.copy(self, [earlier]).take(limit)) + offset

        is_cheap = not any(feeder.computes_elements for feeder in stage.upstream())
        return place.moved(find, is_cheap)

    def later_than(self, stage: Stage) -> list[Stage]:
        return [other for other in self.last.upstream() if other is not stage and stage in other.upstream()]

    def is_mixed_later(self, stage: Stage) -> bool:
        """Whether a function after a stage that gathers rows may make one row depend on the others."""
        return any(other.may_mix_rows for other in self.later_than(stage))

    def numbered(self, tensors: Iterator[Tensors], like: Seen) -> Iterator[Seen]:
        """The several elements that a stage makes of one."""
        first_two = list(itertools.islice(tensors, 2))
        for position, piece in enumerate(itertools.chain(first_two, tensors)):
            seen = dataclasses.replace(like, tensors=piece, place=Place.fixed(position), rows=())
            if len(first_two) > 1:
                seen = seen.noting(f"it gives several elements for this one; this is number {position}")
            yield seen
