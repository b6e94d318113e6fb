"""Stops at the first op whose result is not finite. Try `summarize`, `element`, `nextop` and `help`."""

import tensorflow as tf

import eagerdbg


def normalize(x):
    centered = x - tf.reduce_mean(x)
    return centered / tf.math.reduce_std(x)


with eagerdbg.debug_mode(), eagerdbg.break_on("has_inf_or_nan", element=1):
    rows = tf.data.Dataset.from_tensor_slices([[1.0, 2.0, 3.0], [5.0, 5.0, 5.0]])
    for row in rows.map(normalize):
        print(row.numpy())
