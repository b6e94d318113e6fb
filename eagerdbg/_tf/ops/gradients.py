"""Lets us stand around a gradient tape's work."""

from collections.abc import Callable
from typing import Any

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop
from tensorflow.python.eager.polymorphic_function import concrete_function

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.types import Attrs

no_tape_is_recording = pywrap_tfe.TFE_Py_TapeSetIsEmpty


def _look_up_on_each_call(patches: Patches) -> None:
    """The tape holds the function itself, and would not see it being wrapped."""

    def gradient_function(*arguments: Any) -> Any:
        __tracebackhide__ = True
        return backprop._gradient_function(*arguments)

    original = backprop._gradient_function
    pywrap_tfe.TFE_Py_RegisterGradientFunction(gradient_function)
    patches.on_undo(lambda: pywrap_tfe.TFE_Py_RegisterGradientFunction(original))


_wrappable = SharedPatches(_look_up_on_each_call)


def around_gradient_functions(
    patches: Patches, around: Callable[..., Any], speed_up: Callable[[Any], Any] = lambda function: function
) -> None:
    """Call `around(run, attrs, output_gradients)` for each forward op that a tape differentiates.

    `attrs` is the very object that the op callback was given for that op. `speed_up` may put another function in the
    place of ours; `_native/gradients.c` has the positions of its arguments.
    """

    def gradient_function(original: Callable[..., Any], op_type: str, attrs: Attrs, *rest: Any) -> Any:
        __tracebackhide__ = True
        return around(lambda: original(op_type, attrs, *rest), attrs, rest[3])

    _wrappable.hold(patches)
    patches.wrap(backprop, "_gradient_function", speed_up(gradient_function))


def around_backward_passes(patches: Patches, around: Callable[..., Any]) -> None:
    """Call `around(run, targets, sources)` for each `tape.gradient`; `run()` gives one gradient per source."""

    def backward_pass(original: Any, tape: Any, targets: Any, sources: Any, *rest: Any) -> Any:
        __tracebackhide__ = True
        return around(lambda: original(tape, targets, sources, *rest), targets, sources)

    patches.wrap(pywrap_tfe, "TFE_Py_TapeGradient", backward_pass)


def before_backward_passes(patches: Patches, tell: Callable[..., Any]) -> None:
    """Call `tell(watched, sources)` for each `tape.gradient`; `watched()` gives the variables that the tape saw."""

    def backward_pass(original: Any, tape: Any, targets: Any, sources: Any, *rest: Any) -> Any:
        __tracebackhide__ = True
        tell(lambda: pywrap_tfe.TFE_Py_TapeWatchedVariables(tape), sources)
        return original(tape, targets, sources, *rest)

    patches.wrap(pywrap_tfe, "TFE_Py_TapeGradient", backward_pass)


def wrap_backward_functions(patches: Patches, wrap: Callable[[Any, Callable[..., Any]], Callable[..., Any]]) -> None:
    """A tape differentiates a call of a tf.function by `wrap(outputs_of_the_call, backward_function)`."""

    def made(original: Callable[..., Any], *arguments: Any) -> Any:
        backward_function, recorded_outputs = original(*arguments)
        return wrap(arguments[-1], backward_function), recorded_outputs

    patches.wrap(concrete_function._TapeGradientFunctions, "_wrap_backward_function", made)
    patches.wrap(concrete_function._DelayedRewriteGradientFunctions, "_backward", made)
