"""Which input the guard blames. One row is spoiled, and no other may ever be among the sources."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import command, mirrored, this_line
from support_guard import ROW, Loop, X, Y, fault_of, guarding, small_model, spoiled

import eagerdbg

Dataset = tf.data.Dataset


def blamed(finding):
    return sorted({source.index for source in finding.sources})


def suspected(finding):
    return sorted({source.index for source in finding.suspects})


def train(batches, mix=tf.identity, compiled=True):
    """A NaN comes of any value that is negative after `mix`."""
    loop = Loop(compiled=compiled)
    loop.loss = lambda x, y: tf.reduce_mean(tf.sqrt(mix(x)) * loop.scale) + tf.reduce_sum(loop.kernel)
    for x in batches:
        loop.step(x, 0.0)


def attention(x):
    return tf.nn.softmax(-tf.matmul(x, x, transpose_b=True) / 10) @ x


def recurrence(x):
    return tf.scan(lambda state, row: 0.9 * state + 0.1 * row, x)


#: Each keeps the shape, and keeps positive values positive.
MIXES = {
    "none": tf.identity,
    "mixup": lambda x: 0.1 * x + 0.9 * tf.roll(x, 1, 0),
    "random mixup": lambda x: 0.3 * x + 0.7 * tf.gather(x, tf.random.shuffle(tf.range(tf.shape(x)[0]))),
    "roll": lambda x: x / tf.roll(x, 2, 0),
    "reverse": lambda x: x[::-1],
    "gather": lambda x: tf.gather(x, tf.argsort(x[:, 1])),
    "attention": attention,
    "recurrence": recurrence,
    "map_fn": lambda x: tf.map_fn(lambda row: row * 2, x),
    "mean": lambda x: 0 * x + tf.reduce_mean(x, 0),
}


@pytest.mark.parametrize("name", MIXES)
@pytest.mark.parametrize("where", ["step", "pipeline"])
def test_the_one_bad_row_is_proved_through_any_mixing(name, where):
    def run():
        batches = Dataset.from_tensor_slices(spoiled(-99)).batch(8)
        train(batches, MIXES[name]) if where == "step" else train(batches.map(MIXES[name]))

    finding = fault_of(run).finding
    assert (blamed(finding), finding.proved, finding.suspects) == ([ROW], True, ())


STAGES = {
    "shuffle": lambda rows: rows.shuffle(9, seed=1),
    "scale": lambda rows: rows.map(lambda x: x * 2),
    "jitter": lambda rows: rows.map(lambda x: x * tf.random.uniform([], 0.5, 1)),
    "cache": lambda rows: rows.cache(),
    "rebatch": lambda rows: rows.batch(5).unbatch(),
    "pair": lambda rows: Dataset.zip(rows, rows.skip(5).concatenate(rows.take(5))).map(lambda a, b: a + b),
    "window": lambda rows: rows.window(3, 1).flat_map(lambda w: w.batch(3)).map(lambda w: tf.reduce_mean(w, 0)),
}


@settings(max_examples=25, phases=[Phase.generate])
@given(
    stages=st.lists(st.sampled_from(sorted(STAGES)), max_size=3, unique=True),
    mixes=st.tuples(*[st.sampled_from(sorted(MIXES))] * 2),
    size=st.integers(1, 12),
    row=st.integers(0, len(X) - 1),
    value=st.sampled_from([-1e4, np.nan]),
    compiled=st.booleans(),
)
def test_no_innocent_input_is_ever_among_the_sources(stages, mixes, size, row, value, compiled):
    def run():
        rows = Dataset.from_tensor_slices(spoiled(value, row))
        for stage in stages:
            rows = STAGES[stage](rows)
        train(rows.batch(size).map(MIXES[mixes[0]]), MIXES[mixes[1]], compiled)

    try:
        finding = fault_of(run).finding
    except pytest.fail.Exception:  # A negative value may be divided by itself.
        assert "roll" in mixes or "attention" in mixes
        return
    assert blamed(finding) in ([], [row]), finding
    assert finding.sources or row in suspected(finding), finding


def in_generator(x):
    return Dataset.from_generator(lambda: iter(x.copy() * 2), output_signature=tf.TensorSpec([3])).batch(8)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("batches", [in_generator, lambda x: (x[at : at + 8] for at in range(0, 48, 8))])
@pytest.mark.parametrize("row", [2, ROW])
def test_also_for_generators_arrays_eager_loops_and_the_first_step(batches, row, compiled):
    def run():
        rows = spoiled(-99, row)
        train(map(tf.convert_to_tensor, batches(rows)), MIXES["mixup"], compiled)

    finding = fault_of(run).finding
    assert (blamed(finding), finding.rows, finding.proved) == ([row], (row % 8,), True)


def test_all_bad_rows_are_named_and_replay_says_the_same():
    finding = fault_of(lambda: train(Dataset.from_tensor_slices(spoiled(-9, 25, 28, 31)).batch(8))).finding
    assert (blamed(finding), finding.rows) == ([25, 28, 31], (1, 4, 7))
    replayed = command("replay", "--json").json
    assert ([source["index"] for source in replayed["sources"]], replayed["proved"]) == ([25, 28, 31], True)


def test_replicas_are_one_batch():
    with mirrored().scope():
        model = small_model(keras, keras.layers.BatchNormalization)
    finding = fault_of(
        lambda: model.fit(Dataset.from_tensor_slices((spoiled(0), Y)).batch(8), verbose=0, shuffle=False)
    ).finding
    assert (blamed(finding), finding.proved) == ([ROW], True)


def test_the_column_at_fault_is_named():
    table = {"age": X[:, 0], "sizes": X.copy()}
    table["sizes"][ROW, 2] = -1

    def run():
        loop = Loop()
        for batch in Dataset.from_tensor_slices(table).batch(4):
            loop.step(batch["sizes"], batch["age"])

    assert fault_of(run).finding.part == "column 2 of 'sizes'"


@pytest.mark.parametrize("zipped", [False, True])
def test_of_the_two_files_of_a_row_the_bad_one_is_named(zipped):
    names = [[f"{kind}{number}.txt" for number in range(12)] for kind in ("photo", "mask")]
    for number, name in enumerate(names[0] + names[1]):
        tf.io.write_file(name, "-99" if name == "mask6.txt" else str(1 + number / 7))

    def load(*files):
        return tf.fill([3], sum(tf.strings.to_number(tf.io.read_file(file)) for file in files))

    def run():
        pairs = (
            Dataset.zip(*map(Dataset.from_tensor_slices, names)) if zipped else Dataset.from_tensor_slices(tuple(names))
        )
        train(pairs.map(load).batch(4))

    assert [source.file for source in fault_of(run).finding.sources] == ["mask6.txt"]


def test_ragged_rows_are_exchanged_as_records():
    def run():
        loop = Loop()
        loop.loss = lambda x, y: tf.reduce_sum(tf.sqrt(x.flat_values * loop.scale)) + tf.reduce_sum(loop.kernel)
        rows = Dataset.from_tensor_slices(spoiled(-1)).map(lambda x: x[: 1 + tf.cast(x[0] > 1.5, tf.int32)])
        step = tf.function(loop.train, input_signature=[tf.RaggedTensorSpec([None, None]), tf.TensorSpec([])])
        for x in rows.ragged_batch(4):
            step(x, 0.0)

    finding = fault_of(run).finding
    assert (blamed(finding), finding.proved) == ([ROW], True)


def test_two_equal_rows_that_fail_only_together_are_suspects():
    def distances(x):
        return tf.reduce_sum(tf.square(x[:, None] - x[None]), -1) + tf.eye(8) - 1e-9

    finding = fault_of(lambda: train(Dataset.from_tensor_slices(spoiled(X[25])).batch(8), distances)).finding
    assert (finding.sources, suspected(finding), finding.proved) == ((), [25, ROW], False)


def test_a_batch_that_python_has_mixed_on_its_way_names_no_file():
    def run():
        loop = Loop()
        for x, y in Dataset.from_tensor_slices((spoiled(-9), Y)).batch(4):
            loop.step(tf.roll(x, 1, 0), y)

    finding = fault_of(run).finding
    assert finding.sources == () and ROW in suspected(finding)


def test_an_unlucky_draw_of_the_pipeline_is_not_the_records_fault():
    def augment(x):
        return x * tf.random.uniform([], -0.002, 1, seed=1)

    finding = fault_of(lambda: train(Dataset.from_tensor_slices(X).repeat(200).map(augment).batch(4))).finding
    assert (finding.sources, len(finding.suspects)) == ((), 1) and "draws at random" in finding.tried


def test_a_setting_of_the_pipeline_is_not_the_records_fault():
    shift = tf.Variable(0.0)

    def batches():
        rows = Dataset.from_tensor_slices(X).map(lambda x: x - shift).batch(4)
        yield from rows
        shift.assign(5.0)
        yield from rows

    finding = fault_of(lambda: train(batches())).finding
    assert finding.sources == () and not finding.proved


def test_an_ordinary_row_that_trips_saturated_weights_is_only_a_suspect():
    kernel = tf.Variable([[-1.0], [0.0], [0.0]], name="kernel")

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.math.log(tf.sigmoid(x @ kernel)))
        kernel.assign_sub(2.0 * tape.gradient(loss, kernel) * tf.constant([[0.1], [0], [0]]))
        return loss

    finding = fault_of(lambda: [step(x) for x in Dataset.from_tensor_slices(X).repeat(99).batch(4)]).finding
    assert finding.origin.type == "Log" and finding.sources == () and not finding.proved


def test_a_setting_that_fails_on_any_batch_names_no_input():
    def run():
        loop = Loop()
        for at, batch in enumerate(Dataset.from_tensor_slices((X, Y)).batch(4)):
            loop.temperature.assign(float(at != 5))
            loop.step(*batch)

    finding = fault_of(run).finding
    assert (finding.origin.type, finding.sources, finding.suspects) == ("RealDiv", (), ())
    assert "a batch of healthy elements fails too" in finding.tried


def test_a_weight_that_was_loaded_with_a_nan_is_named():
    def run():
        model = small_model()
        model.layers[-1].kernel.assign([[1.0], [np.nan], [1.0]])
        model.fit(X, Y, batch_size=4, verbose=0)

    finding = fault_of(run).finding
    assert (finding.status, finding.sources, finding.suspects) == ("found", (), ())
    assert "/kernel held NaN" in finding.summary and "[1, 0]" in finding.cause


@pytest.mark.parametrize("compiled", [True, False])
def test_a_constant_is_not_laid_to_the_rows(compiled):
    scales = tf.constant([1, np.nan, 1])
    finding = fault_of(lambda: train(Dataset.from_tensor_slices(X).batch(4), lambda x: x * scales, compiled)).finding
    assert (finding.sources, finding.suspects, finding.line) == ((), (), this_line() - 1)


@pytest.mark.parametrize("in_model", [False, True])
@pytest.mark.parametrize("guarded", [False, True])
def test_an_adapted_statistic_is_named_with_the_row_that_spoiled_it(in_model, guarded):
    table = X.copy()
    table[40, 1] = np.nan

    def run():
        scaler = keras.layers.Normalization()
        scaler.adapt(table)
        rows = Dataset.from_tensor_slices((table, Y)).batch(4).take(2)
        model = keras.Sequential([*[scaler] * in_model, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(rows if in_model else rows.map(lambda x, y: (scaler(x), y)), verbose=0, shuffle=False)

    if guarded:
        finding = fault_of(run).finding
    else:
        with eagerdbg.debug_mode(), eagerdbg.record() as recording:
            run()
        finding = eagerdbg.why(recording.path)
    assert (finding.sources, finding.suspects) == ((), ()) and "adapt" in finding.cause
    assert not guarded or ("column 1: adapt at test_proof.py" in finding.cause and "in row 40" in finding.cause)


def regression(x, rate):
    keras.utils.set_random_seed(3)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(8), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    model.fit(Dataset.from_tensor_slices((x, Y)).batch(2), verbose=0, shuffle=False, epochs=2)
    return model


def test_an_outlier_is_named_although_the_nan_comes_some_steps_later(capsys):
    error = fault_of(lambda: regression(spoiled(1e3, 20), 0.005))
    assert (error.step, blamed(error.finding), error.finding.proved) == (10, [20], True)
    assert "and does not without this step" in str(error) and eagerdbg.replay().sources == error.finding.sources
    with guarding(on_fault="skip"):
        regression(spoiled(1e3, 20), 0.005)
    assert "guarded 48 steps, and skipped 2" in capsys.readouterr().err


def test_a_rate_that_is_too_high_is_no_rows_fault():
    finding = fault_of(lambda: regression(X, 0.5)).finding
    assert finding.sources == () and "loss was" not in finding.summary


def test_a_nan_is_followed_through_a_function_that_draws_seeded_numbers():
    def blend(first, second):
        share = tf.random.gamma([4, 1], 2.0, seed=1)
        return first * share + second

    with pytest.raises(eagerdbg.NonFiniteError) as caught, guarding():
        roots = Dataset.from_tensor_slices(spoiled(-1)).map(lambda row: tf.sqrt(row)).batch(4)
        line = this_line() - 1
        train(Dataset.zip(roots, Dataset.from_tensor_slices(X).batch(4)).map(blend))
    finding = caught.value.finding
    assert (finding.origin.type, finding.line, blamed(finding), finding.proved) == ("Sqrt", line, [ROW], True)
