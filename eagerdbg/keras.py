"""Keras callbacks."""

from pathlib import Path
from typing import Any

import keras

from eagerdbg.debugger import pdb_hooks
from eagerdbg.debugger.keras_prompt import Prompt
from eagerdbg.guard.entry.keras_guard import GuardCallback
from eagerdbg.guard.options import DEFAULT_EVERY, Options
from eagerdbg.replay import saving
from eagerdbg.trace import folders, settings
from eagerdbg.training import keras_fit, steps

__all__ = ["Guard", "Prompt", "Recorder"]


class Guard(GuardCallback):
    """Raises NonFiniteError, with the cause, when the loss or a weight goes non-finite. Training stays compiled.

    It holds one copy of the step's variables, and the batches since that copy: at most `every` of them, and about
    `max_bytes`. `on_fault="skip"` drops a faulty batch and trains on. With `spike`, a loss above that many times its
    recent level is a fault too.
    """

    def __init__(
        self,
        dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR,
        every: int = DEFAULT_EVERY,
        max_bytes: int | None = None,
        on_fault: str = "raise",
        spike: float | None = None,
    ):
        super().__init__(Options.of(saving, dump_dir, on_fault, spike, every, max_bytes))


class Recorder(keras.callbacks.Callback):
    """Records each `fit` as one run, with one step per batch. Takes the arguments of `eagerdbg.record`."""

    def __init__(self, dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR, mode: str = "health", **options: Any):
        super().__init__()
        self._recording = pdb_hooks.DebuggedRecording(dump_dir, settings.Settings.of(mode, **options))
        self._fit = keras_fit.RunningFit(self._recording.stop)

    @property
    def path(self) -> Path:
        """The folder of the latest run."""
        return self._recording.path

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit.begin(self.model)
        self._recording.start()
        steps.enter_fit(self._fit.patches)

    def on_train_end(self, logs: Any = None) -> None:
        self._fit.end()
