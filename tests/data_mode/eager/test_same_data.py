"""TensorFlow with debug mode off is the oracle."""

import collections
import contextlib
import dataclasses
import functools
import gc
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import (
    assert_same_after_other_iterators,
    assert_same_in_both_modes,
    diverging,
    python,
    races_for_seeds,
    untraceable,
    values,
    write,
)
from tensorflow.python.data.experimental.ops import global_shuffle_op

import eagerdbg

Dataset, experimental = tf.data.Dataset, tf.data.experimental
AUTOTUNE = tf.data.AUTOTUNE
Pair = collections.namedtuple("Pair", "left right")
INT = tf.TensorSpec([], tf.int64)

# Ways into a kind of element from a number, each with its way back.
KINDS = {
    "dense": (lambda n: tf.fill([2], tf.cast(n, tf.float32)), lambda x: tf.cast(tf.reduce_sum(x), tf.int64)),
    "string": (tf.strings.as_string, lambda s: tf.reduce_sum(tf.strings.to_number(s, tf.int64))),
    "ragged": (lambda n: tf.ragged.range([n % 3, 1]), lambda r: tf.reduce_sum(r.flat_values)),
    "sparse": (lambda n: tf.SparseTensor([[n % 3]], [n], [3]), lambda s: tf.reduce_sum(s.values)),
    "dict": (lambda n: {"b": n, "a": (n + 1, "x")}, lambda d: tf.reduce_sum(d["b"] + d["a"][0])),
    "none": (lambda n: (n, None), lambda n, _: tf.reduce_sum(n)),
    "named": (lambda n: Pair(n, -n), lambda pair: tf.reduce_sum(pair.left)),
}
small, parallel = st.integers(1, 4), st.sampled_from([None, 2, AUTOTUNE])


def step(method, *arguments):
    return st.tuples(st.just(method), *arguments)


ANY_ELEMENT = st.one_of(
    step("shuffle", small, small),
    step("repeat", st.integers(0, 2)),
    step("take", st.integers(0, 9)),
    step("skip", small),
    step("shard", st.just(2), st.integers(0, 1)),
    step("prefetch", small),
    step("cache"),
    step("ignore_errors"),
    step("apply", st.just(lambda d: d.concatenate(d.take(2)))),
    step("apply", small.map(lambda n: lambda d: d.batch(n).unbatch())),
    step("apply", small.map(lambda n: lambda d: d.batch(3).rebatch(n).unbatch())),
)
NUMBERS = st.one_of(
    step("map", small.map(lambda k: lambda n: n * k + 1), parallel),
    step("filter", small.map(lambda k: lambda n: n % (k + 1) != 0)),
    step("take_while", small.map(lambda k: lambda n: n < 5 * k)),
    step("flat_map", st.just(lambda n: Dataset.range(n % 3).map(lambda m: m + n))),
    step("interleave", st.just(lambda n: Dataset.range(n, n + n % 4)), st.none() | st.integers(2, 4), small, parallel),
    step("scan", st.just(np.int64(0)), st.just(lambda total, n: (total + n, total))),
    step("group_by_window", st.just(lambda n: n % 2), st.just(lambda _, d: d.map(lambda n: n * 2)), small),
    step("apply", small.map(lambda k: lambda d: d.window(k, 1).flat_map(lambda w: w.batch(k).map(tf.reduce_sum)))),
    step("apply", st.just(lambda d: Dataset.zip(d, d.skip(1)).map(lambda a, b: a + b))),
    step("apply", st.just(lambda d: d.enumerate().map(lambda i, n: i * n))),
    step("apply", small.map(lambda k: lambda d: d.map(lambda n: tf.range(n % 3)).padded_batch(k).map(tf.reduce_sum))),
    step("apply", small.map(lambda k: lambda d: d.map(lambda n: tf.range(n % 3)).ragged_batch(k).map(tf.reduce_sum))),
    step("unique"),
)
SOURCES = st.integers(0, 8).flatmap(
    lambda n: st.sampled_from(
        [
            lambda: Dataset.range(n),
            lambda: Dataset.from_tensor_slices(np.arange(n)[::-1]),
            lambda: Dataset.from_generator(lambda: range(n), output_signature=INT),
            lambda: Dataset.counter(n).take(5),
        ]
    )
)
DETOURS = st.builds(
    lambda kind, steps: [("map", KINDS[kind][0]), *steps, ("map", KINDS[kind][1])],
    st.sampled_from(list(KINDS)),
    st.lists(ANY_ELEMENT, max_size=2),
)
ENDINGS = st.lists(step("map", st.sampled_from([into for into, _ in KINDS.values()])), max_size=1).flatmap(
    lambda start: st.lists(step("batch", small, st.booleans()) | step("window", small), max_size=1).map(start.__add__)
)


@settings(max_examples=settings().max_examples // 2)
@given(
    SOURCES,
    st.lists(step("shuffle", st.just(8), small), max_size=1),
    st.lists(DETOURS | st.lists(NUMBERS | ANY_ELEMENT, min_size=1, max_size=2), max_size=3),
    ENDINGS,
    st.lists(st.integers(0, 2), min_size=1, max_size=2),
)
def test_a_random_pipeline_gives_the_same_elements_spec_and_cardinality(source, start, middle, ending, reads):
    steps = [*start, *(each for some in middle for each in some), *ending]
    assume(not races_for_seeds(steps))

    def build():
        dataset = source()
        for method, *arguments in steps:
            dataset = getattr(dataset, method)(*arguments)
        return dataset

    try:
        list(build().take(60))
    except (TypeError, ValueError, AttributeError, NotImplementedError):
        return  # TensorFlow itself refuses some combinations, such as a window of None.
    except tf.errors.InvalidArgumentError as error:
        assert "count must be greater than zero" in error.message  # It fuses a shuffle with repeat(0), and fails.
        return
    assert_same_in_both_modes(build)
    if start:
        assert_same_after_other_iterators(eagerdbg.debug_mode(), build, steps, reads)


@pytest.mark.parametrize(
    "rest",
    [
        lambda d: d.map(lambda n: n + 1).batch(4),
        lambda d: d.map(lambda n: n + 1).batch(3, drop_remainder=True).repeat(2),
        lambda d: d.window(3).flat_map(lambda window: window.batch(3)),
        lambda d: Dataset.zip(d.map(lambda n: n + 1).batch(4), d),
    ],
)
def test_an_iterator_that_is_never_read_uses_up_a_shuffles_seed(rest):
    assert_same_after_other_iterators(eagerdbg.debug_mode(), lambda: rest(Dataset.range(8).shuffle(8, seed=3)))


def ragged_rows():
    yield from (tf.ragged.constant([[1] * n, [2]]) for n in range(3))


def sparse_rows():
    yield from (tf.SparseTensor([[n]], [n], [4]) for n in range(3))


def sequences():
    return Dataset.range(1, 9).map(lambda n: tf.range(n))


def examples():
    feature = lambda n: {"n": tf.train.Feature(int64_list={"value": [n] * n})}  # noqa: E731
    return [tf.train.Example(features={"feature": feature(n)}).SerializeToString() for n in range(5)]


def with_table():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    return Dataset.from_tensor_slices(["b", "c", "a"]).map(table.lookup)


def with_graph_only_code():
    return Dataset.from_tensor_slices([1.0, 2.0]).map(tf.function(lambda x: tf.gradients(x * x, x)[0]))


def under_global_seed():
    tf.random.set_seed(3)
    return Dataset.range(9).shuffle(9).flat_map(lambda n: Dataset.range(n).shuffle(9)).shuffle(5)


@dataclasses.dataclass
class Box:
    content: object

    def __tf_flatten__(self):
        return (), (self.content,)

    @classmethod
    def __tf_unflatten__(cls, metadata, components):
        return cls(*components)


counting = experimental.Reducer(lambda _: np.int64(0), lambda total, n: total + n, lambda total: total)
PIPELINES = {
    "ragged_batch": lambda: sequences().ragged_batch(3),
    "ragged_batch of matrices": lambda: Dataset.range(4).map(lambda n: tf.ones([n, n + 1])).ragged_batch(3),
    "sparse_batch": lambda: sequences().sparse_batch(3, [9]),
    "padded_batch": lambda: sequences().map(lambda x: {"x": x, "s": "a"}).padded_batch(3, {"x": [9], "s": []}),
    "ragged generator": lambda: Dataset.from_generator(
        ragged_rows, output_signature=tf.RaggedTensorSpec([2, None], tf.int32)
    ),
    "sparse generator": lambda: Dataset.from_generator(
        sparse_rows, output_signature=tf.SparseTensorSpec([4], tf.int32)
    ),
    "generator with args": lambda: Dataset.range(3).flat_map(
        lambda n: Dataset.from_generator(lambda n, s: [(s.decode(), 1.9)] * n, (tf.string, tf.int32), args=(n, "é"))
    ),
    "python int result": lambda: Dataset.range(3).map(lambda n: int(n > 1)),
    "len is a tensor when traced": lambda: sequences().map(lambda x: len(x) / 2),
    "int32 inner range": lambda: sequences().flat_map(lambda x: Dataset.from_tensors(len(x) / 2)),
    "list result": lambda: Dataset.range(3).map(lambda n: [n, [1.0, 2.0]]),
    "variable result": lambda: Dataset.range(3).map(functools.partial(lambda v, n: v, tf.Variable(2.0))),
    "nested datasets": lambda: Dataset.range(3).map(lambda n: Dataset.range(n).map(lambda m: m * n)),
    "slices of datasets": lambda: Dataset.from_tensor_slices([Dataset.range(2), Dataset.range(3)]).flat_map(
        lambda d: d
    ),
    "window of tuples": lambda: (
        Dataset.range(7).enumerate().window(3).flat_map(lambda a, b: Dataset.zip(a, b).batch(3))
    ),
    "bucket": lambda: sequences().bucket_by_sequence_length(lambda x: tf.shape(x)[0], [3, 6], [2, 2, 2]),
    "bucket to boundary": lambda: sequences().bucket_by_sequence_length(
        tf.size, [4, 10], [2, 2, 2], pad_to_bucket_boundary=True
    ),
    "window_size_func": lambda: Dataset.range(9).group_by_window(
        lambda n: n % 2, lambda _, d: d.batch(9), window_size_func=lambda key: key + 2
    ),
    "group_by_reducer": lambda: Dataset.range(9).apply(experimental.group_by_reducer(lambda n: n % 2, counting)),
    "rejection_resample": lambda: Dataset.range(60).rejection_resample(lambda n: n % 3 // 2, [0.5, 0.5], seed=1),
    "sample_from_datasets": lambda: Dataset.sample_from_datasets([Dataset.range(5), Dataset.range(9, 14)], seed=2),
    "choose_from_datasets": lambda: Dataset.choose_from_datasets([Dataset.range(5)] * 2, Dataset.range(2).repeat(3)),
    "scan with a growing state": lambda: Dataset.range(3).scan(
        tf.zeros([0], tf.int64), lambda seen, n: (tf.concat([seen, [n]], 0), seen)
    ),
    "scan with a TensorArray": lambda: Dataset.range(3).scan(
        tf.TensorArray(tf.int64, 0, dynamic_size=True, element_shape=[]),
        lambda seen, n: (seen.write(seen.size(), n), seen.stack()),
    ),
    "dataclass": lambda: Dataset.range(4).map(lambda n: Box(n)).batch(2).map(lambda box: box.content),
    "map_and_batch": lambda: Dataset.range(7).apply(experimental.map_and_batch(lambda n: n * 2, 3)),
    "parallel_interleave": lambda: Dataset.range(7).apply(
        experimental.parallel_interleave(lambda n: Dataset.range(n % 4), cycle_length=3, block_length=2)
    ),
    "shuffle_and_repeat": lambda: Dataset.range(1).flat_map(
        lambda _: experimental.shuffle_and_repeat(3, 2, 1)(Dataset.range(7))
    ),
    "shuffle then repeat": lambda: Dataset.range(7).shuffle(4, seed=1).skip(0).map(lambda n: n).repeat(3),
    "shuffle then repeat once": lambda: Dataset.range(7).shuffle(4, seed=1).batch(2).repeat(1),
    "shuffle then repeat for ever": lambda: Dataset.range(7).shuffle(4, seed=1).repeat(),
    "parse_example_dataset": lambda: (
        Dataset.from_tensor_slices(examples())
        .batch(2)
        .apply(experimental.parse_example_dataset({"n": tf.io.VarLenFeature(tf.int64)}))
    ),
    "pad_to_cardinality": lambda: Dataset.range(2).map(lambda n: {"n": n}).apply(experimental.pad_to_cardinality(4)),
    "assert_cardinality": lambda: Dataset.range(4).filter(lambda n: True).apply(experimental.assert_cardinality(4)),
    "from_list": lambda: experimental.from_list([(1, "a"), (2, "b")]),
    "random": lambda: Dataset.random(seed=4),
    "endless": lambda: Dataset.range(3).repeat().map(lambda n: n + 1).batch(2),
    "prefetch_to_device": lambda: Dataset.range(3).map(lambda n: n + 1).apply(experimental.prefetch_to_device("CPU:0")),
    "v1": lambda: tf.compat.v1.data.Dataset.range(5).map(lambda n: n + 1).filter(lambda n: n > 1).batch(2),
    "numpy_function gets bytes": lambda: Dataset.from_tensor_slices(["ab", "c"]).map(
        lambda s: tf.numpy_function(lambda text: len(text.decode()), [s], tf.int64)
    ),
    "py_function with a list": lambda: Dataset.range(3).map(
        lambda n: tf.py_function(lambda n: [n.numpy(), 2], [n], [tf.int64, tf.float32])
    ),
    "keras layer": lambda: Dataset.range(4).batch(2).map(keras.layers.Rescaling(0.5)),
    "lookup table": with_table,
    "graph-only code": with_graph_only_code,
    "shuffles under a global seed": under_global_seed,
}


@pytest.mark.parametrize("name", PIPELINES)
def test_this_pipeline_gives_the_same(name):
    assert_same_in_both_modes(PIPELINES[name])


@pytest.mark.parametrize("reads", [None, 2, AUTOTUNE])
@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_record_files_give_the_same(reads, compression):
    for shard, count in enumerate([3, 0, 5, 1, 2]):
        with tf.io.TFRecordWriter(f"{shard}.rec", compression) as writer:
            for n in range(count):
                writer.write(f"{shard}-{n}".encode())
    files = [f"{shard}.rec" for shard in range(5)]
    assert_same_in_both_modes(lambda: tf.data.TFRecordDataset(files, compression, num_parallel_reads=reads))


def test_csv_pipelines_give_the_same(tmp_path):
    (tmp_path / "a.csv").write_text('x,y\n1,"a\nb"\n2,c\n3,d\n')
    assert_same_in_both_modes(lambda: experimental.CsvDataset(["a.csv"] * 2, [0, ""], header=True))
    assert_same_in_both_modes(lambda: experimental.make_csv_dataset("a.csv", 2, num_epochs=2, shuffle_seed=1))
    assert_same_in_both_modes(lambda: tf.data.FixedLengthRecordDataset("a.csv", 4, header_bytes=4))


def test_a_file_cache_written_in_one_mode_is_read_in_the_other():
    with eagerdbg.debug_mode():
        assert values(Dataset.range(3).map(lambda n: n * 2).cache("on")) == [0, 2, 4]
    assert values(Dataset.range(0).cache("on")) == [0, 2, 4]
    assert values(Dataset.range(3).cache("off")) == [0, 1, 2]
    with eagerdbg.debug_mode():
        assert values(Dataset.range(0).cache("off")) == [0, 1, 2]


def test_save_and_load(debugging):
    Dataset.range(4).map(lambda n: n * 2).save("saved", shard_func=lambda n: n * 0)
    assert values(Dataset.load("saved")) == [0, 2, 4, 6]


def test_a_saved_model_holds_no_py_function(debugging, tmp_path):
    module = tf.Module()
    module.total = tf.function(
        lambda n: Dataset.range(n).map(lambda m: m * 2).reduce(np.int64(0), tf.add), input_signature=[INT]
    )
    tf.saved_model.save(module, "model")
    assert b"PyFunc" not in (tmp_path / "model/saved_model.pb").read_bytes()
    assert tf.saved_model.load("model").total(3) == 6


def test_garbage_collection_between_elements_takes_no_callback(debugging):
    def inner(n):
        return Dataset.from_generator(lambda: range(2), output_signature=INT).map(lambda m: m + n)

    iterator = iter(Dataset.range(0, 20, 10).interleave(inner, cycle_length=2).map(lambda n: n + 1))
    assert [int(n) for n in iterator if gc.collect() >= 0] == [1, 11, 2, 12]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(20).map(lambda n: n + 1).shuffle(5, seed=1).filter(lambda n: n % 3 > 0).batch(2),
        lambda: Dataset.range(5).interleave(lambda n: Dataset.range(4).map(lambda m: m * n), cycle_length=2),
        lambda: Dataset.range(9).scan(np.int64(0), lambda total, n: (total + n, total)).ignore_errors(),
        lambda: tf.data.TextLineDataset(["lines.txt"] * 2).map(tf.strings.to_number),
    ],
)
def test_an_iterator_can_be_saved_and_restored(build, tmp_path):
    (tmp_path / "lines.txt").write_text("1\n2\n3\n4\n5\n")
    expected = values(build())
    eagerdbg.enable_debug_mode()
    iterator = iter(build())
    start = [next(iterator).numpy().tolist() for _ in range(3)]
    path = tf.train.Checkpoint(iterator=iterator).save("checkpoint")
    del iterator
    gc.collect()
    restored = iter(build())
    tf.train.Checkpoint(iterator=restored).restore(path)
    assert start + [value.numpy().tolist() for value in restored] == expected


def test_a_dataset_built_in_a_tf_function_sees_its_arguments(debugging):
    seen = []

    @tf.function
    def total(k, limit):
        def scale(n):
            seen.append(k)
            return n * k

        dataset = Dataset.range(4).map(scale).filter(lambda n: n < limit).flat_map(lambda n: Dataset.range(n, n + k))
        result = tf.constant(0, tf.int64)
        for n in dataset:
            result += n
        return result

    assert total(np.int64(2), np.int64(5)) == sum(range(6))
    assert [int(k) for k in seen] == [2] * 4


def test_a_tensor_captured_through_an_object_runs_compiled_with_a_warning(debugging):
    @tf.function
    def total(k):
        box = collections.UserDict(k=k)
        return Dataset.range(3).map(lambda n: n * box["k"]).batch(3).get_single_element()

    with pytest.warns(eagerdbg.NotDebuggedWarning, match="enclosing tf.function"):
        assert total(np.int64(2)).numpy().tolist() == [0, 2, 4]


FACTOR, CALLS = 1, 0


def scale_by_global(n):
    global CALLS
    CALLS += 1
    return n * FACTOR


class Scaler:
    def __call__(self, n):
        return scale_by_global(n)

    def method(self, n):
        return scale_by_global(n)


def test_names_keep_the_value_they_had_when_the_stage_was_built(debugging):
    dataset = Dataset.range(3)
    for k in (2, 10):
        dataset = dataset.map(lambda x: x * k)
    assert values(dataset) == [0, 20, 40]


@pytest.mark.parametrize(
    "function",
    [scale_by_global, lambda n: scale_by_global(n), functools.partial(scale_by_global), Scaler(), Scaler().method],
)
def test_globals_are_frozen_through_helpers_while_a_global_counter_counts(debugging, function):
    global FACTOR, CALLS
    FACTOR = 2
    dataset = Dataset.range(3).map(function)
    FACTOR, CALLS = 100, 0
    assert values(dataset) == [0, 2, 4]
    assert (FACTOR, CALLS) == (100, 3)


def test_a_nonlocal_counter_goes_on_working_beside_a_frozen_name(debugging):
    total, k = 0, 2

    def add(n):
        nonlocal total
        total += n
        return n * k

    dataset = Dataset.range(4).map(add)
    k = 7
    assert values(dataset) == [0, 2, 4, 6]
    assert total == 6


def test_names_are_frozen_in_every_kind_of_function(debugging):
    k = 2
    dataset = (
        Dataset.range(6).filter(lambda n: n % k == 0).flat_map(lambda n: Dataset.range(k).map(lambda m: m * k + n))
    )
    dataset = dataset.group_by_window(lambda n: n % k, lambda _, d: d.batch(k), 4).map(tf.function(lambda n: n + k))
    k = 5
    assert values(dataset) == [[2, 4], [4, 6], [6, 8]]


class Mutable:
    k = 1


def with_changed_attribute():
    settings = Mutable()
    dataset = Dataset.range(1, 4).map(lambda n: n * settings.k)
    settings.k = 2
    return dataset


def with_generator_object():
    rng = np.random.default_rng()
    return Dataset.range(3).map(lambda _: rng.random())


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Dataset.range(3).map(lambda _: np.random.rand()), "draws from np.random"),
        (lambda: Dataset.range(3).map(lambda _: random.random() + tf.random.uniform([])), "draws from random"),
        (lambda: Dataset.range(3).flat_map(lambda n: Dataset.from_tensors(np.random.rand())), "draws from np.random"),
        (with_generator_object, "draws from np.random"),
        (with_changed_attribute, "Python state"),
    ],
)
def test_one_warning_names_the_function_and_the_cause_of_a_difference(debugging, build, cause):
    with pytest.warns(eagerdbg.DivergenceWarning) as caught:
        list(build().repeat(2))
    (warning,) = caught
    assert cause in str(warning.message)
    assert "map(<lambda>)" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    "function",
    [
        lambda n: tf.random.uniform([]),
        lambda n: tf.random.stateless_uniform([], [n, 1]),
        lambda n: np.random.RandomState(0).rand(),
        lambda n: tf.py_function(np.random.rand, [], tf.float64),
    ],
)
def test_functions_that_behave_the_same_get_no_warning(debugging, function, recwarn):
    assert len(values(Dataset.range(5).map(function))) == 5
    assert not [warning for warning in recwarn if "debug mode" in str(warning.message)]


@diverging
def test_random_ops_in_a_pipeline_do_not_use_up_the_programs_seeds():
    def draw_after_pipeline():
        tf.random.set_seed(1)
        list(Dataset.range(3).map(lambda _: tf.random.uniform([])))
        return float(tf.random.uniform([]))

    expected = draw_after_pipeline()
    with eagerdbg.debug_mode():
        assert draw_after_pipeline() == expected


@untraceable
def test_a_seed_makes_unseeded_pipelines_repeat(tmp_path):
    for n in range(8):
        (tmp_path / f"{n}.txt").touch()

    def run(seed):
        with eagerdbg.debug_mode(seed=seed):
            noisy = Dataset.range(8).shuffle(8).map(lambda n: [[int(n), tf.random.uniform([]), np.random.rand()]])
            return [values(dataset) for dataset in (Dataset.list_files("*.txt"), noisy, noisy)]

    first = run(1)
    assert run(1) == first
    assert all(a != b for a, b in zip(first, run(2), strict=True))
    assert first[1] != first[2]
    assert tf.compat.v1.get_seed(None) == (None, None)


def scaled_in_python(n):
    return tf.numpy_function(scale_by_global, [n], tf.int64)


@pytest.mark.parametrize(
    "use",
    [
        lambda d, _: d.map(scaled_in_python),
        lambda d, _: d.map(lambda n: tf.py_function(lambda m: m * FACTOR, [n], tf.int64)),
        lambda d, _: d.flat_map(lambda n: Dataset.from_tensors(n).map(scaled_in_python)),
        lambda d, scale: d.map(lambda n: tf.py_function(functools.partial(scale), [n], tf.int64)),
        lambda d, scale: d.flat_map(
            lambda n: Dataset.from_generator(lambda m: [scale(m)], args=[n], output_signature=INT)
        ),
    ],
)
def test_py_functions_and_generators_read_live_names_as_they_do_with_the_mode_off(use, monkeypatch):
    def epochs():
        factor, results = 1, []
        dataset = use(Dataset.range(3), lambda n: n * factor)
        for factor in (2, 10):
            monkeypatch.setitem(globals(), "FACTOR", factor)
            results.append(values(dataset))
        return results

    assert epochs() == [[0, 2, 4], [0, 10, 20]]
    with eagerdbg.debug_mode():
        assert epochs() == [[0, 2, 4], [0, 10, 20]]


def test_a_snapshot_is_not_taken_for_that_of_other_code():
    script = write(
        "script.py",
        """
        import sys, tensorflow as tf, eagerdbg
        eagerdbg.enable_debug_mode()
        factor = int(sys.argv[1])
        print([int(n) for n in tf.data.Dataset.range(3).map(lambda n: n * factor).snapshot("snapshot")])
        """,
    )
    assert [python(script, factor).stdout for factor in (2, 10)] == ["[0, 2, 4]\n", "[0, 10, 20]\n"]


def test_random_access_works_with_a_warning(debugging):
    with pytest.warns(eagerdbg.NotDebuggedWarning, match="by index"):
        assert experimental.at(Dataset.range(5).map(lambda n: n * 2), 3) == 6
    with pytest.warns(eagerdbg.NotDebuggedWarning, match="by index"):
        shuffled = global_shuffle_op._global_shuffle(Dataset.range(4).map(lambda n: n * 2))
    assert sorted(values(shuffled)) == [0, 2, 4, 6]


def test_a_cause_in_an_inner_dataset_gets_one_warning(debugging):
    def noisy(n):
        return Dataset.range(n).map(lambda m: np.random.rand())

    with pytest.warns(eagerdbg.DivergenceWarning) as caught:
        list(Dataset.range(3).flat_map(noisy))
    assert [str(warning.message).split()[0] for warning in caught] == ["flat_map(noisy)"]


def test_a_number_that_is_a_tensor_only_when_traced_runs_compiled_with_a_warning(debugging):
    def weigh(n):
        weight = tf.cond(n > 1, lambda: 1.0, lambda: 2.0)
        return tf.cast(n, weight.dtype) * weight

    with pytest.warns(eagerdbg.NotDebuggedWarning, match="weigh.*needs a graph"):
        assert values(Dataset.range(3).map(weigh)) == [0, 2, 2]


def test_an_iterator_is_restored_in_a_new_process():
    script = write(
        "script.py",
        """
        import tensorflow as tf, eagerdbg
        eagerdbg.enable_debug_mode()
        rows = tf.data.Dataset.range(3).interleave(lambda n: tf.data.Dataset.range(3).map(lambda m: 10 * n + m), 2)
        iterator = iter(rows.group_by_window(lambda n: n % 2, lambda _, window: window, 2))
        checkpoint = tf.train.Checkpoint(iterator=iterator)
        checkpoint.restore(tf.train.latest_checkpoint("."))
        print([int(next(iterator)) for _ in range(3)])
        checkpoint.save("./checkpoint")
        """,
    )
    assert [python(script).stdout for _ in range(2)] == ["[0, 10, 1]\n", "[11, 2, 12]\n"]


@pytest.mark.parametrize("between", [lambda d: d.take(-1), lambda d: d.take(-2), lambda d: d.prefetch(0)])
def test_a_stage_that_does_nothing_between_shuffle_and_repeat_leaves_the_order_the_same(between):
    assert_same_in_both_modes(lambda: between(tf.data.Dataset.range(6).shuffle(6, seed=1)).repeat(2))


@pytest.mark.parametrize("mode", [contextlib.nullcontext, eagerdbg.debug_mode])
def test_a_py_function_cannot_return_a_variable_in_either_mode(mode):
    variable = tf.Variable(1.0)
    with mode(), pytest.raises(tf.errors.UnknownError, match="variable"):
        list(tf.data.Dataset.range(1).map(lambda _: tf.py_function(lambda: variable, [], tf.float32)))
