"""What the ids beside a compiled pipeline's elements cost, against the same program without them."""

import contextlib
import os
import resource
import statistics
import tempfile
import time

import keras
import numpy as np
import tensorflow as tf

from eagerdbg.data_mode.compiled import sources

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


def pipeline_alone(parse_batches):
    dataset = records(parse_batches)
    return lambda: sum(1 for _ in dataset)


def loop(parse_batches):
    dataset = records(parse_batches).repeat(2)
    model = keras.Sequential([keras.Input([16]), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    optimizer = keras.optimizers.Adam()

    @tf.function
    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(batch["x"])[:, 0] - batch["y"]) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    return lambda: [step(batch) for batch in dataset]


def fit():
    def load(file):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), [64, 64]) / 255, 0.0

    dataset = tf.data.Dataset.list_files("*.jpg").repeat(8).map(load, AUTOTUNE).batch(32).prefetch(AUTOTUNE)
    layers = [keras.layers.Conv2D(filters, 3, 2, activation="relu") for filters in (32, 64, 64)]
    model = keras.Sequential([keras.Input([64, 64, 3]), *layers, keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return lambda: model.fit(dataset, verbose=0, shuffle=False)


def seconds(run, hooks):
    with hooks:
        started = np.array([time.process_time(), time.perf_counter()])
        run()
        return np.array([time.process_time(), time.perf_counter()]) - started


def growth_in_megabytes(steps):
    """Of the process, from the time when the log is full."""
    with sources.hooks:
        batches, sizes = iter(records(parse_batches=True).repeat()), []
        for count in (2000, steps):
            for _ in range(count):
                next(batches)
            sizes.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return sizes[1] - sizes[0]


def main():
    write_data()
    print(f"peak memory grows by {growth_in_megabytes(STEPS):.1f} MB over {STEPS:,} batches")
    programs = {
        "a loop on TFRecords, parsed one by one": lambda: loop(False),
        "a loop on TFRecords, parsed by the batch": lambda: loop(True),
        "a CNN's fit on JPEG files": fit,
        "TFRecords alone, parsed one by one": lambda: pipeline_alone(False),
        "TFRecords alone, parsed by the batch": lambda: pipeline_alone(True),
    }
    for name, make in programs.items():
        plain = make(), contextlib.nullcontext()
        with sources.hooks:
            with_ids = make(), sources.hooks
        ratios = [seconds(*with_ids) / seconds(*plain) for _ in range(ROUNDS + 1)][1:]
        quartiles = map(statistics.quantiles, zip(*ratios, strict=True))
        cpu, wall = (f"{middle:.3f}x (quartiles {low:.2f} to {high:.2f})" for low, middle, high in quartiles)
        print(f"{name}: CPU {cpu}, wall {wall}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
