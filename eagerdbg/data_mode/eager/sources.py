"""Twins of the stages that start a pipeline from memory: each element gets its position as its source."""

import os
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import callers, recipes
from eagerdbg._tf.data.streams import GraphFunction
from eagerdbg.data_mode.eager.node import Node
from eagerdbg.data_mode.eager.rule import Context, Rule, with_tag
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags

_ROWS_TRIED = 5
_MAX_PATH = 4096


def label(stage: Stage) -> str:
    return f"{stage.name} at {os.path.basename(stage.place[0])}:{stage.place[1]}"


def inherited() -> bytes | None:
    """For a dataset built inside another stage's function, the sources of the element it was built for."""
    stage_call = this_thread.stage_call
    if stage_call is None:
        return None
    if not tags.has_rows(stage_call.tag):
        return stage_call.tag
    return tags.join([tags.mixed(stage_call.tag), tags.unknown("which of the rows before")])


def _tag_by_position(column: int | None, position: Any, *tensors: Any) -> list[Any]:
    if column is None:
        *element, start, end = tensors
        return [*element, tf.strings.join([start, tf.as_string(position), end])]
    *element, start, middle, end = tensors
    return [
        *element,
        tf.strings.join([start, tf.as_string(position), middle, tf.io.encode_base64(element[column]), end]),
    ]


def _by_position(context: Context, kind: str, file_column: int | None = None) -> Node:
    if callers.building_helper_source():
        return context.node(lambda: with_tag(context.plain, tags.NONE))
    pieces = list(tags.source_template(kind, label(context.stage), file_column is not None))
    if (outer := inherited()) is not None:
        pieces[0], pieces[-1] = b"[" + outer + b"," + pieces[0], pieces[-1] + b"]"
    tagger = GraphFunction(_tag_by_position, context.tagged_specs, (file_column,), tuple(pieces))
    return context.node(lambda: context.plain.numbered().map(tagger))


def _names_files(column: Any) -> bool:
    values = tf.get_static_value(column[:_ROWS_TRIED]) if tf.executing_eagerly() else None
    names = [name for name in ([] if values is None else values) if len(name) < _MAX_PATH]
    return any(name.startswith((b"gs://", b"s3://", b"hdfs://")) or os.path.isfile(name) for name in names)


def _slices(context: Context) -> Node:
    if context.built["is_files"]:
        return _by_position(context, "file", 0)
    columns = recipes.sliced_tensors(context.built)
    text = [i for i, column in enumerate(columns) if column.dtype == tf.string and column.shape.rank == 1]
    return _by_position(context, "row", next((i for i in text if _names_files(columns[i])), None))


def _single(context: Context) -> Node:
    outer = inherited()
    return _by_position(context, "position") if outer is None else context.node(lambda: with_tag(context.plain, outer))


def _counting(context: Context) -> Node:
    return _by_position(context, "position")


RULES: dict[str, Rule] = {
    "range": _counting,
    "counter": _counting,
    "random": _counting,
    "from_list": lambda context: _by_position(context, "row"),
    "from_tensors": _single,
    "from_tensor_slices": _slices,
}
