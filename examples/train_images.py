"""Trains a small classifier on image files, one of which turns the loss into NaN. It knows nothing of eagerdbg.

Find the line and the file with: eagerdbg run --guard examples/train_images.py
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

SIZE = 16


def write_images(folder, count=48):
    """Noisy stripes, across or down, and one blank scan."""
    rng = np.random.default_rng(0)
    stripes = np.tile(np.arange(SIZE) // 2 % 2 * 160, (SIZE, 1))
    for number in range(count):
        pixels = (stripes.T if number % 2 else stripes) + rng.integers(0, 90, (SIZE, SIZE))
        if number == 29:
            pixels[:] = 255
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


def make_dataset(folder=Path("demo_images")):
    files = tf.data.Dataset.list_files(str(folder / "*" / "*.png"))
    return files.map(decode, num_parallel_calls=tf.data.AUTOTUNE).map(augment).batch(8).prefetch(2)


def make_model():
    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 1)),
            keras.layers.Conv2D(4, 3, activation="tanh"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.Adam(0.05), keras.losses.BinaryCrossentropy(from_logits=True))
    return model


if __name__ == "__main__":
    write_images(Path("demo_images"))
    make_model().fit(make_dataset(), epochs=1, shuffle=False, verbose=2)
