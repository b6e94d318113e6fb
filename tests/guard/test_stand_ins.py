"""On a CPU, the stand-ins of a replay do what a GPU's kernels do with an index out of range."""

import numpy as np
import pytest
import tensorflow as tf
from support_gpu import with_stand_ins

TABLE = tf.constant([[1.0, 2.0], [3.0, 4.0]])
VARIABLE = tf.Variable(TABLE)
NAN = np.nan


def scattered(ids):
    VARIABLE.assign(TABLE)
    VARIABLE.scatter_sub(tf.IndexedSlices(tf.ones([3, 2]), ids))
    VARIABLE.scatter_nd_add(ids[:, None], tf.fill([3, 2], 10.0))
    return tf.gather(VARIABLE, ids - 1)


#: Each is given the ids 1, 2 and -1.
CASES = {
    "gather": (lambda ids: tf.gather(TABLE, ids), [[3, 4], [0, 0], [0, 0]]),
    "gather along the last axis": (lambda ids: tf.gather(TABLE, ids, axis=-1), [[2, 0, 0], [4, 0, 0]]),
    "gather by row": (lambda ids: tf.gather(TABLE, ids[:2], batch_dims=1), [2, 0]),
    "gather_nd": (lambda ids: tf.gather_nd(TABLE, tf.stack([ids, [0, 0, 0]], 1)), [3, 0, 0]),
    "segments": (lambda ids: tf.math.unsorted_segment_sum([5.0, 6.0, 7.0], ids, 2), [0, 5]),
    "scatter_nd": (lambda ids: tf.scatter_nd(ids[:, None], [5.0, 6.0, 7.0], [2]), [0, 5]),
    "an update": (lambda ids: tf.tensor_scatter_nd_update(TABLE[0], ids[:, None], [5.0, 6.0, 7.0]), [1, 5]),
    "a variable": (scattered, [[1, 2], [12, 13], [0, 0]]),
    "labels": (
        lambda ids: tf.nn.sparse_softmax_cross_entropy_with_logits(ids, tf.zeros([3, 2])),
        [np.log(2), NAN, NAN],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_index_out_of_range_gives_zeros_or_nan_or_is_left_out(case):
    program, expected = CASES[case]
    ids = tf.constant([1, 2, -1])
    with pytest.raises(tf.errors.InvalidArgumentError):
        program(ids)
    (result,) = with_stand_ins(program, ids)
    np.testing.assert_allclose(result, expected, rtol=1e-6)
