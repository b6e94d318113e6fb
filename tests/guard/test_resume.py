"""`run --guard --resume`. The oracle is an unbroken run of the mended script. The scripts run in this process."""

import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tf_keras
from support import command, write

from eagerdbg.cli import program

#: The fault comes from a setting, in step 17 of 30, so that the mended script has the same steps before that.
START = """
import keras, numpy as np, tensorflow as tf
keras.utils.set_random_seed(1)
x = np.random.uniform(1, 2, (40, 3)).astype("float32")
y = x.sum(1, keepdims=True)
sign = tf.Variable(1.0, trainable=False, name="sign")
def set_sign(step):
    sign.assign(BAD if step == 17 else 1.0)
layers = keras.layers
root = layers.Lambda(lambda rows: tf.sqrt(rows * sign))
hidden = layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2)
model = keras.Sequential([keras.Input((3,)), root, *hidden, layers.Dense(1)])
data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(40).map(lambda x, y: (x + tf.random.uniform([3]), y)).batch(4)
"""
END = """
np.savez("final.npz", *model.get_weights())
"""
FIT = """
model.compile("adam", "mse")
class Sign(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch
    def on_train_batch_begin(self, batch, logs=None):
        set_sign(10 * self.epoch + batch)
halve = keras.callbacks.ReduceLROnPlateau(patience=0, min_delta=1.0, factor=0.5)
keep = keras.callbacks.ModelCheckpoint("epoch{epoch}.weights.h5", save_weights_only=True)
callbacks = [Sign(), halve, keep, keras.callbacks.CSVLogger("log.csv")]
model.fit(data, epochs=3, validation_data=(x, y), verbose=0, shuffle=False, callbacks=callbacks)
"""
LOOP = """
optimizer = keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.01, 5, 0.5))
@tf.function
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(x, training=True) - y))
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
    return loss
manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), "checkpoints", max_to_keep=5)
with open("log.csv", "w") as log:
    for epoch in range(3):
        for rows, targets in data:
            set_sign(int(optimizer.iterations))
            print(f"{step(rows * np.float32(np.random.uniform(1, 2)), targets):.4f}", file=log)
        manager.save()
"""
SCRIPTS = {
    "fit": START + FIT,
    "fit on arrays": START + FIT.replace("fit(data,", "fit(x, y, 4,").replace("shuffle=False", "shuffle=True"),
    "several steps in a call": START.replace("== 17", "== 15") + FIT.replace('"mse")', '"mse", steps_per_execution=5)'),
    "tf_keras": (START + FIT).replace("import keras,", "import tf_keras as keras,"),
    "a loop": START + LOOP,
    "a loop with seeded draws": START + LOOP.replace("model(x,", "model(x + tf.random.uniform(tf.shape(x)),"),
    "an eager loop": START + LOOP.replace("@tf.function\n", ""),
}


@pytest.fixture(autouse=True)
def errors_leave_nothing(scripts_leave_nothing, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", lambda *_: None)
    yield
    for name in "last_type", "last_value", "last_traceback":
        vars(sys).pop(name, None)


def script(text, bad="1.0"):
    keras.backend.clear_session(free_memory=False)
    tf_keras.backend.clear_session()
    return write("train.py", text.replace("BAD", bad) + END)


def files():
    own = (
        path for path in Path().rglob("*") if path.is_file() and path.name not in ("train.py", "log.csv", "checkpoint")
    )
    return {path: path.read_bytes() for path in own}


def final():
    with np.load("final.npz") as saved:
        return [array.tobytes() for array in saved.values()]


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_weights_and_the_log_are_those_of_an_unbroken_run_and_no_file_is_overwritten(name, monkeypatch):
    assert command("run", "--guard", script(SCRIPTS[name], bad="-1.0")).status == 1
    before = files()
    resumed = command("run", "--guard", "--resume", "eagerdbg_dumps", script(SCRIPTS[name]))
    assert resumed.status == 0 and "resumed at step 1" in resumed.err, resumed.err
    assert ("trained again" in resumed.err) == (name in ("tf_keras", "a loop with seeded draws", "an eager loop"))
    assert before.items() <= files().items() and not list(Path().glob("eagerdbg_dumps/*/*-status.json"))
    weights, log = final(), Path("log.csv").read_text()

    Path("unbroken").mkdir()
    monkeypatch.chdir("unbroken")
    program.run_script(script(SCRIPTS[name]), [])
    assert weights == final() and log == Path("log.csv").read_text()


def test_training_goes_on_after_a_record_has_been_repaired():
    parse = 'tf.data.TextLineDataset("rows.txt").map(tf.strings.to_number).map(lambda v: ([v, v, v], [v])).batch(4)'
    text = f"{START}data = {parse}{FIT}"
    rows = [f"1.{number}" for number in range(40)]
    Path("rows.txt").write_text("\n".join([*rows[:22], "none", *rows[23:]]))
    assert command("run", "--guard", script(text)).status == 1
    Path("rows.txt").write_text("\n".join(rows))
    resumed = command("run", "--guard", "--resume", "eagerdbg_dumps", script(text))
    assert resumed.status == 0 and "resumed at step 5 " in resumed.err, resumed.err
    weights = final()
    program.run_script(script(text), [])
    # Before Keras 3.7, the step takes the iterator, and has begun when that fails.
    assert weights == final() or "when its input failed" in resumed.err
    assert ("when its input failed" in resumed.err) == (tuple(map(int, keras.__version__.split(".")[:2])) < (3, 7))


def test_a_script_that_loads_its_own_checkpoint_goes_on_from_there_to_the_saved_step():
    text = START + LOOP.replace("model=model", "model=model, optimizer=optimizer").replace(
        'with open("log.csv", "w") as log:\n    for epoch in range(3):',
        "optimizer.build(model.trainable_weights)\nmanager.restore_or_initialize()\n"
        'with open("log.csv", "a") as log:\n    for epoch in range(int(optimizer.iterations) // 10, 3):',
    )
    assert command("run", "--guard", script(text, bad="-1.0")).status == 1
    resumed = command("run", "--guard", "--resume", "eagerdbg_dumps", script(text))
    assert resumed.status == 0 and "resumed at step 17" in resumed.err and "guarded 13 steps" in resumed.err
    assert "not restored: the place in the data" in resumed.err
    assert len(Path("log.csv").read_text().splitlines()) == 30


def test_a_script_that_does_not_fit_is_refused():
    text = SCRIPTS["fit"]
    assert command("run", "--guard", script(text, bad="-1.0")).status == 1
    log = Path("log.csv").read_text()
    for edited, why in (
        (text.replace("Dense(8)", "Dense(9)"), "dense/kernel has the shape [3, 9], and had [3, 8]"),
        (text.replace('"adam"', '"rmsprop"'), "no longer match"),
        (text.replace("epochs=3", "epochs=1"), "cannot resume at step 17, as the script has ended before that"),
    ):
        refused = command("run", "--guard", "--resume", "eagerdbg_dumps", script(edited))
        assert refused.status == 2 and why in refused.err, refused.err
        assert Path("log.csv").read_text() == log
    newest = max(Path("eagerdbg_dumps").iterdir(), key=lambda each: each.stat().st_mtime)
    healthy = command("run", "--guard", "--resume", newest, "train.py")
    assert healthy.status == 2 and "has no state to resume from" in healthy.err
