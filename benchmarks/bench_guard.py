"""A compiled `fit` with and without the guard."""

import keras
import numpy as np
import tensorflow as tf
from timing import in_turns, seconds

import eagerdbg

layers = keras.layers
MODELS = {
    "mlp": ([64, 784], 400, lambda: [layers.Dense(256, "relu"), layers.Dense(128, "relu")]),
    "cnn": ([32, 32, 32, 3], 100, lambda: [layers.Conv2D(32, 3, activation="relu"), layers.GlobalAveragePooling2D()]),
}


def compare(shape, steps, make_layers):
    model = keras.Sequential([keras.Input(shape[1:]), *make_layers(), layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=[20, *shape]).astype("float32"), rng.integers(0, 10, [20, shape[0]])
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).repeat(steps // 20)

    def fit(*callbacks):
        return seconds(lambda: model.fit(dataset, verbose=0, shuffle=False, callbacks=list(callbacks)))

    fit()
    return in_turns({"plain": fit, "guarded": lambda: fit(eagerdbg.keras.Guard())}, rounds=21)


for name, (shape, steps, make_layers) in MODELS.items():
    times = compare(shape, steps, make_layers)
    plain = times["plain"]
    print(f"{name}: plain {plain / steps * 1e3:.2f} ms per step, guarded {times['guarded'] / plain:.2f}x")
