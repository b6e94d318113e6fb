"""The input of one step, once it has been found."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, codec
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import matching, replay
from eagerdbg.data_mode.compiled.matching import Logged
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.pipeline.elements import Element, NotRepeatable
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.experiment.rows import Changes
from eagerdbg.trace import tags

_EARLIER_ELEMENTS = 2
_DOUBTFUL = tags.unknown("the pipeline ran without ids, and several of its elements have this row's very values")


def _made_again(logged: Logged, lookup: Lookup) -> Element:
    carried = logged.pipeline.carried
    try:
        return carried.origin.element(logged.ids, lookup)
    except NotRepeatable:
        if carried.origin.is_computed:
            raise
    return Element(carried.origin.tag(logged.ids, lookup), logged.flat)


@dataclass(frozen=True)
class LoggedRows:
    """One element of a pipeline, or a run of its rows."""

    logged: Logged
    #: Which rows, out of how many; None for all.
    rows: tuple[range, int] | None = None
    #: The rows for which the ids are those of one element among several that have the same values.
    doubtful: frozenset[int] = frozenset()

    def _cut(self, tag: bytes) -> bytes:
        if self.doubtful:
            rows = enumerate(tags.split(tag, _row_count(tag) or 0))
            return tags.rows(_DOUBTFUL if at in self.doubtful else row for at, row in rows)
        return tag if self.rows is None else tags.rows(tags.split(tag, self.rows[1])[row] for row in self.rows[0])

    def tag(self, lookup: Lookup) -> bytes:
        return self._cut(self.logged.pipeline.carried.origin.tag(self.logged.ids, lookup))

    @functools.cached_property
    def made(self) -> Element:
        """The whole element, made again from its records."""
        return _made_again(self.logged, Lookup())

    def earlier(self) -> list[Element]:
        """Some elements that its pipeline gave before it, made again."""
        pipeline = self.logged.pipeline
        entries = (
            [entry for entry in pipeline.log.entries() if entry.number < self.logged.number] if pipeline.log else []
        )
        made = []
        for entry in reversed(entries[-_EARLIER_ELEMENTS:]):
            with contextlib.suppress(NotRepeatable, *messages.OP_ERRORS):
                made.append(_made_again(Logged(pipeline, *entry), Lookup()))
        return made

    def parts(self, flat: Tensors) -> Tensors:
        """The tensors that a step would have of an element with these flat ones."""
        parts = matching.components(Codec(self.logged.pipeline.spec).unpack(flat))
        if self.rows is None:
            return parts
        rows, count = self.rows
        return [part[rows.start : rows.stop] if part.shape[:1] == [count] else part for part in parts]

    def part_names(self) -> list[str]:
        """What to call each of its `parts`."""
        names = []
        parts = zip(codec.flatten(self.logged.element), codec.keys_of(self.logged.pipeline.spec), strict=True)
        for at, (part, key) in enumerate(parts):
            name = f"part {at} of the element" if key is None else repr(key)
            names += [name] * len(matching.components(part))
        return names

    def replay(self, rows: set[int] | None, lookup: Lookup) -> bytes | None:
        """Gives b"" if none of the rows is non-finite."""
        pipeline = self.logged.pipeline
        first = self.rows[0].start if self.rows else 0
        bad = {row for row in replay.non_finite_rows(self.logged.element) if not self.rows or row in self.rows[0]}
        chosen = sorted(bad if rows is None else bad & {first + row for row in rows})[: replay.MAX_ROWS_SHOWN]
        if not chosen:
            return b""
        if not pipeline.carried.origin.is_computed:
            return self.tag(lookup)
        try:
            made = self.made
        except (NotRepeatable, *messages.OP_ERRORS):
            return None
        if not replay.non_finite_rows(Codec(pipeline.spec).unpack(made.tensors)).issuperset(chosen):
            return None
        tag = replay.making_of(made, frozenset(chosen))
        return tag and self._cut(tag)


def _row_count(tag: bytes) -> int | None:
    rows = tags.element("", None, tag).rows
    return None if rows is None else len(rows)


class Batch:
    """Shares of one pipeline lie one below the other, as those of replicas do. Those of several lie side by side."""

    def __init__(self, tensors: Tensors, shares: Sequence[LoggedRows], found: Sequence[bytes]) -> None:
        #: Those of the given tensors that a pipeline gave.
        self.tensors = tensors
        self.shares = shares
        self._tags = found
        is_one_pipeline = len({share.logged.pipeline for share in shares}) == 1
        self._are_stacked = is_one_pipeline and None not in map(_row_count, found)
        self.tag = self._joined(found)

    def _joined(self, found: Sequence[bytes]) -> bytes:
        if len(found) == 1:
            return found[0]
        if self._are_stacked:
            return tags.rows(row for tag in found for row in tags.split(tag, _row_count(tag) or 0))
        return tags.join(found)

    def names(self) -> dict[int, str]:
        """What to call each of its tensors, by their identities."""
        names = [share.part_names() for share in self.shares]
        places = matching.places(self.tensors, [share.parts(share.logged.flat) for share in self.shares])
        return {id(self.tensors[position]): names[share][at] for position, (share, at) in places.items()}

    def whole_elements(self) -> list[LoggedRows]:
        """One share of each element, as several may be runs of one element's rows."""
        return list({(share.logged.pipeline, share.logged.number): share for share in self.shares}.values())

    def made(self) -> list[Element]:
        if any(share.doubtful for share in self.shares):
            raise NotRepeatable
        with unseen():
            return [share.made for share in self.shares]

    def earlier(self) -> list[Element]:
        with unseen():
            return [element for share in self.shares for element in share.earlier()]

    def changes(self, given: Sequence[TfTensor], others: Sequence[Tensors]) -> Changes:
        """What takes the place of a step's tensors, if the pipeline gives `others` in the place of `made()`."""
        flat = self.shares[0].logged.flat
        if len(others) == 1 and any(tensor.dtype == tf.variant for tensor in given):  # The step has pulled it itself.
            is_whole = [tensor.dtype for tensor in given] == [tensor.dtype for tensor in flat]
            return dict(zip(map(id, given), others[0], strict=True)) if is_whole else {}
        new = [share.parts(tensors) for share, tensors in zip(self.shares, others, strict=True)]
        places = matching.places(given, [share.parts(share.logged.flat) for share in self.shares])
        return {id(given[position]): new[share][at] for position, (share, at) in places.items()}

    def replay(self, rows: Iterable[int] | None = None) -> bytes | None:
        """Make some non-finite rows again, op by op, and give the tag with those calls in it.

        None if they cannot be made again, or do not come out non-finite.
        """
        wanted = None if rows is None else set(map(int, rows))
        lookup = Lookup()
        found: list[bytes | None] = []
        with unseen():
            for share, tag in zip(self.shares, self._tags, strict=True):
                found.append(share.replay(wanted, lookup))
                if wanted and self._are_stacked:
                    wanted = {row - (_row_count(tag) or 0) for row in wanted}
        if None in found or not any(found):
            return None
        return self._joined([new or old for new, old in zip(found, self._tags, strict=True)])
