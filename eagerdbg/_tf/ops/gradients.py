"""Lets us stand around a gradient tape's work."""

from collections.abc import Callable
from typing import Any

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop

from eagerdbg._python.patches import Patches

no_tape_is_recording = pywrap_tfe.TFE_Py_TapeSetIsEmpty


def around_gradient_functions(patches: Patches, around: Callable[..., Any]) -> None:
    """Call `around(run, attrs, output_gradients)` for each forward op that a tape differentiates.

    `attrs` is the very object that the op callback was given for that op.
    """

    def gradient_function(op_type: str, attrs: Any, *rest: Any) -> Any:
        __tracebackhide__ = True
        return around(lambda: backprop._gradient_function(op_type, attrs, *rest), attrs, rest[3])

    pywrap_tfe.TFE_Py_RegisterGradientFunction(gradient_function)
    patches.on_undo(lambda: pywrap_tfe.TFE_Py_RegisterGradientFunction(backprop._gradient_function))


def around_backward_passes(patches: Patches, around: Callable[..., Any]) -> None:
    """Call `around(run, targets, sources)` for each `tape.gradient`; `run()` gives one gradient per source."""

    def backward_pass(original: Any, tape: Any, targets: Any, sources: Any, *rest: Any) -> Any:
        __tracebackhide__ = True
        return around(lambda: original(tape, targets, sources, *rest), targets, sources)

    patches.wrap(pywrap_tfe, "TFE_Py_TapeGradient", backward_pass)
