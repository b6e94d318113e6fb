"""Small made-up data sets of the kinds that people train on."""

import numpy as np


def table(rows=96, columns=8, seed=1):
    return np.random.default_rng(seed).normal(size=(rows, columns)).astype("float32")


def regression(rows=96, columns=8, noise=0.1):
    x = table(rows, columns)
    random = np.random.default_rng(2)
    y = x @ random.normal(size=columns) / np.sqrt(columns) + noise * random.normal(size=rows)
    return x, y.astype("float32")


def two_classes(rows=96, columns=8):
    x, y = regression(rows, columns)
    return x, (y > 0).astype("float32")


def blobs(rows=96, columns=8, classes=3):
    random = np.random.default_rng(3)
    y = random.integers(0, classes, rows)
    x = 1.5 * random.normal(size=(classes, columns))[y] + random.normal(size=(rows, columns))
    return x.astype("float32"), y


def one_hot(labels):
    return np.eye(labels.max() + 1, dtype="float32")[labels]


def digits(rows=64, side=8, classes=4):
    """Images of bytes, each with a bright bar where its class says."""
    random = np.random.default_rng(4)
    y = random.integers(0, classes, rows)
    x = random.integers(0, 90, (rows, side, side, 1))
    x[np.arange(rows), y * side // classes] += 165
    return x.astype("uint8"), y


def sentences(rows=64, length=6, words=200):
    """Padded word ids, and whether the first word is among the lower half of the vocabulary."""
    random = np.random.default_rng(5)
    x = random.integers(1, words, (rows, length))
    x[np.arange(length) >= random.integers(3, length + 1, (rows, 1))] = 0
    return x, (x[:, 0] < words // 2).astype("float32")


def waves(rows=64, length=5):
    series = np.sin(np.arange(rows + length) / 3).astype("float32")
    return np.stack([series[at : at + length] for at in range(rows)])[..., None], series[length:]


def houses(rows=96):
    """Rooms, floors and square feet, and a price in dollars."""
    random = np.random.default_rng(6)
    x = np.stack([random.integers(1, 7, rows), random.integers(1, 4, rows), random.uniform(500, 4000, rows)], 1)
    price = x @ [8000, 5000, 120] + random.normal(0, 9000, rows)
    return x.astype("float32"), price.astype("float32")


def standard(values):
    return (values - values.mean(0)) / values.std(0)


XOR_IN = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])
XOR_OUT = np.float32([[0], [1], [1], [0]])
