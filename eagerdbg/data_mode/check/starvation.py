"""Names a stage that passes nothing from an endless input."""

import time
from dataclasses import dataclass, field

from eagerdbg._tf.data.builders import Kind
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.shape import OPENING, Node
from eagerdbg.data_mode.eager.findings import Fault

#: Where the input has no passes, how many elements in a row may be lost: at the start, and later on.
_AT_FIRST, _AT_FIRST_IF_UNSURE, _LATER = 20_000, 100_000, 1_000_000
#: Where it has, two whole passes have to be lost, and at least this many.
_FEWEST = 1000
_SECONDS = 2.0
_HANGS = "so the pipeline waits for ever"


@dataclass
class _Progress:
    """A stage's counts when it last gave an element."""

    taken: int = 0
    given: int = 0
    moment: float = field(default_factory=time.monotonic)
    #: How many elements it had taken when its input began to repeat.
    pass_size: int | None = None


class Starvation:
    def __init__(self, kit: Instruments) -> None:
        self._kit = kit
        nodes = [node for node in kit.watched if node.kind in (Kind.filter, Kind.map, *OPENING)]
        # An inner flat_map does not count what it gives.
        self._nodes = [node for node in nodes if node in kit.counts or not node.is_inner]
        self._progress = {
            node: _Progress() for node in self._nodes if node.inputs[0].may_be_endless and not kit.uses[node].once
        }

    def _counts(self, node: Node) -> tuple[int, int]:
        return self._kit.watched[node].ledger.calls.count(), self._kit.count(node)

    def _is_starved(self, node: Node, progress: _Progress) -> bool:
        taken, given = self._counts(node)
        repeats = [each for each in node.inputs[0].upstream if each.repeats_for_ever]
        if progress.pass_size is None and repeats and self._kit.repeating.issuperset(repeats):
            progress.pass_size = taken
        if given > progress.given:
            progress.taken, progress.given, progress.moment = taken, given, time.monotonic()
        lost = taken - progress.taken
        if time.monotonic() < progress.moment + _SECONDS:
            return False
        if repeats:
            return progress.pass_size is not None and lost >= max(_FEWEST, 2 * progress.pass_size)
        if given:
            return lost >= _LATER
        return lost >= (_AT_FIRST if node.inputs[0].is_endless else _AT_FIRST_IF_UNSURE)

    def has_struck(self) -> bool:
        """To be asked now and then while the pipeline runs."""
        for node, progress in self._progress.items():
            if self._is_starved(node, progress):
                lost = self._counts(node)[0] - progress.taken
                message = f"has passed none of the last {lost:,} elements of an input with no end in sight, {_HANGS}."
                self._kit.problems.issue(Fault.STARVED, self._kit.stage(node), message, "likely")
                return True
        return False

    def at_the_end(self, is_empty: bool) -> None:
        """After a whole pass. `is_empty` says that the pipeline gave nothing."""
        for node in self._nodes:
            (taken, given), watched = self._counts(node), self._kit.watched[node]
            is_endless = self._kit.uses[node].once
            # An element that fails is named already. Only under ignore_errors does it starve what follows.
            is_quiet = not watched.failures or (watched.fault is Fault.DROPPED and is_endless)
            if not node.is_inner and taken and not given and is_quiet and (is_endless or is_empty):
                what = f"in a pass over its endless input, {_HANGS}" if is_endless else "of its input"
                is_sure = watched.function is not None and watched.function.is_pure
                message = f"passes none of the {taken:,} elements {what}."
                self._kit.problems.issue(Fault.STARVED, watched.stage, message, "certain" if is_sure else "likely")
