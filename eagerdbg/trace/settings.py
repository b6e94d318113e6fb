"""The settings of a recording, checked before anything is patched or written."""

import dataclasses
import enum
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from eagerdbg.errors import UsageError
from eagerdbg.trace.op_filter import OpFilter

DEFAULT_MAX_BYTES = 4 << 30
WatchFn = Callable[[int], Mapping[str, Any] | str | bool | None]


class Functions(enum.StrEnum):
    """How a tf.function is run while it is recorded."""

    #: The graph that TensorFlow traced, op by op.
    TRACED = enum.auto()
    #: Its Python body, eagerly.
    OP_BY_OP = enum.auto()
    OPAQUE = enum.auto()


@dataclass(frozen=True)
class Settings:
    op_filter: OpFilter = dataclasses.field(default_factory=OpFilter)
    #: The steps to record, or N for every Nth.
    steps: Container[int] | int | None = None
    watch_fn: WatchFn | None = None
    functions: str = "traced"
    max_bytes: int | None = DEFAULT_MAX_BYTES

    def __post_init__(self) -> None:
        steps = self.steps
        every = isinstance(steps, int) and steps > 0
        if not (steps is None or every or (isinstance(steps, Container) and not isinstance(steps, str))):
            raise UsageError(f"steps must be a range, or a positive number N for every Nth step, not {steps!r}")
        if isinstance(steps, range) and not steps:
            raise UsageError(f"steps={steps!r} holds no step, so nothing would be recorded")
        if self.watch_fn is not None and not callable(self.watch_fn):
            raise UsageError(f"watch_fn must be a function of the step number, not {self.watch_fn!r}")
        if self.functions not in list(Functions):
            raise UsageError(f"functions must be one of {', '.join(Functions)}, not {self.functions!r}")
        if self.max_bytes is not None and not (isinstance(self.max_bytes, int | float) and self.max_bytes > 0):
            raise UsageError(f"max_bytes must be a positive number or None, not {self.max_bytes!r}")

    @classmethod
    def of(cls, mode: str, **options: Any) -> "Settings":
        """From the arguments of `eagerdbg.record`."""
        filters = {name: options.pop(name, None) for name in ("op_type", "name", "dtype")}
        return cls(OpFilter(mode, **filters), **options)

    def filter_at(self, step: int) -> OpFilter | None:
        """What to record of a step; None for nothing."""
        steps = self.steps
        if steps is not None and (step % steps if isinstance(steps, int) else step not in steps):
            return None
        chosen = True if self.watch_fn is None else self.watch_fn(step)
        if chosen is None or isinstance(chosen, bool):
            return self.op_filter if chosen else None
        changes = {"mode": chosen} if isinstance(chosen, str) else chosen
        known = [field.name for field in dataclasses.fields(OpFilter)]
        if not isinstance(changes, Mapping) or not set(changes) <= set(known):
            raise UsageError(
                f"watch_fn({step}) returned {chosen!r}; it must return None to skip the step, True, a mode, "
                f"or a dict with keys among {', '.join(known)}"
            )
        return dataclasses.replace(self.op_filter, **changes)

    def describe(self) -> dict[str, Any]:
        return {
            **{key: getattr(value, "pattern", value) for key, value in vars(self.op_filter).items()},
            "steps": self.steps if isinstance(self.steps, int | None) else repr(self.steps)[:200],
            "watch_fn": self.watch_fn and getattr(self.watch_fn, "__name__", "watch_fn"),
            "functions": self.functions,
            "max_bytes": self.max_bytes,
        }
