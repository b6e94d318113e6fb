"""From a guarded run to a tested fix, as a user goes: the folder is moved, and the script and the data are gone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ask, command, ending, in_terminal, python, write
from support_guard import X

import eagerdbg

START = """
import numpy as np, tensorflow as tf

def parse(line):
    row = tf.stack(tf.io.decode_csv(line, [0.0] * 3))
    return {parse}, row[:1]

def hidden(x):
    return {hidden}

rows = tf.data.TextLineDataset("rows.csv").map(parse){cut}.shuffle(48, seed=1).batch(4)
"""
KERAS = """
import keras
model = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(hidden), keras.layers.Dense({units})])
model.compile("adam", "mse")

import h5py, os, pandas, shutil, subprocess
shutil.rmtree("logs", ignore_errors=True)
os.makedirs("logs")
os.makedirs("kept", exist_ok=True)
if not os.path.islink("linked"):
    os.symlink("kept", "linked")
number = os.getpid()
model.save("first.keras")
model.save_weights(os.path.abspath("kept/first.weights.h5"))
model.load_weights("linked/first.weights.h5")
np.save("linked/number.npy", number)
np.int32(number).tofile("kept/raw")
np.memmap("kept/raw", np.int32)[0] += 1
pandas.DataFrame([number]).to_csv("kept/table.csv", mode="a")
with h5py.File("kept/all.h5", "a") as file:
    file[str(number)] = number
subprocess.run(f"echo {{number}} > kept/child", shell=True, check=True)
tf.io.write_file("kept/written", tf.io.read_file("kept/child"))
tf.io.gfile.rename("kept/written", "kept/renamed", overwrite=True)
tf.print(number, output_stream="file://kept/printed")
with tf.io.TFRecordWriter("kept/records") as writer:
    writer.write(b"%d" % number)
(record,) = tf.data.TFRecordDataset("kept/records").cache("logs/cache")
module = tf.Module()
module.number = tf.Variable(number)
tf.saved_model.save(module, "kept/model")
read = [record.numpy(), tf.saved_model.load("kept/model").number, np.load("kept/number.npy")]
read += [open("kept/renamed").read(), open("kept/printed").read().split()[-1], np.fromfile("kept/raw", np.int32)[0] - 1]
assert list(map(int, read)) == [number] * 6
logs = [keras.callbacks.CSVLogger("log.csv"), keras.callbacks.TensorBoard("logs")]
model.fit(rows, verbose=0, shuffle=False, callbacks=[*logs, keras.callbacks.BackupAndRestore("backup")])
"""
LOOP = """
kernel = tf.Variable(tf.ones((3, {units})), name="kernel")
manager = tf.train.CheckpointManager(tf.train.Checkpoint(kernel=kernel), "checkpoints", max_to_keep=1)

@tf.function
def step(batches):
    x, y = next(batches)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((hidden(x) @ kernel - y) ** 2)
    kernel.assign_sub(0.01 * tape.gradient(loss, kernel))

manager.save()
batches = iter(rows)
try:
    for _ in range(12):
        step(batches)
finally:
    manager.save()
"""
FAULTY = {"parse": "row", "hidden": "tf.math.log(x)", "units": 1, "cut": ""}


def script(rest, **changes):
    return write("train.py", (START + rest).format(**FAULTY | changes))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and "eagerdbg" not in str(path)}


def guarded_and_moved(rest):
    x = X.copy()
    x[30, 1] = -1
    np.savetxt("rows.csv", x, delimiter=",")
    result = python("-m", "eagerdbg", "run", "--guard", script(rest))
    assert result.returncode == 1 and "rows.csv, line 31" in result.stderr and "next: eagerdbg replay" in result.stderr
    shutil.move(next(Path("eagerdbg_dumps").iterdir()), "eagerdbg_fault")
    for name in "rows.csv", "train.py":
        Path(name).unlink()


def tried(rest, **changes):
    name, before = script(rest, **changes), files()
    result = python("-m", "eagerdbg", "replay", "eagerdbg_fault", "--json", "--with", name, "--an-argument")
    assert files() == before
    return result.returncode, json.loads(result.stdout or "null"), result.stderr


def test_keras():
    guarded_and_moved(KERAS)
    found = command("replay", "eagerdbg_fault", "--json").json
    assert (found["line"], found["code"], found["sources"][0]["index"]) == (8, "return tf.math.log(x)", 30)
    status, finding, _ = tried(KERAS, hidden="tf.math.log(tf.abs(x))")
    assert (status, finding["status"]) == (0, "clean")
    assert eagerdbg.load().path.samefile(finding["trace"])
    status, finding, _ = tried(KERAS, hidden="tf.sqrt(x)")
    assert (status, finding["origin"]["type"], finding["sources"][0]["index"]) == (1, "Sqrt", 30)


def test_a_hand_written_loop():
    guarded_and_moved(LOOP)
    session = in_terminal("-m", "eagerdbg", "replay", "eagerdbg_fault", "--break", "nan")
    session.expect(r"\(Pdb(?:\+\+)?\) ")
    assert "return tf.math.log(x)" in session.before
    assert "-1.0" in ask(session, "p float(inputs[0].numpy().min())")
    session.sendline("c")
    status, _, text = ending(session)
    assert status == 1 and "rows.csv, line 31" in text

    assert tried(LOOP, parse="tf.abs(row)")[0] == 0
    status, finding, _ = tried(LOOP, parse="tf.abs(row)", cut=".skip(1)")
    assert (status, finding["status"]) == (3, "unknown") and "the pipeline now has skip(1)" in finding["cause"]
    status, _, err = tried(LOOP, units=2)
    assert status == 2 and "kernel is float32[3, 2], and was float32[3, 1]" in err


@pytest.mark.parametrize("arguments", [["--with"], ["--shrink", "--with", "train.py"]])
def test_with_needs_a_script_and_nothing_else(arguments):
    status, _, err = command("replay", *arguments)
    assert status == 2 and "--with takes a script" in err


LATE = """
import keras, numpy as np, tensorflow as tf
x = np.ones((14, 3), "float32")
x[13] = 0
first = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
first.compile("sgd", "mse")
first.fit(x, x[:, 0], epochs=3, verbose=0)
kernel = tf.Variable(tf.ones((3, 1)), name="kernel")

@tf.function
def step(batch, weight, is_late):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(batch @ kernel)
        if is_late:
            loss += tf.reduce_mean(tf.math.log(batch @ kernel * 0 + batch[:, :1] + weight + {floor}))
    kernel.assign_sub(0.01 * tape.gradient(loss, kernel))
    return loss

for epoch in range(2):
    for batch in tf.data.Dataset.from_tensor_slices(x).batch(4):
        step(batch, tf.constant(1.0 - epoch), epoch > 0)
"""


def test_a_fault_of_a_second_model_in_a_short_batch_under_arguments_that_have_changed():
    assert python("-m", "eagerdbg", "run", "--guard", write("train.py", LATE.format(floor=0))).returncode == 1
    unchanged = python("-m", "eagerdbg", "replay", "--with", "train.py")
    assert unchanged.returncode == 1 and "Log_0 made -inf in step 7" in unchanged.stdout
    assert python("-m", "eagerdbg", "replay", "--with", write("fixed.py", LATE.format(floor=1e-3))).returncode == 0
