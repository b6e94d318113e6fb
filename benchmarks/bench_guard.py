"""Training under the guard, with sources on, against the same program without it. Takes the names of programs."""

import contextlib
import io
import os
import resource
import statistics
import sys
import tempfile
import time

import keras
import numpy as np
import tensorflow as tf

import eagerdbg

AUTOTUNE = tf.data.AUTOTUNE
FEATURES = {"x": tf.io.FixedLenFeature([16], tf.float32), "y": tf.io.FixedLenFeature([], tf.float32)}
ROUNDS, STEPS = 9, 100_000


def write_data():
    random = np.random.default_rng(0)
    for shard in range(4):
        with tf.io.TFRecordWriter(f"{shard}.rec") as writer:
            for row in random.normal(size=(4000, 17)):
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.extend(row[:16])
                example.features.feature["y"].float_list.value.extend(row[16:])
                writer.write(example.SerializeToString())
    for number in range(256):
        tf.io.write_file(f"{number}.jpg", tf.io.encode_jpeg(random.integers(0, 255, (128, 128, 3), np.uint8)))


def records(parse_batches):
    dataset = tf.data.Dataset.list_files("*.rec").interleave(tf.data.TFRecordDataset, 4).shuffle(1000)
    if parse_batches:
        return dataset.batch(64).map(lambda batch: tf.io.parse_example(batch, FEATURES)).prefetch(AUTOTUNE)
    return dataset.map(lambda one: tf.io.parse_single_example(one, FEATURES), AUTOTUNE).batch(64).prefetch(AUTOTUNE)


def loop(parse_batches, epochs=4):
    dataset = records(parse_batches).repeat(epochs)
    model = keras.Sequential([keras.Input([16]), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    optimizer = keras.optimizers.Adam()

    @tf.function
    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(batch["x"])[:, 0] - batch["y"]) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return lambda: sum(step(batch) is not None for batch in dataset)


def fit():
    def load(file):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), [64, 64]) / 255, 0.0

    dataset = tf.data.Dataset.list_files("*.jpg").repeat(8).map(load, AUTOTUNE).batch(32).prefetch(AUTOTUNE)
    layers = [keras.layers.Conv2D(filters, 3, 2, activation="relu") for filters in (32, 64, 64)]
    model = keras.Sequential([keras.Input([64, 64, 3]), *layers, keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return lambda: model.fit(dataset, verbose=0, shuffle=False)


def large():
    """100 MB of weights, and twice that in Adam's slots."""
    model = keras.Sequential([keras.Input([5000]), keras.layers.Dense(5000, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    dataset = tf.data.Dataset.from_tensor_slices((np.ones((64, 5000), "f"), np.ones(64, "f"))).batch(16).repeat(25)
    return lambda: model.fit(dataset, verbose=0, shuffle=False)


def steps_per_execution():
    model = keras.Sequential([keras.Input([16]), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse", steps_per_execution=50)
    dataset = records(True).map(lambda batch: (batch["x"], batch["y"])).repeat()
    return lambda: model.fit(dataset, steps_per_epoch=2000, verbose=0, shuffle=False)


@contextlib.contextmanager
def guard():
    eagerdbg.enable_guard()
    try:
        yield
    finally:
        with contextlib.redirect_stderr(io.StringIO()):
            eagerdbg.disable_guard()


def seconds(run, around):
    with around():
        started = np.array([time.process_time(), time.perf_counter()])
        run()
        return np.array([time.process_time(), time.perf_counter()]) - started


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def memory():
    with guard():
        run, peaks = loop(True, epochs=40), []
        for _ in range(1 + STEPS // 10_000):
            run()
            peaks.append(peak_megabytes())
    print(f"memory: the peak grows by {peaks[-1] - peaks[0]:.1f} MB over {STEPS:,} steps, after the first 10,000")


def compare(name, make, rounds=ROUNDS):
    plain = make(), contextlib.nullcontext
    with guard():
        guarded = make(), guard
    pairs = [(seconds(*guarded), seconds(*plain)) for _ in range(rounds + 1)][1:]
    quartiles = map(statistics.quantiles, zip(*(a / b for a, b in pairs), strict=True))
    cpu, wall = (f"{middle:.3f}x (quartiles {low:.2f} to {high:.2f})" for low, middle, high in quartiles)
    print(f"{name}: plain {statistics.median(b[1] for _, b in pairs):.2f} s; wall {wall}, CPU {cpu}", flush=True)


PROGRAMS = {
    "memory": memory,
    "jpeg": lambda: compare("a CNN's fit on JPEG files, 64 steps", fit),
    "records": lambda: compare("a loop on TFRecords, parsed one by one, 1,000 steps", lambda: loop(False)),
    "batches": lambda: compare("a loop on TFRecords, parsed by the batch, 1,000 steps", lambda: loop(True)),
    "several": lambda: compare("fit with steps_per_execution=50, 2,000 steps", steps_per_execution),
    "large": lambda: compare("fit with 100 MB of weights, 100 steps", large, rounds=3),
}


def main():
    write_data()
    for name in sys.argv[1:] or PROGRAMS:
        PROGRAMS[name]()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
