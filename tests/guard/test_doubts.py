"""When a trial of an edited script gives an answer, and when it could not tell. The scripts run in this process."""

import sys
from pathlib import Path

import keras
import pytest
from support import write
from support_guard import guarding

import eagerdbg
from eagerdbg._python.patches import Patches
from eagerdbg.cli import program
from eagerdbg.replay import edited
from eagerdbg.trace.dump_dirs import DumpDir

LOOP = """
import numpy as np, tensorflow as tf
x = np.ones((8, 2), "float32")
x[5] = -1
kernel, shift = tf.Variable(tf.ones((2, 1)), name="kernel"), tf.Variable(2.0, trainable=False, name="shift")

@tf.function
def step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.sqrt(batch + shift + 0.1 * tf.random.uniform([])) @ kernel)
    kernel.assign_sub(0.01 * tape.gradient(loss, kernel))
    return loss

for start in 0, 4:
    step(x[start : start + 4])
    shift.assign(0.0)
"""
PIPELINE = LOOP.replace("start in 0, 4", "rows in tf.data.Dataset.from_tensor_slices(x).batch(4)").replace(
    "x[start : start + 4]", "rows"
)
ARRAYS = """
import keras, numpy as np, tensorflow as tf
x = np.ones((8, 2), "float32")
x[5] = -1
model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(tf.sqrt), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, np.ones(8, "float32"), batch_size=4, shuffle=False, verbose=0)
"""
DIVERGING = """
import tensorflow as tf
kernel = tf.Variable(tf.ones(2), name="kernel")

@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(kernel * x))
    kernel.assign_sub(5.0 * tape.gradient(loss, kernel))
    return loss

for _ in range(60):
    step(tf.ones(2))
"""
#: For each script: what an edit replaces, with what, the status, and a part of the cause if that is "unknown".
EDITS = {
    "loop": (
        LOOP,
        [
            ("x[5] = -1", "x[5] = -1  # No edit.", "found", None),
            ("batch + shift", "tf.abs(batch) + shift", "clean", None),
            ("tf.sqrt", "tf.math.log", "found", None),
            ("x[5] = -1", "", "unknown", "the batch is used as it reached the step"),
            ("0.1 * tf.random.uniform([])", "9 + tf.random.normal([])", "unknown", "other random ops"),
        ],
    ),
    "pipeline": (
        PIPELINE,
        [
            (".batch(4)", ".map(tf.abs).batch(4)", "clean", None),
            ("x[5] = -1", "", "unknown", "the script's arrays or generator give others"),
            ("assign(0.0)", "assign(1.5)", "unknown", "shift has the value that the real run had set"),
            (".batch(4)", ".scan(0, lambda n, row: (n, row)).batch(4)", "unknown", "records that were not saved"),
        ],
    ),
    "arrays": (
        ARRAYS,
        [
            ("verbose=0", "verbose=0, epochs=2", "found", None),
            ("x[5] = -1", "", "unknown", "the script's arrays or generator give others"),
        ],
    ),
    "diverging": (DIVERGING, [("5.0", "5.00", "found", None), ("5.0", "0.1", "unknown", "have diverged already")]),
}


class Ended(BaseException):
    pass


def end(outcome):
    raise Ended(outcome)


def run(name, text):
    keras.backend.clear_session(free_memory=False)
    program.run_script(write(name, text), [])


@pytest.mark.parametrize("script", EDITS)
def test_an_edit_that_one_saved_step_cannot_show_gets_no_verdict(script, monkeypatch):
    for name in "__main__", "__mp_main__":
        monkeypatch.setitem(sys.modules, name, sys.modules["__main__"])
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    text, edits = EDITS[script]
    with pytest.raises(eagerdbg.NonFiniteError) as fault, guarding():
        run("train.py", text)
    for number, (old, new, status, cause) in enumerate(edits):
        with pytest.raises(Ended) as ended, Patches() as patches:
            edited.Trial(Path(fault.value.trace_path), False, DumpDir.of("trials"), False, end, patches)
            run(f"edit{number}.py", text.replace(old, new))
        finding = ended.value.args[0].finding
        assert finding.status == status, (new, str(finding))
        assert cause is None or (cause in finding.cause and finding.origin is None), (new, str(finding))
