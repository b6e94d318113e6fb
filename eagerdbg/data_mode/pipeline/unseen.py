"""Keeps our own ops on a pipeline apart from the program's."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from eagerdbg._tf.data import call_notes
from eagerdbg._tf.ops import pause


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """In here, ops are eager, on the host, and no part of what is recorded or noted."""
    with tf.init_scope(), tf.device("CPU:0"), pause.paused(), call_notes.plain():
        yield
