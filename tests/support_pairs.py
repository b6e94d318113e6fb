"""Photos with their masks, for the programs that augment or zip pairs."""

import contextlib
import tempfile

import numpy as np
import tensorflow as tf
from support_programs import Dataset, mse

_random = np.random.default_rng(1)
MASKS = _random.integers(0, 2, (8, 4, 4, 1)).repeat(4, 1).repeat(4, 2).astype("float32")
PHOTOS = (MASKS * 0.6 + _random.uniform(0, 0.4, (8, 16, 16, 3))).astype("float32")


def scenes():
    return Dataset.from_tensor_slices((PHOTOS, MASKS))


@contextlib.contextmanager
def written_scenes():
    """A dataset of the names of their files."""
    with tempfile.TemporaryDirectory() as folder:
        paths = tuple([f"{folder}/{name}{at}.png" for at in range(len(PHOTOS))] for name in ("photo", "mask"))
        for path, picture in zip(paths[0] + paths[1], [*PHOTOS * 255, *MASKS], strict=True):
            tf.io.write_file(path, tf.io.encode_png(picture.astype("uint8")))
        yield Dataset.from_tensor_slices(paths)


def read(dataset):
    return next(iter(dataset))


def score(w, batches):
    return [mse(x @ w, y) for x, y in batches]
