"""What to record of one step."""

import re
from dataclasses import dataclass

from eagerdbg.errors import UsageError

MODES = ("ops", "health", "full")


@dataclass(frozen=True)
class OpFilter:
    """A mode with filters. Each filter is a regular expression that has to match from the start."""

    mode: str = "health"
    op_type: str | None = None
    name: str | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise UsageError(f"mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        for option in ("op_type", "name", "dtype"):
            pattern = getattr(self, option)
            try:
                re.compile("" if pattern is None else pattern)
            except (re.error, TypeError) as error:
                raise UsageError(f"{option}={pattern!r} is not a regular expression: {error}") from None


def passes(pattern: str | re.Pattern[str] | None, text: str | None) -> bool:
    return pattern is None or re.match(pattern, text or "") is not None
