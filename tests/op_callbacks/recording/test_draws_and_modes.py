"""Watching draws and modes leaves the program, and then the libraries, as they were."""

import inspect
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import recorded

import eagerdbg
from eagerdbg.trace import events, query

X = np.float32([[0.2, 0.8], [0.6, 0.4]])


def draws():
    random.seed(1)
    np.random.seed(1)
    new, old = np.random.default_rng(1), np.random.RandomState(1)

    @tf.function
    def draw(choices):
        first = random.random() + np.random.rand()
        second = new.normal(size=2) + old.uniform()
        return first, second, random.choice(choices)

    return [[part.numpy().tolist() for part in draw(tf.range(5))] for _ in range(2)]


def watched():
    owners = random, random.Random, np.random, np.random.Generator, np.random.RandomState, keras.layers.Dropout
    return [dict(vars(owner)) for owner in owners]


def test_each_line_that_draws_is_noted_and_gets_its_own_numbers():
    plain = draws()
    before = watched()
    found = []
    trace = recorded(lambda: found.extend(draws()), functions="traced")
    assert found == plain
    assert watched() == before
    lines = [query.code(trace, *draw.place).split()[0] for draw in query.events(trace, events.FrozenDraw)]
    assert lines == ["first", "second", "return"]


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_a_watched_layer_still_gets_its_mode(library):
    with eagerdbg.record():
        model = library.Sequential([library.layers.Dropout(0.5), library.layers.BatchNormalization()])
        assert "training" in inspect.getfullargspec(model.layers[0].call).args
        assert np.allclose(model(X), X, atol=1e-3)
        assert np.allclose(np.mean(model(X, training=True), 0), 0, atol=1e-5)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_modes_are_noted_in_mixed_precision_beside_a_table_and_an_unbuilt_model(library):
    def train():
        others = library.Sequential([library.layers.Dense(1)]), library.layers.IntegerLookup(vocabulary=[1])
        half = {"dtype": "mixed_float16"}
        model = library.Sequential([library.layers.Dense(2, **half), library.layers.Dropout(0.5, **half)])
        with tf.GradientTape() as tape:
            result = model(X)
        tape.gradient(result, model.trainable_weights[:1])
        return others

    trace = recorded(train)
    assert query.events(trace, events.Notice) == []
    assert [(call.is_training, call.is_trained) for call in query.events(trace, events.LayerMode)] == [(False, True)]
    assert [len(event.variables) for event in query.events(trace, events.UnaskedWeights)] == [1]
