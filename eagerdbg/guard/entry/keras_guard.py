"""Guards one Keras `fit`."""

from typing import Any

import keras

from eagerdbg.guard.entry.watch import Watch
from eagerdbg.guard.options import Options
from eagerdbg.training import backends
from eagerdbg.training.keras_fit import RunningFit

__tracebackhide__ = True


class GuardCallback(keras.callbacks.Callback):
    """What is behind `eagerdbg.keras.Guard`."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self._watch: Watch | None = None
        self._fit = RunningFit(self._forget)

    def _forget(self, error: BaseException | None) -> None:
        if self._watch is not None:
            self._watch.session.end(error)
        self._watch = None

    def on_train_begin(self, logs: Any = None) -> None:
        if backends.say_if_foreign():
            return
        watch = Watch(self._options)
        self._fit.begin(self.model)
        self._watch = watch
        watch.start(self._fit.patches)

    def on_train_end(self, logs: Any = None) -> None:
        watch = self._watch
        self._fit.end()
        if watch is not None:
            watch.say_how_many()

    # tf_keras asks each callback this.
    def _implements_train_batch_hooks(self) -> bool:
        return False

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks
    _supports_tf_logs = True
