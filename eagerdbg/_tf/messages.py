"""Reads TensorFlow's error messages."""

import re

import tensorflow as tf

#: What a failing op raises. It is the second if the op's message quotes bytes that are not UTF-8.
OP_ERRORS = tf.errors.OpError, UnicodeDecodeError
_MARKER = re.compile(r"\[eagerdbg failure (\d+)\]")


def marked(text: str, number: int) -> str:
    """The message under which an exception from a stage's function travels through TensorFlow's kernels."""
    return f"{text} [eagerdbg failure {number}]"


def number_marked(error: BaseException) -> int | None:
    found = _MARKER.search(error.message) if isinstance(error, tf.errors.OpError) else None
    return int(found[1]) if found else None


def is_interrupt(error: tf.errors.OpError) -> bool:
    """Ctrl-C can land in TensorFlow's own first line of a py_function."""
    return re.search(r"\bKeyboardInterrupt: ?\n", error.message) is not None


def _undecoded(error: BaseException) -> str | None:
    """The message of an op that raised UnicodeDecodeError."""
    if isinstance(error, UnicodeDecodeError) and re.search(rb"\[Op:\w+\]|^\{\{function_node ", error.object):
        return error.object.decode(errors="backslashreplace")
    return None


def text_of(error: BaseException) -> str:
    return _undecoded(error) or str(getattr(error, "message", error))


def gist(error: Exception) -> str:
    """What the op said, without the stage that tf.data puts before it."""
    text = re.sub(r"\{\{function_node \S+\}\} ?", "", text_of(error))
    text = re.sub(r"Error in user-defined function passed to \S+ transformation with iterator: \S+ ", "", text)
    text = re.sub(r"(?s)^.*?Detected at node.*?\n\n(?=\S)", "", text) if "Detected at node" in text else text
    return re.split(r"\n| \[Op:", text.strip())[0].strip()


def is_from_iterator(error: BaseException) -> bool:
    """Whether a node that pulls from a dataset has passed the error on."""
    return re.search("IteratorGetNext|ReduceDataset|DatasetToSingleElement", text_of(error)) is not None


def hides_message(error: BaseException) -> bool:
    """Whether printing this error would leave out what TensorFlow had to say."""
    return _undecoded(error) is not None


def is_about_missing_kernel(error: BaseException) -> bool:
    """Whether an op raised because its kernel on this device lacks a feature, whatever the values."""
    if isinstance(error, tf.errors.UnimplementedError):
        return True
    return bool(re.search(r"not supported on CPU|only supports?\b|No registered|Could not find device", str(error)))


def is_about_set_shape(error: BaseException) -> bool:
    """An eager `set_shape` checks the shape. A traced one takes it on trust."""
    return isinstance(error, ValueError) and "is not compatible with supplied shape" in str(error)


def failed_assertion(text: str) -> Exception:
    """The error that `tf.debugging.Assert(False, [text])` gives in a graph."""
    return tf.errors.InvalidArgumentError(None, None, f"assertion failed: [{text}]")


def is_about_batch_shapes(error: BaseException) -> bool:
    """Whether a batch has refused elements of different shapes."""
    return bool(re.search("Cannot batch tensors with different shapes|Cannot add tensor to the batch", text_of(error)))


def gist_without_row(error: Exception) -> str:
    """As `gist`, without the number of the row that an op on a batch has failed on."""
    return re.sub(r"(Index: |in record )\d+", "", gist(error))


def is_about_csv_header(error: BaseException) -> bool:
    return isinstance(error, tf.errors.InvalidArgumentError) and "Can't read header of file" in error.message


def is_about_csv_record(error: BaseException) -> bool:
    return isinstance(error, tf.errors.InvalidArgumentError) or "in record is not a valid" in (_undecoded(error) or "")


def first_line(error: BaseException) -> str:
    """An exception in brief, without the frames that AutoGraph and TensorFlow put in its message."""
    message = _undecoded(error) or str(getattr(error, "message", error))
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    name = type(error).__name__
    if lines and lines[0].startswith("in user code"):
        lines = [line for line in lines[1:] if not line.startswith("File ")]
        lines = [line.partition(": ")[2] for line in lines if line.startswith(f"{name}: ")] or lines[-1:]
    text = lines[0] if lines else ""
    if text.startswith("{{"):
        text = text.partition("}} ")[2] or text
    text = re.sub(r" \[Op:\w+\]( name:.*)?$", "", text)
    return f"{name}: {text[:300]}" if text else name
