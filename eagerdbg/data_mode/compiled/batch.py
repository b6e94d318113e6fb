"""The input of one step, once it has been found."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.codec import Codec
from eagerdbg.data_mode.compiled import replay
from eagerdbg.data_mode.compiled.elements import NotRepeatable
from eagerdbg.data_mode.compiled.matching import Logged
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.compiled.pipelines import unseen
from eagerdbg.trace import tags

_DOUBTFUL = tags.unknown("the pipeline ran without ids, and several of its elements have this row's very values")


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
            made = pipeline.carried.origin.element(self.logged.ids, lookup)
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
