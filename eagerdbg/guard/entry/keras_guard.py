"""Guards one Keras `fit`."""

from typing import Any

import keras

from eagerdbg.guard import options
from eagerdbg.guard.entry.watch import Watch
from eagerdbg.trace import folders
from eagerdbg.training import backends
from eagerdbg.training.keras_fit import RunningFit

__tracebackhide__ = True


class Guard(keras.callbacks.Callback):
    """Raises NonFiniteError, with the cause, when the loss or a weight goes non-finite. Training stays compiled.

    It holds one copy of the step's variables, and the batches since that copy: at most `every` of them, and about
    `max_bytes`. `on_fault="skip"` drops a faulty batch and trains on. With `spike`, a loss above that many times its
    recent level is a fault too.
    """

    def __init__(
        self,
        dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR,
        every: int = options.DEFAULT_EVERY,
        max_bytes: int = options.DEFAULT_MAX_BYTES,
        on_fault: str = "raise",
        spike: float | None = None,
    ):
        super().__init__()
        self._options = options.Options.of(dump_dir, on_fault, spike, every, max_bytes)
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
