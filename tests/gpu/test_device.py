"""The device behaves as the other tests take a GPU to. On a real one, these tests check the simulation's facts."""

import keras
import numpy as np
import pytest
import tensorflow as tf


def test_no_label_or_id_is_checked():
    table = tf.constant([[1.0, 2.0], [3.0, 4.0]])
    assert tf.gather(table, [1, 2, -1]).numpy().tolist() == [[3, 4], [0, 0], [0, 0]]
    assert tf.gather_nd(table, [[1, 1], [0, 2]]).numpy().tolist() == [4, 0]
    assert tf.math.unsorted_segment_sum(table, [5, 0], 1).numpy().tolist() == [[3, 4]]
    assert np.isnan(tf.nn.sparse_softmax_cross_entropy_with_logits([0, 2], table)).tolist() == [False, True]
    variable = tf.Variable(table)
    before = variable.read_value()
    variable.scatter_sub(tf.IndexedSlices(table, tf.constant([7, 0])))
    assert variable.sparse_read([0, 2]).numpy().tolist() == [[-2, -2], [0, 0]]
    assert before.numpy().tolist() == table.numpy().tolist() == [[1, 2], [3, 4]]


def test_keras_compiles_with_xla_unless_a_layer_uses_cudnn():
    for layer, is_compiled in (keras.layers.Dense(2), True), (keras.layers.LSTM(2), False):
        model = keras.Sequential([keras.Input((3, 2)), layer])
        model.compile("sgd", "mse")
        assert model.jit_compile is is_compiled


def bias_gradients(dtype):
    layer = keras.layers.Dense(64, dtype=dtype)
    x = tf.constant(np.random.default_rng(0).normal(size=(1024, 2)), dtype)
    layer.build(x.shape)

    @tf.function
    def gradient():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(layer(x) - 0.1))
        return tape.gradient(loss, layer.bias)

    return np.array([gradient() for _ in range(10)])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_noisy_sums_differ_by_rounding(dtype, noisy_sums):
    runs = bias_gradients(dtype)
    assert len(np.unique(runs, axis=0)) > 1
    np.testing.assert_allclose(runs, runs[[0] * len(runs)], rtol=1e-2 if dtype == "float16" else 1e-4)


@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
@pytest.mark.filterwarnings("ignore:.*with a mask attached")
def test_cudnn_gives_the_results_and_gradients_of_the_plain_layer(kind):
    x = tf.constant(np.random.default_rng(0).normal(size=(3, 4, 2)), tf.float32)
    mask = tf.sequence_mask([4, 2, 3])
    fast = kind(3, use_cudnn=True, bias_initializer="random_normal")
    plain = kind(3, use_cudnn=False)
    for layer in fast, plain:
        layer.build(x.shape)
    plain.set_weights(fast.get_weights())
    results = []
    for layer in fast, plain:
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = layer(x, mask=mask)
        results.append([output, *tape.gradient(output, [x, *layer.trainable_weights])])
    for got, expected in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3)
