from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command
from support_cores import using

import eagerdbg


def run(folder, mode="health", nudge=0.0, extra=False, steps=3):
    with eagerdbg.record(folder, mode) as recording:
        for step in range(steps):
            x = tf.square([1.0, 2.0])
            if extra and step == 1:
                tf.square(x)
            tf.square(x + (nudge if step == 2 else 0.0))
            recording.next_step()
    return eagerdbg.load(folder)


@pytest.mark.parametrize(("mode", "compared_by"), [("health", "statistics"), ("full", "values")])
def test_equal_runs_and_the_first_value_that_differs(mode, compared_by):
    a = run("a", mode)
    same = eagerdbg.diff(a, run("same", mode))
    assert (bool(same), same.compared_by, command("diff", "a", "same").status) == (False, compared_by, 0)
    first = eagerdbg.diff(a, run("b", mode, nudge=0.25)).first
    assert (first.kind, first.op.name, first.op.step, first.amount) == ("value", "AddV2_0", 2, 0.25)
    assert command("diff", "a", "b", "--json").json["first"]["b"]["line"] == first.op.line
    assert command("diff", "a", "b").status == 1
    assert command("diff", "a", "b", "--atol", "3").status == 0


def test_an_extra_or_missing_op_is_reported_as_such_and_the_rest_is_aligned():
    a, b = run("a"), run("b", extra=True, nudge=1.0)
    found = eagerdbg.diff(a, b)
    assert (found.first.kind, found.first.op.step, found.later.op.step) == ("extra", 1, 2)
    assert b.source(found.first.op.file)[found.first.op.line - 1].strip() == "tf.square(x)"
    assert eagerdbg.diff(b, a).first.kind == eagerdbg.diff(a, run("short", steps=2)).first.kind == "missing"


def test_a_difference_in_a_pipeline_names_the_element(debugging):
    for folder, last in (("a", 3.0), ("b", float("nan"))):
        with eagerdbg.record(folder, "full"):
            list(tf.data.Dataset.from_tensor_slices([1.0, 2.0, last]).map(tf.exp))
    assert "row 2 of from_tensor_slices" in command("diff", "a", "b").out


def record_both(first, second, **options):
    for folder, program in ("a", first), ("b", second):
        with eagerdbg.record(folder, **options):
            program()
    return eagerdbg.diff("a", "b")


@pytest.mark.parametrize("core", ["native", "python"])
@settings(max_examples=25)
@given(
    dtype=st.sampled_from(["float32", "float64", "float16", "uint8", "int64", "complex64"]),
    rows=st.integers(2, 40),
    columns=st.sampled_from([1, 3, 64, 4096]),
    seed=st.integers(0, 1000),
)
def test_rows_in_another_order_are_a_difference_and_rounding_is_none(core, dtype, rows, columns, seed):
    random = np.random.default_rng(seed)
    data = (random.permutation(rows)[:, None] * 3 + random.integers(0, 3, (rows, columns))).astype(dtype)
    moved = np.roll(data, random.integers(1, rows), axis=0)
    with using(core):
        found = record_both(lambda: tf.identity(data), lambda: tf.identity(moved))
        assert "in another order" in found.first.message
        rounded = np.nextafter(data, np.inf).astype(dtype) if dtype in ("float32", "float64") else data
        same = record_both(lambda: tf.identity(data), lambda: tf.identity(rounded))
        assert (bool(same), same.incomplete) == (False, None)


def test_an_op_that_only_moves_values_is_named():
    x, y = tf.range(4.0), tf.range(4.0, 8.0)
    assert (
        record_both(lambda: tf.concat([x + 0, y + 0], 0), lambda: tf.concat([x + 0, y + 0][::-1], 0)).first.op.type
        == "ConcatV2"
    )


def test_lines_of_text_in_another_order_are_a_difference(debugging):
    Path("lines.txt").write_text("a\nb\nc\nd\n")

    def read(seed):
        return lambda: list(tf.data.TextLineDataset("lines.txt").shuffle(4, seed=seed))

    record_both(read(1), read(1))
    assert command("diff", "a", "b").status == 0
    lines = [[line.numpy() for line in read(seed)()] for seed in (1, 2)]
    assert lines[0] != lines[1] and record_both(read(1), read(2))


@pytest.mark.filterwarnings("ignore::eagerdbg.RecordingWarning")
@pytest.mark.parametrize("options", [{"mode": "ops"}, {"op_type": "Exp"}, {"max_bytes": 60_000}])
def test_runs_that_were_not_compared_whole_are_not_called_the_same(options):
    def program(first):
        return lambda: [tf.square(first), *(tf.exp(1.0) for _ in range(400))]

    assert not record_both(program(1.0), program(2.0), **options)
    result = command("diff", "a", "b")
    assert (result.status, result.out[:9], command("diff", "a", "b", "--json").json["same"]) == (3, "unknown: ", False)


def classifier(prefix="", epsilon=1e-3, dtype=None):
    keras.utils.set_random_seed(0)
    hidden = keras.layers.Dense(6, "relu", name=f"{prefix}hidden", dtype=dtype)
    norm = keras.layers.BatchNormalization(epsilon=epsilon, name=f"{prefix}norm", dtype=dtype)
    return keras.Sequential([keras.Input((5,)), hidden, norm, keras.layers.Dense(3, name="head", dtype=dtype)])


@pytest.mark.parametrize("mode", ["health", "full"])
def test_ops_are_paired_across_new_names_an_export_and_mixed_precision(mode):
    x = tf.constant(np.random.default_rng(0).normal(size=(4, 5)), tf.float32)
    model = classifier()
    model.export("exported")
    saved = tf.saved_model.load("exported")

    def against(other):
        return record_both(lambda: model(x), lambda: other(x), mode=mode)

    for same in classifier("new_"), saved.serve, classifier(dtype="mixed_float16"):
        found = against(same)
        assert (found.first, found.incomplete) == (None, None)
    first = against(classifier("new_", epsilon=0.1)).first
    assert [layer.name.rpartition("/")[2] for layer in first.layers] == ["norm", "new_norm"]


def test_two_ways_to_one_result_are_the_same():
    x = tf.constant([1.0, 2.0, 4.0])
    assert not record_both(lambda: tf.reduce_mean(tf.square(x)), lambda: tf.reduce_sum(x * x) / 3)
    assert record_both(lambda: tf.reduce_mean(tf.square(x)), lambda: tf.reduce_sum(x * x) / 2)


def test_a_learning_rate_is_found_in_the_first_step_whatever_the_layers_are_called():
    def train(rate, prefix=""):
        model = classifier(prefix)
        model.compile(keras.optimizers.SGD(rate), "mse")
        x = np.linspace(-1, 1, 40, dtype="float32").reshape(8, 5)
        return lambda: model.fit(x, x[:, :3], batch_size=4, shuffle=False, verbose=0)

    assert not record_both(train(0.1), train(0.1, "new_"))
    first = record_both(train(0.1), train(0.101, "new_")).first
    assert (first.kind, first.op.step) == ("value", 0)


def test_two_seeded_runs_of_training_in_bfloat16_are_the_same():
    x = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
    for folder in "ab":
        keras.utils.set_random_seed(0)
        kind = {"dtype": "mixed_bfloat16"}
        stack = keras.layers.Dense(4, **kind), keras.layers.BatchNormalization(**kind), keras.layers.Dense(1, **kind)
        model = keras.Sequential([keras.Input((4,)), *stack])
        model.compile("sgd", "mse")
        with eagerdbg.record(folder):
            model.fit(x, x[:, :1], shuffle=False, verbose=0)
    found = eagerdbg.diff(eagerdbg.load("a"), eagerdbg.load("b"))
    assert (found.first, found.incomplete) == (None, None)
