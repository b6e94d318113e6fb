"""A dataset keeps its elements, options and cardinality as it passes through tensors, graphs and files."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same_in_both_modes, values

import eagerdbg

Dataset, experimental = tf.data.Dataset, tf.data.experimental
INT = tf.TensorSpec([], tf.int64)


def numbers():
    return Dataset.range(6).map(lambda n: n + 1)


def assert_same_result(program):
    expected = program()
    with eagerdbg.debug_mode():
        assert program() == expected


def through_a_function(dataset):
    return tf.function(lambda given: given.take(9))(dataset)


def through_a_variant(dataset):
    return experimental.from_variant(experimental.to_variant(dataset.take(9)), INT)


def arrays(**settings):
    return numbers().map(lambda n: tf.TensorArray(tf.int64, 3, **settings).write(0, n))


def read_twice(n):
    array = tf.TensorArray(tf.int64, 1).write(0, n)
    return array.read(0) + array.read(0)


ELEMENTS = {
    "a dataset": lambda: Dataset.from_tensors(numbers()).flat_map(lambda inner: inner),
    "a TensorArray": lambda: arrays().shuffle(2, seed=1).map(lambda array: array.read(0)),
    "a TensorArray with gaps": lambda: arrays(element_shape=[]).map(lambda array: array.stack()),
    "a TensorArray that is read twice": lambda: numbers().map(read_twice),
    "an Optional": lambda: numbers().map(tf.experimental.Optional.from_value).map(lambda each: each.get_value()),
    "shuffle_and_repeat": lambda: numbers().apply(experimental.shuffle_and_repeat(3, 2, seed=1)),
}


@pytest.mark.parametrize("name", ELEMENTS)
def test_these_elements_are_the_same(name):
    assert_same_in_both_modes(ELEMENTS[name])


def test_a_shuffle_that_two_pipelines_share_has_one_sequence_of_orders():
    def orders():
        shuffled = numbers().shuffle(6, seed=1)
        return [values(each) for each in (shuffled, shuffled.repeat(2), shuffled, shuffled.repeat(3))]

    assert_same_result(orders)


@pytest.mark.parametrize("onward", [Dataset.unique, through_a_function, through_a_variant, lambda d: d.snapshot("s")])
def test_options_pass_every_stage(onward):
    def found():
        first, last = tf.data.Options(), tf.data.Options()
        first.deterministic, first.threading.private_threadpool_size = False, 3
        first.experimental_distribute.auto_shard_policy = experimental.AutoShardPolicy.OFF
        last.threading.private_threadpool_size = 5
        dataset = onward(numbers().with_options(first))
        return dataset.options(), dataset.with_options(last).batch(2).options(), onward(numbers()).options()

    assert_same_result(found)


@pytest.mark.parametrize(
    "rest",
    [
        lambda d: d.batch(4),
        lambda d: d.batch(4, drop_remainder=True).unbatch(),
        lambda d: d.shuffle(2).repeat(2),
        lambda d: d.flat_map(Dataset.range),
    ],
)
def test_a_tf_function_sees_the_same_cardinality(rest):
    assert_same_result(lambda: int(tf.function(lambda dataset: dataset.cardinality())(rest(numbers()))))


def test_a_pipeline_in_a_tf_function_is_ordered_among_the_uses_of_its_variables(debugging):
    variable = tf.Variable(np.int64(0))

    @tf.function
    def run():
        variable.assign(5)
        iterator = iter(Dataset.range(3).map(lambda n: variable.assign_add(n)))
        last = [next(iterator) for _ in range(3)][-1]
        seen = variable.read_value()
        variable.assign(100)
        return last, seen

    assert [int(each) for each in run()] == [8, 8]


def test_prefetch_to_device_puts_the_elements_there():
    def found():
        return [(int(n), n.device) for n in numbers().apply(experimental.prefetch_to_device("CPU:1"))]

    assert_same_result(found)


def test_a_serialized_graph_outlives_its_dataset(debugging):
    with pytest.warns(eagerdbg.NotDebuggedWarning, match="as a graph"):
        graph = numbers().flat_map(Dataset.range).take(3)._as_serialized_graph()
    gc.collect()
    assert values(experimental.from_variant(tf.raw_ops.DatasetFromGraph(graph_def=graph), INT)) == [0, 0, 1]


def module_that_reads(dataset):
    module = tf.Module()
    module.dataset = dataset
    module.first = tf.function(lambda: next(iter(dataset)), input_signature=[])
    return module


@pytest.mark.parametrize("traced_before", [False, True])
def test_a_saved_model_gets_the_plain_side_of_a_captured_dataset(debugging, traced_before, tmp_path):
    module = module_that_reads(numbers())
    if traced_before:
        module.first = module.first.get_concrete_function()
    tf.saved_model.save(module, "model")
    assert b"PyFunc" not in (tmp_path / "model/saved_model.pb").read_bytes()
    assert tf.saved_model.load("model").first() == 1


def test_concrete_functions_are_debugged_and_are_saved_without_calls_into_debug_mode(tmp_path):
    module, seen = tf.Module(), []

    def scale(n):
        seen.append(tf.executing_eagerly())
        return n * module.factor

    @tf.function
    def total(count):
        return module.data.take(count).map(scale).reduce(count, lambda a, b: a + b)

    with eagerdbg.debug_mode():
        module.factor, module.data = tf.Variable(2, dtype=tf.int64), Dataset.range(9).map(lambda n: n + 1)
        count = tf.constant(3, tf.int64)
        assert total(count) == 15
        module.total = total.get_concrete_function(count)
        module.twice = tf.function(lambda: 2 * module.total(count), input_signature=[])
    tf.saved_model.save(module, "model", signatures=module.total)
    assert module.total(count) == 15 and seen.count(True) == 6
    assert b"PyFunc" not in (tmp_path / "model/saved_model.pb").read_bytes()
    loaded = tf.saved_model.load("model")
    assert (loaded.total(count), loaded.twice()) == (15, 30)
    assert loaded.signatures["serving_default"](count=count) == {"output_0": 15}


def test_a_saved_model_that_works_only_in_debug_mode_gets_a_warning(debugging):
    module, numpy_only = tf.Module(), eagerdbg.output_spec(tf.TensorSpec([], tf.int64))(lambda n: n.numpy())
    with pytest.warns(eagerdbg.UntraceableWarning):
        module.first = tf.function(lambda: next(iter(Dataset.range(3).map(numpy_only)))).get_concrete_function()
    with pytest.warns(eagerdbg.DivergenceWarning, match="another process"):
        tf.saved_model.save(module, "model")


def test_a_wrong_set_shape_passes_as_it_does_traced(debugging):
    def misstate(n):
        row = tf.range(n)
        row.set_shape([2])
        return tf.reduce_sum(row)

    with pytest.warns(eagerdbg.NotDebuggedWarning, match="not compatible with supplied shape"):
        assert values(numbers().take(3).map(misstate)) == [0, 1, 3]
