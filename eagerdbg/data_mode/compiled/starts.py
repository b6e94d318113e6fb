"""The origins of the stages that start a pipeline, where an element's id is its position."""

import dataclasses
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg.data_mode.compiled.elements import NOTHING, Element, NotRepeatable, Position
from eagerdbg.data_mode.compiled.files import FileCursor
from eagerdbg.data_mode.compiled.functions import StageFunction, stage_of
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, Origin, key_of
from eagerdbg.data_mode.stages import starts
from eagerdbg.trace import tags

#: Leaves 39 bits for the position inside an inner dataset.
_MAX_RADIX = 2**24


@dataclass(frozen=True, eq=False)
class Outer:
    """The element that a function is building an inner dataset for."""

    origin: Origin
    #: None where the function is tf.data's reader of one file after another, or is not given one element.
    function: StageFunction | None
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


def tensors_at(call: Call, specs: Specs, position: int) -> Tensors:
    """One element of a start in memory, whose arguments are real values."""
    if call.kind is Kind.from_tensor_slices:
        return [column[position] for column in call["components"]]
    if call.kind is Kind.range:
        return [tf.cast(call["start"] + call["step"] * position, specs[0].dtype)]
    types = {"output_types": [spec.dtype for spec in specs], "output_shapes": [spec.shape for spec in specs]}
    rest = tf.raw_ops.SkipDataset(input_dataset=call.run(), count=tf.constant(position, tf.int64), **types)
    return Stream(rest, specs).open()()


class Numbered(Origin):
    """The ids are the position, then the outer element's ids, then the name of a file if that has to be carried."""

    def __init__(self, call: Call, specs: Specs, outer: Outer | None, carries_file: bool) -> None:
        self.call, self._specs, self._outer, self._carries_file = call, specs, outer, carries_file
        self.stage = stage_of(call.site)
        self.width = 1 + carries_file + (outer.origin.width if outer and not outer.radix else 0)

    def position(self, ids: Ids) -> int:
        return int(ids[0]) // ((self._outer and self._outer.radix) or 1)

    def _outer_ids(self, ids: Ids) -> Ids:
        assert self._outer is not None
        return [ids[0] % self._outer.radix] if self._outer.radix else ids[1 : 1 + self._outer.origin.width]

    def _around(self, ids: Ids, lookup: Lookup) -> Element:
        return NOTHING if self._outer is None else self._outer.element(self._outer_ids(ids), lookup)

    def _record(self, ids: Ids, lookup: Lookup, tensors: Tensors) -> Element:
        around, depth = self._around(ids, lookup), self._outer.depth if self._outer else 0
        position = Position(self.call.kind.name, self.position(ids), depth)
        return Element(
            self.tag(ids, lookup), tensors, around.around, inputs=[around] if depth else [], position=position
        )


class Start(Numbered):
    def __init__(self, call: Call, specs: Specs, outer: Outer | None, carries_file: bool, size: int | None) -> None:
        super().__init__(call, specs, outer, carries_file)
        self._is_repeatable = call.kind not in (Kind.random, Kind.from_generator)
        self.is_exact = self._is_repeatable and (outer is None or outer.is_exact)
        if size and self.width == 1:
            self.bound = size * ((outer and outer.radix) or 1)
        self.is_computed = outer is not None and (outer.origin.is_computed or outer.function is not None)

    def _kind_and_file(self, ids: Ids, lookup: Lookup) -> tuple[str, bytes | None]:
        if self.call.kind is not Kind.from_tensor_slices:
            return "row" if self.call.kind is Kind.from_list else "position", None
        if not self.is_exact:
            return ("file", ids[-1]) if self._carries_file else ("row", None)
        if not any(spec.dtype == tf.string for spec in self._specs):
            return "row", None
        around = self._around(ids, lookup)
        columns = lookup.once((self, id(around)), lambda: around.value_of(self.call["components"]))
        is_files = self.call["is_files"]
        kind, at = lookup.once((self, id(around), "kind"), lambda: starts.sources_of_slices(columns, is_files))
        return kind, None if at is None else columns[at][self.position(ids)].numpy()

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        inherited = self._outer and self._outer.origin.tag(self._outer_ids(ids), lookup)
        if self._outer and self.call.kind is Kind.from_generator and not self._outer.origin.width:
            inherited = None  # What comes before it is TensorFlow's own way to start it.
        if inherited and tags.has_rows(inherited):
            inherited = tags.join([tags.mixed(inherited), tags.unknown("which of the rows before")])
        if inherited and self.call.kind is Kind.from_tensors:
            return inherited
        if self.call.site.is_helper:
            return tags.NONE
        kind, file = self._kind_and_file(ids, lookup)
        own = tags.source(kind, self.position(ids), file, label=starts.label(self.stage))
        return tags.join([inherited, own]) if inherited else own

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        if not self._is_repeatable:
            raise NotRepeatable
        around = self._around(ids, lookup)
        call = lookup.once((self, id(around), "call"), lambda: around.real(self.call))
        return lookup.once(
            (self, key_of(ids)), lambda: self._record(ids, lookup, tensors_at(call, self._specs, self.position(ids)))
        )


class Read(Numbered):
    def cursor(self, ids: Ids, lookup: Lookup) -> FileCursor:
        file = ids[-1] if self._carries_file else None

        def open_file() -> FileCursor:
            around = self._around(ids, lookup)
            if file is None and self._outer and self._outer.function is None:
                name = around.tensors[0]
            else:
                name = file or around.value_of(self.call["filenames"])
            name = tf.reshape(name, []).numpy()
            reader = around.real(self.call.changed(filenames=None))
            return lookup.once((self, name), lambda: FileCursor(reader, self._specs, name))

        return lookup.once((self, "cursor", file, self._outer and key_of(self._outer_ids(ids))), open_file)

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        cursor, position = self.cursor(ids, lookup), self.position(ids)
        lookup.read[self, cursor] = max(position, lookup.read.get((self, cursor), 0))
        return cursor.tag(position)

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        record = self.cursor(ids, lookup).record(self.position(ids))
        if record.tensors is None:
            raise NotRepeatable
        return self._record(ids, lookup, record.tensors)
