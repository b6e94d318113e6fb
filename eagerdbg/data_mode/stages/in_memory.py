"""`range`, `from_tensor_slices` and the other stages that start a pipeline from memory. A source is a position."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Tensors, Variant, calls
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import ENDLESS, NUMBER, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check import non_finite
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.compiled import edited, numbering, present
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, key_of
from eagerdbg.data_mode.compiled.present import Now, State
from eagerdbg.data_mode.compiled.starts import Numbered, Outer
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.function import outer_tag
from eagerdbg.data_mode.eager.rule import DebugContext, with_tag
from eagerdbg.data_mode.follow.names import Effort
from eagerdbg.data_mode.follow.seen import Place, Seen
from eagerdbg.data_mode.follow.walk import Walk, pulled
from eagerdbg.data_mode.pipeline import positions
from eagerdbg.data_mode.pipeline.elements import Element, How, NotRepeatable
from eagerdbg.data_mode.pipeline.positions import FileField
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace import tags


class Start(Stage):
    """An element's id is its position, followed by the ids of the outer element if a function built the dataset."""

    #: The `Source.kind` of its elements.
    source_kind = "position"
    #: Whether an element can be had a second time.
    is_repeatable = True
    #: Whether its arguments are all there is to its elements, so that a function that builds it has computed them.
    is_computed_from_arguments = False
    #: Whether `file_fields` is worth asking.
    may_name_files = False
    #: Whether its elements are the rows of its arguments.
    slices_rows = False

    @property
    def input_variants(self) -> list[Variant]:
        # tf.data makes some of these from several ops. Only the last is looked at.
        return []

    def file_fields(self, call: Call) -> list[FileField]:
        """Where its elements have the names of files. The arguments of `call` are real values."""
        return []

    def tag(self, position: int, files: Sequence[bytes], outer: bytes | None) -> bytes:
        """The sources of an element, whichever way the pipeline is run."""
        if self.call.site.is_helper:
            return tags.NONE
        return positions.tag(self.label, position, outer, self.source_kind, files)

    def tensors_at(self, call: Call, specs: Specs, position: int) -> Tensors:
        """One of its elements. The arguments of `call` are real values."""
        return Stream(call.run(), specs).skip(position).open()()

    def count_of_ids(self, context: IdContext) -> int | None:
        """How many elements it has, if that is cheap to find and lets an inner dataset share one id with it."""
        return None

    def with_ids(self, context: IdContext) -> Carried:
        builder = context.carrier
        given = context.plain
        if builder.is_copy:
            # A random dataset counts its iterators, so a copy needs one of its own.
            given = Stream(context.call.run(), given.specs)
        origin = AtPosition(self, given.specs, builder.outer, False, self.count_of_ids(context))
        return Carried(Stream.zip(given, numbering.id_stream(builder.outer, builder.outer_ids)), origin)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        tag_at = functools.partial(self.tag, outer=outer_tag())
        if tag_at(0, []) == tag_at(1, []):
            return context.from_streams(lambda: with_tag(context.plain, tag_at(0, [])))
        tagger = positions.tagger(tag_at, self.file_fields(self.call), context.tagged_specs)
        return context.from_streams(lambda: context.plain.numbered().map(tagger))

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        carried = self.with_ids(context)
        if self.is_inner and not self.is_endless:
            return carried
        return carried.with_stream(check.feeds.gated(carried.stream))

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        position = saved.position
        is_alike = saved.how is How.RECORD and position is not None and position.kind == self.call.site.method
        if position and is_alike and scope.depth and self.is_computed_from_arguments:
            tensors = self.tensors_at(scope.outer.real(self.call), self.specs, position.index)
            return [dataclasses.replace(saved, tensors=tensors, inputs=[scope.outer])]
        edited.check_record(self, saved)
        return rerun.start(saved, functools.partial(self.now, rerun, saved, scope))

    def now(self, rerun: Rerun, saved: Element, scope: Scope) -> Now:
        """What it gives now for a saved record."""
        if saved.position is None or scope.depth or not self.is_repeatable:
            return Now(saved, State.UNKNOWN)
        return present.at_position(
            saved, functools.partial(self.tensors_at, self.call, self.specs, saved.position.index)
        )

    @property
    def is_plumbing(self) -> bool:
        return self.call.site.is_helper

    def rows_of_file(self, walk: Walk) -> dict[int, str]:
        """The positions of its elements that name the wanted file, each with that name."""
        return {}

    def _wanted_rows(self, walk: Walk) -> dict[int, str]:
        wanted = walk.names.wanted
        if self.call.site.is_helper or (walk.outer is not None and wanted.file is None):
            return {}
        if wanted.file is not None or wanted.number is None:
            return self.rows_of_file(walk)
        if self.lists_files and any(stage.reads_files for stage in walk.last.upstream()):
            walk.names.misses["for a line or a record of a file, give FILE:N"] = None
            return {}
        return {wanted.number: f"row {wanted.number} of {self.label.brief}"}

    def follow(self, walk: Walk) -> Iterator[Seen]:
        outer = walk.outer
        is_made_of_it = outer is not None and bool(outer.source) and not outer.awaits_reader
        if outer is not None and is_made_of_it and not self.call.site.is_helper:
            yield from self._pieces(walk, outer)
            return
        rows = self._wanted_rows(walk)
        wanted = walk.names.wanted
        for position, source in rows.items():
            seen = self.element_at(walk, position)
            if seen is None:
                walk.names.misses[f"{self.label.brief} has {walk.count(self):,} rows, counted from 0"] = None
                continue
            if len(rows) > 1:
                seen = seen.noting(f"{len(rows):,} of its rows name this file; this is row {position:,}")
            if walk.names.effort is Effort.STEMS:
                seen = seen.noting(f"no stage has the name {wanted.file}; this row has it without its extension")
            awaits_reader = wanted.file is not None and wanted.number is not None
            stops = outer.stops if outer else ()
            place = Place.fixed(position)
            yield dataclasses.replace(seen, place=place, source=source, awaits_reader=awaits_reader, stops=stops)

    def _pieces(self, walk: Walk, outer: Seen) -> Iterator[Seen]:
        """Its elements, where a function has built it of the wanted one."""
        pieces = walk.numbered(pulled(walk.copy(self)), outer)
        if not outer.rows:
            return pieces
        components = walk.real(self).arguments.get("components", ())
        if not self.slices_rows or len(components[0]) != len(outer.tensors[0]):
            whole = (piece.noting("it is made of the whole batch") for piece in pieces)
            return (dataclasses.replace(piece, is_mixed=True) for piece in whole)
        row = self.tensors_at(walk.real(self), self.specs, outer.rows[0])
        return iter([dataclasses.replace(outer, tensors=row, rows=outer.rows[1:], place=None)])

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        if self.size is None:
            return walk.fetched(self, position)
        return Seen(self.tensors_at(walk.real(self), self.specs, position), None) if position < self.size else None


class AtPosition(Numbered):
    """An element of a `Start`."""

    def __init__(self, stage: Start, specs: Specs, outer: Outer | None, carries_file: bool, size: int | None) -> None:
        super().__init__(stage.call, specs, outer, carries_file)
        self._stage = stage
        self.is_exact = stage.is_repeatable and (outer is None or outer.is_exact)
        if size and self.width == 1:
            self.bound = size * ((outer and outer.radix) or 1)
        self.is_computed = outer is not None and (outer.origin.is_computed or outer.function is not None)
        self.is_computed &= self._has_outer_of_users

    @property
    def _has_outer_of_users(self) -> bool:
        """What comes before a generator is TensorFlow's own way to start it."""
        return self._outer is not None and bool(self._outer.origin.width or not self._stage.comes_from_generator)

    def _real_call(self, ids: Ids, lookup: Lookup) -> Call:
        around = self._around(ids, lookup)
        return lookup.once((self, id(around), "call"), lambda: around.real(self.call))

    def _files(self, ids: Ids, lookup: Lookup) -> list[bytes]:
        if self._carries_file:
            return [ids[-1]]
        has_text = any(spec.dtype == tf.string for spec in self._specs)
        if not (self.is_exact and self._stage.may_name_files and has_text):
            return []
        call = self._real_call(ids, lookup)
        fields = lookup.once((call, "fields"), lambda: self._stage.file_fields(call))
        if not fields:
            return []
        element = self._stage.tensors_at(call, self._specs, self.position(ids))
        return [field.name_in(element).numpy() for field in fields]

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        outer = None
        if self._outer and self._has_outer_of_users:
            outer = self._outer.origin.tag(self._outer_ids(ids), lookup)
        return self._stage.tag(self.position(ids), self._files(ids, lookup), outer)

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        if not self._stage.is_repeatable:
            raise NotRepeatable

        def make() -> Element:
            tensors = self._stage.tensors_at(self._real_call(ids, lookup), self._specs, self.position(ids))
            return self._record(ids, lookup, tensors)

        return lookup.once((self, key_of(ids)), make)


def _cardinality(context: IdContext) -> int | None:
    if not tf.executing_eagerly():
        return None
    return max(0, calls.cardinality(context.plain.variant))


class Range(Start):
    methods = ("range",)
    is_computed_from_arguments = True

    @functools.cached_property
    def is_endless(self) -> bool:
        return bool(self.call.known("stop") == ENDLESS)

    def count_of_ids(self, context: IdContext) -> int | None:
        return _cardinality(context)

    def tensors_at(self, call: Call, specs: Specs, position: int) -> Tensors:
        return [tf.cast(call["start"] + call["step"] * position, specs[0].dtype)]


class Counter(Start):
    methods = ("counter",)
    is_endless = True


class Random(Start):
    methods = ("random",)
    is_endless = True
    is_repeatable = False
    draws_in_each_pass = True


class FromList(Start):
    methods = ("from_list",)
    source_kind = "row"

    def count_of_ids(self, context: IdContext) -> int | None:
        return _cardinality(context)

    def rows_of_file(self, walk: Walk) -> dict[int, str]:
        return walk.scanned(self)


class FromArrays(Start):
    """The ids are one more array, which leaves the pipeline in the shape that auto-sharding looks for."""

    def listed_files(self) -> list[Any]:
        return self.call["components"]

    def _with_id_array(self, context: IdContext, ids: TfTensor, constants: Tensors) -> Stream:
        components = [tf.convert_to_tensor(component) for component in context.call["components"]]
        call = context.call.changed(components=[*components, ids])
        return numbering.followed_by(call.over([], (*context.plain.specs, NUMBER)), constants)


class FromTensors(FromArrays):
    methods = ("from_tensors",)
    is_computed_from_arguments = True

    def tag(self, position: int, files: Sequence[bytes], outer: bytes | None) -> bytes:
        if outer is not None:
            return positions.inherited(outer)
        return super().tag(position, files, outer)

    def with_ids(self, context: IdContext) -> Carried:
        outer = context.carrier.outer
        first, _, constants = numbering.numbering(outer, context.carrier.outer_ids)
        stream = self._with_id_array(context, first, constants)
        return Carried(stream, AtPosition(self, context.plain.specs, outer, False, 1))

    def rows_of_file(self, walk: Walk) -> dict[int, str]:
        return walk.names.rows_in([tf.convert_to_tensor(part)[None] for part in walk.real(self)["components"]])


class FromTensorSlices(FromArrays):
    methods = ("from_tensor_slices",)
    source_kind = "row"
    is_computed_from_arguments = True
    may_name_files = True
    slices_rows = True

    @property
    def arrays(self) -> Tensors:
        return [] if self.is_inner else list(map(tf.convert_to_tensor, self.call["components"]))

    def file_fields(self, call: Call) -> list[FileField]:
        return positions.file_fields(call["components"])

    def tensors_at(self, call: Call, specs: Specs, position: int) -> Tensors:
        return [column[position] for column in call["components"]]

    def now(self, rerun: Rerun, saved: Element, scope: Scope) -> Now:
        if saved.position is None or scope.depth:
            return Now(saved, State.UNKNOWN)
        now = present.in_arrays(saved, saved.position.index, list(map(tf.convert_to_tensor, self.call["components"])))
        files = [source.file for source in tags.sources(saved.tag) if source.file]
        return dataclasses.replace(now, is_from_file=not all(map(os.path.exists, files)))

    def carries_file(self, outer: Outer | None) -> bool:
        """Whether the name of an element's file has to be among its ids."""
        return False

    def with_ids(self, context: IdContext) -> Carried:
        outer = context.carrier.outer
        first, step, constants = numbering.numbering(outer, context.carrier.outer_ids)
        column = tf.convert_to_tensor(context.call["components"][0])
        stream = self._with_id_array(context, tf.range(tf.shape(column, tf.int64)[0]) * step + first, constants)
        if self.carries_file(outer):
            stream = pick(stream, [*range(len(stream.specs)), 0])
        size = column.shape[0] if column.shape.rank else None
        return Carried(stream, AtPosition(self, context.plain.specs, outer, self.carries_file(outer), size))

    @property
    def may_add_non_finite(self) -> bool:
        return not non_finite.are_finite(self.call["components"])

    def rows_of_file(self, walk: Walk) -> dict[int, str]:
        return walk.names.rows_in(list(map(tf.convert_to_tensor, walk.real(self)["components"])))


class ListFiles(FromTensorSlices):
    """The slices that `list_files` and the readers take of their files' names."""

    methods = ("from_tensor_slices",)
    source_kind = "file"
    lists_files = True
    shown_name = "list_files"
    is_computed_from_arguments = False

    @classmethod
    def matches(cls, call: Call) -> bool:
        return bool(call.arguments.get("is_files"))

    def file_fields(self, call: Call) -> list[FileField]:
        return [FileField(0)]

    def carries_file(self, outer: Outer | None) -> bool:
        return outer is not None and not outer.is_exact

    def now(self, rerun: Rerun, saved: Element, scope: Scope) -> Now:
        if scope.depth or saved.position is None:
            return Now(saved, State.IN_PLACE)
        return dataclasses.replace(super().now(rerun, saved, scope), is_from_file=True)
