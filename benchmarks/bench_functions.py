"""Time of a recorded Keras training step, against the same step compiled, for a CNN and a transformer."""

import contextlib
import functools
import sys
import tempfile

import keras
import tensorflow as tf
from keras import layers
from timing import WARM_STEPS, kernel_seconds, side_by_side

import eagerdbg

BATCH, TOKENS, WORDS, WIDTH = 32, 32, 1000, 64
ROUNDS = 50


def cnn():
    x = images = keras.Input((32, 32, 3))
    x = layers.MaxPool2D()(layers.Conv2D(32, 3, activation="relu")(x))
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(64, 3, activation="relu")(x))
    return keras.Model(images, layers.Dense(10)(x)), tf.random.normal([BATCH, 32, 32, 3])


def transformer():
    tokens = keras.Input((TOKENS,), dtype="int32")
    x = layers.Embedding(WORDS, WIDTH)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, WIDTH // 4, dropout=0.1)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(2 * WIDTH, "gelu")(x)))
    model = keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))
    return model, tf.random.uniform([BATCH, TOKENS], 0, WORDS, tf.int32)


def training_step(model, x):
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    y = tf.random.uniform([BATCH], 0, 10, tf.int32)
    return functools.partial(tf.function(model.train_step), (x, y))


@contextlib.contextmanager
def program(workload, functions, kept=None):
    step = training_step(*workload())
    with tempfile.TemporaryDirectory() as folder:
        recording = eagerdbg.record(kept or folder, functions=functions) if functions else contextlib.nullcontext()
        with recording:
            yield step


if __name__ == "__main__":
    for workload in (cnn, transformer):
        if sys.argv[1:] and workload.__name__ not in sys.argv:
            continue
        with tempfile.TemporaryDirectory() as kept:
            ways = {None: None, "traced": kept, "op_by_op": None, "opaque": None}
            times = side_by_side({way: functools.partial(program, workload, way, ways[way]) for way in ways}, ROUNDS)
            kernels = kernel_seconds(eagerdbg.load(kept), WARM_STEPS)
        compiled = times.pop(None)
        print(f"{workload.__name__}: compiled {compiled * 1e3:.2f} ms per step")
        for way, time in times.items():
            print(f"  {way:<9}{time / compiled:6.2f}x")
        print(f"  the floor of traced, which is its kernels and the compiled call: {1 + kernels / compiled:.2f}x")
