"""Reads the text of TensorFlow's and Keras's error messages. `messages.py` gets that text from a live exception."""

import re


def kernel_message(message: str) -> str:
    """What an op's kernel said, without the node before it and the op after it."""
    return without_node(message).partition(" [Op:")[0]


def without_node(message: str) -> str:
    return message.rpartition("}} ")[2]


def repeats(message: str, op_message: str) -> bool:
    """Whether an error has an op's error inside it. TensorFlow and Keras raise some again in new words."""
    return kernel_message(op_message)[:60] in message


def without_bold(message: str) -> str:
    """Keras sets a layer's own error in bold."""
    return re.sub(r"\x1b\[\d+m", "", message)


def _without_frames(message: str) -> str:
    """An error of a graph begins with its node, and with the frames that made that node if it has any."""
    frames = r"Detected at node .*\n(?:(?:  File .*|    .*|<stack traces unavailable>|)\n)*"
    text = re.sub(frames, "", message.removeprefix("Graph execution error:"))
    return re.sub(r"^\s*\d+ root error\(s\) found.\s*\(0\) \w+:", "", text)


def gist(message: str) -> str:
    """What the op said, without the stage that tf.data puts before it."""
    text = re.sub(r"\{\{function_node \S+\}\} ?", "", message)
    text = re.sub(r"Error in user-defined function passed to \S+ transformation with iterator: \S+ ", "", text)
    return re.split(r"\n| \[Op:", _without_frames(text).strip())[0].strip()


def first_line(message: str, error_type: str) -> str:
    """Without the frames that AutoGraph and TensorFlow put in a message."""
    lines = [line.strip() for line in _without_frames(message).splitlines() if line.strip()]
    if lines and lines[0].startswith("in user code"):
        lines = [line for line in lines[1:] if not line.startswith("File ")]
        lines = [line.partition(": ")[2] for line in lines if line.startswith(f"{error_type}: ")] or lines[-1:]
    text = lines[0] if lines else ""
    if text.startswith("{{"):
        text = text.partition("}} ")[2] or text
    return re.sub(r" \[Op:\w+\]( name:.*)?$", "", text)


def is_from_an_op(message: bytes) -> bool:
    return re.search(rb"\[Op:\w+\]|^\{\{function_node ", message) is not None


def is_from_iterator(message: str) -> bool:
    return re.search("IteratorGetNext|ReduceDataset|DatasetToSingleElement", message) is not None


def is_interrupt(message: str) -> bool:
    return re.search(r"\bKeyboardInterrupt: ?\n", message) is not None


def is_end_of_sequence(message: str) -> bool:
    """Whether an iterator was asked for an element after its last."""
    return "End of sequence" in message


def is_about_missing_kernel(message: str) -> bool:
    return re.search(r"not supported on CPU|only supports?\b|No registered|Could not find device", message) is not None


def is_about_no_kernel(message: str) -> bool:
    """Whether no device of the machine can run an op at all."""
    return re.search("No OpKernel was registered|Could not find device for node", message) is not None


def is_about_set_shape(message: str) -> bool:
    return "is not compatible with supplied shape" in message


def is_about_csv_header(message: str) -> bool:
    return "Can't read header of file" in message


def is_about_csv_record(message: str) -> bool:
    return "in record is not a valid" in message


def is_about_label_range(message: str) -> bool:
    """Takes the message of a sparse cross-entropy."""
    return "label value" in message


def is_about_too_few_frames(message: str) -> bool:
    """Takes the message of a CTC loss."""
    return "Not enough time" in message


def table_size(message: str) -> int | None:
    """Takes the message of a gather. Gives the size of the axis, if an index was beyond it."""
    found = re.search(r"is not in \[0, (\d+)\)", message)
    return int(found[1]) if found else None


def quotes_as_no_number(message: str, text: bytes) -> bool:
    """Takes the kernel's message of a StringToNumber. Tells whether it failed on this text."""
    return message.rstrip().endswith(f"string: {text.decode(errors='replace')}".rstrip())
