"""Trains a small classifier on image files. It knows nothing of eagerdbg:

eagerdbg run examples/train_images.py
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

SIZE = 16


def write_images(folder, count=48):
    """Noisy stripes, across or down."""
    rng = np.random.default_rng(0)
    stripes = np.tile(np.arange(SIZE) // 2 % 2 * 160, (SIZE, 1))
    for number in range(count):
        pixels = (stripes.T if number % 2 else stripes) + rng.integers(0, 90, (SIZE, SIZE))
        path = folder / ("across" if number % 2 else "down") / f"{number:03}.png"
        tf.io.write_file(str(path), tf.io.encode_png(pixels[..., None].astype(np.uint8)))


def decode(path):
    image = tf.io.decode_png(tf.io.read_file(path), channels=1)
    label = tf.strings.regex_full_match(path, ".*across.[0-9]+.png")
    return tf.cast(tf.ensure_shape(image, [SIZE, SIZE, 1]), tf.float32), tf.cast(label, tf.float32)


def augment(image, label):
    image = tf.image.random_flip_left_right(image)
    image = (image - tf.reduce_mean(image)) / tf.math.reduce_std(image)
    return image, label


def make_dataset(folder):
    files = tf.data.Dataset.list_files(str(folder / "*" / "*.png"))
    return files.map(decode, num_parallel_calls=tf.data.AUTOTUNE).map(augment).batch(8).prefetch(2)


def make_model():
    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 1)),
            keras.layers.Conv2D(4, 3, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.Adam(0.05), keras.losses.BinaryCrossentropy(from_logits=True))
    return model


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder))
        make_model().fit(make_dataset(Path(folder)), epochs=2, shuffle=False, verbose=2)
