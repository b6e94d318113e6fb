"""Shortens TensorFlow's error messages."""

import re


def first_line(error: BaseException) -> str:
    """An exception in brief, without the frames that AutoGraph and TensorFlow put in its message."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines() if line.strip()]
    name = type(error).__name__
    if lines and lines[0].startswith("in user code"):
        lines = [line for line in lines[1:] if not line.startswith("File ")]
        lines = [line.partition(": ")[2] for line in lines if line.startswith(f"{name}: ")] or lines[-1:]
    text = lines[0] if lines else ""
    if text.startswith("{{"):
        text = text.partition("}} ")[2] or text
    text = re.sub(r" \[Op:\w+\]( name:.*)?$", "", text)
    return f"{name}: {text[:300]}" if text else name
