"""Training under the guard, with sources on, against the same program without it. Takes the names of programs.

Each is a process of its own, with one unbroken run. The two are stopped and continued in turns, twenty times a second,
so that whatever else the machine does slows them alike. `control` has no guard on either side, and shows the noise.
"""

import contextlib
import functools
import multiprocessing
import os
import random
import resource
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

import eagerdbg

AUTOTUNE = tf.data.AUTOTUNE
FEATURES = {"x": tf.io.FixedLenFeature([16], tf.float32), "y": tf.io.FixedLenFeature([], tf.float32)}
TURN_SECONDS = 0.05
# TensorFlow can be forked until it has run an op, so this process runs none.
PROCESSES = multiprocessing.get_context("fork")


def write_data():
    rng = np.random.default_rng(0)
    for shard in range(4):
        with tf.io.TFRecordWriter(f"{shard}.rec") as writer:
            for row in rng.normal(size=(4000, 17)):
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.extend(row[:16])
                example.features.feature["y"].float_list.value.extend(row[16:])
                writer.write(example.SerializeToString())
    for number in range(256):
        tf.io.write_file(f"{number}.jpg", tf.io.encode_jpeg(rng.integers(0, 255, (128, 128, 3), np.uint8)))


def records(parse_batches):
    dataset = tf.data.Dataset.list_files("*.rec").interleave(tf.data.TFRecordDataset, 4).shuffle(1000)
    if parse_batches:
        return dataset.batch(64).map(lambda batch: tf.io.parse_example(batch, FEATURES)).prefetch(AUTOTUNE)
    return dataset.map(lambda one: tf.io.parse_single_example(one, FEATURES), AUTOTUNE).batch(64).prefetch(AUTOTUNE)


def small_model():
    return keras.Sequential([keras.Input([16]), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])


def loop(parse_batches, wrap=lambda step: step):
    batches, model, optimizer = iter(records(parse_batches).repeat()), small_model(), keras.optimizers.Adam()

    @wrap
    @tf.function
    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(batch["x"])[:, 0] - batch["y"]) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    def train(steps):
        for _ in range(steps):
            step(next(batches))

    return train


def fitting(model, dataset, **options):
    model.compile("adam", "mse", **options)
    return lambda steps: model.fit(dataset, steps_per_epoch=steps, verbose=0, shuffle=False)


def jpeg():
    def load(file):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), [64, 64]) / 255, 0.0

    dataset = tf.data.Dataset.list_files("*.jpg").repeat().map(load, AUTOTUNE).batch(32).prefetch(AUTOTUNE)
    layers = [keras.layers.Conv2D(filters, 3, 2, activation="relu") for filters in (32, 64, 64)]
    model = keras.Sequential([keras.Input([64, 64, 3]), *layers, keras.layers.Flatten(), keras.layers.Dense(1)])
    return fitting(model, dataset)


def large():
    """100 MB of weights, and twice that in Adam's slots."""
    model = keras.Sequential([keras.Input([5000]), keras.layers.Dense(5000, "relu"), keras.layers.Dense(1)])
    rows = np.random.default_rng(0).normal(size=(64, 5001)).astype("f")
    return fitting(model, tf.data.Dataset.from_tensor_slices((rows[:, 1:], rows[:, 0])).batch(16).repeat())


def several():
    dataset = records(True).map(lambda batch: (batch["x"], batch["y"])).repeat()
    return fitting(small_model(), dataset, steps_per_execution=50)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run(make, switch_on, pipe):
    """Trains for as many steps as it is told, again and again."""
    keras.utils.set_random_seed(0)
    switch_on()
    train = make()
    while steps := pipe.recv():
        started = time.process_time()
        train(steps)
        pipe.send((time.process_time() - started, peak_megabytes()))


@dataclass
class Cost:
    wall: float = 0.0
    cpu: float | None = None
    megabytes: float | None = None


class Contender:
    def __init__(self, make, switch_on):
        self.pipe, other_end = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=run, args=(make, switch_on, other_end))
        self.process.start()
        other_end.close()
        self.stop()

    def stop(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def take_turn(self, cost):
        started = time.perf_counter()
        os.kill(self.process.pid, signal.SIGCONT)
        has_ended = self.pipe.poll(TURN_SECONDS * random.uniform(0.5, 1.5))
        self.stop()
        cost.wall += time.perf_counter() - started
        if has_ended:
            cost.cpu, cost.megabytes = self.pipe.recv()

    def close(self):
        self.process.kill()
        self.process.join()


def one_round(contenders, steps):
    costs = {each: Cost() for each in contenders}
    for each in contenders:
        each.pipe.send(steps)
    while running := [each for each in contenders if costs[each].cpu is None]:
        for each in running:
            each.take_turn(costs[each])
    return list(costs.values())


def race(programs, rounds):
    """For each round of so many steps, what each program took."""
    with contextlib.ExitStack() as stack:
        contenders = [stack.enter_context(contextlib.closing(Contender(*each))) for each in programs]
        return [one_round(contenders, steps) for steps in rounds]


def no_guard():
    pass


def spread(ratios):
    if len(ratios) == 1:
        return f"{ratios[0]:.3f}x"
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.3f}x (quartiles {low:.3f} to {high:.3f})"


def compare(title, make, steps, rounds, warm_up=None, guarded=None):
    """`steps` is a multiple of 100, so that each round has its share of the guard's copies and checks."""
    programs = (make, no_guard), guarded or (make, eagerdbg.enable_guard)
    _, *pairs = race(programs, [warm_up or 2 * steps] + [steps] * rounds)
    step = statistics.median(plain.wall for plain, _ in pairs) / steps
    wall = spread([other.wall / plain.wall for plain, other in pairs])
    cpu = spread([other.cpu / plain.cpu for plain, other in pairs])
    more = pairs[-1][1].megabytes - pairs[-1][0].megabytes
    print(f"{title}: plain {1000 * step:.2f} ms a step; wall {wall}, CPU {cpu}; peak memory {more:+.0f} MB", flush=True)


def memory():
    eagerdbg.enable_guard()
    train, peaks = loop(True), []
    for _ in range(11):
        train(10_000)
        peaks.append(peak_megabytes())
    print(f"memory: the peak grows by {peaks[-1] - peaks[0]:.1f} MB over 100,000 steps, after the first 10,000")


def in_a_process(function):
    process = PROCESSES.Process(target=function)
    process.start()
    process.join()


singly, by_batch = functools.partial(loop, False), functools.partial(loop, True)
PROGRAMS = {
    "control": lambda: compare("a loop on TFRecords, against itself", by_batch, 500, 11, guarded=(by_batch, no_guard)),
    "jpeg": lambda: compare("a CNN's fit on JPEG files", jpeg, 100, 7),
    "records": lambda: compare("a loop on TFRecords, parsed one by one", singly, 500, 11),
    "batches": lambda: compare("a loop on TFRecords, parsed by the batch", by_batch, 500, 15),
    "several": lambda: compare("fit with steps_per_execution=50", several, 1600, 7),
    "large": lambda: compare("fit with 100 MB of weights", large, 100, 1, warm_up=3),
}
wrapped = functools.partial(by_batch, eagerdbg.guard)
ON_REQUEST = {
    "memory": lambda: in_a_process(memory),
    "wrapped": lambda: compare("a loop on TFRecords, in guard(step)", by_batch, 500, 7, guarded=(wrapped, no_guard)),
}


def main():
    in_a_process(write_data)
    for name in sys.argv[1:] or PROGRAMS:
        (PROGRAMS | ON_REQUEST)[name]()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
