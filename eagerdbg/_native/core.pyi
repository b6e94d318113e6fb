from collections.abc import Callable
from pathlib import Path
from types import FrameType

def choose_instructions(best: bool, /) -> str:
    """Use the best instructions that this CPU has, or those that every CPU of its kind has. Gives their name."""

def stack_digest(ours: str, innermost: FrameType, /) -> int:
    """One number for the code and the instruction of each frame, from the first that is not in the folder `ours`."""

def can_measure(dtype: int, /) -> bool:
    """By TensorFlow's number for the dtype."""

def measure(values: object, dtype: int, /) -> tuple[bytes, float] | None:
    """The block of a contiguous buffer, for slot 0, and its order. None for a dtype that it cannot measure."""

def bind_tensorflow(eager_tensor: type, addresses: bytes, /) -> None:
    """Until this is called, the functions below decline every op."""

def site_digest(repeater: object, op: object, /) -> int | None:
    """The key under which `repeat` looks for the plan of this ExecutedOp. None if it would decline it anyway."""

def repeat(repeater: object, op: object, /) -> bool:
    """Record an ExecutedOp by the plan of its site. False, having changed nothing, if it takes more than that."""

def op_callback(
    shortcut: object, hook: object, callback: Callable[..., object], /, *op: object, **graph: object
) -> object:
    """Record an eager op as `repeat` does, straight from TensorFlow's arguments, or else pass them to `callback`."""

def link_gradients(shortcut: object, forward: object, gradients: object, /) -> bool:
    """Note the gradients of a forward op's outputs for the one recorder. False if the stream has to."""

def differentiate(shortcut: object, in_python: Callable[..., object], /, *arguments: object) -> object:
    """Link gradients and run their forward op's gradient function, or else pass the arguments to `in_python`."""

def run_fast(path: object, /, *arguments: object) -> object:
    """Takes a FastPath, and then what TFE_Py_FastPathExecute does."""

def walk(walk: object, position: int, /) -> int:
    """Run and record the nodes of a Walk from this position on. Gives that of the first one that it declines."""

class Queue:
    """As `writer.Queue`. It takes a descriptor that appends, and does not own it. The ring is made at `path`."""

    def __init__(self, file: int, path: Path, capacity: int, /) -> None: ...
    def append(self, record: bytes, /) -> bool: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...
