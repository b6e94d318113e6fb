"""When a trial of an edited script gives an answer, and when it could not tell. The scripts run in this process."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import write
from support_guard import guarding

import eagerdbg
from eagerdbg._python.patches import Patches
from eagerdbg.cli import program
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.replay import edited, edited_step
from eagerdbg.replay.doubts import not_tried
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
START = """
import keras, numpy as np, tensorflow as tf
Dataset = tf.data.Dataset
x = np.random.default_rng(0).uniform(1, 2, (16, 2)).astype("float32")
x[9] = 1.5
rows = Dataset.from_tensor_slices(x)
"""
MODEL = """
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
"""
STEP = """
kernel = tf.Variable(tf.ones((2, 1)), name="kernel")

@tf.function
def step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.sqrt(batch) @ kernel)
    kernel.assign_sub(0.01 * tape.gradient(loss, kernel))
    return loss
"""
TWO_FITS = f"""{START}{MODEL}
model.fit(x, x[:, :1], batch_size=4, epochs=2, verbose=0)
model.fit(rows.map(lambda r: (r, r[:1])).batch(4), verbose=0, shuffle=False)
model.fit(rows.map(lambda r: (r / tf.math.reduce_std(r), r[:1])).batch(4), verbose=0, shuffle=False)
"""
FITS_IN_A_LOOP = f"""{START}{MODEL}
for scale in 2.0, 1.0, 0.0:
    model.fit(rows.map(lambda r: (r / scale, r[:1])).batch(4), verbose=0, shuffle=False)
"""
TWO_LOOPS = f"""{START}{STEP}
for shift in 0, 2:
    for batch in rows.map(lambda r: r - shift).batch(4):
        step(batch)
"""
RAMP = f"""{START}{STEP}
shift = tf.Variable(0.0, name="shift")
for epoch in range(3):
    shift.assign(epoch * 0.7)
    for batch in rows.map(lambda r: r - shift).batch(4):
        step(batch)
"""
DRAW = f"""{START}{STEP}
for batch in rows.repeat().map(lambda r: r * tf.random.uniform([], {{low}}, 1)).batch(4):
    step(batch)
"""
RECORD = f"""{START}{STEP}
def parse(text):
    return tf.fill([2], tf.strings.to_number(text))

for batch in Dataset.from_tensor_slices(["1.1", "2.2", "3.3", "4.4", "n/a", "6.6", "7.7"]).map(parse).batch(2):
    step(batch)
"""
FILE = f"""{START}{STEP}
for number in range(6):
    tf.io.write_file(f"{{number}}.txt", "no number" if number == 3 else f"{{number}}.1")
values = Dataset.list_files("*.txt").map(lambda file: tf.strings.to_number(tf.io.read_file(file)))
for batch in Dataset.zip(values, rows).map(lambda value, row: value * row).batch(2):
    step(batch)
"""
STORED = """
import keras, numpy as np, tensorflow as tf
x = np.load("x.npy")
"""
STORED_DATA = {
    "a loop": f"{STEP}\nfor start in range(0, 32, 4):\n    step(x[start : start + 4])",
    "arrays": f"{MODEL}\nmodel.fit(x, x[:, :1].clip(0, 1) > 2, batch_size=4, verbose=0)",
    "a PyDataset": f"""{MODEL}
class Items(keras.utils.PyDataset):
    def __len__(self):
        return 8

    def __getitem__(self, at):
        return x[4 * at : 4 * at + 4] * 2, np.ones((4, 1), "float32")

model.fit(Items(), verbose=0)
""",
    "a generator": f"""{STEP}
rows = tf.data.Dataset.from_generator(lambda: iter(x), output_signature=tf.TensorSpec([2]))
for batch in rows.batch(4):
    step(batch)
""",
    "windows": f"""{STEP}
scaled = x / np.nanmean(x)
for batch in keras.utils.timeseries_dataset_from_array(scaled, None, 3, batch_size=4):
    step(batch)
""",
}
PYTHON = f"""{START}{STEP.replace("tf.sqrt(batch)", "tf.numpy_function(spread, [batch], tf.float32)")}
def spread(rows):
    with np.errstate(all="ignore"):
        return rows / rows.std(1, keepdims=True)

for batch in rows.batch(4):
    step(batch)
"""
TABLE = """
import keras, numpy as np
ids = np.arange(16).reshape(8, 2)
model = keras.Sequential([keras.Input((2,)), keras.layers.Embedding(15, 2), keras.layers.Flatten()])
model.compile("adam", "mse")
model.fit(ids, np.ones((8, 4)), batch_size=4, shuffle=False, verbose=0)
"""
DRIFT = f"""{START}
scale = tf.Variable(1.0, name="scale")
rate = 0.3

@tf.function
def step(batch):
    with tf.GradientTape() as tape:
        loss = tf.sqrt(scale) * tf.reduce_mean(batch)
    scale.assign_sub(rate * tape.gradient(loss, scale))
    return loss

for batch in rows.repeat(4).batch(4):
    step(batch)
"""
REPLICAS = """
import tf_keras as keras, numpy as np, tensorflow as tf
from support import mirrored
ids = np.arange(8).reshape(8, 1)
targets = np.where(ids == 5, np.nan, 1).astype("float32")
with mirrored().scope():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Embedding(8, 1), keras.layers.Flatten()])
    model.compile("sgd", "mse")
model.fit(tf.data.Dataset.from_tensor_slices((ids, targets)).batch(4), shuffle=False, verbose=0)
"""
SAME = "import", "import", "found", None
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
            ("x[5] = -1", "", "clean", None),
            ("x[5] = -1", "x = x * 2", "unknown", "the script may give others"),
            ("assign(0.0)", "assign(1.5)", "unknown", "shift has the value that the real run had set"),
            (".batch(4)", ".scan(0, lambda n, row: (n, row)).batch(4)", "unknown", "records that were not saved"),
        ],
    ),
    "arrays": (
        ARRAYS,
        [
            ("verbose=0", "verbose=0, epochs=2", "found", None),
            ("x[5] = -1", "", "clean", None),
        ],
    ),
    "two fits": (
        TWO_FITS,
        [SAME, ("r / tf.math.reduce_std(r)", "r", "clean", None), ("import", "\n\nimport", "found", None)],
    ),
    "fits in a loop": (FITS_IN_A_LOOP, [SAME, ("r / scale", "r / (scale + 1)", "clean", None)]),
    "two loops": (
        TWO_LOOPS,
        [SAME, ("r - shift", "r + shift", "clean", None), ("in 0, 2", "in 0,", "unknown", "ended")],
    ),
    "a variable in the pipeline": (RAMP, [SAME, ("r - shift", "tf.abs(r - shift) + 1", "clean", None)]),
    "a common draw": (DRAW.format(low=-0.05), [SAME, ("-0.05", "0.05", "clean", None)]),
    "a rare draw": (DRAW.format(low=-0.0005), [("tf.sqrt(batch", "tf.exp(batch", "clean", None)]),
    "a bad record": (
        RECORD,
        [
            SAME,
            ("to_number(text)", "to_number(tf.strings.strip(text))", "found", None),
            ("to_number(text)", "to_number(tf.strings.regex_replace(text, 'n/a', '1'))", "clean", None),
            ("to_number(text)", "to_number(tf.strings.regex_replace(text, 'n/a', 'nan'))", "unknown", "not finite"),
            (".map(parse)", ".map(parse).ignore_errors()", "clean", None),
            (".map(parse)", ".filter(lambda text: text != 'n/a').map(parse)", "clean", None),
            ('"n/a"', '"5.5"', "clean", None),
            ('"n/a", ', "", "clean", None),
        ],
    ),
    "a bad file": (
        FILE,
        [
            SAME,
            ('"no number"', '"5.5"', "clean", None),
            ("Dataset.zip(values,", "Dataset.zip(values.map(abs),", "found", None),
        ],
    ),
    "Python in the step": (PYTHON, [SAME, ("keepdims=True)", "keepdims=True).clip(0.1)", "clean", None)]),
    "a table that is too small": (TABLE, [SAME, ("(15, 2)", "(16, 2)", "clean", None)]),
    "weights that have drifted": (DRIFT, [SAME, ("0.3", "0.001", "unknown", "what training had made of the weights")]),
    "replicas that exchange sparse gradients": (
        REPLICAS,
        [("import", "import", "unknown", "waits for other replicas")],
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


@pytest.fixture(autouse=True)
def scripts_get_little_time(scripts_leave_nothing, monkeypatch):
    monkeypatch.setattr(edited_step, "_SECONDS", 2.0)


def saved_fault_of(text):
    with pytest.raises((eagerdbg.NonFiniteError, tf.errors.InvalidArgumentError)), guarding():
        run("train.py", text)
    return eagerdbg.load().path


def tried(folder, name, text):
    with pytest.raises(Ended) as ended, Patches() as patches:
        trial = edited.Trial(folder, True, DumpDir.of("trials"), False, end, patches)
        run(name, text)
        end(Evidence(not_tried(f"it ended without getting to {trial.awaited}"), None))
    return ended.value.args[0].finding


@pytest.mark.parametrize("script", EDITS)
def test_an_edit_gets_a_verdict_only_if_the_saved_fault_can_show_it(script):
    text, edits = EDITS[script]
    folder = saved_fault_of(text)
    for number, (old, new, status, cause) in enumerate(edits):
        finding = tried(folder, f"edit{number}.py", text.replace(old, new))
        assert finding.status == status, (new, str(finding))
        assert cause is None or (cause in finding.cause and finding.origin is None), (new, str(finding))


@pytest.mark.parametrize("feed", STORED_DATA)
def test_an_unchanged_script_is_judged_on_its_repaired_data_and_not_cleared_by_other_data(feed):
    def status_with(x):
        np.save("x.npy", x.astype("float32"))
        return tried(folder, "train.py", text).status

    text = STORED + STORED_DATA[feed]
    sound, other = np.random.default_rng(0).uniform(1, 2, (2, 32, 2))
    spoiled = sound.copy()
    spoiled[9, 1] = np.nan
    np.save("x.npy", spoiled.astype("float32"))
    folder = saved_fault_of(text)
    assert tried(folder, "train.py", text).status == "found"
    assert status_with(sound) == "clean"
    assert status_with(other) == "unknown"
