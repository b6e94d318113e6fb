"""Runs a stage's traced function op by op, where a recording can see it."""

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, codec
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.compiled.functions import StageFunction
from eagerdbg.data_mode.compiled.origins import Element
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions import traced
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags


def show(function: StageFunction, given: Element, captured: Tensors, index: int | None = None) -> Element:
    stage_call = function.stage.stage_call(index, given.tag)
    outer = this_thread.stage_call, pause.state.paused
    this_thread.stage_call, pause.state.paused = stage_call, False
    try:
        results = traced.run_observed(bodies.with_captured(function.traced, captured), given.tensors)
    finally:
        this_thread.stage_call, pause.state.paused = outer
    stream.stage_returned(stage_call, given.tensors, results)
    tag = given.tag if function.keeps_rows else tags.mixed(given.tag)
    return Element(tags.through_call(tag, stage_call.id) if stage_call.written else tag, results, given.around)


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
