"""The input of a step, or of an error, is found again and named."""

import gc
import pathlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import recorded, this_line
from support_ids import (
    DECODE_LINE,
    ROOT_LINE,
    ROWS,
    decode,
    example,
    failure_of,
    finding_for,
    flat,
    indices,
    numbers,
    places,
    root,
    rows_of,
    write_images,
    write_records,
)

import eagerdbg
from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import call_notes
from eagerdbg.data_mode.compiled import sources
from eagerdbg.trace import tags

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE


@pytest.fixture(autouse=True)
def patches():
    with Patches() as patches:
        sources.hooks.hold(patches)
        yield patches


def shuffled():
    return Dataset.from_tensor_slices((ROWS, np.arange(40) % 2)).shuffle(40).batch(8)


def test_an_earlier_batch_is_found_among_unrelated_tensors():
    batches = list(shuffled().prefetch(AUTOTUNE))
    gc.collect()
    x, y = batches[1]
    found = sources.find([tf.constant(0.1), y, tf.zeros([8, 3]), x])
    assert indices(found.tag) == rows_of(x)
    assert list(map(id, found.tensors)) == [id(y), id(x)]


def test_a_run_of_rows_is_found():
    x, y = next(iter(shuffled()))
    assert indices(sources.find([x[4:], y[4:]]).tag) == rows_of(x[4:])


def test_labels_alone_are_no_proof():
    x, y = next(iter(shuffled()))
    assert isinstance(sources.find([x + 1, y]), sources.Unknown)


def test_equal_batches_with_different_sources_are_not_told_apart():
    first, _ = Dataset.from_tensor_slices(np.tile(ROWS[:4], (2, 1))).batch(4)
    assert "the very same values" in sources.find([first]).why


def test_the_batches_of_two_pipelines_are_both_named():
    first, second = next(iter(shuffled())), next(iter(Dataset.from_tensor_slices(-ROWS).batch(8)))
    rows = tags.element("", None, sources.find([*first, second]).tag).rows
    assert [{source.index for source in row} for row in rows] == [{a, b} for b, a in enumerate(rows_of(first[0]))]


def test_sparse_and_ragged_parts_are_found_by_their_components():
    dataset = Dataset.range(6).map(lambda n: (tf.ragged.range([n]), tf.SparseTensor([[n]], [np.nan], [6]))).batch(3)
    assert indices(sources.find(flat(list(dataset)[1])).tag) == [3, 4, 5]


@pytest.mark.parametrize("way", ["iterator", "loop", "loop over an argument"])
def test_what_a_graph_pulls_is_logged(way):
    dataset, last = shuffled(), tf.Variable(tf.zeros([8, 3]))

    @tf.function
    def run(batches):
        for x, _ in dataset if batches is None else batches:
            last.assign(x)

    run({"iterator": iter(dataset), "loop": None, "loop over an argument": dataset}[way])
    assert indices(sources.find([last.read_value()]).tag) == rows_of(last.numpy())


def test_what_keras_pulls_is_logged():
    last = tf.Variable(tf.zeros([8, 3]))
    model = keras.Sequential([keras.layers.Lambda(lambda x: last.assign(x), output_shape=(3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=2, jit_compile=False)
    model.fit(shuffled(), epochs=2, verbose=0, shuffle=False)
    assert indices(sources.find([last.read_value()]).tag) == rows_of(last.numpy())


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_the_rows_of_arrays_given_to_keras_are_named(library):
    library, last = pytest.importorskip(library), tf.Variable(tf.zeros([8, 3]))

    class Model(library.Model):
        def call(self, x):
            return x

        def train_step(self, data):
            return {"loss": tf.reduce_sum(last.assign(data[0]))}

    model = Model()
    model.compile(jit_compile=False)
    line = model.fit(ROWS, np.arange(40), batch_size=8, verbose=0) and this_line()
    found = tags.sources(sources.find([last.read_value()]).tag)
    label = f"the arrays given to Keras at test_naming.py:{line}"
    assert list(map(str, found)) == [f"row {row} of {label}" for row in rows_of(last.numpy())]


@pytest.mark.parametrize("from_function", [False, True])
def test_the_shares_of_replicas_are_found_alone_and_together(from_function):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    if from_function:
        distributed = strategy.distribute_datasets_from_function(lambda _: shuffled())
    else:
        distributed = strategy.experimental_distribute_dataset(shuffled().map(lambda x, y: (x + 0.0, y)))
    x, y = list(distributed)[1]
    assert indices(sources.find([x.values[1], y.values[1]]).tag) == rows_of(x.values[1])
    assert indices(sources.find([*x.values, *y.values]).tag) == rows_of(tf.concat(x.values, 0))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_log_is_bounded_by_elements_and_by_bytes(patches, dynamic):
    def kept(size):
        dataset = Dataset.range(300).map(lambda n: tf.zeros([2, size + n * 0 if dynamic else size], tf.uint8))
        list(dataset)
        return len(call_notes.substitute_of(dataset).log.entries())

    sources.keep(64, 16_000, patches)
    assert [kept(size) for size in (1, 600, 10_000)] == [64, 16, 4]


def test_the_logs_of_idle_datasets_are_emptied():
    datasets = [Dataset.range(3) for _ in range(9)]
    for dataset in datasets:
        list(dataset)
    assert [len(call_notes.substitute_of(each).log.entries()) for each in datasets] == [0] * 5 + [3] * 4


def scaled(file):
    scale = tf.cast(tf.strings.length(file), tf.float32)
    return tf.data.TFRecordDataset(file).map(lambda text: root(scale * tf.strings.to_number(text)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: numbers().shuffle(50).map(root, AUTOTUNE).batch(8).prefetch(1),
        lambda: numbers().batch(8).map(root),
        lambda: numbers().map(root).cache().batch(8).map(lambda x: x * 2).rebatch(4),
        lambda: numbers().map(lambda x: tf.fill([tf.cast(x, tf.int32) % 3 + 1], root(x))).padded_batch(8),
        lambda: numbers(scaled).batch(8),
        lambda: numbers().map(root).flat_map(lambda x: Dataset.from_tensor_slices([x])).batch(8),
        lambda: numbers().map(lambda x: root(x)[None]).sparse_batch(8, [2]),
        lambda: numbers().map(lambda x: root(x)[None]).bucket_by_sequence_length(tf.size, [2], [8, 8]),
    ],
)
def test_a_replay_names_the_line_and_the_record_that_made_the_nan(build):
    finding = finding_for(build())
    assert (finding.status, finding.origin.type, finding.line) == ("found", "Sqrt", ROOT_LINE)
    assert [(source.file[-5:], source.index) for source in finding.sources] == [("b.rec", 200)]


def test_a_replay_works_on_what_a_generator_gave():
    values = iter([1.0, 4.0, -1.0, 9.0])
    dataset = Dataset.from_generator(lambda: values, output_signature=tf.TensorSpec([])).map(root).batch(4)
    finding = finding_for(dataset)
    assert (finding.line, [source.index for source in finding.sources]) == (ROOT_LINE, [2])


def test_a_replay_says_when_the_nan_was_in_the_data():
    rows = ROWS.copy()
    rows[11, 1] = np.nan
    with eagerdbg.debug_mode():
        expected = eagerdbg.why(recorded(lambda: list(Dataset.from_tensor_slices(rows).map(root).batch(8))))
    finding = finding_for(Dataset.from_tensor_slices(rows).map(root).batch(8))
    assert (finding.cause, [source.index for source in finding.sources]) == (expected.cause, [11])


def test_a_replay_that_comes_out_finite_is_none():
    shift = tf.Variable(-9.0)
    batch = next(iter(Dataset.from_tensor_slices(ROWS).map(lambda x: root(x + shift)).batch(8)))
    shift.assign(0.0)
    assert sources.find([batch]).replay() is None


@pytest.mark.parametrize("in_graph", [False, True])
def test_the_first_of_two_broken_images_is_named_and_its_op_recorded(in_graph):
    write_images(30)
    for name in ("17.png", "19.png"):
        pathlib.Path(name).write_text("no image")
    dataset, line = Dataset.list_files("*.png", shuffle=False).map(decode, AUTOTUNE), this_line()
    failure = failure_of(dataset.batch(4).prefetch(2), in_graph)
    assert (failure.stage.name, failure.place, places(failure.tag)) == (
        "map(decode)",
        (__file__, line),
        [("./17.png", 17)],
    )
    trace = recorded(failure.replay)
    assert [(op.type, op.line) for op in trace.ops if op.error] == [("DecodePng", DECODE_LINE)]


def test_a_broken_file_among_a_million_is_found_without_a_second_pass(monkeypatch):
    monkeypatch.setattr(sources.failures, "SEARCH_SECONDS", 0)
    write_images(1)
    names = np.array([b"00.png"] * 1_000_000 + [b"gone.png"], object)
    failure = failure_of(Dataset.from_tensor_slices(names).skip(999_000).map(decode).batch(4))
    assert places(failure.tag) == [("gone.png", 1_000_000)]


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("batched_first", [False, True])
def test_of_two_records_that_fail_alike_the_one_that_was_met_is_named(batched_first, in_graph):
    def build(parse):
        file = write_records("a.rec", [*range(200), "x", *range(200), "x"])
        dataset = tf.data.TFRecordDataset(file).enumerate().shuffle(50, seed=3)
        next(iter(dataset))
        return dataset.batch(4).map(parse) if batched_first else dataset.map(parse).batch(4)

    failure = failure_of(build(lambda _, text: tf.strings.to_number(text)), in_graph)
    assert places(failure.tag) == [("a.rec", 200)]


def test_a_bad_line_of_a_csv_file_is_named():
    pathlib.Path("a.csv").write_text("a,b\n1,2\n3,4\n")
    pathlib.Path("b.csv").write_text("a,b\n1,2\n3\n5,6\n7\n")
    failure = failure_of(tf.data.experimental.CsvDataset(["a.csv", "b.csv"], [0, 0], header=True).batch(2))
    assert (failure.stage.name, places(failure.tag)) == ("CsvDataset", [("b.csv", 2)])


@pytest.mark.parametrize("record", [0, 150])
def test_a_damaged_record_is_named_with_its_offset(record):
    files = [write_records(name, range(100, 400)) for name in ("a.rec", "b.rec")]
    data = bytearray(pathlib.Path("b.rec").read_bytes())
    data[19 * record + 13] ^= 1
    pathlib.Path("b.rec").write_bytes(data)
    (source,) = tags.sources(failure_of(tf.data.TFRecordDataset(files, num_parallel_reads=2).batch(4)).tag)
    assert (source.file, source.index, source.offset) == ("b.rec", record, 19 * record)


def test_a_record_that_lacks_a_feature_is_named():
    good = example(x=[1])
    with tf.io.TFRecordWriter("a.rec") as writer:
        for record in [good] * 6 + [b"", good]:
            writer.write(record)
    features = {"x": tf.io.FixedLenFeature([], tf.int64)}
    failure = failure_of(tf.data.experimental.make_batched_features_dataset("a.rec", 4, features))
    assert places(failure.tag) == [("a.rec", 6)]


def test_a_missing_file_is_named():
    failure = failure_of(tf.data.TFRecordDataset([write_records("a.rec", range(3)), "gone.rec"]))
    assert places(failure.tag) == [("gone.rec", None)]


def test_an_image_of_another_size_is_named():
    write_images(12)
    tf.io.write_file("09.png", tf.io.encode_png(np.zeros((5, 4, 3), np.uint8)))
    failure = failure_of(Dataset.list_files("*.png", shuffle=False).map(decode).batch(4))
    assert (failure.stage.name, places(failure.tag)) == ("batch", [("./09.png", 9)])


@pytest.mark.parametrize("bad", [lambda: 1 / 0, lambda: [1.0, 2.0]])
def test_the_position_at_which_a_generator_failed_is_named(bad):
    def count():
        yield from (1.0, 2.0)
        yield bad()

    failure = failure_of(Dataset.from_generator(count, output_signature=tf.TensorSpec([])).batch(2))
    assert (failure.stage.name, indices(failure.tag)) == ("from_generator(count)", [2])


def test_an_error_of_the_step_is_not_laid_to_the_pipeline():
    next(iter(shuffled()))
    with pytest.raises(tf.errors.OpError) as raised:
        tf.strings.to_number("x")
    assert sources.explain(raised.value) is None


def test_a_subscriber_hears_of_an_error_but_not_of_the_end(patches):
    heard = []
    sources.on_error(heard.append, patches)
    list(Dataset.range(2))
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        list(Dataset.from_tensors("x").map(tf.strings.to_number))
    assert heard == [raised.value]
