"""Runs the functions that made an element op by op, where a recording can see it."""

import functools

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, bodies, codec
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.pipeline import elements
from eagerdbg.data_mode.pipeline.elements import Element, How, NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import class_of
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions import traced
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags

#: The rows whose making is to be shown. None leaves the choice to the stage that gathers them.
Rows = frozenset[int] | None
MAX_ROWS_SHOWN = 4


def show(function: TracedFunction, given: Element, captured: Tensors, index: int | None = None) -> Element:
    _eagerdbg_stage_root = True  # The frames above this one say nothing of where an op was written.
    stage_call = function.label.stage_call(index, given.tag)
    outer = this_thread.stage_call, pause.state.paused
    this_thread.stage_call, pause.state.paused = stage_call, False
    try:
        results = traced.run_observed(bodies.with_captured(function.traced, captured), given.tensors)
    finally:
        this_thread.stage_call, pause.state.paused = outer
    stream.stage_returned(stage_call, given.tensors, results)
    tag = given.tag if function.keeps_rows else tags.mixed(given.tag)
    return Element(tags.through_call(tag, stage_call.id) if stage_call.written else tag, results, given.around)


def _is_non_finite(element: Element) -> bool:
    return any(tensor.dtype.is_floating and not tf.reduce_all(tf.math.is_finite(tensor)) for tensor in element.tensors)


def _is_suspect(element: Element) -> bool:
    """A sparse or ragged tensor cannot be looked into here, so it is judged by what it was made from."""
    is_opaque = any(tensor.dtype == tf.variant for tensor in element.tensors)
    return _is_non_finite(element) or (is_opaque and any(map(_is_suspect, element.inputs)))


def _shown_call(element: Element, function: TracedFunction, rows: Rows) -> bytes:
    tag = _shown(element.inputs[0], rows if function.keeps_rows else None)
    if not function.is_users:
        return tag
    given = Element(tag, elements.as_batch(element.inputs[0].tensors, element.number))
    again = show(function, given, list(element.captured))
    if _is_non_finite(element) and not _is_non_finite(again):
        raise NotRepeatable
    return again.tag


def _shown_unseen(element: Element) -> bytes:
    """For what Python code, or a function that builds a dataset, has made of another element."""
    is_read = element.position is not None and class_of(element.position.kind).reads_files
    if is_read or not _is_non_finite(element) or (element.how is How.RECORD and not element.inputs):
        return element.tag
    if not any(map(_is_suspect, element.inputs)):
        raise NotRepeatable
    return functools.reduce(tags.through_call, tags.calls(_shown(element.inputs[0], None)), element.tag)


def _shown(element: Element, rows: Rows) -> bytes:
    if element.function is not None:
        return _shown_call(element, element.function, rows)
    match element.how:
        case How.RECORD | How.RESULT:
            return _shown_unseen(element)
        case How.BATCH:
            suspects = (at for at, row in enumerate(element.inputs) if _is_suspect(row))
            chosen = sorted(suspects if rows is None else rows)[:MAX_ROWS_SHOWN]
            return tags.rows(_shown(row, None) if at in chosen else row.tag for at, row in enumerate(element.inputs))
        case How.ROW:
            (whole,) = element.inputs
            return tags.split(_shown(whole, frozenset({element.number})), len(whole.tensors[0]))[element.number]
        case How.ZIP:
            return tags.join(_shown(part, rows) for part in element.inputs)
    return _shown(element.inputs[0], rows)


def making_of(element: Element, rows: Rows) -> bytes | None:
    """Show the calls that made some non-finite rows, and give the element's tag with those calls in it.

    None if the values were made where no op can be shown, or come out finite this time.
    """
    try:
        return _shown(element, rows)
    except (NotRepeatable, *messages.OP_ERRORS):
        return None


def non_finite_rows(element: object) -> set[int]:
    """An element that is a single number counts as one row."""
    found: set[int] = set()
    for part in codec.flatten(element):
        if not isinstance(part, tf.Tensor | tf.RaggedTensor | tf.SparseTensor) or not part.dtype.is_floating:
            continue
        if isinstance(part, tf.SparseTensor):
            rows = tf.boolean_mask(part.indices[:, 0], ~tf.math.is_finite(part.values))
        else:
            bad = ~tf.math.is_finite(part if part.shape.rank else part[None])
            rows = tf.where(tf.reduce_any(bad, list(range(1, bad.shape.rank))))[:, 0]
        found.update(rows.numpy().tolist())
    return found
