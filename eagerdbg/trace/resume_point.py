"""Where a guarded run can be taken up again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from eagerdbg.errors import TraceError, UsageError
from eagerdbg.trace import protos, schema

FILE = "resume.json"


class CannotResume(UsageError):
    """The script does not fit the state that was saved."""


@dataclass(frozen=True)
class ResumePoint:
    #: The name of the .npz file that has the variables.
    state: str
    #: How many calls of a step came before that state, and the number of the next step.
    calls: int
    step: int
    #: The number of the run's first step.
    first_step: int
    #: The sets of weights that the state lacks, by the order in which the program first trained them.
    other_models: Sequence[int]
    has_diverged: bool
    #: False if a step had begun when its input failed.
    is_exact: bool = True


def read(folder: Path) -> ResumePoint:
    try:
        point: ResumePoint = schema.reader(ResumePoint)(json.loads((folder / FILE).read_bytes()))
    except FileNotFoundError:
        raise TraceError(f"{folder} has no state to resume from: the guard saves one only at a fault") from None
    except (OSError, *protos.MALFORMED) as error:
        raise TraceError(f"cannot read {folder / FILE}: {error}") from error
    if point.state != Path(point.state).name or not (folder / point.state).is_file():
        raise TraceError(f"{folder} has lost its {point.state}")
    return point
