"""Decides how the check runs each stage, from what comes after it."""

import dataclasses
import math
from dataclasses import dataclass

from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace.check_report import Fault

#: A stage of which no more elements than this are wanted does not read ahead, so that it sees no others.
_FEW = 2000


@dataclass(frozen=True)
class Use:
    """How the stages after a stage will read it during a check."""

    #: It is endless, and is to make just one pass.
    once: bool = False
    #: About how many of its elements will be taken.
    wanted: float = math.inf
    #: An `ignore_errors` drops its errors.
    ignored: bool = False
    #: A later stage counts its elements, so an error has to keep its place.
    counted: bool = False
    #: A later stage goes through it several times.
    repeated: bool = False

    @property
    def reads_ahead(self) -> bool:
        return self.wanted > _FEW

    @property
    def is_read_to_the_end(self) -> bool:
        return self.wanted == math.inf and not self.counted

    @property
    def fault(self) -> Fault:
        return Fault.DROPPED if self.ignored else Fault.ERROR

    def __or__(self, other: "Use") -> "Use":
        return Use(
            self.once and other.once,
            max(self.wanted, other.wanted),
            self.ignored and other.ignored,
            self.counted or other.counted,
            self.repeated or other.repeated,
        )


def plan(last: Stage, limit: int | None, once: bool) -> dict[Stage, Use] | None:
    """None if `once` is asked for, and two stages share an input that only one of them may cut short."""
    uses = {last: Use(once, limit or math.inf)}
    for stage in reversed(last.upstream()):
        asked = stage.use_of_feeders(uses[stage])
        for feeder in stage.feeders:
            makes_one_pass = uses[stage].once and feeder in stage.endless_feeders and feeder.has_passes
            use = dataclasses.replace(asked, once=makes_one_pass)
            if feeder.has_passes and uses.get(feeder, use).once != use.once:
                return None
            uses[feeder] = uses.get(feeder, use) | use
    return uses
