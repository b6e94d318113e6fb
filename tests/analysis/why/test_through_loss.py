import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import command, recorded

import eagerdbg


def train(layers, features, in_a_loop=False):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(features.shape[1:]), *layers], name="model")
    model.compile("sgd", "mse")

    def loop():
        with tf.GradientTape() as tape:
            loss = keras.losses.MeanSquaredError()(tf.ones([2, 1]), model(features))
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    run = recorded(loop if in_a_loop else lambda: model.train_on_batch(features, np.ones((2, 1))))
    return run.path


def dense_layers(count):
    return [keras.layers.Dense(1, "tanh", name=f"dense{number}") for number in range(count)]


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize("tensor", [None, "dense0/kernel"])
def test_the_path_goes_through_each_layer_to_the_loss_and_back(in_a_loop, tensor):
    layers = [keras.layers.Lambda(tf.sqrt, name="root"), *dense_layers(2)]
    finding = eagerdbg.why(train(layers, -np.ones((2, 1), "float32"), in_a_loop), tensor)
    words = "root", "dense0", "dense1", "mse", "mean_squared_error"
    passed = [(word, op.phase) for op in finding.path for word in words if f"{word}/" in op.name]
    loss = "mean_squared_error" if in_a_loop else "mse"
    assert [place for place, _ in itertools.groupby(passed)] == [
        *[(word, "forward") for word in ("root", "dense0", "dense1", loss)],
        *[(word, "backward") for word in (loss, "dense1", "dense0")],
    ]
    assert finding.path[-1] == finding.damage.op


def test_a_long_path_is_cut_around_the_loss():
    path = train([keras.layers.Lambda(tf.sqrt), *dense_layers(8)], -np.ones((2, 1), "float32"))
    lines = command("why", path).out.splitlines()
    (loss,) = [number for number, line in enumerate(lines) if "(the loss)" in line]
    assert "compile_loss/" in lines[loss] and "more places" in lines[loss - 1] and "more places" in lines[loss + 1]


def test_a_finite_loss_is_not_on_the_path():
    weight = tf.Variable([1.0, 1.0])

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.where([False, True], weight * tf.sqrt([-1.0, 1.0]), 0.0))
        weight.assign_sub(tape.gradient(loss, weight))

    finding = eagerdbg.why(recorded(step).path)
    assert [op.type for op in finding.path] == ["Sqrt", "Mul", "AssignSubVariableOp"]
