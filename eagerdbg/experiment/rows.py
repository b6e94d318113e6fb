"""A batch whose rows can be exchanged. Its shapes stay as they are, since a graph is traced for those."""

import collections
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor

#: What takes the place of some tensors, by their identities.
Changes = dict[int, TfTensor]
#: A batch's tensors, by replica.
Groups = Sequence[Sequence[TfTensor]]


def row_count(batch: Sequence[TfTensor]) -> int | None:
    """That of most of its tensors, and in a draw that of the largest. The parts of a sparse one have others."""
    dense = [part for part in batch if tensors.shape_of(part) and part.dtype not in (tf.variant, tf.resource)]
    dense.sort(key=lambda part: -part.shape.num_elements())
    counts = collections.Counter(tensors.shape_of(part)[0] for part in dense)
    return counts.most_common(1)[0][0] if counts else None


def _columns(groups: Groups) -> list[Sequence[TfTensor]]:
    """None at all if a part of the batch is sparse or ragged, or has other rows than the rest."""
    groups = [[part for part in group if tensors.shape_of(part) or part.dtype == tf.variant] for group in groups]
    if len({len(group) for group in groups}) != 1:
        return []
    for group in groups:
        count = row_count(group)
        if any(part.dtype == tf.variant or part.shape[0] != count for part in group):
            return []
    columns: list[Sequence[TfTensor]] = list(zip(*groups, strict=True))
    are_alike = all(len({(part.dtype, tensors.shape_of(part)[1:]) for part in column}) == 1 for column in columns)
    return columns if are_alike else []


class Rows:
    """The rows of all replicas, one below the other. See `bisection` for what picks are."""

    def __init__(self, groups: Groups, riders: Sequence[TfTensor] = ()) -> None:
        """Those `riders` that have as many rows go with them, as what was drawn or looked up for a row may."""
        #: Each part of the batch, as the tensors that the replicas have of it.
        self.columns = _columns(groups)
        #: 0 if the batch cannot be cut.
        self.count = sum(map(len, self.columns[0])) if self.columns else 0
        self.part_count = len(self.columns)
        if len(groups) == 1 and self.count:
            own = {id(column[0]) for column in self.columns}
            others = [rider for rider in riders if id(rider) not in own]
            self.columns += [[rider] for rider in others if tensors.shape_of(rider)[:1] == (self.count,)]
        #: For each column, its own rows followed by the spares.
        self._pools = [tf.concat(list(column), 0) for column in self.columns]
        self.spare_sets = 0

    def add_spares(self, groups: Groups) -> None:
        """Another batch, which is left out if its rows have other shapes."""
        other = Rows(groups)

        def form(rows: Rows) -> list[object]:
            return [(pool.dtype, tensors.shape_of(pool)[1:]) for pool in rows._pools[: rows.part_count]]

        if not other.count or form(other) != form(self):
            return
        for at, pool in enumerate(self._pools):
            if at < self.part_count:
                spares = other.picked(at, [place % other.count for place in range(self.count)])
            else:
                spares = pool[: self.count]
            self._pools[at] = tf.concat([pool, spares], 0)
        self.spare_sets += 1

    def picked(self, column: int, picks: Sequence[int]) -> TfTensor:
        return tf.gather(self._pools[column], tf.constant(picks, tf.int64))

    def holding(self, column: int, values: TfTensor) -> Changes:
        parts = self.columns[column]
        return dict(zip(map(id, parts), tf.split(values, list(map(len, parts))), strict=True))

    def with_picks(self, picks: Sequence[int]) -> Changes:
        changes: Changes = {}
        for column in range(len(self.columns)):
            changes |= self.holding(column, self.picked(column, picks))
        return changes
