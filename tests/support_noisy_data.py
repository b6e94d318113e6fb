"""Data and models for tests/programs/ that are larger and noisier than those of `support_programs`."""

import numpy as np
from keras import layers
from support_programs import Dataset, net

_random = np.random.default_rng(1)
FEATURES = _random.normal(size=(128, 8)).astype("float32")
SCORE = (FEATURES @ _random.normal(size=8) + _random.normal(0, 0.5, 128)).astype("float32")
YES = (SCORE > 0).astype("float32")
DIGIT = (FEATURES[:, :5] + _random.normal(0, 0.3, (128, 5))).argmax(1)
IMAGES = _random.random((64, 6, 6, 1)).astype("float32")
SIDE = (IMAGES[:, :3].mean((1, 2, 3)) > IMAGES[:, 3:].mean((1, 2, 3))).astype("int64")
SERIES = np.sin(np.arange(64)[:, None] / 3 + np.arange(4) / 3).astype("float32")
WORDS = _random.integers(0, 7, (32, 4))
XOR = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]), np.float32([0, 1, 1, 0])


def dnn(*last, hidden="relu"):
    return net(layers.Dense(16, hidden), *last, shape=(8,))


def cnn(*last):
    return net(layers.Conv2D(4, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten(), *last, shape=(6, 6, 1))


def batches(*arrays, size=16, epochs=3):
    return list(Dataset.from_tensor_slices(arrays).batch(size)) * epochs
