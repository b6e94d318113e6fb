"""The gradients that a trace gives for layers and variables are those of `tape.gradient`."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given
from hypothesis import strategies as st
from support import command

import eagerdbg
from eagerdbg.analysis import layers
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.trace import backward, events, query

TOKENS = np.int32([[1, 1, 2], [1, 3, 1], [2, 1, 1], [1, 1, 0]])
TARGETS = np.float32([[1], [2], [3], [4]])


def blocks_model(library):
    """Gives a model, and the layers that have variables by their scopes. Inner layers are built at the first call."""

    class Block(library.layers.Layer):
        def __init__(self, name):
            super().__init__(name=name)
            self.up = library.layers.Dense(4, "tanh", name="up", kernel_regularizer="l2")
            self.down = library.layers.EinsumDense("abc,cd->abd", (3, 4), bias_axes="d", name="down")

        def call(self, x):
            return x + self.down(self.up(x))

    class Shift(library.layers.Layer):
        """Its gradient is the very tensor that the layer after it made."""

        def build(self, shape):
            self.bias = self.add_weight(name="bias", shape=(4, 3, 4))

        def call(self, x):
            return x + self.bias

    class Model(library.Model):
        def __init__(self):
            super().__init__(name="model")
            self.table = library.layers.Embedding(6, 4, name="table")
            self.shift = Shift(name="shift")
            self.blocks = [Block("first"), Block("twin"), Block("twin")]
            self.pool = library.layers.GlobalAveragePooling1D(name="pool")
            self.head = library.layers.Dense(1, name="head")

        def call(self, tokens):
            x = self.shift(self.table(tokens) + self.table(tokens[:, ::-1]))
            for block in self.blocks:
                x = block(x)
            return self.head(self.pool(x))

    library.utils.set_random_seed(0)
    model = Model()
    model(TOKENS)
    parts = {"model/table": model.table, "model/shift": model.shift, "model/head": model.head}
    for block, number in zip(model.blocks, ["", "#1", "#2"], strict=True):
        parts[f"model/{block.name}/up{number}"] = block.up
        parts[f"model/{block.name}/down{number}"] = block.down
    return model, parts


def loss_of(model):
    return tf.reduce_mean((model(TOKENS) - TARGETS) ** 2) + tf.add_n(model.losses)


def true_gradients(model, parts):
    """By layer, then by the name that `history` takes."""
    with tf.GradientTape(persistent=True) as tape:
        loss = loss_of(model)
    found = {}
    for part, layer in parts.items():
        scope, mark, number = part.partition("#")
        for weight, gradient in zip(layer.weights, tape.gradient(loss, layer.weights), strict=True):
            own_name = weight.name.rpartition("/")[2].removesuffix(":0")
            found.setdefault(part, {})[f"{scope}/{own_name}{mark}{number}"] = tf.convert_to_tensor(gradient).numpy()
    return found


def train(library, model, how, scaled):
    optimizer = library.optimizers.SGD(0.0)
    if scaled:
        optimizer = library.mixed_precision.LossScaleOptimizer(optimizer)
    if how == "fit":
        model.compile(optimizer, "mse")
        model.fit(TOKENS, TARGETS, shuffle=False, verbose=0)
        return
    with tf.GradientTape() as tape:
        loss = loss_of(model)
        if scaled:
            loss = optimizer.scale_loss(loss) if library is keras else optimizer.get_scaled_loss(loss)
    tape.gradient(loss, model.trainable_weights)


def rows_of(trace):
    return {layer.key: layer for layer in layers.layer_health(trace, None, True).layers}


def largest(arrays):
    return max(np.abs(array).max() for array in arrays.values())


@pytest.mark.parametrize("how", ["fit", "loop"])
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_each_layer_and_variable_has_the_gradient_of_the_tape(library, how):
    model, parts = blocks_model(library)
    expected = true_gradients(model, parts)
    with eagerdbg.record(mode="full", functions="traced") as run:
        train(library, model, how, scaled=True)
    trace = eagerdbg.load(run.path)

    by_scope = {}
    for part, arrays in expected.items():
        scope = part.partition("#")[0]
        by_scope[scope] = max(largest(arrays), by_scope.get(scope, 0))
    rows = rows_of(trace)
    assert {key: row.gradients[0] for key, row in rows.items() if row.is_trained} == pytest.approx(by_scope, 1e-4)
    assert {key for key, row in rows.items() if row.namesakes == 2} == {"model/twin/up", "model/twin/down"}
    # The mean over three tokens hands each a third of the gradient that the head gives it.
    errors = model(TOKENS).numpy() - TARGETS
    to_pool = np.abs(errors / 2 @ model.head.kernel.numpy().T).max()
    assert rows["model/pool"].gradients[0] == pytest.approx(to_pool / 3, 1e-4)

    passes = query.all_backward_passes(trace)
    for_checks = {name: found.health.magnitude for name, found in layers.largest_gradients(trace, passes[0]).items()}
    by_layer = {part.removesuffix("#1"): largest(arrays) for part, arrays in expected.items()}
    assert for_checks == pytest.approx(by_layer, 1e-4)
    assert diagnosis.gradient_notes(trace) == ()

    for arrays in expected.values():
        for name, array in arrays.items():
            (gradient,) = trace.gradients(name)
            np.testing.assert_allclose(gradient, array, rtol=1e-3, atol=1e-6)
    table = expected["model/table"]["model/table/embeddings"]
    (shown,) = command("history", "-g", "table/embeddings", "--json").json
    assert (shown["shape"], shown["health"]["zero_count"]) == ([6, 4], 8)
    statistics = [shown["health"][key] for key in ("min", "max", "mean")]
    assert statistics == pytest.approx([table.min(), table.max(), table.mean()], 1e-3)
    refusal = command("history", "-g", "twin/up/kernel")
    assert refusal.status == 2 and "model/twin/up/kernel#1, model/twin/up/kernel#2" in refusal.err


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_a_trace_without_the_indices_gives_no_figure_for_an_embedding(library, monkeypatch):
    model, parts = blocks_model(library)
    expected = true_gradients(model, parts)
    whole = events.GradientSource
    with monkeypatch.context() as earlier, eagerdbg.record() as run:
        earlier.setattr(events, "GradientSource", lambda *all: dataclasses.replace(whole(*all), id=None, sparse=None))
        train(library, model, "loop", scaled=False)
    rows = rows_of(eagerdbg.load(run.path))
    assert rows["model/table"].gradients == {}
    assert rows["model/first/up"].gradients[0] == pytest.approx(largest(expected["model/first/up"]))
    refusal = command("history", "-g", "table/embeddings")
    assert refusal.status == 2 and "lacks the indices" in refusal.err


def test_a_scale_that_was_not_recorded_gives_no_figure():
    layer = keras.layers.Dense(1, name="dense", dtype="mixed_float16")
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=8.0)
    with eagerdbg.record(name="dense") as run:
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(tf.reduce_sum(tf.cast(layer(TARGETS), tf.float32)))
        tape.gradient(loss, layer.weights)
    assert rows_of(eagerdbg.load(run.path))["dense"].gradients == {}


def test_the_notes_judge_a_gradient_without_its_loss_scale():
    weight = tf.Variable([1.0], name="weight")
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    with eagerdbg.record() as run:
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(tf.reduce_sum(weight * 1e-9))
        tape.gradient(loss, weight)
    (note,) = diagnosis.gradient_notes(eagerdbg.load(run.path))
    assert note.message == "gradients of weight vanish: at most 1e-09"


@given(st.lists(st.integers(0, 4), max_size=8), st.sampled_from([tf.float32, tf.float64, tf.bfloat16]))
def test_rows_of_one_index_add_up_as_in_tensorflow(indices, dtype):
    rows = tf.cast(np.arange(2 * len(indices)).reshape(-1, 2), dtype)
    sums, distinct = backward.summed_rows(rows.numpy(), np.int32(indices))
    expected = tf.math.unsorted_segment_sum(rows, np.int32(indices), 5).numpy()
    assert distinct.tolist() == sorted(set(indices))
    assert sums.tolist() == expected[distinct].tolist()
