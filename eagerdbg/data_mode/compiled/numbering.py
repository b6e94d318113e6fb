"""Makes the ids of a stage that starts a pipeline: see `starts.Numbered` for what they mean."""

from typing import NamedTuple

import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.carried import pick
from eagerdbg.data_mode.compiled.starts import Outer


class Numbering(NamedTuple):
    #: The id of the first element, and the step to the next.
    first: TfTensor
    step: TfTensor
    #: The ids that are the same for all elements.
    constants: Tensors


def numbering(outer: Outer | None, outer_ids: Tensors) -> Numbering:
    if outer and outer.radix:
        return Numbering(outer_ids[0], tf.constant(outer.radix, tf.int64), [])
    return Numbering(tf.constant(0, tf.int64), tf.constant(1, tf.int64), outer_ids if outer else [])


def followed_by(stream: Stream, constants: Tensors) -> Stream:
    return pick(stream, range(len(stream.specs) + len(constants)), constants)


def id_stream(outer: Outer | None, outer_ids: Tensors, *more: TfTensor) -> Stream:
    """To be zipped with the elements. An element that fails uses up its id."""
    first, step, constants = numbering(outer, outer_ids)
    return followed_by(Stream.count(start=first, step=step), [*constants, *more])
