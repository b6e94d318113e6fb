"""A breakpoint inside `map` stops once per element. Try `p x`, `where` and `c`."""

import tensorflow as tf

import eagerdbg


def normalize(x):
    centered = x - tf.reduce_mean(x)
    breakpoint()
    return centered / tf.math.reduce_std(x)


with eagerdbg.debug_mode():
    rows = tf.data.Dataset.from_tensor_slices([[1.0, 2.0, 3.0], [5.0, 5.0, 5.0]])
    for row in rows.map(normalize):
        print(row.numpy())
