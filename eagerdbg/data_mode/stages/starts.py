"""The sources that a stage starts from memory."""

import os
import re

import tensorflow as tf

from eagerdbg._tf.data import recipes
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.stages.stage import Stage

_ROWS_TRIED = 5
_MAX_PATH = 4096
# Whether there is such a file is not asked, as that would reach the network.
_URL = re.compile(rb"[A-Za-z][A-Za-z0-9+.-]+://[^\t\r\n]+")


def label(stage: Stage) -> str:
    if not stage.place[1]:
        return stage.name
    return f"{stage.name} at {os.path.basename(stage.place[0])}:{stage.place[1]}"


def _names_files(column: TfTensor) -> bool:
    values = tf.get_static_value(column[:_ROWS_TRIED]) if tf.executing_eagerly() else None
    names = [name for name in ([] if values is None else values) if len(name) < _MAX_PATH]
    return any(_URL.fullmatch(name) or os.path.isfile(name) for name in names)


def sources_of(built: recipes.Built) -> tuple[str, int | None]:
    """Their `Source.kind`, and which of an element's flat tensors names a file, if one does."""
    if built.kind is Kind.from_list:
        return "row", None
    if built.kind is not Kind.from_tensor_slices:
        return "position", None
    return sources_of_slices(built.sliced_tensors(), built["is_files"])


def sources_of_slices(columns: list[TfTensor], is_files: bool) -> tuple[str, int | None]:
    if is_files:
        return "file", 0
    for at, column in enumerate(columns):
        if column.dtype == tf.string and column.shape.rank == 1 and _names_files(column):
            return "row", at
    return "row", None
