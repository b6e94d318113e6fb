"""Cuts a history down to size. The latest steps, the extremes of each stretch and the changes of settings stay."""

import collections
from collections.abc import Iterator

import numpy as np

from eagerdbg.trace import history
from eagerdbg.trace.history import Block, History, Mark
from eagerdbg.trace.records import Array

#: What a number takes in the file, about.
_NUMBER_BYTES = 10
_MARKS_OF_A_KIND = 2000
_ROWS_IN_A_LINE = 2000


def _extremes(values: Array, stretch: Array, with_lowest: bool) -> Array:
    """The rows of the highest value in each stretch. One that is not finite counts as that."""
    order = np.lexsort((np.where(np.isfinite(values), values, np.inf), stretch))
    last = np.flatnonzero(np.diff(stretch[order], append=-1))
    return order[np.concatenate([last, last[:-1] + 1, [0]]) if with_lowest else last]


def _largest_changes(values: Array, count: int) -> Array:
    """The rows before and after each."""
    sizes = np.abs(np.diff(values)) / np.maximum(np.abs(values[1:]) + np.abs(values[:-1]), 1e-300)
    changed = np.flatnonzero(sizes)
    changed = changed[np.argsort(-sizes[changed], kind="stable")[:count]]
    return np.concatenate([changed, changed + 1])


@np.errstate(all="ignore")
def _thinned(table: Block, rows: int) -> Block:
    if len(table) <= rows:
        return table
    steps = table.columns[history.STEP]
    settings = [name for name in table.columns if name.startswith(history.SETTING)]
    spiky = [
        name for name in table.columns if name in (history.LOSS, history.SECONDS) or name.startswith(history.METRIC)
    ]
    stretches = max(rows // 2 // (len(spiky) + 2), 1)
    stretch = ((steps - steps.min()) * stretches // (np.ptp(steps) + 1)).astype(np.int64)
    kept = [np.arange(len(table) - rows // 4, len(table)), np.unique(stretch, return_index=True)[1]]
    kept += [_extremes(table.columns[name], stretch, name == history.LOSS) for name in spiky]
    kept += [_largest_changes(table.columns[name], rows // 8 // len(settings)) for name in settings]
    return table.rows(np.unique(np.concatenate(kept)))


def _fewer(marks: list[Mark]) -> list[Mark]:
    """Of each kind, the first and the last."""
    totals = collections.Counter(mark.kind for mark in marks)
    seen = collections.Counter[str]()
    kept = []
    for mark in marks:
        seen[mark.kind] += 1
        if min(seen[mark.kind], totals[mark.kind] - seen[mark.kind] + 1) <= _MARKS_OF_A_KIND:
            kept.append(mark)
    return kept


def lines(whole: History, size: int) -> Iterator[str]:
    """Those of a file of about `size` bytes. A small table leaves the rest of its share to the larger ones."""
    yield history.line_of(None)
    yield from map(history.line_of, _fewer(whole.marks))
    tables = sorted(whole.tables(), key=lambda table: len(table) * len(table.columns))
    numbers = size // _NUMBER_BYTES
    for at, table in enumerate(tables):
        kept = _thinned(table, max(numbers // (len(tables) - at) // len(table.columns), 4))
        numbers -= len(kept) * len(kept.columns)
        for start in range(0, len(kept), _ROWS_IN_A_LINE):
            yield history.line_of(kept.rows(slice(start, start + _ROWS_IN_A_LINE)))
