"""Records a Keras `fit`."""

from pathlib import Path
from typing import Any

import keras

from eagerdbg._python.patches import Patches
from eagerdbg.live import debugger
from eagerdbg.op_callbacks import steps
from eagerdbg.op_callbacks.recording import Recording
from eagerdbg.trace import folders, settings
from eagerdbg.trace.watch import Watch


class Recorder(keras.callbacks.Callback):
    """Records each `fit` as one run, with one step per batch. Takes the arguments of `eagerdbg.record`."""

    def __init__(self, dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR, mode: str = "health", **options: Any):
        super().__init__()
        filters = {name: options.pop(name, None) for name in ("op_type", "name", "dtype")}
        self._recording = Recording(
            dump_dir, settings.Settings(Watch(mode, **filters), **options), along=debugger.hooks
        )
        self._patches = Patches()

    @property
    def path(self) -> Path:
        """The folder of the latest run."""
        return self._recording.path

    def _stop_on_error(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Keras calls no `on_train_end` after an exception."""
        __tracebackhide__ = True
        try:
            return original(*args, **kwargs)
        except StopIteration:  # The end of an epoch.
            raise
        except BaseException as error:
            self._stop(error)
            raise

    def _stop(self, error: BaseException | None = None) -> None:
        self._patches.undo()
        self._recording.stop(error)

    def on_train_begin(self, logs: Any = None) -> None:
        self._stop()
        self._recording.start()
        steps.enter_fit(self._patches)
        self._patches.wrap(self.model, "train_function", self._stop_on_error)
        self._patches.wrap(type(self.model), "evaluate", self._stop_on_error)
        for hook in ("on_epoch_begin", "on_epoch_end", "on_train_batch_begin", "on_train_batch_end"):
            self._patches.wrap(keras.callbacks.CallbackList, hook, self._stop_on_error)

    def on_train_end(self, logs: Any = None) -> None:
        self._stop()
