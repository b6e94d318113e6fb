"""The origins of the stages that start a pipeline, where an element's id is its position."""

import dataclasses
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs
from eagerdbg.data_mode.compiled.files import FileCursor
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, Origin, key_of
from eagerdbg.data_mode.pipeline.elements import NOTHING, Element, NotRepeatable, Position
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.label import label_of
from eagerdbg.data_mode.pipeline.records import OpenFile

#: Leaves 39 bits for the position inside an inner dataset.
_MAX_RADIX = 2**24


@dataclass(frozen=True, eq=False)
class Outer:
    """The element that a function is building an inner dataset for."""

    origin: Origin
    #: None where the function is tf.data's reader of one file after another, or is not given one element.
    function: TracedFunction | None
    #: Whether all that the function computes can be computed again from the ids.
    is_exact: bool
    #: How many functions the inner dataset is built inside.
    depth: int = 0

    @property
    def radix(self) -> int | None:
        """Where there is one, an inner element has one id: its position times this, plus the outer element's id."""
        bound = self.origin.bound
        return bound if bound and bound <= _MAX_RADIX else None

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        """The outer element, with what the function's placeholders held for it."""

        def make() -> Element:
            made = self.origin.element(ids, lookup)
            if self.function is None:
                return made
            values = [*made.tensors, *made.value_of(self.function.captured)]
            around = dict(zip(map(id, self.function.traced.graph.inputs), values, strict=True))
            return dataclasses.replace(made, around={**made.around, **around})

        return lookup.once((self, key_of(ids)), make)


class Numbered(Origin):
    """The ids are the position, then the outer element's ids, then the name of a file if that has to be carried."""

    def __init__(self, call: Call, specs: Specs, outer: Outer | None, carries_file: bool) -> None:
        self.call = call
        self._specs = specs
        self._outer = outer
        self._carries_file = carries_file
        self.label = label_of(call.site)
        self.width = 1 + carries_file + (outer.origin.width if outer and not outer.radix else 0)

    def position(self, ids: Ids) -> int:
        return int(ids[0]) // ((self._outer and self._outer.radix) or 1)

    def _outer_ids(self, ids: Ids) -> Ids:
        assert self._outer is not None
        return [ids[0] % self._outer.radix] if self._outer.radix else ids[1 : 1 + self._outer.origin.width]

    def _around(self, ids: Ids, lookup: Lookup) -> Element:
        return NOTHING if self._outer is None else self._outer.element(self._outer_ids(ids), lookup)

    def _record(self, ids: Ids, lookup: Lookup, tensors: Tensors) -> Element:
        around = self._around(ids, lookup)
        depth = self._outer.depth if self._outer else 0
        position = Position(self.call.site.method, self.position(ids), depth)
        return Element(
            self.tag(ids, lookup), tensors, around.around, inputs=[around] if depth else [], position=position
        )


class Read(Numbered):
    """A record of a file."""

    def __init__(self, call: Call, specs: Specs, outer: Outer | None, carries_file: bool, open_file: OpenFile) -> None:
        super().__init__(call, specs, outer, carries_file)
        self._open_file = open_file

    def cursor(self, ids: Ids, lookup: Lookup) -> FileCursor:
        file = ids[-1] if self._carries_file else None

        def open_cursor() -> FileCursor:
            around = self._around(ids, lookup)
            if file is None and self._outer and self._outer.function is None:
                name = around.tensors[0]
            else:
                name = file or around.value_of(self.call["filenames"])
            name = tf.reshape(name, []).numpy()
            reader = around.real(self.call.changed(filenames=None))
            return lookup.once((self, name), lambda: FileCursor(reader, self._specs, self._open_file(reader, name)))

        return lookup.once((self, "cursor", file, self._outer and key_of(self._outer_ids(ids))), open_cursor)

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        cursor = self.cursor(ids, lookup)
        position = self.position(ids)
        lookup.read[self, cursor] = max(position, lookup.read.get((self, cursor), 0))
        return cursor.tag(position)

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        record = self.cursor(ids, lookup).record(self.position(ids))
        if record.tensors is None:
            raise NotRepeatable
        return self._record(ids, lookup, record.tensors)
