"""Recording by the arguments of TensorFlow's `enable_dump_debug_info`."""

import os
from typing import Any

import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg.debugger.pdb_hooks import DebuggedRecording
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks.recording.run import Recording
from eagerdbg.trace import dtypes, folders
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.settings import Settings

_MODES = {
    "NO_TENSOR": "ops",
    "SHAPE": "ops",
    "CURT_HEALTH": "health",
    "CONCISE_HEALTH": "health",
    "FULL_HEALTH": "health",
    "FULL_TENSOR": "full",
}


class _Writer(DebuggedRecording):
    """Programs call these on what TensorFlow's function returns. Every record is written at once anyway."""

    def FlushExecutionFiles(self) -> None:
        """Nothing is ever waiting."""

    FlushNonExecutionFiles = FlushExecutionFiles


_current: tuple[str, Settings, Recording] | None = None


def _dtype_pattern(tensor_dtypes: Any) -> str | None:
    if tensor_dtypes is None:
        return None
    if callable(tensor_dtypes):
        known = [getattr(tf.dtypes, name, None) for name in dtypes.ALL]
        tensor_dtypes = [dtype for dtype in known if dtype is not None and tensor_dtypes(dtype)]
    if not isinstance(tensor_dtypes, list | tuple):
        raise UsageError(f"tensor_dtypes must be a list, a tuple or a function of a DType, not {tensor_dtypes!r}")
    return f"({'|'.join(tf.as_dtype(dtype).name for dtype in tensor_dtypes)})$"


def enable(dump_root: folders.PathLike, tensor_debug_mode: str, op_regex: str | None, tensor_dtypes: Any) -> Recording:
    global _current
    if tensor_debug_mode not in _MODES:
        raise UsageError(f"tensor_debug_mode must be one of {', '.join(_MODES)}, not {tensor_debug_mode!r}")
    root = os.path.abspath(dump_root)
    settings = Settings(OpFilter(_MODES[tensor_debug_mode], op_regex or None, None, _dtype_pattern(tensor_dtypes)))
    if _current is None or _current[:2] != (root, settings):
        disable()
        recording = _Writer(root, settings, in_place=True).start()
        if str(recording.path) != root:
            notices.notice(f"{root} holds an earlier run, so this one goes to {recording.path}")
        _current = root, settings, recording
    return _current[2]


def disable() -> None:
    global _current
    if _current is not None:
        recording, _current = _current[2], None
        recording.stop()
