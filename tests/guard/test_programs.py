"""Whole programs under `eagerdbg run --guard`."""

import keras
import pytest
from support import command, python, two_workers, write
from support_guard import X, Y, lines_of, small_model, spoiled

import eagerdbg

WORKER = """
import numpy as np, tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    scale = tf.Variable(1.0, aggregation=tf.VariableAggregation.SUM)

def train(row):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sqrt(row[:, :3] * scale))
    scale.assign_sub(0.001 * tape.gradient(loss, scale))
    return loss

step = tf.function(lambda batch: strategy.run(train, (batch,)))
rows = tf.data.TextLineDataset("rows.csv").map(lambda line: tf.stack(tf.io.decode_csv(line, [0.0] * 4))).batch(4)
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
for batch in strategy.experimental_distribute_dataset(rows.with_options(options)):
    step(batch)
"""


def test_all_workers_stop_together_and_the_one_with_the_bad_input_names_it():
    lines_of(spoiled(0))
    script = write("train.py", WORKER)
    (first, innocent), (second, guilty) = two_workers("-m", "eagerdbg", "run", "--guard", script)
    assert (first, second) == (1, 1)
    assert "non-finite in step 7" in innocent and "came from another worker" in innocent and "rows.csv" not in innocent
    assert "non-finite in step 7" in guilty and "rows.csv, line 31" in guilty
    assert "Exception ignored" not in innocent + guilty
    found = command("why", "--json").json
    assert (found["line"], found["origin"]["step"], [each["index"] for each in found["sources"]]) == (8, 7, [30])


def test_a_fault_in_the_last_step_of_a_script_is_not_missed():
    script = write(
        "train.py",
        """
        import numpy as np, tensorflow as tf
        small, large = tf.Variable(1.0), tf.Variable([1.0, 1.0])
        rows = np.array([[1, 2], [3, 4], [5, 0]], "float32")

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                loss = small + tf.reduce_sum(tf.sqrt(x * large))
            for weight, gradient in zip([small, large], tape.gradient(loss, [small, large])):
                weight.assign_sub(0.01 * gradient)

        for at in range(3):
            step(rows[at : at + 1])
        """,
    )
    result = python("-m", "eagerdbg", "run", "--guard", script)
    assert result.returncode == 1 and "non-finite in step 2" in result.stderr and "row 2 of rows" in result.stderr


def test_keras_on_another_backend_trains_with_one_notice(monkeypatch, capsys):
    model = small_model()
    guard = eagerdbg.keras.Guard()
    begin = guard.on_train_begin

    def on_jax(logs=None):
        with monkeypatch.context() as patched:
            patched.setattr(keras.backend, "backend", lambda: "jax")
            begin(logs)

    guard.on_train_begin = on_jax
    model.fit(X, Y, verbose=0, callbacks=[guard])
    assert capsys.readouterr().err == (
        "eagerdbg: Keras's training is not guarded, as its backend is jax; the guard needs TensorFlow's\n"
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--spike", "10"], "add --guard"), (["--guard", "--spike", "nan"], "is not a factor above 1")],
)
def test_bad_flags_fail_before_the_program_starts(flags, cause):
    status, out, err = command("run", *flags, write("train.py", "print('started')"))
    assert (status, out) == (2, "") and cause in err
