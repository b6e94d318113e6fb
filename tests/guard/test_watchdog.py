"""What the guard says of a run that hangs, crawls or grows, and what `status` says of it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from support import ENVIRONMENT, command, python, this_line, write
from support_guard import Loop, X, Y, guarding, small_model

import eagerdbg
from eagerdbg.guard.history import stalls, strains

Dataset = tf.data.Dataset


def status_once(state):
    """Waits for it."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        result = python("-m", "eagerdbg", "status", "--json")
        if f'"state": "{state}"' in result.stdout:
            return json.loads(result.stdout)
    raise TimeoutError(result.stdout + result.stderr)


def while_stalled(train, release, monkeypatch):
    """The status while `train` waits, which it does until `release` is called."""
    monkeypatch.setattr(stalls, "_LEAST_SECONDS", 0.5)
    seen = []

    def look():
        try:
            seen.append(status_once("stalled"))
        finally:
            release()

    looking = threading.Thread(target=look)
    with guarding():
        looking.start()
        train()
    looking.join()
    assert command("status", "--json").json["state"] == "ended"
    return seen[0]["waiting_for"]


def files_with_a_pipe():
    names = [f"{number}.txt" for number in range(12)]
    for name in names:
        os.mkfifo(name) if name == "7.txt" else Path(name).write_text("1.5")
    return names


def fit(texts, **options):
    rows = texts.map(lambda text: (tf.fill([3], 1.0 + tf.cast(tf.strings.length(text), tf.float32)), [1.0]))
    small_model(**options).fit(rows.batch(2), shuffle=False, verbose=0)


@pytest.mark.parametrize("calls", [None, 4])
def test_a_file_that_blocks_is_named_with_its_stage_once(calls, monkeypatch, capsys):
    def load(name):
        return tf.io.read_file(name)

    def train():
        with pytest.raises(tf.errors.InvalidArgumentError, match="Illegal seek"):  # TensorFlow cannot read a pipe.
            fit(Dataset.from_tensor_slices(files_with_a_pipe()).map(load, num_parallel_calls=calls))

    line = this_line() - 2
    waiting = while_stalled(train, lambda: Path("7.txt").write_text(""), monkeypatch)
    assert (waiting["stage"], waiting["line"]) == ("map(load)", line)
    assert [source["file"] for source in waiting["sources"]] == ["7.txt"]
    assert capsys.readouterr().err.count("step 3 waits for map(load)") == 1


def test_so_is_a_line_of_a_generator(monkeypatch):
    goes_on = threading.Event()

    def texts():
        for number in range(12):
            if number == 7:
                goes_on.wait()
            yield "1.5"

    line = this_line() - 3
    spec = tf.TensorSpec([], tf.string)
    waiting = while_stalled(lambda: fit(Dataset.from_generator(texts, output_signature=spec)), goes_on.set, monkeypatch)
    assert waiting["stage"] == "from_generator(texts)" and waiting["text"].endswith(f"test_watchdog.py:{line}")


def test_a_loop_that_waits_in_its_own_code_is_told_with_that_line(monkeypatch):
    goes_on = threading.Event()
    loop = Loop()

    def train():
        for number in range(6):
            loop.step(X[:4], Y[:4])
            if number == 3:
                goes_on.wait()

    line = this_line() - 2
    waiting = while_stalled(train, goes_on.set, monkeypatch)
    assert (waiting["stage"], waiting["line"]) == ("the program", line)


def test_an_endless_validation_is_told_with_its_count_of_steps(monkeypatch):
    is_over = threading.Event()

    def batches():
        while not is_over.is_set():
            yield X[:4], Y[:4]

    def train():
        with pytest.warns(UserWarning, match="ran out of data"):
            small_model().fit(X, Y, 4, verbose=0, validation_data=batches(), validation_steps=3_000_000)

    waiting = while_stalled(train, is_over.set, monkeypatch)
    assert waiting["stage"] == "validation" and "of 3,000,000 steps" in waiting["text"]


def test_a_slow_start_a_long_validation_and_what_comes_after_training_are_no_stall(monkeypatch, capsys):
    monkeypatch.setattr(stalls, "_LEAST_SECONDS", 0.5)
    slow = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: time.sleep(2.5), on_test_batch_end=lambda batch, logs: time.sleep(0.25)
    )
    with guarding():
        small_model().fit(X, Y, 4, verbose=0, validation_data=(X, Y), callbacks=[slow])
        time.sleep(2.5)
    assert capsys.readouterr().err.splitlines() == ["eagerdbg: guarded 12 steps"]


HANGS = """
import os, time, tensorflow as tf
time.sleep(1.2)  # The guard's thread must leave the runtime to be set up.
tf.config.threading.set_intra_op_parallelism_threads(1)
os.mkfifo("pipe")
open("file", "w").write("1")
weight = tf.Variable(1.0)

@tf.function
def step(text):
    with tf.GradientTape() as tape:
        loss = weight * tf.strings.to_number(text)
    weight.assign_sub(tape.gradient(loss, weight))
    return loss

for text in tf.data.TextLineDataset(["file"] * 5 + ["pipe"]):
    step(text)
"""


def test_signals_during_a_stall_say_the_same_and_the_history_outlives_the_process():
    arguments = [sys.executable, "-m", "eagerdbg", "run", "--guard", "--stall", "1", write("hangs.py", HANGS)]
    with subprocess.Popen(arguments, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as run:
        try:
            stalled = status_once("stalled")
            run.send_signal(signal.SIGINT)
            time.sleep(1)
            run.terminate()
            said = [line for line in run.communicate(timeout=30)[1].splitlines() if line.startswith("eagerdbg")]
        finally:
            run.kill()
    assert run.returncode == -signal.SIGTERM and stalled["step"] == 5
    assert f"`kill {run.pid}` ends it now" in said.pop(2)
    assert [line.split()[1] for line in said] == ["no", "SIGINT,", "SIGTERM,"]
    assert all(line.endswith("step 5 waits for TextLineDataset at hangs.py:15, on pipe") for line in said), said
    killed = command("status", "--json")
    assert (killed.status, killed.json["state"]) == (1, "killed")
    assert [row["value"] for row in command("history", "loss", "--json").json] == [1, 0, -1, -2, -3]


def test_status_needs_no_tensorflow_and_a_recording_has_none():
    with guarding():
        Loop().run()
    code = "import sys; from eagerdbg import cli; cli.main(['status']); print('tensorflow' in sys.modules)"
    assert python("-c", code).stdout.splitlines()[::3] == ["ended: after step 11", "False"]
    with eagerdbg.record():
        tf.ones(1)
    assert "only a run under --guard has one" in command("status").err


def problems():
    return {problem["kind"]: problem for problem in command("diagnose", "--json").json["problems"]}


@pytest.mark.parametrize("takes_iterator", [False, True])
def test_a_slow_stage_is_named(takes_iterator):
    def fetch(row):
        time.sleep(0.03)
        return row

    def slow(x, y):
        return tf.ensure_shape(tf.numpy_function(fetch, [x], tf.float32), [3]), y

    loop = Loop()
    step = tf.function(lambda batches: loop.train(*next(batches)))
    with guarding():
        batches = iter(Dataset.from_tensor_slices((X, Y)).repeat().map(slow).batch(4))
        for _ in range(30):
            step(batches) if takes_iterator else loop.step(*next(batches))
    problem = problems()["input_bound"]
    assert problem["stage"] == "map(slow)" and "py_function" in problem["message"]


def test_retracing_is_told_with_its_argument():
    loop = Loop()

    @tf.function
    def step(x, number):
        return loop.train(x, Y[:4])

    with guarding():
        for number in range(12):
            step(X[:4], number)
    assert (
        "step was traced 12 times in 12 calls: its argument number is a Python value"
        in problems()["retracing"]["message"]
    )


def test_memory_that_is_kept_from_each_step_is_told_with_its_rate():
    loop = Loop()
    kept = []
    with guarding():
        for _ in range(40):
            loop.step(X[:4], Y[:4])
            kept.append(np.ones(40_000_000, np.uint8))
            time.sleep(0.05)
    assert "grows by 40 MB per step" in problems()["memory_growth"]["message"]


def test_a_large_buffer_is_told_with_its_stage_and_size(monkeypatch):
    monkeypatch.setattr(strains, "_OF_MACHINE", 1e6 / psutil.virtual_memory().total)
    loop = Loop()
    with guarding():
        rows = Dataset.range(600).map(lambda number: tf.ones([1000, 3])).shuffle(500).prefetch(2)
        for x in rows.take(20):
            loop.step(x, 1.0)
            time.sleep(0.1)
    problem = problems()["large_buffer"]
    assert problem["stage"] == "shuffle" and problem["message"].startswith("its 500 elements take 6 MB")
