"""`check` on a whole data set, against one plain pass over it. `bench_check.py 10` has ten times the data."""

import resource
import sys
import tempfile

import numpy as np
import tensorflow as tf
from timing import in_turns, seconds

import eagerdbg

SCALE = float(sys.argv[1]) if sys.argv[1:] else 1
RECORDS, SHARDS, IMAGES = int(200_000 * SCALE), 8, int(4000 * SCALE)
AUTOTUNE = tf.data.AUTOTUNE
FEATURES = {"x": tf.io.FixedLenFeature([16], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}
rng = np.random.default_rng(0)


def example():
    x = tf.train.Feature(float_list=tf.train.FloatList(value=rng.normal(size=16)))
    y = tf.train.Feature(int64_list=tf.train.Int64List(value=[rng.integers(10)]))
    return tf.train.Example(features=tf.train.Features(feature={"x": x, "y": y})).SerializeToString()


def write_data(folder):
    examples = [example() for _ in range(1000)]
    for shard in range(SHARDS):
        with tf.io.TFRecordWriter(f"{folder}/{shard}.tfrecord") as writer:
            for number in range(RECORDS // SHARDS):
                writer.write(examples[number % len(examples)])
    pictures = tf.image.resize(rng.integers(0, 255, (16, 32, 32, 3)), [256, 256])
    jpegs = [tf.io.encode_jpeg(tf.cast(picture, tf.uint8)) for picture in pictures]
    for number in range(IMAGES):
        tf.io.write_file(f"{folder}/{number}.jpg", jpegs[number % len(jpegs)])


def parse(records):
    parsed = tf.io.parse_example(records, FEATURES)
    return parsed["x"] * 2 - 1, parsed["y"]


def load(file):
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), channels=3), [128, 128]) / 255


def records():
    return tf.data.Dataset.list_files(f"{folder}/*.tfrecord").interleave(tf.data.TFRecordDataset, 4).shuffle(1000)


PIPELINES = {
    "TFRecords, parsed one by one": lambda: records().map(parse, AUTOTUNE).batch(128).prefetch(AUTOTUNE),
    "TFRecords, parsed in batches": lambda: records().batch(128).map(parse, AUTOTUNE).prefetch(AUTOTUNE),
    "JPEG files": lambda: tf.data.Dataset.list_files(f"{folder}/*.jpg").map(load, AUTOTUNE).batch(32).prefetch(2),
}


def plain_pass(build):
    for _ in build():
        pass


def check(build):
    report = eagerdbg.check_dataset(build, quiet=True)
    assert report.ok and report.complete


with tempfile.TemporaryDirectory() as folder:
    write_data(folder)
    for name, build in PIPELINES.items():
        times = in_turns(
            {run.__name__: lambda run=run, build=build: seconds(lambda: run(build)) for run in (plain_pass, check)},
            rounds=5,
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        plain, checked = times.values()
        print(f"{name:<30}plain {plain:6.2f} s  check {checked:6.2f} s  {checked / plain:.2f}x  peak {peak:.0f} MB")
