"""The result of checking a pipeline."""

import enum
from dataclasses import dataclass

from eagerdbg._python.display import Displayed
from eagerdbg.trace.problem import Problem


class Fault(enum.Enum):
    """Its value is a `Problem.kind`."""

    ERROR = "error"
    DROPPED = "dropped"
    NON_FINITE = "non_finite"
    FROZEN_RANDOMNESS = "frozen_randomness"
    SAME_EVERY_EPOCH = "same_every_epoch"
    PARALLEL_RANDOM = "parallel_random"
    DEBUG_ONLY = "debug_only"
    DIFFERS = "differs"
    DECODER_WARNING = "decoder_warning"
    STARVED = "starved"
    ENDLESS_CACHE = "endless_cache"
    FROZEN_SHUFFLE = "frozen_shuffle"
    ZIP_OUT_OF_STEP = "zip_out_of_step"
    SPLIT_LEAK = "split_leak"


@dataclass(frozen=True)
class StageSummary:
    name: str
    file: str
    line: int
    spec: str
    #: None for a stage that has no input.
    elements_in: int | None
    elements_out: int
    #: Time in its compiled function or its reader, over all threads, inner datasets included.
    #: None for a stage that is all TensorFlow's.
    seconds: float | None
    #: Whether its function does, as `py_function` and `numpy_function` do.
    calls_python: bool = False


@dataclass(frozen=True)
class ValueRange:
    """The finite values of one numeric component of a pipeline's elements."""

    #: Such as "element[0]['age']".
    component: str
    dtype: str
    #: None if it had no finite value.
    min: float | None
    max: float | None


@dataclass(frozen=True)
class CheckReport(Displayed):
    stages: tuple[StageSummary, ...]
    problems: tuple[Problem, ...]
    #: How many elements the pipeline gave.
    elements: int
    #: False if a limit or Ctrl-C ended the walk before the data did.
    complete: bool
    ranges: tuple[ValueRange, ...] = ()
    #: Whether `repeat` makes the pipeline endless, and the walk was one pass over its data.
    one_pass: bool = False
    #: Whether the check ended before it had done what was asked: at a limit that nobody gave it, or on Ctrl-C.
    stopped_early: bool = False

    @property
    def ok(self) -> bool:
        """Whether it has looked at all that it was asked to, and found nothing wrong."""
        return not self.problems and not self.stopped_early
