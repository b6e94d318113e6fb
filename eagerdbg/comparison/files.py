"""Opens a model that is in a file, without running code that came with it."""

from pathlib import Path

import tensorflow as tf

from eagerdbg._tf.ops import harms
from eagerdbg.comparison import lite, recorded
from eagerdbg.comparison.side import Side
from eagerdbg.errors import UsageError

_SAVED_MODEL = "saved_model.pb"
_WAY_OUT = "If you trust it, load it in a function of your own, and give that as FILE.py:FUNCTION"


def _keras(path: Path) -> Side:
    import keras

    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (TypeError, ValueError) as error:
        reason = str(error).rpartition("Exception encountered: ")[2].partition(". ")[0][:300]
        raise UsageError(f"Keras does not load it in safe mode: {reason}. {_WAY_OUT}") from error
    return recorded.of_callable(model)


def _saved_model(folder: Path) -> Side:
    for op_type in harms.harms_in_saved_model(str(folder)):
        raise UsageError(f"it has the op {op_type}, which is not known to be harmless. {_WAY_OUT}")
    return recorded.of_callable(tf.saved_model.load(str(folder)))


def open_model(path: Path) -> Side:
    if not path.exists():
        raise UsageError("there is no such file")
    folder = path.parent if path.name == _SAVED_MODEL else path
    if (folder / _SAVED_MODEL).is_file():
        return _saved_model(folder)
    if path.suffix.lower() == ".tflite":
        return lite.Lite(path)
    if path.suffix == ".keras":
        return _keras(path)
    raise UsageError("it is not a .keras file, a SavedModel's folder, a .tflite file or FILE.py:FUNCTION")
