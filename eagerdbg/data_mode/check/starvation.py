"""Names a stage that passes nothing from an endless input."""

import time
from dataclasses import dataclass, field

from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace.check_report import Fault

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
    def __init__(self, check: Instruments) -> None:
        self._check = check
        stages = [stage for stage in check.watched if stage.may_starve]
        # An inner flat_map does not count what it gives.
        self._stages = [stage for stage in stages if stage in check.counts or not stage.is_inner]
        self._progress = {
            stage: _Progress()
            for stage in self._stages
            if stage.inputs[0].may_be_endless and not check.uses[stage].once
        }

    def _counts(self, stage: Stage) -> tuple[int, int]:
        return self._check.watched[stage].ledger.calls.count(), self._check.count(stage)

    def _is_starved(self, stage: Stage, progress: _Progress) -> bool:
        taken, given = self._counts(stage)
        repeats = [before for before in stage.inputs[0].upstream() if before.repeats_for_ever]
        if progress.pass_size is None and repeats and self._check.repeating.issuperset(repeats):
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
        return lost >= (_AT_FIRST if stage.inputs[0].is_endless else _AT_FIRST_IF_UNSURE)

    def has_struck(self) -> bool:
        """To be asked now and then while the pipeline runs."""
        for stage, progress in self._progress.items():
            if self._is_starved(stage, progress):
                lost = self._counts(stage)[0] - progress.taken
                message = f"has passed none of the last {lost:,} elements of an input with no end in sight, {_HANGS}."
                self._check.problems.issue(Fault.STARVED, stage.label, message, "likely")
                return True
        return False

    def at_the_end(self, is_empty: bool) -> None:
        """After a whole pass. `is_empty` says that the pipeline gave nothing."""
        for stage in self._stages:
            (taken, given), watched = self._counts(stage), self._check.watched[stage]
            is_endless = self._check.uses[stage].once
            # An element that fails is named already. Only under ignore_errors does it starve what follows.
            is_quiet = not watched.failures or (watched.fault is Fault.DROPPED and is_endless)
            if not stage.is_inner and taken and not given and is_quiet and (is_endless or is_empty):
                what = f"in a pass over its endless input, {_HANGS}" if is_endless else "of its input"
                is_sure = watched.function is not None and watched.function.is_pure
                message = f"passes none of the {taken:,} elements {what}."
                self._check.problems.issue(Fault.STARVED, watched.label, message, "certain" if is_sure else "likely")
