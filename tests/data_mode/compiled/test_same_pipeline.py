"""With ids, a pipeline gives what plain TensorFlow gives, and names the sources that debug mode names."""

import contextlib
import os
import pathlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import assert_same_after_other_iterators, plain, races_for_seeds, untraceable, values
from support_ids import example

import eagerdbg
from eagerdbg._tf.data import call_notes
from eagerdbg.data_mode.compiled import sources
from eagerdbg.data_mode.compiled.batch import Share
from eagerdbg.data_mode.compiled.matching import Logged
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags

Dataset, experimental = tf.data.Dataset, tf.data.experimental
AUTOTUNE = tf.data.AUTOTUNE
INT = tf.TensorSpec([], tf.int64)


def observed(build):
    tf.random.set_seed(1)
    dataset = build()
    epochs = [[plain(element) for element in dataset] for _ in range(2)]
    return dataset.element_spec, int(dataset.cardinality()), dataset.options(), epochs


def logged_sources(dataset):
    list(dataset)
    pipeline, lookup = call_notes.substitute_of(dataset), Lookup()
    assert pipeline.log is not None, pipeline.carried.origin.why
    return [tags.element("", None, Share(Logged(pipeline, *entry)).tag(lookup)) for entry in pipeline.log.entries()]


def assert_same_elements(build):
    expected = observed(build)
    with sources.hooks:
        assert observed(build) == expected


def assert_same_sources(build):
    with eagerdbg.debug_mode():
        expected = [tags.element("", None, this_thread.delivered[1]) for _ in build()]
    with sources.hooks:
        assert logged_sources(build()) == expected


def text_files(count=3, lines=4):
    names = [f"{n}.txt" for n in range(count)]
    for n, name in enumerate(names):
        pathlib.Path(name).write_text("".join(f"{10 * n + line}\n" for line in range(lines + n)))
    return names


def record_files(count=3, compression=""):
    names = [f"{n}.rec" for n in range(count)]
    for n, name in enumerate(names):
        with tf.io.TFRecordWriter(name, compression) as writer:
            for record in range(3 + n):
                writer.write(str(7 * n + 4 * record).encode())
    return names


def number(text):
    return tf.strings.to_number(text, tf.int64)


def total(batch):
    return tf.reduce_sum(batch)


small, parallel = st.integers(1, 4), st.sampled_from([None, 2, AUTOTUNE])


def step(method, *arguments):
    return st.tuples(st.just(method), *arguments)


def applied(make):
    return step("apply", small.map(lambda k: lambda d: make(d, k)))


def sequences(dataset):
    return dataset.map(lambda n: tf.range(n % 3 + 1))


SOURCES = st.sampled_from(
    [
        lambda: Dataset.range(7),
        lambda: Dataset.from_tensor_slices(np.arange(6)[::-1]),
        lambda: Dataset.from_generator(lambda: range(5), output_signature=INT),
        lambda: Dataset.counter(3).take(5),
        lambda: tf.data.TextLineDataset(text_files()).map(number),
        lambda: tf.data.TFRecordDataset(record_files(), num_parallel_reads=2).map(number),
        lambda: Dataset.list_files(record_files(), seed=2).interleave(tf.data.TFRecordDataset, 2).map(number),
        lambda: experimental.CsvDataset(text_files(), [tf.int64], header=True).map(lambda n: n),
    ]
)
STEPS = st.one_of(
    step("shuffle", small, small, st.booleans()),
    step("repeat", st.integers(1, 2)),
    step("take", st.integers(0, 9)),
    step("skip", small),
    step("shard", st.just(2), st.integers(0, 1)),
    step("prefetch", small),
    step("cache"),
    step("map", small.map(lambda k: lambda n: n * k + 1), parallel),
    step("filter", small.map(lambda k: lambda n: n % (k + 1) != 0)),
    step("take_while", small.map(lambda k: lambda n: n < 9 * k)),
    step("flat_map", st.just(lambda n: Dataset.range(n % 3).map(lambda m: m + n))),
    step("flat_map", st.just(lambda n: Dataset.from_tensors(n).repeat(2))),
    step("interleave", st.just(lambda n: Dataset.from_tensor_slices([n, n + 1])), small, small, parallel).filter(
        lambda drawn: (drawn[2], drawn[4]) != (1, 2)  # TensorFlow refuses more parallel calls than the cycle is long.
    ),
    step("scan", st.just(np.int64(0)), st.just(lambda before, n: (before + n, before))),
    step("group_by_window", st.just(lambda n: n % 2), st.just(lambda _, d: d.batch(2).map(total)), small),
    applied(lambda d, k: d.concatenate(Dataset.range(k))),
    applied(lambda d, k: Dataset.sample_from_datasets([d, Dataset.range(k)], seed=k)),
    applied(lambda d, k: Dataset.zip(d, Dataset.range(k, 99)).map(lambda a, b: a + b)),
    applied(lambda d, k: d.enumerate(k).map(lambda i, n: i * n)),
    applied(lambda d, k: d.batch(k).unbatch()),
    applied(lambda d, k: d.batch(k).map(lambda rows: rows + 1).unbatch()),
    applied(lambda d, k: d.batch(k).map(lambda rows: rows[::-1]).unbatch()),
    applied(lambda d, k: d.batch(k).map(total)),
    applied(lambda d, k: d.batch(3).rebatch(k).unbatch()),
    applied(lambda d, k: sequences(d).unbatch()),
    applied(lambda d, k: sequences(d).padded_batch(k).map(total)),
    applied(lambda d, k: sequences(d).ragged_batch(k).unbatch().map(total)),
    applied(lambda d, k: sequences(d).bucket_by_sequence_length(tf.size, [2], [k, 2]).unbatch().map(total)),
    applied(lambda d, k: d.window(k, 2).flat_map(lambda window: window.batch(k)).map(total)),
)
ENDINGS = st.lists(step("batch", small, st.booleans()), max_size=1)


def pipeline(source, steps):
    def build():
        dataset = source()
        for method, *arguments in steps:
            dataset = getattr(dataset, method)(*arguments)
        return dataset

    return build


@settings(max_examples=15 if settings().derandomize else 300)
@given(
    SOURCES,
    st.lists(step("shuffle", st.just(8), small), max_size=1),
    st.lists(STEPS, min_size=1, max_size=4),
    ENDINGS,
    st.lists(st.integers(0, 2), min_size=1, max_size=2),
)
def test_a_random_pipeline_has_tensorflows_elements_and_debug_modes_sources(source, start, steps, ending, reads):
    steps = start + steps
    assume(not races_for_seeds(steps))
    build = pipeline(source, steps + ending)
    assert_same_elements(build)
    assert_same_sources(build)
    if start:
        assert_same_after_other_iterators(sources.hooks, build, steps, reads)


def images():
    for n in range(6):
        tf.io.write_file(f"images/{'ab'[n % 2]}/{n}.png", tf.io.encode_png(np.full((4, 4, 3), n, np.uint8)))
    return keras.utils.image_dataset_from_directory("images", batch_size=2, image_size=(2, 2), seed=1, verbose=False)


def texts():
    for n in range(6):
        tf.io.write_file(f"texts/{'ab'[n % 2]}/{n}.txt", f"text {n}")
    return keras.utils.text_dataset_from_directory("texts", batch_size=2, seed=1, verbose=False)


def tables():
    for n in range(2):
        pathlib.Path(f"{n}.csv").write_text("a,b\n" + "".join(f'{n}{row},"x\n{row}"\n' for row in range(5)))
    return experimental.make_csv_dataset("*.csv", 3, label_name="a", num_epochs=1, shuffle_seed=1)


def sounds():
    for n in range(4):
        tf.io.write_file(f"sounds/{'ab'[n % 2]}/{n}.wav", tf.audio.encode_wav(tf.fill([4 + n, 1], n / 4), 100))
    return keras.utils.audio_dataset_from_directory("sounds", batch_size=2, seed=1, verbose=False)


def examples():
    with tf.io.TFRecordWriter("examples") as writer:
        for n in range(5):
            writer.write(example(a=range(n), c=range(n), d=range(n)))
    features = {
        "a": tf.io.RaggedFeature(tf.int64),
        "b": tf.io.FixedLenFeature([], tf.float32, 0.5),
        "c": tf.io.VarLenFeature(tf.int64),
        "d": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    }
    return experimental.make_batched_features_dataset(["examples"] * 2, 2, features, num_epochs=1, shuffle_seed=1)


def with_table_and_variable():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    factor = tf.Variable(3)
    scale = tf.function(lambda n: tf.cond(n > 1, lambda: n * factor, lambda: n))
    return Dataset.from_tensor_slices(["b", "c", "a"]).map(lambda key: scale(table.lookup(key)))


def sparse_rows():
    return Dataset.range(5).map(lambda n: tf.SparseTensor([[n]], [n], [5])).batch(3).rebatch(2)


def file_names_from_a_generator():
    names = Dataset.from_generator(text_files, output_signature=tf.TensorSpec([], tf.string))
    return names.interleave(tf.data.TextLineDataset, 2).batch(3)


def windows_of_pairs():
    windows = Dataset.from_tensor_slices((np.arange(6), np.arange(6.0))).window(3, 1, drop_remainder=True)
    return windows.flat_map(lambda x, y: Dataset.zip(x.batch(3), y.batch(3))).batch(2)


def captured_dataset():
    other = Dataset.range(3).shuffle(3, seed=1)
    return Dataset.range(2).flat_map(lambda n: other.map(lambda m: m + 10 * n))


def generators():
    return Dataset.range(3).interleave(lambda n: Dataset.from_generator(range, args=(n,), output_signature=INT), 2)


def fixed_length():
    pathlib.Path("fixed").write_bytes(b"headaabbccdd")
    return tf.data.FixedLengthRecordDataset("fixed", 2, header_bytes=4).batch(3)


PIPELINES = {
    **{each.__name__: each for each in (images, texts, tables, with_table_and_variable, sparse_rows, fixed_length)},
    **{each.__name__: each for each in (file_names_from_a_generator, windows_of_pairs, captured_dataset, generators)},
    "sounds": sounds,
    "examples": examples,
    "sparse batches": lambda: Dataset.range(5).map(lambda n: tf.range(n)).sparse_batch(2, [5]),
    "time series": lambda: keras.utils.timeseries_dataset_from_array(np.arange(9.0), np.arange(9), 3, batch_size=2),
    "compressed": lambda: tf.data.TFRecordDataset(record_files(2, "GZIP"), "GZIP").batch(2),
    "computed names": lambda: Dataset.range(len(text_files())).flat_map(
        lambda n: tf.data.TextLineDataset(tf.as_string(n) + ".txt").skip(1)
    ),
    "inner listing": lambda: Dataset.from_tensors(text_files() and "*.txt").flat_map(
        lambda pattern: Dataset.list_files(pattern, shuffle=False).map(tf.io.read_file)
    ),
    "windows": lambda: Dataset.range(5).window(2),
    "ignored errors": lambda: Dataset.from_tensor_slices(["1", "x", "3"]).map(number).ignore_errors().batch(2),
    "map_and_batch": lambda: Dataset.range(5).apply(experimental.map_and_batch(lambda n: n + 1, 2)),
    "from_list": lambda: experimental.from_list([(1, "a"), (2, "b")]),
    "many parts": lambda: pipeline(lambda: Dataset.range(1), [("concatenate", Dataset.range(2))] * 12)(),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_has_tensorflows_elements_and_debug_modes_sources(name):
    assert_same_elements(PIPELINES[name])
    assert_same_sources(PIPELINES[name])


def with_options():
    options = tf.data.Options()
    options.deterministic, options.threading.private_threadpool_size = True, 2
    return Dataset.range(5).with_options(options).map(lambda n: n + 1)


def unreadable():
    return Dataset.from_tensor_slices(list("123x5678x01234")).map(number)


def shared_shuffle():
    shuffled = Dataset.range(9).shuffle(9, seed=1)
    list(shuffled)
    return shuffled.take(3).concatenate(shuffled.unique()).concatenate(Dataset.range(2).flat_map(lambda _: shuffled))


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(6).map(lambda n: tf.random.uniform([2], seed=3) + tf.random.normal([2])).repeat(2),
        lambda: Dataset.range(3).flat_map(lambda n: Dataset.range(4).shuffle(4).map(lambda _: tf.random.uniform([]))),
        lambda: Dataset.range(9).shuffle(4).repeat(3).batch(4),
        lambda: Dataset.range(9).shuffle(4).map(lambda n: n).repeat(3),
        lambda: Dataset.random(seed=1, rerandomize_each_iteration=True).take(3),
        lambda: unreadable().map(lambda n: tf.range(n)).sparse_batch(2, [5]).ignore_errors(),
        lambda: Dataset.from_tensor_slices([Dataset.range(2), Dataset.range(3).shuffle(3)]).flat_map(lambda d: d),
        lambda: Dataset.range(9).rejection_resample(lambda n: tf.cast(n % 2, tf.int32), [0.2, 0.8], seed=1),
        lambda: Dataset.range(5).window(2).map(lambda w: w.reduce(np.int64(0), tf.add)).padded_batch(2),
        lambda: Dataset.range(5).apply(experimental.copy_to_device("CPU:1")),
        lambda: Dataset.zip(unreadable(), Dataset.range(99)).batch(3).ignore_errors(),
        lambda: unreadable().concatenate(unreadable()).take(-1).batch(3).ignore_errors(),
        lambda: unreadable().batch(3).ignore_errors(),
        lambda: Dataset.range(2).flat_map(lambda _: unreadable().enumerate().batch(3)).ignore_errors(),
        with_options,
        shared_shuffle,
    ],
)
def test_seeds_options_and_stages_without_ids_are_left_as_they_are(build):
    assert_same_elements(build)


def test_the_users_functions_are_traced_once_and_see_no_ids():
    seen = []

    def note(*element):
        seen.append(len(element))
        return element[0]

    with sources.hooks:
        dataset = Dataset.range(3).map(note).flat_map(lambda n: Dataset.range(n).map(note))
        assert values(dataset) == [0, 0, 1]
    assert seen == [1, 1]


def test_a_shuffle_keeps_its_order_of_epochs_when_the_hooks_come_off():
    def epochs(hooks):
        with hooks:
            dataset = Dataset.range(9).shuffle(9, seed=1)
            first = values(dataset)
        return first, values(dataset), values(dataset.batch(9))

    assert epochs(sources.hooks) == epochs(contextlib.nullcontext())


def test_a_shuffle_without_a_seed_stays_random_and_splits_without_overlap():
    with sources.hooks:
        first, second = (Dataset.range(99).shuffle(99, reshuffle_each_iteration=False) for _ in range(2))
        assert sorted(values(first.take(50)) + values(first.skip(50))) == list(range(99))
        assert values(first) != values(second)


def test_a_cache_file_is_the_one_that_tensorflow_writes_and_still_has_sources():
    def build(name):
        return Dataset.from_tensor_slices(["1", "x", "3"]).map(number).ignore_errors().cache(name)

    values(build("plain"))
    with sources.hooks:
        dataset = build("ids")
        logged_sources(dataset)
        assert [element.sources[0].index for element in logged_sources(dataset)] == [0, 2, 0, 2]
        assert [element.sources[0].kind for element in logged_sources(build("plain"))] == ["unknown"] * 2
    for suffix in (".index", ".data-00000-of-00001"):
        assert pathlib.Path("ids" + suffix).read_bytes() == pathlib.Path("plain" + suffix).read_bytes()


def test_a_snapshot_keeps_its_folder():
    def build():
        return Dataset.range(4).map(lambda n: n + 1).snapshot("snapshot")

    expected = values(build())
    with sources.hooks:
        assert values(build()) == expected
    assert len(os.listdir("snapshot")) == 1


def test_a_saved_model_has_none_of_our_ops():
    with sources.hooks:
        module = tf.Module()
        module.dataset = Dataset.range(4).map(lambda n: n * 2).batch(2)
        module.total = tf.function(lambda: module.dataset.reduce(np.int64(0), lambda a, b: a + total(b)), [])
        assert module.total() == 12
        tf.saved_model.save(module, "model")
    assert b"LookupTableInsert" not in pathlib.Path("model/saved_model.pb").read_bytes()
    assert tf.saved_model.load("model").total() == 12


@pytest.mark.parametrize("policy", ["AUTO", "DATA"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.list_files(record_files(4), seed=1).interleave(tf.data.TFRecordDataset, 2).shuffle(3, seed=1),
        lambda: tf.data.TextLineDataset(text_files(4)).map(number),
        lambda: Dataset.from_tensor_slices(np.arange(12)).shuffle(5, seed=1),
        lambda: Dataset.zip(tf.data.TextLineDataset(text_files(2)), Dataset.range(9)),
        lambda: Dataset.range(2).flat_map(lambda n: Dataset.range(3)).enumerate(),
        lambda: Dataset.from_tensor_slices(np.array([2, 3])).flat_map(Dataset.range).interleave(Dataset.range, 2),
        lambda: Dataset.list_files(text_files(4), seed=1).map(tf.io.read_file),
        lambda: Dataset.from_generator(lambda: range(9), output_signature=INT),
        lambda: (
            tf.data.TextLineDataset(text_files(4)).map(lambda t: t[None]).sparse_batch(1, [1]).map(lambda t: t.values)
        ),
        lambda: examples().map(lambda parsed: tf.reduce_sum(parsed["d"])),
    ],
)
def test_auto_sharding_gives_each_worker_what_it_gets_without_ids(build, policy):
    from tensorflow.python.distribute import input_ops

    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = experimental.AutoShardPolicy[policy]
    for worker in range(2):
        assert_same_elements(
            lambda: input_ops.auto_shard_dataset(build().batch(4).with_options(options).rebatch(2), 2, worker, 2)
        )


@untraceable
@pytest.mark.parametrize("debug_mode_first", [False, True])
def test_debug_mode_wins_whichever_came_first(debug_mode_first):
    with contextlib.ExitStack() as stack:
        for hooks in [eagerdbg.debug_mode(), sources.hooks][:: 1 if debug_mode_first else -1]:
            stack.enter_context(hooks)
        seen = []
        dataset = tf.data.TextLineDataset(text_files(1, 2)).map(lambda line: seen.append(line.numpy()) or line)
        seen.clear()
        assert values(dataset) == seen == [b"0", b"1"]
        assert call_notes.substitute_of(dataset) is None
