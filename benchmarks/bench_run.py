"""Time of training under `eagerdbg run`, against `python`: a CNN's `fit` on JPEG files, pipeline included."""

import contextlib
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import in_turns, kernel_seconds, seconds

IMAGES, BATCH, EPOCHS, ROUNDS = 320, 32, 7, 5


def write_images():
    import numpy as np
    from PIL import Image

    random = np.random.default_rng(0)
    for number in range(IMAGES):
        folder = Path("images", ("cats", "dogs")[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 255, (32, 32, 3), np.uint8))
        coarse.resize((256, 256)).save(folder / f"{number}.jpg")


def train(epochs):
    """Gives the seconds per step after the first epoch, which traces the step; then the model and its data."""
    import keras
    import tensorflow as tf
    from keras import layers

    def load(file):
        image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), [64, 64]) / 255
        return image, tf.cast(tf.strings.regex_full_match(file, ".*dogs.*"), tf.int32)

    files = tf.data.Dataset.list_files("images/*/*.jpg")
    dataset = files.map(load, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)
    model = keras.Sequential([keras.Input([64, 64, 3])])
    for filters in 16, 32, 64:
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPool2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(2))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(dataset, epochs=epochs, verbose=0, callbacks=[clock], shuffle=False)
    return (ends[-1] - ends[0]) / (epochs - 1) / (IMAGES / BATCH), model, dataset


def compiled_step_seconds():
    """With no pipeline to speak of."""
    import tensorflow as tf

    _, model, dataset = train(2)
    step = functools.partial(tf.function(model.train_step), next(iter(dataset)))
    return statistics.median(seconds(step, 10) for _ in range(9))


def timed(command, whole):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *command, __file__, str(EPOCHS)], capture_output=True, text=True, check=True)
    whole.append(time.perf_counter() - started)
    return float(done.stdout.split()[0])


def main():
    import eagerdbg

    write_images()
    commands = {"python": [], "eagerdbg run": ["-m", "eagerdbg", "run"]}
    whole = {name: [] for name in commands}
    times = in_turns({name: functools.partial(timed, commands[name], whole[name]) for name in commands}, ROUNDS)
    for name, step in times.items():
        ratios = step / times["python"], min(whole[name]) / min(whole["python"])
        print(f"{name:<13}{step * 1e3:7.1f} ms per step, {ratios[0]:.2f}x; the whole command {ratios[1]:.2f}x")
    runs = sorted(Path("eagerdbg_dumps").glob("run-*"))
    kernels = statistics.median(kernel_seconds(eagerdbg.load(run), IMAGES // BATCH) for run in runs)
    floor = kernels + compiled_step_seconds()
    print(f"its floor, which is its kernels and the compiled call: {floor / times['python']:.2f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(train(int(sys.argv[1]))[0])
    else:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            main()
