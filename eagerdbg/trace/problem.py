"""One fault, as `check` and `diagnose` report it."""

from dataclasses import dataclass
from typing import Literal

from eagerdbg.trace.records import Source

#: "certain" if the evidence proves the fault, and "likely" if a threshold or a guess at the program's aim decides.
Certainty = Literal["certain", "likely"]


@dataclass(frozen=True)
class Problem:
    #: One of the kinds in the manual, such as "error" or "frozen_shuffle".
    kind: str
    #: The pipeline stage at fault; None if the fault is outside a pipeline.
    stage: str | None
    file: str
    line: int
    #: What is wrong, with the evidence.
    message: str
    #: The position of the element among those that the stage was given.
    index: int | None = None
    sources: tuple[Source, ...] = ()
    certainty: Certainty = "certain"
    #: What to do about it.
    fix: str = ""
    #: The training step, if the fault has one.
    step: int | None = None
