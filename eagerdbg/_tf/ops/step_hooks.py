"""Tells a listener what eager code does to the variables that a compiled step also works on."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.checkpoint import checkpoint
from tensorflow.python.eager import backprop
from tensorflow.python.ops import gen_array_ops, gen_resource_variable_ops, gen_stateful_random_ops, gen_training_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import Handle

__tracebackhide__ = True

_MODULES = gen_array_ops, gen_resource_variable_ops, gen_stateful_random_ops, gen_training_ops


def before_eager_writes(
    patches: Patches, writes: Callable[[str], bool], tell: Callable[[Sequence[Handle]], None]
) -> None:
    """`writes` says of an op type whether it writes to a variable.

    Only the modules that have such ops are touched, so most other ops cost what they did.
    """

    def execute(context: Any, op_type: str, *arguments: Any) -> Any:
        if writes(op_type):
            tell(
                [
                    argument
                    for argument in arguments
                    if isinstance(argument, tensors.EagerTensor) and argument.dtype == tf.resource
                ]
            )
        return pywrap_tfe.TFE_Py_FastPathExecute(context, op_type, *arguments)

    stand_in = SimpleNamespace(TFE_Py_FastPathExecute=execute)
    for module in _MODULES:
        patches.set(module, "pywrap_tfe", stand_in)


def before_tapes(patches: Patches, tell: Callable[[], None]) -> None:
    """Before each eager `with tf.GradientTape()`."""

    def enter(original: Callable[..., Any], tape: Any) -> Any:
        if tf.executing_eagerly():
            tell()
        return original(tape)

    patches.wrap(backprop.GradientTape, "__enter__", enter)


def around_checkpoints(patches: Patches, around: Callable[..., Any]) -> None:
    """Route each saving of a TensorFlow checkpoint to `around(save, saver, prefix, ...)`."""
    patches.wrap(checkpoint.TrackableSaver, "save", around)
