"""Small training programs for the guard's tests. A row of -1 makes the loss NaN, and a row of 0 only its gradient."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import eagerdbg

X = np.random.default_rng(0).uniform(1, 2, (48, 3)).astype(np.float32)
Y = X.sum(1, keepdims=True)
#: It is row 2 of step 7.
ROW = 30


def spoiled(value, *rows):
    x = X.copy()
    x[list(rows or [ROW])] = value
    return x


def root(x, scale):
    return tf.sqrt(x * scale)


ROOT_LINE = root.__code__.co_firstlineno + 1


def lines_of(x, name="rows.csv"):
    np.savetxt(name, np.hstack([x, Y]), delimiter=",")

    def parse(line):
        values = tf.io.decode_csv(line, [0.0] * 4)
        return tf.stack(values[:3]), tf.stack(values[3:])

    return tf.data.TextLineDataset(name).map(parse, num_parallel_calls=2)


class Loop:
    """A model and its step, with no Keras."""

    def __init__(self, noise=0.0, compiled=True, **options):
        self.scale, self.kernel = tf.Variable(1.0, name="scale"), tf.Variable(tf.ones((3, 1)), name="kernel")
        self.temperature, self.noise = tf.Variable(1.0, trainable=False, name="temperature"), noise
        self.traces = 0
        self.step = tf.function(self.train, autograph=False, **options) if compiled else self.train

    def loss(self, x, y):
        hidden = root(x, self.scale) / self.temperature
        if self.noise:
            hidden += self.noise * tf.random.normal(tf.shape(x))
        return tf.reduce_mean(tf.square(tf.matmul(hidden, self.kernel) - y))

    def train(self, x, y):
        self.traces += 1
        with tf.GradientTape() as tape:
            loss = self.loss(x, y)
        self.apply(tape.gradient(loss, [self.scale, self.kernel]))
        return loss

    def apply(self, gradients):
        for weight, gradient in zip([self.scale, self.kernel], gradients, strict=True):
            weight.assign_sub(0.01 * gradient)

    def run(self, x=X, y=Y, without=()):
        self.losses = []
        for start in range(0, len(x), 4):
            if start // 4 not in without:
                self.losses.append(self.step(x[start : start + 4], y[start : start + 4]))
        return self

    @property
    def weights(self):
        return [self.scale.numpy().tobytes(), self.kernel.numpy().tobytes()]


def small_model(library=keras, *middle, optimizer="sgd", **options):
    class Root(library.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=(), initializer="ones")

        def call(self, x):
            return root(x, self.scale)

    library.utils.set_random_seed(0)
    model = library.Sequential([library.Input((3,)), Root(), *(make() for make in middle), library.layers.Dense(1)])
    model.compile(optimizer, "mse", **options)
    return model


def weights_of(model):
    return [each.tobytes() for each in model.get_weights()]


@contextlib.contextmanager
def guarding(**options):
    eagerdbg.enable_guard(**options)
    try:
        yield
    finally:
        eagerdbg.disable_guard()


def fault_of(run, **options):
    with pytest.raises(eagerdbg.NonFiniteError) as caught, guarding(**options):
        run()
    error = caught.value
    assert str(eagerdbg.why(error.trace_path)).splitlines()[:3] == str(error.finding).splitlines()[:3]
    return error


def answer(error):
    """The status, the step, the op's type, its line and the sources."""
    finding = error.finding
    return finding.status, error.step, finding.origin.type, finding.line, [each.index for each in finding.sources]
