"""What the ids beside an element mean.

The ids are a few tensors after the element's own, most often one int64. An origin turns their values into a tag, and
can make the element again from its raw records. Nothing is remembered per element.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.files import FileCursor
from eagerdbg.data_mode.pipeline import elements
from eagerdbg.data_mode.pipeline.elements import Element, NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.trace import tags

#: One NumPy value for each id tensor; for a window's, the variant tensor itself.
Ids = Sequence[Any]


def as_ids(tensors: Tensors) -> Ids:
    return [tensor if tensor.dtype == tf.variant else tensor.numpy() for tensor in tensors]


def key_of(ids: Ids) -> tuple[Any, ...]:
    return tuple(id(value) if tf.is_tensor(value) else repr(np.asarray(value).tolist()) for value in ids)


class Lookup:
    """One question about some elements."""

    def __init__(self) -> None:
        #: What origins have worked out, by keys of their own choice.
        self.memo: dict[Any, Any] = {}
        #: The taps and the files that the elements came through.
        self.passed: dict[Origin, set[tuple[Any, ...]]] = {}
        self.read: dict[tuple[Any, FileCursor], int] = {}

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]


class Origin:
    """Says what the ids of a dataset's elements mean, and turns them into sources."""

    #: How many id tensors there are.
    width = 0
    #: If the ids are one number, a limit that it stays below.
    bound: int | None = None
    #: Whether `element` is sure to give the same values as the pipeline did.
    is_exact = False
    #: The most rows that an element has, if it is a batch and that is known.
    rows: int | None = None
    #: Whether a function of the user's has had a part in the element.
    is_computed = False

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        raise NotImplementedError

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        """The element made again from its raw records."""
        raise NotRepeatable

    def row(self) -> "Origin | None":
        """The origin of one row, if the ids have a row for each of the element's."""
        return None


class Unknown(Origin):
    def __init__(self, why: str) -> None:
        self.why = why

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return tags.unknown(self.why)

    def row(self) -> Origin:
        return self


class Derived(Origin):
    """Has the ids and the sources of another origin."""

    def __init__(self, source: Origin) -> None:
        self.source = source
        self.width = source.width
        self.bound = source.bound
        self.rows = source.rows
        self.is_computed = source.is_computed

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return self.source.tag(ids, lookup)


class Mapped(Derived):
    def __init__(self, source: Origin, function: TracedFunction) -> None:
        super().__init__(source)
        self.function = function
        self.is_exact = source.is_exact and function.is_pure and not any(map(tf.is_symbolic_tensor, function.captured))
        self.is_computed = source.is_computed or function.is_users

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        tag = self.source.tag(ids, lookup)
        return tags.mixed(tag) if tags.has_rows(tag) and not self.function.keeps_rows else tag

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        given = self.source.element(ids, lookup)
        return elements.called(self.function, given, given.value_of(self.function.captured))

    def row(self) -> Origin | None:
        row = self.source.row()
        if row is None or not self.function.keeps_rows:
            return None
        return MappedRow(row, self.function)


class MappedRow(Derived):
    """One row of a batch that a function has treated row by row."""

    def __init__(self, source: Origin, function: TracedFunction) -> None:
        super().__init__(source)
        self.function = function
        self.is_computed = source.is_computed or function.is_users

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        row = self.source.element(ids, lookup)
        sizes = [parameter.shape[0] for parameter in self.function.parameters if parameter.shape.rank]
        return elements.called(self.function, row, row.value_of(self.function.captured), next(filter(None, sizes), 1))


class Scanned(Derived):
    def __init__(self, source: Origin) -> None:
        super().__init__(source)
        self.is_computed = True

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return tags.mixed(self.source.tag(ids, lookup))


def _in_reading_order(ids: Ids) -> list[tuple[int, Ids]]:
    rows = [[column[row] for column in ids] for row in range(len(ids[0]))]
    return sorted(enumerate(rows), key=lambda row: [int(value) for value in row[1] if isinstance(value, np.integer)])


class Batched(Derived):
    def __init__(self, source: Origin, rows: int | None, call: Call | None = None) -> None:
        """`call` gathers the elements. Without one, they are stacked."""
        super().__init__(source)
        self._call = call
        self.bound = None
        self.rows = rows

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        found = {row: self.source.tag(row_ids, lookup) for row, row_ids in _in_reading_order(ids)}
        return tags.rows(tag for _, tag in sorted(found.items()))

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        made = {row: self.source.element(row_ids, lookup) for row, row_ids in _in_reading_order(ids)}
        rows = [made[row] for row in range(len(made))]
        gatherer = self._call and rows[0].real(self._call.changed(batch_size=None).keeping_remainder())
        return elements.batched(rows, gatherer)

    def row(self) -> Origin:
        return self.source


class Windowed(Derived):
    """Each id is a dataset, as each part of the element is."""

    def __init__(self, source: Origin, id_specs: Specs) -> None:
        super().__init__(source)
        self.id_specs = id_specs
        self.bound = None
        self.rows = None

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        columns = (Stream(variant, (spec,)) for variant, spec in zip(ids, self.id_specs, strict=True))
        pull = Stream.zip(*columns).open()
        rows = []
        try:
            while True:
                rows.append(self.source.tag(as_ids(pull()), lookup))
        except tf.errors.OutOfRangeError:
            return tags.rows(rows, tags.WINDOW_OPEN)


class Part(Derived):
    """One of an element's flat tensors, of which a window makes a dataset of its own."""

    def __init__(self, source: Origin, at: int) -> None:
        super().__init__(source)
        self._at = at

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        return elements.part_of(self.source.element(ids, lookup), self._at)


class Split(Derived):
    """One row of an element. Its ids are the element's, its own place, and the number of rows."""

    def __init__(self, source: Origin) -> None:
        super().__init__(source)
        self.width = source.width + 2
        self.bound = None
        self.rows = None

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        *whole, row, count = ids
        key = self, key_of(whole), int(count)
        return lookup.once(key, lambda: tags.split(self.source.tag(whole, lookup), int(count)))[row]

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        *whole, row, _ = ids
        return elements.row_of(lookup.once((self, key_of(whole)), lambda: self.source.element(whole, lookup)), int(row))


class Packed(Derived):
    """All ids in one string, which can be batched whatever their shapes."""

    def __init__(self, source: Origin, id_specs: Specs) -> None:
        super().__init__(source)
        self._id_specs = id_specs
        self.width = 1
        self.bound = None

    @staticmethod
    def pack(ids: Sequence[TfTensor]) -> TfTensor:
        return tf.io.serialize_tensor(tf.stack([tf.io.serialize_tensor(tensor) for tensor in ids]))

    def _unpack(self, ids: Ids) -> Ids:
        parts = tf.io.parse_tensor(ids[0], tf.string).numpy()
        return as_ids([tf.io.parse_tensor(part, spec.dtype) for part, spec in zip(parts, self._id_specs, strict=True)])

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return self.source.tag(self._unpack(ids), lookup)

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        return self.source.element(self._unpack(ids), lookup)


class Zipped(Origin):
    def __init__(self, parts: Sequence[Origin]) -> None:
        self._parts = parts
        self.width = sum(part.width for part in parts)
        self.rows = next((part.rows for part in parts if part.rows), None)
        self.is_exact = all(part.is_exact for part in parts)
        self.is_computed = any(part.is_computed for part in parts)

    def _shares(self, ids: Ids) -> list[tuple[Origin, Ids]]:
        rest = iter(ids)
        return [(part, [next(rest) for _ in range(part.width)]) for part in self._parts]

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return tags.join(part.tag(share, lookup) for part, share in self._shares(ids))

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        return elements.zipped([part.element(share, lookup) for part, share in self._shares(ids)])

    def row(self) -> Origin | None:
        rows = [row for part in self._parts if (row := part.row()) is not None]
        return Zipped(rows) if len(rows) == len(self._parts) else None


class Chosen(Origin):
    """From one of several datasets. The first id says which; that one's own ids are at its `places`."""

    def __init__(self, parts: Sequence[Origin], places: Sequence[Sequence[int]], width: int) -> None:
        self._parts = parts
        self._places = places
        self.width = width
        self.rows = max(part.rows or 0 for part in parts) or None
        self.is_exact = all(part.is_exact for part in parts)
        self.is_computed = any(part.is_computed for part in parts)

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return self._parts[ids[0]].tag([ids[at] for at in self._places[ids[0]]], lookup)

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        made = self._parts[ids[0]].element([ids[at] for at in self._places[ids[0]]], lookup)
        return elements.chosen(made, int(ids[0]))
