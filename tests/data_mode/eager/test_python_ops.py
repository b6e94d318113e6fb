"""Python code inside a stage's function is an op of the trace, with its line and its time."""

import time

import numpy as np
import pytest
import tensorflow as tf
from support import command, only, recorded, this_line

import eagerdbg


def slow(x):
    time.sleep(0.2)
    return np.float32(np.nan)


@pytest.mark.parametrize(("call", "op_type"), [(tf.numpy_function, "PyFunc"), (tf.py_function, "EagerPyFunc")])
def test_lp_counts_its_time_and_why_names_it(debugging, call, op_type):
    dataset, line = tf.data.Dataset.range(1).map(lambda n: call(slow, [n], tf.float32)), this_line()
    trace = recorded(lambda: tf.square(next(iter(dataset))))
    op = only(trace, op_type)
    assert (op.line, op.element.sources[0].index) == (line, 0)
    assert op.duration >= 0.2
    assert f"{__file__.rpartition('/')[2]}:{line}" in command("lp", trace.path, "--by", "line").out.splitlines()[1]
    assert eagerdbg.why(trace).origin.type == op_type
