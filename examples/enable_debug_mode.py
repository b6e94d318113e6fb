"""Debug mode runs a map function as plain Python, on real values."""

import tensorflow as tf

import eagerdbg

eagerdbg.enable_debug_mode()


def square(x):
    print(f"squaring {x}")
    return x * x


for value in tf.data.Dataset.range(1, 4).map(square, num_parallel_calls=tf.data.AUTOTUNE):
    print("got", value.numpy())
