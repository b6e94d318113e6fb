"""What the guard spends at a fault. Takes the names of benchmarks.

`trials` counts the trials that name the input, and times them against the whole finding, for batches of several sizes.
`table` trains an embedding table with and without the guard, each in a process of its own.
"""

import contextlib
import multiprocessing
import os
import resource
import runpy
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import eagerdbg
from eagerdbg.guard.search import rewind, verdicts
from eagerdbg.guard.step.trials import StepTrial

EXAMPLE = Path(__file__).parent.parent / "examples" / "train_images.py"
# TensorFlow can be forked until it has run an op, so this process runs none.
PROCESSES = multiprocessing.get_context("fork")


def in_a_process(function, *arguments):
    with PROCESSES.Pool(1) as pool:
        return pool.apply(function, arguments)


def timing(owner, name):
    """The seconds of each call of a method from now on."""
    original = getattr(owner, name)
    seconds = []

    def timed(*args, **kwargs):
        started = time.perf_counter()
        try:
            return original(*args, **kwargs)
        finally:
            seconds.append(time.perf_counter() - started)

    setattr(owner, name, timed)
    return seconds


def example():
    keras.utils.set_random_seed(4)
    sys.argv = [str(EXAMPLE)]
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        runpy.run_path(str(EXAMPLE), run_name="__main__")


def mixed_rows(size):
    x = np.random.default_rng(0).uniform(1, 2, (4 * size, 16)).astype("float32")
    x[3 * size - 2, 5] = -99
    rows = tf.data.Dataset.from_tensor_slices((x, x[:, 0])).batch(size)
    model = keras.Sequential([keras.Input([16]), keras.layers.Lambda(tf.sqrt), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(rows.map(lambda x, y: ((x + tf.roll(x, 1, 0)) / 2, y)), verbose=0, shuffle=False)


def with_trials(title, program, *arguments):
    trials = timing(StepTrial, "outcome")
    proofs = timing(verdicts.Verdicts, "_proof")
    search = timing(rewind.Search, "replay"), timing(rewind.Search, "conclude")
    eagerdbg.enable_guard()
    try:
        program(*arguments)
    except eagerdbg.NonFiniteError as error:
        assert error.finding.proved
    whole = sum(map(sum, search))
    share = f"{sum(proofs) / whole:.0%} of the {whole:.1f} s of the finding"
    print(f"{title}: {len(trials)} trials in {sum(proofs):.2f} s, {share}", flush=True)


def trials():
    in_a_process(with_trials, EXAMPLE.name, example)
    for size in 8, 64, 512, 4096:
        in_a_process(with_trials, f"mixed rows, {size} in a batch", mixed_rows, size)


def train_table(table_rows, guarded, faulty):
    """The seconds of CPU, and the peak of memory in MB."""
    if guarded:
        eagerdbg.enable_guard()
    table = tf.Variable(tf.ones((table_rows, 64)))
    rows = np.ones((300, 8), "float32")
    rows[290] = -1 if faulty else 1

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.gather(table, tf.range(8) * 7)[:, 0] * tf.sqrt(x))
        table.scatter_sub(tape.gradient(loss, table))
        return loss

    started = time.process_time()
    with contextlib.suppress(eagerdbg.NonFiniteError):
        for x in tf.data.Dataset.from_tensor_slices(rows):
            step(x)
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def table():
    for table_rows in 100_000, 1_000_000:
        size = table_rows * 64 * 4 / 2**20
        ways = (False, False), (True, False), (True, True)
        (_, plain), (_, healthy), (seconds, faulty) = (in_a_process(train_table, table_rows, *way) for way in ways)
        print(
            f"a table of {size:.0f} MB: the peak is {healthy - plain:+.0f} MB while healthy, and "
            f"{faulty - plain:+.0f} MB at a fault, with {seconds:.1f} s of CPU for that whole run"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or ("trials", "table"):
            {"trials": trials, "table": table}[name]()
