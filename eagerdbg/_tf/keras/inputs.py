"""Reads what Keras 3 and tf_keras were given to train on."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from eagerdbg._python import frames
from eagerdbg._tf import names

MODULES = "keras", "tf_keras"
#: The methods of a model that take data. The first one trains.
METHODS = "fit", "evaluate", "predict"


def arguments_of(method: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Those of a call of one of the METHODS, by name. Empty if the call is wrong, which Keras will say itself."""
    try:
        return dict(inspect.signature(method).bind(*args, **kwargs).arguments)
    except TypeError:
        return {}


def arguments_of_running_fit() -> dict[str, Any]:
    """`x` and `y` of the `fit` that this thread is in, as far as it has not held them out for validation."""
    for frame in frames.stack_from(sys._getframe()):
        if frame.f_code.co_name == "fit" and frames.owner_of(frame.f_code.co_filename) is frames.Owner.FRAMEWORK:
            return {name: frame.f_locals.get(name) for name in names.INPUTS_AND_TARGETS}
    return {}
