"""The guard's `Saving`. A guard is given it before the program has imported TensorFlow, which the writers need."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from eagerdbg.trace import folders

if TYPE_CHECKING:
    from eagerdbg.data_mode.compiled.sources import PipelineFailure
    from eagerdbg.guard.step.inputs import ReplicaBatch
    from eagerdbg.guard.step.replayable import ReplayableStep
    from eagerdbg.training.variables import Health


def _read_back(folder: Path) -> str:
    from eagerdbg._tf import messages
    from eagerdbg.replay import rerun

    try:
        return rerun.command_for(folder)
    except messages.OUT_OF_MEMORY:  # A machine with more may well run it.
        return "replay"
    except Exception:
        (folder / folders.STEP_FILE).unlink()
        raise


def save_step(folder: Path, step: "ReplayableStep", shares: Sequence["ReplicaBatch"], health: "Health") -> str:
    from eagerdbg.replay import writer

    writer.save(folder, step, shares, health)
    return _read_back(folder)


def save_element(folder: Path, failure: "PipelineFailure", step: int) -> str:
    from eagerdbg.replay import element

    element.save(folder, failure, step)
    return _read_back(folder)
