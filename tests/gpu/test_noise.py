"""Sums that never repeat to the bit change neither the answer nor the skip."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from support_guard import ROOT_LINE, answer, fault_of, guarding, root

STEPS = 60
SEEDS = int(os.environ.get("NOISE_SEEDS", "3"))


def bad_row(seed):
    """In the second half, so that the noise has had many steps to grow."""
    return int(np.random.default_rng(seed).integers(2 * STEPS, 4 * STEPS))


def fit(seed, dtype):
    keras.utils.set_random_seed(seed)
    x = np.random.uniform(0.5, 2, (4 * STEPS, 3)).astype("float32")
    x[bad_row(seed), 1] = -1
    layers = [
        keras.Input((3,)),
        keras.layers.Lambda(lambda x: root(x, 1.0)),
        keras.layers.Dense(8, "tanh", dtype=dtype),
    ]
    layers += [keras.layers.BatchNormalization()] * (dtype == "float32")
    model = keras.Sequential([*layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05), "mse", metrics=["binary_accuracy"], jit_compile=False)
    model.fit(tf.data.Dataset.from_tensor_slices((x, x[:, :1] > 1)).batch(4), shuffle=False, verbose=0)
    return model


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_the_line_and_the_input_are_named_and_a_skip_trains_on(dtype, noisy_sums):
    for seed in range(SEEDS):
        row = bad_row(seed)
        assert answer(fault_of(lambda seed=seed: fit(seed, dtype))) == ("found", row // 4, "Sqrt", ROOT_LINE, [row])
        with guarding(on_fault="skip"):
            model = fit(seed, dtype)
        assert int(model.optimizer.iterations) == STEPS - 1
        assert all(np.isfinite(weight).all() for weight in model.get_weights())
