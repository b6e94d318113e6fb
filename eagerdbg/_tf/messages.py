"""Tells what a live exception from TensorFlow is about. `error_text.py` knows the words of the messages."""

import re

import tensorflow as tf

from eagerdbg._tf import error_text

#: What a failing op raises. It is the second if the op's message quotes bytes that are not UTF-8.
OP_ERRORS = tf.errors.OpError, UnicodeDecodeError
OUT_OF_MEMORY = tf.errors.ResourceExhaustedError, MemoryError
_MARKER = re.compile(r"\[eagerdbg failure (\d+)\]")


def marked(text: str, number: int) -> str:
    """The message under which an exception from a stage's function travels through TensorFlow's kernels."""
    return f"{text} [eagerdbg failure {number}]"


def number_marked(error: BaseException) -> int | None:
    found = _MARKER.search(error.message) if isinstance(error, tf.errors.OpError) else None
    return int(found[1]) if found else None


def is_interrupt(error: tf.errors.OpError) -> bool:
    """Ctrl-C can land in TensorFlow's own first line of a py_function."""
    return error_text.is_interrupt(error.message)


def _undecoded(error: BaseException) -> str | None:
    """The message of an op that raised UnicodeDecodeError."""
    if isinstance(error, UnicodeDecodeError) and error_text.is_from_an_op(error.object):
        return error.object.decode(errors="backslashreplace")
    return None


def text_of(error: BaseException) -> str:
    return _undecoded(error) or str(getattr(error, "message", error))


def gist(error: Exception) -> str:
    """What the op said, without the stage that tf.data puts before it."""
    return error_text.gist(text_of(error))


def is_from_iterator(error: BaseException) -> bool:
    """Whether a node that pulls from a dataset has passed the error on."""
    return error_text.is_from_iterator(text_of(error))


def hides_message(error: BaseException) -> bool:
    """Whether printing this error would leave out what TensorFlow had to say."""
    return _undecoded(error) is not None


def is_about_missing_kernel(error: BaseException) -> bool:
    """Whether an op raised because its kernel on this device lacks a feature, whatever the values."""
    if isinstance(error, tf.errors.UnimplementedError):
        return True
    return error_text.is_about_missing_kernel(str(error))


def is_about_set_shape(error: BaseException) -> bool:
    """An eager `set_shape` checks the shape. A traced one takes it on trust."""
    return isinstance(error, ValueError) and error_text.is_about_set_shape(str(error))


def failed_assertion(text: str) -> Exception:
    """The error that `tf.debugging.Assert(False, [text])` gives in a graph."""
    return tf.errors.InvalidArgumentError(None, None, f"assertion failed: [{text}]")


def is_about_csv_header(error: BaseException) -> bool:
    return isinstance(error, tf.errors.InvalidArgumentError) and error_text.is_about_csv_header(error.message)


def is_about_csv_record(error: BaseException) -> bool:
    return isinstance(error, tf.errors.InvalidArgumentError) or error_text.is_about_csv_record(_undecoded(error) or "")


def first_line(error: BaseException) -> str:
    """An exception in brief, without the frames that AutoGraph and TensorFlow put in its message."""
    name = type(error).__name__
    text = error_text.first_line(text_of(error), name)
    return f"{name}: {text[:300]}" if text else name
