"""The result of checking a pipeline."""

from dataclasses import dataclass

from eagerdbg._python.display import Displayed
from eagerdbg.trace.problem import Problem


@dataclass(frozen=True)
class StageSummary:
    name: str
    file: str
    line: int
    spec: str
    #: None for a stage that has no input.
    elements_in: int | None
    elements_out: int
    #: Time in its function or reader, inner datasets included; None for a stage that is all TensorFlow's.
    seconds: float | None


@dataclass(frozen=True)
class CheckReport(Displayed):
    stages: tuple[StageSummary, ...]
    problems: tuple[Problem, ...]
    #: How many elements the pipeline gave.
    elements: int
    #: False if a limit or Ctrl-C ended the walk before the data did.
    complete: bool

    @property
    def ok(self) -> bool:
        return not self.problems
