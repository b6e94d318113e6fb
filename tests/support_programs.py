"""Small training programs, each either healthy or with one fault, on which `diagnose` is measured."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import optimizers

import eagerdbg

Dataset = tf.data.Dataset


@dataclass(frozen=True)
class Program:
    run: Callable[[], object]
    #: The kind of its fault; None if it is healthy.
    kind: str | None
    #: Whether it is among those of the test suite.
    quick: bool

    @property
    def name(self):
        return self.run.__name__

    @property
    def marked_line(self):
        """The line to blame, if the program marks one."""
        lines, first = inspect.getsourcelines(self.run)
        return next((first + at for at, line in enumerate(lines) if line.endswith("# here\n")), None)

    def record(self, folder):
        """As `eagerdbg run` would."""
        keras.utils.set_random_seed(0)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                with eagerdbg.debug_mode(), eagerdbg.record(Path(folder, self.name), functions="traced") as run:
                    self.run()
        except (ValueError, StopIteration):
            if self.kind not in ("no_gradient", "ran_out_of_data"):
                raise
        finally:
            keras.mixed_precision.set_global_policy("float32")
        return run.path


PROGRAMS: dict[str, Program] = {}


def faulty(kind, quick=False):
    def register(run):
        assert run.__name__ not in PROGRAMS
        PROGRAMS[run.__name__] = Program(run, kind, quick)

    return register


def healthy(quick=False):
    return faulty(None, quick)


_random = np.random.default_rng(0)
X = _random.normal(size=(32, 4)).astype("float32")
VALUE = X @ np.float32([1, -2, 0.5, 1])
COLUMN = VALUE[:, None]
BINARY = (COLUMN > 0).astype("float32")
CLASS = X[:, :3].argmax(1)
ONE_HOT = np.eye(3, dtype="float32")[CLASS]
PIXELS = _random.integers(0, 256, (32, 4, 4, 1)).astype("float32")
BRIGHT = (PIXELS.mean((1, 2)) > 127).astype("float32")
TOKENS = _random.integers(1, 6, (32, 3))


def net(*stack, shape=(4,)):
    return keras.Sequential([keras.Input(shape), *stack])


def mlp(library, *sizes, hidden="relu", last=None, **options):
    stack = [library.layers.Dense(size, hidden, **options) for size in sizes[:-1]]
    return library.Sequential([*stack, library.layers.Dense(sizes[-1], last)])


def fit(model, loss, x, y=None, optimizer=None, **options):
    model.compile(optimizer or optimizers.SGD(0.1), loss)
    return model.fit(x, y, verbose=0, **{"epochs": 3, **options})


def classify(model, x, y, optimizer="adam", **options):
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, verbose=0, **options)


def weight(*shape, scale=0.5, name=None):
    return tf.Variable(np.random.normal(0, scale, shape).astype("float32"), name=name)


def descend(loss_of, variables, steps=3, rate=0.1):
    """Plain gradient descent, with no Keras in it. `steps` is a count, or the batches."""
    for batch in [()] * steps if isinstance(steps, int) else steps:
        with tf.GradientTape() as tape:
            loss = loss_of(*batch)
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            if gradient is not None:
                variable.assign_sub(rate * tf.convert_to_tensor(gradient))


def train(model, loss_of, steps=3, optimizer=None):
    """A hand-written loop around a Keras optimizer."""
    optimizer = optimizer or optimizers.SGD(0.1)
    for batch in [()] * steps if isinstance(steps, int) else steps:
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(loss_of(*batch))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


def update(optimizer, tape, loss, weights):
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


def mse(guess, target):
    return tf.reduce_mean(tf.square(guess - target))


def regress(batches, rate=0.05):
    w = weight(4, 1)
    descend(lambda x, y: mse(x @ w, y), [w], batches, rate)
    return w


def rows():
    return Dataset.from_tensor_slices((X, COLUMN))
