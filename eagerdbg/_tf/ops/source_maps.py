"""Gives the frames that run AutoGraph's rewrite of a function the file and the line that it was rewritten from."""

from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from tensorflow.python.util import tf_stack


class WrittenFrame(NamedTuple):
    file: str
    line: int
    function: str


def as_written(stack: Iterable[FrameType]) -> list[WrittenFrame]:
    """Takes frames of this thread."""
    known = tf_stack._source_mapper_stacks[tf_stack._get_thread_key()][-1].get_effective_source_map()
    found = []
    for frame in stack:
        place = frame.f_code.co_filename, frame.f_lineno
        file, line, function = known.get(place, (*place, frame.f_code.co_name))
        found.append(WrittenFrame(file, line, function or "<lambda>"))
    return found
