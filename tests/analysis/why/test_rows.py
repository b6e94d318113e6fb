"""The row at fault, or none; and the line that created the layer."""

import contextlib
import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import IS_KERAS_3_5, command, fails_on_keras_3_5, this_line

import eagerdbg

Dataset, layers = tf.data.Dataset, keras.layers
X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
Y = X.sum(1, keepdims=True)
pytestmark = pytest.mark.usefixtures("debugging")


def why(program, functions="traced"):
    keras.utils.set_random_seed(0)
    with contextlib.suppress(tf.errors.InvalidArgumentError), eagerdbg.record(functions=functions) as run:
        program()
    return eagerdbg.why(run.path)


def named(finding):
    return [str(source).partition(" at ")[0] for source in finding.sources]


def model_of(*body, loss="mse", optimizer="sgd", **options):
    model = keras.Sequential([*body] or [layers.Dense(1)])
    model.compile(optimizer, loss, **options)
    return model


def fit(model, *data, **options):
    model.fit(
        *data,
        **{
            "verbose": 0,
            "shuffle": not isinstance(data[0], Dataset),
            **({"batch_size": 4} if data[1:] else {}),
            **options,
        },
    )


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def descend(rates, x=X, size=8):
    weight, optimizer = keras.Variable(np.zeros((3, 1), np.float32), name="weight"), keras.optimizers.SGD()
    for rate, (rows, targets) in zip(rates, Dataset.from_tensor_slices((x, Y)).batch(size).repeat(), strict=False):
        optimizer.learning_rate = rate
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.matmul(rows, weight) - targets))
        optimizer.apply(tape.gradient(loss, [weight]), [weight])


@pytest.mark.parametrize("sound_steps", [0, 12])
def test_diverged_weights_accuse_no_row_and_tell_since_when(sound_steps):
    finding = why(lambda: descend([0.2] * sound_steps + [1e4] * 14))
    assert finding.summary.startswith(f"the weights diverged from step {sound_steps}, until ")
    assert (finding.sources, finding.rows) == ((), ()) and "element" not in command("why").out


def test_weights_that_had_diverged_before_the_recording_accuse_no_row():
    weight = tf.Variable(tf.fill([3, 1], 2e19), name="weight")

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(next(iter(Dataset.from_tensor_slices(X).batch(8))) @ weight))
        tape.gradient(loss, weight)

    finding = why(step)
    assert finding.summary.startswith("the weights diverged before step 0") and finding.sources == ()


def test_the_one_row_that_threw_the_weights_off_is_named():
    finding = why(lambda: descend([0.01] * 3, changed(X, (1, 0), 1e23), size=4))
    assert "diverged from step 0" in finding.summary and named(finding) == ["row 1 of from_tensor_slices"]


def test_a_layer_that_gives_a_negative_value_accuses_no_row():
    finding = why(lambda: fit(model_of(loss="poisson"), X, np.abs(Y)))
    assert (finding.origin.type, finding.sources) == ("Log", ()) and "element" not in command("why").out


@pytest.mark.parametrize("functions", ["traced", "op_by_op"])
@pytest.mark.parametrize("shape", [(16,), (16, 5)])
def test_a_label_out_of_range_is_named_by_its_row(shape, functions):
    x, labels = np.random.default_rng(0).random((*shape, 2)), np.zeros(shape, int)
    labels.reshape(16, -1)[13, -1] = 3
    model = model_of(layers.Dense(3), loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    finding = why(lambda: fit(model, Dataset.from_tensor_slices((x, labels)).shuffle(16).batch(8)), functions)
    assert named(finding) == ["row 13 of from_tensor_slices"]


def test_a_label_that_xla_makes_a_nan_of_is_named_by_its_row():
    model = model_of(layers.Dense(3, "softmax"), loss="sparse_categorical_crossentropy", jit_compile=True)
    finding = why(lambda: fit(model, X, changed(np.zeros(16, int), 6, 3)))
    assert named(finding) == ["row 6 of x and y"]


def test_an_embedding_index_is_named_by_its_row_and_its_layer():
    tokens = changed(np.arange(48).reshape(16, 3), (9, 1), 50)
    table, line = layers.Embedding(50, 2), this_line()
    finding = why(lambda: fit(model_of(table, layers.Flatten(), layers.Dense(1)), tokens, Y))
    assert (named(finding), finding.built_at) == (["row 9 of x and y"], (__file__, line))
    assert f"built at {__file__}:{line}\n            table, line = layers.Embedding(50, 2)" in command("why").out
    assert command("why", "--json").json["built_at"] == {"file": __file__, "line": line}


def test_text_that_is_no_number_is_named_by_its_row_in_a_batch():
    numbers = Dataset.from_tensor_slices(["1", "2x", "x", "4"]).skip(2).batch(2).map(tf.strings.to_number)
    assert named(why(lambda: list(numbers))) == ["row 2 of from_tensor_slices"]


@pytest.mark.parametrize(
    "move", [lambda x: x[::-1], tf.transpose, lambda x: tf.reduce_sum(x, 0), lambda x: tf.gather(x, [1, 0, 2])]
)
def test_no_row_is_named_once_the_first_axis_is_something_else(move):
    batches = Dataset.from_tensor_slices(np.float32([[0, 2, 3], [4, 5, 6], [7, 8, 9]])).batch(3)
    finding = why(lambda: [tf.math.log(move(each) - tf.reduce_min(move(each))) for each in batches])
    assert (finding.origin.type, finding.sources) == ("Log", ())


def test_a_row_whose_nan_a_where_dropped_is_not_named():
    batches = Dataset.from_tensor_slices([-5.0, 1, -1, 1]).batch(4)
    finding = why(lambda: [tf.where(x < -2, 0.0, tf.sqrt(x)) for x in batches])
    assert named(finding) == ["row 2 of from_tensor_slices"]


@fails_on_keras_3_5("the row is not singled out")
def test_an_empty_text_is_named_after_its_batch_was_vectorized():
    texts = changed(np.array(["a b", "b"] * 8), 13, "")
    vectorize = layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=3)
    batches = Dataset.from_tensor_slices((texts, Y)).shuffle(16).batch(4).map(lambda x, y: (vectorize(x), y))
    model = model_of(layers.Embedding(4, 2, mask_zero=True), layers.GlobalAveragePooling1D(), layers.Dense(1))
    assert named(why(lambda: fit(model, batches))) == ["row 13 of from_tensor_slices"]


def test_a_row_that_went_wrong_before_a_zip_is_found_in_its_batch():
    logs = Dataset.from_tensor_slices(changed(np.abs(X), (6, 0), 0)).map(tf.math.log)
    finding = why(lambda: fit(model_of(), Dataset.zip(logs, Dataset.from_tensor_slices(Y)).batch(4)))
    assert (named(finding), finding.rows) == (["row 6 of from_tensor_slices"], (2,))


def test_no_row_is_named_if_a_zip_brings_the_same_source_into_two():
    series = Dataset.from_tensor_slices(changed(np.abs(X), (6, 0), 0))
    finding = why(lambda: fit(model_of(layers.Dense(3)), Dataset.zip(series.map(tf.math.log), series.skip(1)).batch(4)))
    assert (named(finding), finding.rows) == (["row 6 of from_tensor_slices"], ())


@pytest.mark.skipif(IS_KERAS_3_5, reason="its Flatten cannot take windows of unknown length")
def test_a_window_of_a_series_tells_where_in_the_series_its_nan_is():
    series = changed(changed(X, (1, 0), np.nan), (12, 2), np.nan)
    windows = keras.utils.timeseries_dataset_from_array(series, Y, 3, batch_size=4, start_index=0).skip(1)
    finding = why(lambda: fit(model_of(layers.Flatten(), layers.Dense(1)), windows))
    assert finding.cause.endswith("at [12, 2] of the [16, 3] array") and finding.rows == (2,)


def test_a_file_and_the_label_of_its_row_are_shown_as_one_source():
    Path("zero.txt").write_text("0")
    paths, labels = Dataset.from_tensor_slices(["zero.txt"]), Dataset.from_tensor_slices([1.0])
    numbers = Dataset.zip(paths, labels).map(lambda path, y: y / tf.strings.to_number(tf.io.read_file(path)))
    why(lambda: [tf.reduce_sum(each) for each in numbers])
    element = next(line for line in command("why").out.splitlines() if "element" in line)
    assert "zero.txt (row 0" in element and element.count("row 0") == 1


def distributed(*body):
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()).scope():
        return model_of(keras.Input((3,)), *body, layers.Dense(1))


@fails_on_keras_3_5("the empty mean is not traced to the short batch")
def test_an_empty_replica_is_laid_to_the_short_batch():
    model = distributed(layers.BatchNormalization())
    finding = why(lambda: fit(model, Dataset.from_tensor_slices((X[:5], Y[:5])).batch(4)))
    assert finding.cause.startswith("the batch of step 1 has only 1 row for 2 replicas")
    assert (finding.sources, [source.index for source in finding.batch]) == ((), [4])
    assert "element the batch of row 4" in command("why").out


def test_a_row_on_the_second_replica_is_named():
    model = distributed(layers.Lambda(lambda x: 1 / x))
    finding = why(lambda: fit(model, Dataset.from_tensor_slices((changed(X, (3, 0), 0)[:4], Y[:4])).batch(4)))
    assert (finding.origin.type, named(finding)) == ("RealDiv", ["row 3 of from_tensor_slices"])


def test_a_nan_is_followed_through_a_collective_to_the_replica_that_made_it():
    def share(number):
        with tf.device(f"CPU:{number}"):
            own = tf.sqrt(tf.constant([1.0 - 2 * number]))
            keys = {"group_size": 2, "group_key": 7001, "instance_key": 7001, "ordering_token": []}
            return tf.raw_ops.CollectiveReduceV2(input=own, merge_op="Add", final_op="Id", **keys)

    with ThreadPoolExecutor(2) as pool:
        finding = why(lambda: tf.Variable(tf.add_n(list(pool.map(share, [0, 1]))[:1])))
    assert (finding.origin.type, finding.origin.device[-5:]) == ("Sqrt", "CPU:1")


@pytest.mark.parametrize(("functions", "together"), [("traced", 1), ("op_by_op", 1), ("traced", 2)])
def test_a_row_of_arrays_that_fit_shuffled_is_named(functions, together):
    model = model_of(layers.Lambda(lambda x: 1 / x), layers.Dense(1), optimizer="adam", steps_per_execution=together)
    finding = why(lambda: fit(model, changed(X, (10, 2), 0), Y), functions)
    assert named(finding) == ["row 10 of x and y"] and finding.batch[finding.rows[0]].index == 10


def test_a_row_of_arrays_is_named_under_tf_keras():
    tf_keras = pytest.importorskip("tf_keras")
    invert, line = tf_keras.layers.Lambda(lambda x: 1 / x), this_line()
    model = tf_keras.Sequential([invert, tf_keras.layers.Dense(1)])
    model.compile("adam", "mse")
    finding = why(lambda: fit(model, changed(X, (10, 2), 0), Y))
    assert (named(finding), finding.built_at.line) == (["row 10 of x and y"], line)


def test_a_sample_weight_is_named_by_its_row():
    finding = why(lambda: fit(model_of(), X, Y, sample_weight=changed(np.ones(16), 7, np.inf)))
    assert named(finding) == ["row 7 of sample_weight"]


def test_a_nan_in_an_array_from_python_is_told_by_its_place():
    assert why(lambda: tf.exp(changed(X, (3, 1), np.nan))).cause.endswith("the first is at [3, 1] of the [16, 3] array")


@pytest.mark.parametrize(("row", "blamed"), [(0.0, ["row 2 of from_tensor_slices"]), (-1.0, [])])
def test_a_vector_of_zeros_is_laid_to_its_row_only_if_the_zeros_came_with_it(row, blamed):
    weight, batches = tf.Variable(1.0), Dataset.from_tensor_slices(changed(np.abs(X), 2, row)).batch(16)

    def program():
        for batch in batches:
            hidden = tf.nn.relu(batch * weight)
            hidden / tf.sqrt(tf.reduce_sum(tf.square(hidden), 1, keepdims=True))

    assert named(why(program)) == blamed


def test_only_the_bad_row_that_was_in_the_batch_is_named():
    assert named(why(lambda: fit(model_of(), changed(X, [5, 14], np.nan), Y, shuffle=False))) == ["row 5 of x"]


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda model, x: fit(model, X, Y, validation_data=(x, Y)), "row 14 of validation_data"),
        (lambda model, x: fit(model, x, Y, validation_split=0.25), "row 14 of x"),
        (lambda model, x: model.evaluate(x, Y, verbose=0), "row 14 of x"),
        (lambda model, x: model.predict(x, verbose=0), "row 14 of x"),
    ],
)
def test_a_row_is_named_outside_training_too(use, name):
    assert named(why(lambda: use(model_of(), changed(X, (14, 0), np.nan)))) == [name]


def test_the_column_of_a_dataframe_is_named_with_the_rows_index():
    frame = pd.DataFrame({"age": X[:, 0], "member": X[:, 1] > 0, "income": changed(np.ones(16), 3, np.nan)})[::-1]
    finding = why(lambda: fit(model_of(), frame, pd.Series(Y[:, 0])))
    assert named(finding) == ["row 12 of x (index 3), column 'income'"]


def test_the_column_of_a_dict_in_a_dataset_is_named():
    rows = Dataset.from_tensor_slices({"income": changed(X[:, 2], 3, np.nan), "age": X[:, 0]})
    finding = why(lambda: [batch["age"] + batch["income"] for batch in rows.batch(4)])
    assert (named(finding), finding.cause[-20:]) == (["row 3 of from_tensor_slices"], ", in column 'income'")


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return changed(X, (13, 1), np.nan)[index * 4 :][:4].astype(np.float64), Y[index * 4 :][:4]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"use_multiprocessing": True}], ids=str)
@pytest.mark.parametrize("debug_mode", [True, False])
def test_an_item_of_a_pydataset_is_named(options, debug_mode):
    if not debug_mode:
        eagerdbg.disable_debug_mode()
    getter = Batches.__getitem__
    finding = why(lambda: fit(model_of(), Batches(**options)))
    assert (named(finding), finding.rows, finding.line) == (["item 3 of Batches"], (1,), getter.__code__.co_firstlineno)
    assert Batches.__getitem__ is getter


class Root(layers.Layer):
    def call(self, x):
        return tf.sqrt(x)


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.layers = 1
        self.root, self.line = Root(), this_line()

    def call(self, x):
        return self.root(x)


@pytest.mark.parametrize("functions", ["traced", "op_by_op"])
def test_the_innermost_layer_that_the_user_created_is_the_one_named(functions):
    block = Block()
    assert why(lambda: fit(model_of(block, layers.Dense(1)), X, Y), functions).built_at == (__file__, block.line)


def test_a_layer_that_keras_created_goes_by_the_one_around_it():
    first = layers.MultiHeadAttention(1, 2, kernel_initializer="ones")
    second, line = layers.MultiHeadAttention(1, 2, kernel_initializer="ones"), this_line()
    x, huge = tf.ones([1, 2, 2]), tf.fill([1, 2, 2], 3e38)
    finding = why(lambda: (first(x, x), second(huge, x)))
    assert "/query/" in finding.origin.name and finding.built_at == (__file__, line)


def test_layers_of_one_name_are_told_apart_by_their_model():
    other = keras.Sequential([Root(name="root")])
    model, line = keras.Sequential([Root(name="root")]), this_line()
    assert why(lambda: (other(np.abs(X)), model(X))).built_at == (__file__, line)


def test_there_is_no_line_for_a_layer_made_unseen_or_an_op_outside_layers():
    eagerdbg.disable_debug_mode()
    layer = Root()
    assert (why(lambda: layer(X)).built_at, why(lambda: tf.sqrt(X)).built_at) == (None, None)


def test_a_layer_has_the_signature_and_the_config_that_it_has_without_us():
    seen = inspect.getfullargspec(Root.__init__), Root(name="root").get_config()
    eagerdbg.disable_debug_mode()
    assert seen == (inspect.getfullargspec(Root.__init__), Root(name="root").get_config())
