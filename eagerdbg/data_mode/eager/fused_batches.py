"""Batches as the kernel does into which TensorFlow fuses a map and a batch: a failing element takes its whole batch."""

import dataclasses
from typing import Any

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, callbacks
from eagerdbg._tf.data.streams import NUMBER, Stream
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import Chain
from eagerdbg.data_mode.eager.function import PythonFunction
from eagerdbg.data_mode.pipeline.label import StageLabel

__tracebackhide__ = True

#: Such a batch pulls all its elements even after Ctrl-C, which for more than this many would take seconds.
_MAX_SIZE = 8192
NOT_FUSED = "with debug mode off a failing element costs the rest of this large batch, and in debug mode it does not."


def is_huge(size: Any) -> bool:
    return bool((tf.get_static_value(size) or 0) > _MAX_SIZE)


def _has_side_effects(step: Any) -> bool:
    """A function that cannot be traced has no run with the mode off, in which they could be missed."""
    return not isinstance(step, PythonFunction) or (step.facts is not None and not step.facts.repeatable)


def sparing(chain: Chain, size: Any) -> Chain:
    """Once one of the last steps has failed, they skip the rest of the batch, so that it is their last call."""
    size = tf.get_static_value(size)
    kept = max((at + 1 for at, step in enumerate(chain.steps) if _has_side_effects(step)), default=0)
    steps = chain.steps[kept:]
    if size is None or not steps:
        return chain
    next_doomed = object()

    def run(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
        pull = dispatch.current()
        try:
            if pull.notes.pop(next_doomed, None) == index and index % size:
                raise callbacks.Failed("an earlier element of the batch has failed")
            for step in steps:
                tag, tensors = step(index, tag, tensors)
        except Exception:
            # `ignore_errors` is to name every bad element.
            if pull is not dispatch.COMPILED and not pull.drops_failures:
                pull.notes[next_doomed] = index + 1
            raise
        return tag, tensors

    return dataclasses.replace(chain, steps=(*chain.steps[:kept], run))


def _raise_earlier_failure(tensors: Tensors) -> Tensors:
    number = dispatch.failures.first(tuple(dispatch.current().failed))
    if number is not None:
        raise callbacks.Failed(messages.marked("an element of the last batch has failed", number))
    return tensors


def batch(label: StageLabel, elements: Stream, size: Any, drop_remainder: Any) -> Stream:
    batches = elements.whole_batches(size, drop_remainder)
    if tf.get_static_value(drop_remainder) == False:  # noqa: E712 - it may be a NumPy bool, or None
        return batches
    # The fused kernel raises the error of a remainder that it drops. This has no elements, by its cardinality too.
    check = dispatch.python(label, _raise_earlier_failure, (NUMBER,))
    nothing = Stream.count(1).map(check).batch(2, drop_remainder=True)
    never_called = dispatch.python(label, _raise_earlier_failure, batches.specs)
    return batches.concatenate(nothing.map(never_called), batches.specs)
