"""A faulty step as a file, and what the `replay` command does with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eagerdbg.guard.step.inputs import ReplicaBatch
    from eagerdbg.guard.step.replayable import ReplayableStep
    from eagerdbg.training.variables import Health


def save_step(folder: Path, step: "ReplayableStep", shares: Sequence["ReplicaBatch"], health: "Health") -> None:
    """Write `step.zip`. A guard is given this before the program has imported TensorFlow, which the writer needs."""
    from eagerdbg.replay import writer

    writer.save(folder, step, shares, health)
