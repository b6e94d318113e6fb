"""Recording by the arguments of TensorFlow's `enable_dump_debug_info`."""

import os
from typing import TYPE_CHECKING, Any

from eagerdbg._python import notices
from eagerdbg.errors import UsageError
from eagerdbg.trace import dtypes, folders
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.settings import Settings

if TYPE_CHECKING:
    from eagerdbg.op_callbacks.recording.run import Recording

_MODES = {
    "NO_TENSOR": "ops",
    "SHAPE": "ops",
    "CURT_HEALTH": "health",
    "CONCISE_HEALTH": "health",
    "FULL_HEALTH": "health",
    "FULL_TENSOR": "full",
}
#: At most one, by its folder and settings.
_running: dict[tuple[str, Settings], "Recording"] = {}


def _dtype_pattern(tensor_dtypes: Any) -> str | None:
    import tensorflow as tf

    if tensor_dtypes is None:
        return None
    if callable(tensor_dtypes):
        known = [getattr(tf.dtypes, name, None) for name in dtypes.ALL]
        tensor_dtypes = [dtype for dtype in known if dtype is not None and tensor_dtypes(dtype)]
    if not isinstance(tensor_dtypes, list | tuple):
        raise UsageError(f"tensor_dtypes must be a list, a tuple or a function of a DType, not {tensor_dtypes!r}")
    return f"({'|'.join(tf.as_dtype(dtype).name for dtype in tensor_dtypes)})$"


def enable_dump_debug_info(
    dump_root: folders.PathLike,
    tensor_debug_mode: str = "NO_TENSOR",
    circular_buffer_size: int = 1000,
    op_regex: str | None = None,
    tensor_dtypes: Any = None,
) -> "Recording":
    """Start recording, given the arguments of `tf.debugging.experimental.enable_dump_debug_info`.

    Every op is kept, so `circular_buffer_size` has no effect.
    """
    from eagerdbg.debugger.pdb_hooks import DebuggedRecording

    if tensor_debug_mode not in _MODES:
        raise UsageError(f"tensor_debug_mode must be one of {', '.join(_MODES)}, not {tensor_debug_mode!r}")
    dump_dir = DumpDir.of(dump_root)
    root = dump_dir.remote.url if dump_dir.remote else os.path.abspath(dump_dir.local)
    settings = Settings(OpFilter(_MODES[tensor_debug_mode], op_regex or None, None, _dtype_pattern(tensor_dtypes)))
    if (root, settings) not in _running:
        disable_dump_debug_info()
        recording = _running[root, settings] = DebuggedRecording(root, settings, in_place=True).start()
        # Programs call these on what TensorFlow's function returns. Every record is written at once anyway.
        vars(recording).update(FlushExecutionFiles=lambda: None, FlushNonExecutionFiles=lambda: None)
        if dump_dir.remote is None and str(recording.path) != root:
            notices.notice(f"{root} holds an earlier run, so this one goes to {recording.path}")
    return _running[root, settings]


def disable_dump_debug_info() -> None:
    """Stop the recording that `enable_dump_debug_info` started, if there is one."""
    if _running:
        _, recording = _running.popitem()
        recording.stop()
