"""Time that recording adds to five eager workloads: ours against TensorFlow's enable_dump_debug_info."""

import contextlib
import functools
import sys
import tempfile

import keras
import tensorflow as tf
from tensorflow.python.framework import op_callbacks
from timing import side_by_side

import eagerdbg

ROUNDS = 40


def small_ops():
    x = tf.random.normal([8, 8])
    return lambda: tf.tanh(x + x)


def training(layers, batch_shape):
    model, optimizer = keras.Sequential([keras.Input(batch_shape[1:]), *layers]), keras.optimizers.Adam()
    x, y = tf.random.normal(batch_shape), tf.random.uniform(batch_shape[:1], 0, 10, tf.int32)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step():
        with tf.GradientTape() as tape:
            value = loss(y, model(x))
        optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)

    return step


def mlp():
    dense = keras.layers.Dense
    return training([dense(256, "relu"), dense(128, "relu"), dense(10)], [64, 784])


def cnn():
    layers = keras.layers
    convolutions = [
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPool2D(),
        layers.Conv2D(64, 3, activation="relu"),
    ]
    return training([*convolutions, layers.GlobalAveragePooling2D(), layers.Dense(10)], [32, 32, 32, 3])


def normed_mlp():
    layers = keras.layers
    hidden = [layers.Dense(512, "gelu"), layers.LayerNormalization(), layers.Dropout(0.1), layers.Dense(256, "tanh")]
    return training([*hidden, layers.Dense(10)], [128, 512])


def normed_cnn():
    layers = keras.layers
    blocks = []
    for convolution in layers.Conv2D(16, 3), layers.DepthwiseConv2D(3):
        blocks += convolution, layers.BatchNormalization(), layers.ReLU()
    return training([*blocks, layers.AveragePooling2D(2), layers.Flatten(), layers.Dense(10)], [32, 32, 32, 3])


def idle_callback(folder):
    """The least that TensorFlow takes to tell of each op."""
    op_callbacks.add_op_callback(lambda *op, **graph: None)
    return contextlib.nullcontext()


@contextlib.contextmanager
def stock(mode, folder):
    tf.debugging.experimental.enable_dump_debug_info(folder, mode, circular_buffer_size=-1)
    try:
        yield
    finally:
        tf.debugging.experimental.disable_dump_debug_info()


RECORDERS = {
    "plain": lambda folder: contextlib.nullcontext(),
    "idle": idle_callback,
    "health": lambda folder: eagerdbg.record(folder, "health"),
    "FULL_HEALTH": functools.partial(stock, "FULL_HEALTH"),
    "full": lambda folder: eagerdbg.record(folder, "full", max_bytes=2**40),
    "FULL_TENSOR": functools.partial(stock, "FULL_TENSOR"),
}


@contextlib.contextmanager
def program(workload, recorder):
    step = workload()
    step()
    with tempfile.TemporaryDirectory() as folder, recorder(folder):
        yield step


if __name__ == "__main__":
    for workload in (small_ops, mlp, cnn, normed_mlp, normed_cnn):
        name = workload.__name__
        if sys.argv[1:] and name not in sys.argv:
            continue
        programs = {way: functools.partial(program, workload, each) for way, each in RECORDERS.items()}
        times = side_by_side(programs, ROUNDS)
        plain = times["plain"]
        print(f"{name}: plain {plain * 1e3:.2f} ms per step, an idle op callback {times['idle'] / plain:.2f}x")
        for ours, theirs in (("health", "FULL_HEALTH"), ("full", "FULL_TENSOR")):
            share = (times[theirs] - plain) / (times[ours] - plain)
            print(
                f"  {ours:<7}{times[ours] / plain:5.2f}x   {theirs} {times[theirs] / plain:5.2f}x   added 1/{share:.1f}"
            )
