"""Sorts the errors that come out of a checked pipeline into those that have been named already, and news."""

import collections
from collections.abc import Callable, Iterator

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg.data_mode.check.feeds import Stuck
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.eager.python_streams import Item
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.trace.check_report import Fault

_MAX_MESSAGE = 300


class StrayErrors:
    """An error names neither its element nor, for sure, its function. So it is known by what it says."""

    def __init__(self, calls: Callable[[], int]) -> None:
        """`calls` counts those of all functions with a ledger, which shows whether the pipeline is getting on."""
        self._calls = calls
        self.is_stuck = False
        self._named: set[str] = set()
        self._seen: collections.Counter[tuple[Fault, StageLabel, str, str]] = collections.Counter()
        self._first_at: dict[tuple[Fault, StageLabel, str, str], int] = {}

    def named(self, error: Exception) -> None:
        self._named.add(messages.gist(error))

    def elements(self, items: Iterator[Item], fault: Fault, label: StageLabel) -> Iterator[Tensors]:
        """The items that are no errors, up to an error that never goes away."""
        stuck = Stuck()
        for position, item in enumerate(items):
            if not isinstance(item, Exception):
                stuck.after(item)
                yield item
            elif messages.number_marked(item) is not None:
                continue  # From a feed, which has named it.
            elif stuck.after(item, self._calls()):
                self.is_stuck = True
                return
            elif not stuck.repeats:
                key = fault, label, type(item).__name__, messages.gist(item)
                self._seen[key] += 1
                self._first_at.setdefault(key, position)

    def settle(self, problems: Problems) -> None:
        """To be called when the suspects have been tried."""
        for key, count in list(self._seen.items()):
            fault, label, name, text = key
            if text not in self._named:
                times = f" ({count:,} times)" if count > 1 else ""
                problems.element(fault, label, f"{name}: {text[:_MAX_MESSAGE]}{times}", self._first_at[key], ())
