"""A seeded program draws under eagerdbg what it draws without."""

import contextlib
import functools
import warnings

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import eagerdbg

Dataset = tf.data.Dataset
pytestmark = pytest.mark.filterwarnings("ignore:Seed . from outer graph")
ZERO = np.int64(0)


# AutoGraph is slow, so it gets to see only the loops that need it.
unconverted = tf.autograph.experimental.do_not_convert


@unconverted
def mix(total, value):
    """Exact, and depends on the order of the values."""
    return (total * 31 + tf.cast(value, tf.int64)) % 1_000_003


@functools.partial(tf.autograph.to_graph, recursive=False)
def for_loop(body, total):
    for _ in Dataset.range(2):
        total = body(total)
    return total


@functools.partial(tf.autograph.to_graph, recursive=False)
def loop_with_break(body, total):
    for number in Dataset.range(5):
        total = body(total)
        if number >= 1:
            break
    return total


@unconverted
def compute(program, total, shared):
    kind, *parts = program

    @unconverted
    def body(total):
        return compute(parts[0], total, shared)

    if kind == "uniform":
        total = mix(total, tf.random.uniform([], 0, 1000, tf.int64))
    elif kind == "sized":
        total = mix(total, 1000 * tf.random.normal([1 + total % 3])[-1] + 9000)
    elif kind == "shuffle":
        total = mix(total, tf.random.shuffle(tf.range(50))[0])
    elif kind == "shared":
        total = shared(total)
    elif kind == "python":
        total = tf.ensure_shape(tf.numpy_function(np.abs, [total], tf.int64), [])
    elif kind == "both":
        total = compute(parts[1], body(total), shared)
    elif kind == "cond":
        total = tf.cond(total % 2 == 0, lambda: body(total), lambda: compute(parts[1], total, shared))
    elif kind == "function":
        total = tf.function(body)(total)
    elif kind == "while":
        start = 1 + total % 2, total
        _, total = tf.while_loop(lambda n, _: n > 0, lambda n, t: (n - 1, body(t)), start, parallel_iterations=1)
    elif kind == "for":
        total = for_loop(body, total)
    elif kind == "break":
        total = loop_with_break(body, total)
    elif kind == "reduce":
        total = Dataset.range(2).reduce(total, unconverted(lambda state, _: body(state)))
    elif kind == "scan":
        total = Dataset.range(2).scan(total, unconverted(lambda state, _: (body(state),) * 2)).reduce(ZERO, mix)
    elif kind == "map":
        total = Dataset.from_tensors(total).repeat(2).map(body).reduce(ZERO, mix)
    return total


def programs(leaves, wrappers, inner=None):
    def extend(parts):
        return st.tuples(st.sampled_from(wrappers), parts) | st.tuples(st.sampled_from(["both", "cond"]), parts, parts)

    simplest = st.tuples(st.sampled_from(leaves))
    return st.recursive(simplest if inner is None else simplest | inner, extend, max_leaves=3)


DRAWS = ["uniform", "sized", "shuffle", "shared"]
STAGES = st.tuples(st.sampled_from(["reduce", "scan", "map"]), programs(DRAWS, ["while", "function"]))
PROGRAMS = programs([*DRAWS, "python"], ["while", "function", "for", "break"], STAGES)


def totals(program, watch=contextlib.nullcontext, calls_before=0):
    """Of some calls before `watch()`, two under it, and one after it."""
    tf.random.set_seed(1)
    shared = tf.function(lambda total: mix(total, tf.random.uniform([], 0, 1000, tf.int64)), autograph=False)
    total, weight = tf.Variable(ZERO), tf.Variable(1.0)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = weight * weight
        weight.assign_sub(0.1 * tape.gradient(loss, weight))
        total.assign(compute(program, total.read_value(), shared))
        return loss

    def call():
        step()
        return int(total)

    found = [call() for _ in range(calls_before)]
    with watch():
        found += [call(), call()]
    return [*found, call()]


@contextlib.contextmanager
def as_run_does():
    with eagerdbg.debug_mode(), eagerdbg.record():
        yield


@contextlib.contextmanager
def guarded():
    eagerdbg.enable_guard()
    yield
    eagerdbg.disable_guard()


@settings(max_examples=settings().max_examples // 20, phases=[Phase.explicit, Phase.generate])
@given(PROGRAMS, st.sampled_from([0, 0, 1]))
@example(("both", ("uniform",), ("for", ("both", ("shared",), ("break", ("shuffle",))))), 0)
@example(("both", ("sized",), ("for", ("uniform",))), 1)
@example(("for", ("scan", ("cond", ("uniform",), ("shared",)))), 0)
def test_a_random_program_draws_what_it_draws_without_eagerdbg(program, calls_before):
    expected = totals(program, calls_before=calls_before)
    with warnings.catch_warnings():
        # Of a function that ran unseen before, the trace may not have the program's draws.
        warnings.filterwarnings("ignore" if calls_before else "error", category=eagerdbg.DivergenceWarning)
        assert totals(program, as_run_does, calls_before) == expected
    assert totals(program, guarded, calls_before) == expected


def test_a_loop_over_a_dataset_is_seen_though_it_ran_before():
    totals(("for", ("uniform",)), eagerdbg.record, calls_before=1)
    assert [op.type for op in eagerdbg.load().ops].count("RandomUniformInt") == 4


@pytest.mark.parametrize(("draw", "seen"), [("uniform", 1), ("sized", 0)])
def test_after_compiled_steps_a_function_with_effects_is_seen_only_if_its_draws_are_known(draw, seen, capsys):
    def run(recording):
        tf.random.set_seed(1)
        step = tf.function(functools.partial(compute, ("both", (draw,), ("python",)), shared=None))
        found = []
        for number in range(4):
            found.append(int(step(tf.constant(number, tf.int64))))
            if recording:
                recording.next_step()
        return found

    with eagerdbg.record(steps=[2]) as recording:
        found = run(recording)
    assert found == run(None)
    assert [op.type for op in eagerdbg.load().ops].count("PyFunc") == seen
    assert capsys.readouterr().err.count("stays compiled") == 1 - seen


def test_draws_between_two_recordings_are_not_taken_for_the_recorded_ones():
    tf.random.set_seed(1)
    draw = tf.function(lambda: tf.random.uniform([3]))
    with eagerdbg.record():
        draw()
    draw()
    with pytest.warns(eagerdbg.DivergenceWarning, match="draw other numbers"), eagerdbg.record():
        draw()


def noisy(number):
    return mix(number, tf.random.uniform([], 0, 1000, tf.int64))


def augment(number):
    image = tf.image.random_flip_left_right(tf.reshape(tf.range(25, dtype=tf.int64), [5, 5, 1]))
    start, _, _ = tf.image.sample_distorted_bounding_box(tf.shape(image), [[[0.0, 0.0, 1.0, 1.0]]], seed=2)
    return number + tf.image.random_crop(image, [2, 2, 1])[0, 0, 0] + tf.cast(start[0], tf.int64)


def sometimes_noisy(number):
    return tf.cond(noisy(number) % 3 > 0, lambda: noisy(number), lambda: -noisy(number))


def twice(dataset):
    return Dataset.zip(dataset, dataset).map(mix).concatenate(dataset)


PIPELINES = {
    "repeat": lambda: Dataset.range(3).map(noisy).map(noisy).repeat(2),
    "at three places": lambda: twice(Dataset.range(3).map(noisy).batch(1).unbatch()),
    "images": lambda: Dataset.range(4).map(augment),
    "filter": lambda: Dataset.range(9).filter(lambda number: noisy(number) % 2 == 0),
    "inner": lambda: Dataset.range(3).flat_map(lambda n: Dataset.range(1 + noisy(n) % 3).map(noisy).map(noisy)),
    "inner branches": lambda: Dataset.range(3).interleave(lambda _: Dataset.range(2).map(sometimes_noisy), 2),
    "inner reduce": lambda: Dataset.range(3).map(lambda n: Dataset.range(2).map(noisy).reduce(n, mix)),
    "after python": lambda: Dataset.range(3).map(lambda n: noisy(tf.numpy_function(np.abs, [n], tf.int64))),
    "cache": lambda: Dataset.range(3).map(noisy).cache().repeat(2),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_each_iterator_of_a_debugged_pipeline_draws_what_a_plain_one_does(name):
    def two_iterators_in_turn():
        tf.random.set_seed(1)
        dataset = PIPELINES[name]()
        first = [int(number) for number in dataset]
        return first, [(int(a), int(b)) for a, b in zip(dataset, dataset, strict=True)]

    expected = two_iterators_in_turn()
    with eagerdbg.debug_mode():
        assert two_iterators_in_turn() == expected


def test_a_stages_draws_are_recorded_at_the_users_line(debugging):
    tf.random.set_seed(1)
    with eagerdbg.record(mode="full"):
        drawn = [float(value) for value in Dataset.range(3).map(lambda _: tf.random.uniform([]))]
    ops = [op for op in eagerdbg.load().ops if op.type == "RandomUniform"]
    assert [(float(op.outputs[0].value()), op.file) for op in ops] == [(value, __file__) for value in drawn]


def test_draws_whose_shape_comes_from_python_get_a_warning(debugging):
    tf.random.set_seed(1)
    with pytest.warns(eagerdbg.DivergenceWarning, match="cannot be repeated in Python"):
        Dataset.range(3).map(lambda n: tf.random.uniform([tf.numpy_function(np.abs, [n], tf.int64)]))
