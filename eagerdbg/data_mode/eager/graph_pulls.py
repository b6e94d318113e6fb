"""Lets a traced function that runs op by op take elements from a debugged pipeline as Python code does."""

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions import pulls
from eagerdbg.op_callbacks.thread_state import StageCall, this_thread
from eagerdbg.trace import tags

__tracebackhide__ = True


def _pull(pull: pulls.Pull) -> tuple[Tensors, bool]:
    """The graph has only a handle, so which pipeline it is shows when the element leaves it."""
    call = dispatch.Pull()
    with pause.paused():
        tensors = call.run(pull, hand_off=True)
    if call.left is None or call.left_from is None:
        return tensors, False
    this_thread.delivered = call.left
    stream.pulling(call.left_from)
    leaving = StageCall(tags.OUTPUT, "", call.left_from.place, *call.left, pipeline=call.left_from.id)
    stream.show_element(leaving, tensors)
    return tensors, True


def install(patches: Patches) -> None:
    patches.set(pulls.pipelines, "pull", _pull)
