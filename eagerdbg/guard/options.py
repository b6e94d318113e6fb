"""The settings of a guard, checked before anything is patched."""

import enum
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eagerdbg.errors import UsageError
from eagerdbg.trace import folders
from eagerdbg.trace.dump_dirs import DumpDir

if TYPE_CHECKING:
    from eagerdbg.guard.step.faults import Saving

DEFAULT_EVERY = 100
#: Unless the user says otherwise, a window holds no more batches than this, however large the model is.
MOST_BYTES = 1 << 28


class OnFault(enum.StrEnum):
    RAISE = enum.auto()
    SKIP = enum.auto()


@dataclass(frozen=True)
class Options:
    #: `replay.saving`. That package builds on the guard, and so cannot be imported here.
    saving: "Saving"
    dump_dir: DumpDir
    on_fault: OnFault
    spike: float | None
    #: The state is copied and checked after this many calls of the step, or when their inputs fill `max_bytes`.
    every: int
    max_bytes: int | None
    #: After so many seconds without a step, the guard says what it waits for. None goes by the usual step.
    stall: float | None = None

    @property
    def most_bytes(self) -> int:
        return self.max_bytes or MOST_BYTES

    @property
    def only_looks_for_nans(self) -> bool:
        """Then it does no harm if a fault is noticed some steps late."""
        return self.spike is None and self.on_fault is OnFault.RAISE

    @classmethod
    def of(
        cls,
        saving: "Saving",
        dump_dir: folders.PathLike | DumpDir,
        on_fault: str,
        spike: float | None,
        every: int = DEFAULT_EVERY,
        max_bytes: int | None = None,
    ) -> "Options":
        if every < 1 or (max_bytes is not None and max_bytes < 1):
            raise UsageError(f"every and max_bytes must be positive, not {every} and {max_bytes}")
        if on_fault not in list(OnFault):
            raise UsageError(f"on_fault must be one of {', '.join(OnFault)}, not {on_fault!r}")
        if spike is not None and not (isinstance(spike, int | float) and 1 < spike < math.inf):
            raise UsageError(f"spike must be a factor above 1, such as 10, not {spike!r}")
        return cls(saving, DumpDir.of(dump_dir), OnFault(on_fault), spike, every, max_bytes)
