"""Turns the position of an element in memory into its sources, for debug mode, the guard and `check` alike."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import GraphFunction, Specs
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.trace import tags

_ROWS_TRIED = 5
_MAX_PATH = 4096
#: A row with more strings than this is taken for text.
_MAX_FILES_IN_TENSOR = 16
# Whether there is such a file is not asked, as that would reach the network.
_URL = re.compile(rb"[A-Za-z][A-Za-z0-9+.-]+://[^\t\r\n]+")
#: What stands for the position and for a file while a tag is made into a template, and the latter as a tag spells it.
_SOME_POSITION = -(2**63)
_SOME_FILE = bytes(30)
_BLANKS = re.compile(b'(%d|(?<=")%s(?="))' % (_SOME_POSITION, tags.encoded_name(_SOME_FILE).encode()))


class FileField(NamedTuple):
    """Where an element has the name of a file."""

    #: Which of its flat tensors.
    tensor: int
    #: Where in that tensor, if it is a vector.
    item: int | None = None

    def name_in(self, element: Sequence[TfTensor]) -> TfTensor:
        tensor = element[self.tensor]
        return tensor if self.item is None else tensor[self.item]


def _names_files(first_rows: TfTensor) -> bool:
    names = [name for name in first_rows.numpy() if len(name) < _MAX_PATH]
    return any(_URL.fullmatch(name) or os.path.isfile(name) for name in names)


#: Texts by which the user has named an element. A column that has one counts as names of files, even if none exists.
asked_for: list[bytes] = []


def _has_name_asked_for(column: TfTensor) -> bool:
    return any(name.endswith(text) and len(name) < _MAX_PATH for text in asked_for for name in column.numpy())


def file_fields(columns: Tensors) -> list[FileField]:
    """Every place where the rows of some arrays have the name of a file, going by the first few rows."""
    if not tf.executing_eagerly():
        return []
    fields = []
    for at, column in enumerate(columns):
        if column.dtype != tf.string:
            continue
        first_rows = column[:_ROWS_TRIED]
        if column.shape.rank == 1 and (_names_files(first_rows) or _has_name_asked_for(column)):
            fields.append(FileField(at))
        elif column.shape.rank == 2 and column.shape[1] <= _MAX_FILES_IN_TENSOR:
            for index in range(column.shape[1]):
                if _names_files(first_rows[:, index]):
                    fields.append(FileField(at, index))
    return fields


def inherited(outer: bytes) -> bytes:
    """The sources that an inner dataset's elements take over from the element that it was built for."""
    if not tags.has_rows(outer):
        return outer
    return tags.join([tags.mixed(outer), tags.unknown("which of the rows before")])


def tag(
    label: StageLabel, position: int, outer: bytes | None = None, kind: str = "position", files: Sequence[bytes] = ()
) -> bytes:
    """The sources of a stage's element: those of its `outer` element if it has one, and one for each of its `files`."""
    parts = [] if outer is None else [inherited(outer)]
    for file in files:
        parts.append(tags.source(kind, position, file, label=label.brief))
    if not files:
        parts.append(tags.source(kind, position, label=label.brief))
    return parts[0] if len(parts) == 1 else tags.join(parts)


def _fill_in(blanks: tuple[FileField | None, ...], position: TfTensor, *tensors: TfTensor) -> Tensors:
    """`tensors` are the element's, then the pieces of text around the blanks. A blank of None is for the position."""
    count = len(tensors) - len(blanks) - 1
    element = tensors[:count]
    parts = [tensors[count]]
    for blank, text in zip(blanks, tensors[count + 1 :], strict=True):
        if blank is None:
            parts.append(tf.as_string(position))
        else:
            parts.append(tf.io.encode_base64(blank.name_in(element)))
        parts.append(text)
    return [*element, tf.strings.join(parts)]


def tagger(tag_at: Callable[[int, list[bytes]], bytes], fields: Sequence[FileField], outputs: Specs) -> GraphFunction:
    """Takes a position and an element, and gives the element with `tag_at(position, its files)`, without Python."""
    pieces = _BLANKS.split(tag_at(_SOME_POSITION, [_SOME_FILE] * len(fields)))
    remaining = iter(fields)
    blanks: list[FileField | None] = []
    for blank in pieces[1::2]:
        blanks.append(None if blank == b"%d" % _SOME_POSITION else next(remaining))
    return GraphFunction(_fill_in, outputs, (tuple(blanks),), tuple(pieces[::2]))
