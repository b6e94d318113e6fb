"""Records a Keras `fit`."""

from pathlib import Path
from typing import Any

from eagerdbg.debugger import pdb_hooks
from eagerdbg.trace import folders, settings
from eagerdbg.training import steps
from eagerdbg.training.keras_fit import DuringFit


class Recorder(DuringFit):
    """Records each `fit` as one run, with one step per batch. Takes the arguments of `eagerdbg.record`."""

    def __init__(self, dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR, mode: str = "health", **options: Any):
        super().__init__()
        self._recording = pdb_hooks.DebuggedRecording(dump_dir, settings.Settings.of(mode, **options))

    @property
    def path(self) -> Path:
        """The folder of the latest run."""
        return self._recording.path

    def _end(self, error: BaseException | None = None) -> None:
        super()._end()
        self._recording.stop(error)

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._recording.start()
        steps.enter_fit(self._patches)
