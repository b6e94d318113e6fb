"""Tells which rows of a program's arrays are copies of each other, and not just equal by chance."""

import collections
import itertools
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

from eagerdbg.analysis.checks.readings import StageNode
from eagerdbg.trace.records import Source

#: Fewer equal rows than this, or a smaller share, can be duplicates that the data happens to have.
_FEWEST_ROWS = 4
_SHARE_OF_ROWS = 0.05
_SHARE_OF_DISTINCTIVE_ROWS = 0.02
#: Where a row has more copies than this on average, the data is drawn from a few cases.
_COPIES = 3


@dataclass(frozen=True)
class Overlap:
    #: The counts of training rows, of the different ones, and of those that are equal to no other.
    trained: int
    distinct: int
    unique: int
    #: The counts of evaluated rows, and of those that are equal to a training row.
    evaluated: int
    shared: int
    are_distinctive: bool
    are_files: bool = False

    @property
    def is_leak(self) -> bool:
        if self.are_distinctive and self.trained <= _COPIES * self.distinct:
            fewest = 1 if self.are_files else max(_FEWEST_ROWS, _SHARE_OF_DISTINCTIVE_ROWS * self.evaluated)
            return self.shared >= fewest
        # A new row meets its equal about as often as a training row does.
        expected = (1 - self.unique / self.trained) * self.evaluated
        by_chance = expected + max(expected, 3 * math.sqrt(expected)) + _SHARE_OF_ROWS * self.evaluated
        return self.shared >= max(_FEWEST_ROWS, by_chance)


def _label(root: StageNode) -> str:
    """As its sources have it."""
    file, line = root.built.place
    return f"{root.built.name} at {os.path.basename(file)}:{line}"


def _numbered_rows(last: StageNode, root: StageNode, sources: Iterable[Source]) -> dict[int, Source]:
    """By their positions in a root. None of them, if another root of the pipeline goes by the same name."""
    label = _label(root)
    if sum(_label(other) == label for other in last.roots) > 1:
        return {}
    found = {}
    for source in sources:
        if source.label == label and source.index is not None and source.index < len(root.row_numbers):
            found[source.index] = source
    return found


def copies(train: StageNode, trained: set[Source], other: StageNode, evaluated: Iterable[Source]) -> list[Source]:
    """The evaluated sources that are copies of trained ones, if there are too many for chance."""
    for root in other.roots:
        alike = [own for own in train.roots if own.built.spec == root.built.spec and own.rows]
        if root.rows is None or not alike:
            continue
        seen = collections.Counter(own.row_numbers[at] for own in alike for at in _numbered_rows(train, own, trained))
        rows = _numbered_rows(other, root, evaluated)
        shared = [source for at, source in rows.items() if root.row_numbers[at] in seen]
        # The part that a short run has read has fewer copies than the whole.
        whole = collections.Counter(itertools.chain.from_iterable(own.row_numbers for own in alike))
        is_few_cases = whole.total() > _COPIES * len(whole)
        unique = sum(count == 1 for count in seen.values())
        are_distinctive = root.rows.are_distinctive and not is_few_cases
        overlap = Overlap(seen.total(), len(seen), unique, len(rows), len(shared), are_distinctive, root.rows.are_files)
        if shared and not is_few_cases and overlap.is_leak:
            return shared
    return []


def roots_overlap_in_part(train: StageNode, other: StageNode) -> bool | None:
    """Whether each starts from rows or files that the other lacks. None if their rows have no numbers."""
    own, others = ({number for root in side.roots for number in root.row_numbers} for side in (train, other))
    return bool(own - others and others - own) if own and others else None
