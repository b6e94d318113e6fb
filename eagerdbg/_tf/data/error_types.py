"""Lets an exception from a pipeline be caught by the type that TensorFlow would have given it."""

import functools
import sys

import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._tf import messages

#: What a py_function's kernel makes of an exception. Any other becomes an UnknownError.
_CONVERTED = (
    (ValueError | TypeError, tf.errors.InvalidArgumentError),
    (MemoryError, tf.errors.ResourceExhaustedError),
    (NotImplementedError, tf.errors.UnimplementedError),
)


def _tensorflows_type(error: Exception) -> type:
    return next((theirs for own, theirs in _CONVERTED if isinstance(error, own)), tf.errors.UnknownError)


@functools.lru_cache(maxsize=256)
def _both(own: type, theirs: type, named_after: type) -> type[Exception]:
    return type(named_after.__name__, (own, theirs), {"__module__": named_after.__module__, "__str__": own.__str__})


def also_tensorflows(error: Exception, renamed: bool = False) -> Exception:
    """A copy that is also an instance of TensorFlow's type, and with `renamed`, goes by that name."""
    own: type = type(error)
    theirs = _tensorflows_type(error)
    try:
        both = _both(own, theirs, theirs if renamed else own)
        copy = both.__new__(both, *error.args)
    except TypeError:  # The class forbids subclasses, or is made from other arguments than it keeps.
        return error
    # Past `__setattr__`, which a frozen dataclass forbids.
    vars(copy).update(vars(theirs(None, None, f"{type(error).__name__}: {error}")), **vars(error))
    for name in ("args", "__cause__", "__context__", "__suppress_context__"):
        object.__setattr__(copy, name, getattr(error, name))
    if isinstance(error, OSError):
        for name in ("errno", "strerror", "filename"):
            if getattr(error, name) is not None:
                object.__setattr__(copy, name, getattr(error, name))
    return copy.with_traceback(error.__traceback__)


def only_tensorflows(error: BaseException) -> BaseException:
    """The error that TensorFlow raises in place of this one, with the same frames and notes."""
    if not isinstance(error, Exception) or isinstance(error, tf.errors.OpError) or messages.hides_message(error):
        return error
    theirs: Exception = _tensorflows_type(error)(None, None, f"{type(error).__name__}: {error}")
    for name, value in vars(error).items():
        vars(theirs).setdefault(name, value)
    return theirs.with_traceback(error.__traceback__)


def as_expected(error: BaseException) -> BaseException:
    """The exception itself, unless code that is waiting for the element names TensorFlow's type for it."""
    if not isinstance(error, Exception) or isinstance(error, tf.errors.OpError) or messages.hides_message(error):
        return error
    names = {"OpError", _tensorflows_type(error).__name__}
    for frame in frames.stack_from(sys._getframe()):
        code = frame.f_code
        if not names.isdisjoint(code.co_names) and frames.owner_of(code.co_filename) is frames.Owner.USER:
            return also_tensorflows(error)
    return error
