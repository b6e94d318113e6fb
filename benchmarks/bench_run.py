"""Time of training under `eagerdbg run`, against `python`: a CNN's `fit` on JPEG files, pipeline included.

The two commands take turns of one epoch, as this machine's speed may change by the second.
"""

import contextlib
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import in_turns, kernel_seconds, seconds

IMAGES, BATCH, ROUNDS = 320, 32, 40
STEPS = IMAGES // BATCH


def write_images():
    import numpy as np
    from PIL import Image

    random = np.random.default_rng(0)
    for number in range(IMAGES):
        folder = Path("images", ("cats", "dogs")[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 255, (32, 32, 3), np.uint8))
        coarse.resize((256, 256)).save(folder / f"{number}.jpg")


def load(file):
    import tensorflow as tf

    image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), [64, 64]) / 255
    return image, tf.cast(tf.strings.regex_full_match(file, ".*dogs.*"), tf.int32)


def model_and_dataset():
    import keras
    import tensorflow as tf
    from keras import layers

    files = tf.data.Dataset.list_files("images/*/*.jpg")
    dataset = files.map(load, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)
    model = keras.Sequential([keras.Input([64, 64, 3])])
    for filters in 16, 32, 64:
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPool2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(2))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model, dataset


def train():
    """Each epoch waits for a line, and prints its seconds per step."""
    import keras

    class Turns(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            input()
            self.started = time.perf_counter()

        def on_epoch_end(self, epoch, logs=None):
            print((time.perf_counter() - self.started) / STEPS, flush=True)

    model, dataset = model_and_dataset()
    model.fit(dataset, epochs=1 + ROUNDS, verbose=0, callbacks=[Turns()], shuffle=False)


def epoch(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def parts_of_floor():
    """What a debugged step takes without eagerdbg: the eager calls that load a batch, and the compiled call."""
    import tensorflow as tf

    model, dataset = model_and_dataset()
    step = functools.partial(tf.function(model.train_step), next(iter(dataset)))
    files = [tf.constant(str(file)) for file in Path("images").glob("*/*.jpg")][:BATCH]
    return {"loading": lambda: seconds(lambda: list(map(load, files)), 5), "compiled": lambda: seconds(step, 10)}


def main():
    import eagerdbg

    write_images()
    turns = parts_of_floor()
    with contextlib.ExitStack() as stack:
        for name, words in {"python": [], "eagerdbg run": ["-m", "eagerdbg", "run"]}.items():
            command = [sys.executable, *words, __file__, "train"]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            turns[name] = functools.partial(epoch, stack.enter_context(process))
            turns[name]()  # The first epoch traces the step.
        times = in_turns(turns, ROUNDS)
    times["kernels"] = kernel_seconds(eagerdbg.load(), STEPS)
    times["floor"] = times["loading"] + times["compiled"] + times["kernels"]
    for name in "python", "eagerdbg run", "floor", "loading", "kernels", "compiled":
        print(f"{name:<13}{times[name] * 1e3:7.1f} ms per step, {times[name] / times['python']:.2f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        train()
    else:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            main()
