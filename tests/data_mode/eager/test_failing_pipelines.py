"""Where elements fail, debug mode gives the same elements and errors, in the same places, as TensorFlow without it."""

import dataclasses
import warnings

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from support import notes, plain, recorded

import eagerdbg
from eagerdbg.errors import OutputSpecError

Dataset, experimental = tf.data.Dataset, tf.data.experimental
INT = tf.TensorSpec([], tf.int64)
_MOST = 40


def outcomes(dataset):
    """Each element, or the type of the error in its place."""
    iterator, seen = iter(dataset), []
    while len(seen) < _MOST:
        try:
            seen.append(plain(next(iterator)))
        except StopIteration:
            break
        except tf.errors.OpError as error:
            seen.append(type(error).__name__)
    return seen


def epochs(build):
    dataset = build()
    first = outcomes(dataset)
    # With the mode off, an iterator that is left early has read ahead, through an unknown number of shuffles.
    return int(dataset.cardinality()), first, outcomes(dataset) if len(first) < _MOST else None


def failing(every):
    def check(n):
        tf.debugging.Assert(n % every != 1, [n])
        return n + 0

    return check


def optimized(**switches):
    options = tf.data.Options()
    for name, value in switches.items():
        setattr(options.experimental_optimization, name, value)
    return options


def total(batch):
    return tf.reduce_sum(batch)


#: Stages from numbers to numbers, each with a size of 1 to 4.
STAGES = {
    "fail": lambda d, k: d.map(failing(k + 1)),
    "fail in parallel": lambda d, k: d.map(failing(k + 1), num_parallel_calls=2),
    "fail in filter": lambda d, k: d.filter(lambda n: failing(k + 2)(n) != 2),
    "fail in flat_map": lambda d, k: d.flat_map(lambda n: Dataset.from_tensors(failing(k + 1)(n))),
    "ignore_errors": lambda d, k: d.ignore_errors(),
    "map": lambda d, k: d.map(lambda n: n + k),
    "identity": lambda d, k: d.map(lambda n: n),
    "shuffle": lambda d, k: d.shuffle(k + 1, seed=k),
    "shuffle, repeat": lambda d, k: d.shuffle(k + 1, seed=k).repeat(2),
    "shuffle, repeat for ever": lambda d, k: d.shuffle(k + 1, seed=k).concatenate(Dataset.range(1)).repeat().take(12),
    "repeat": lambda d, k: d.repeat(1 + k % 2),
    "batch": lambda d, k: d.batch(k).map(total),
    "full batches": lambda d, k: d.batch(k, drop_remainder=True).unbatch(),
    "ragged_batch": lambda d, k: d.map(lambda n: tf.range(n % 3)).ragged_batch(k).map(total),
    "window": lambda d, k: d.window(k).flat_map(lambda window: window),
    "concatenate": lambda d, k: Dataset.range(k).concatenate(d),
    "skip": lambda d, k: d.skip(k - 1),
    "shard": lambda d, k: d.shard(1 + k % 2, 0),
    "cache": lambda d, k: d.cache(),
    "zip": lambda d, k: d.enumerate().map(lambda position, n: position + n),
    "scan": lambda d, k: d.scan(np.int64(0), lambda state, n: (n, state)),
    "as an element": lambda d, k: Dataset.from_tensors(d).flat_map(lambda inner: inner),
    "datasets as elements": lambda d, k: d.map(lambda n: Dataset.range(n % 3)).shuffle(k, seed=1).flat_map(lambda x: x),
    "inner": lambda d, k: d.flat_map(
        lambda n: Dataset.range(n % 5).map(failing(3)).shuffle(k, 1).repeat(2).batch(1)
    ).map(total),
    "interleave": lambda d, k: d.interleave(lambda n: Dataset.range(n % 4).map(failing(3)).batch(2).unbatch(), 2, k),
}
stages = st.tuples(st.sampled_from(list(STAGES)), st.integers(1, 4))
SWITCHES = [{}, {}, {}, {"apply_default_optimizations": False}, {"noop_elimination": False}]


# Shrinking a failure would take minutes.
@settings(max_examples=settings().max_examples * 2 // 5, phases=[Phase.explicit, Phase.generate])
@given(
    size=st.integers(0, 9),
    every=st.integers(2, 6),
    chosen=st.lists(stages, min_size=1, max_size=4),
    ignoring=st.booleans(),
    switches=st.sampled_from(SWITCHES),
)
@example(size=8, every=5, chosen=[("shuffle, repeat for ever", 4), ("zip", 3)], ignoring=True, switches={})
@example(size=8, every=3, chosen=[("shuffle, repeat for ever", 2), ("window", 4)], ignoring=False, switches={})
def test_a_random_pipeline_with_failing_stages_gives_the_same(size, every, chosen, ignoring, switches):
    def build(may_end_early=True):
        dataset = Dataset.range(size).map(failing(every))
        for name, k in chosen:
            if name in ("zip", "window") and not may_end_early:
                # These end if an error comes with the end-of-sequence flag set, which a prefetch never passes on.
                dataset = dataset.prefetch(1)
            dataset = STAGES[name](dataset, k)
        return (dataset.ignore_errors() if ignoring else dataset).with_options(optimized(**switches))

    expected = epochs(build)
    with eagerdbg.debug_mode(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", eagerdbg.DivergenceWarning)
        found = epochs(build)
    if any("ends early" in str(warning.message) for warning in caught):
        expected = epochs(lambda: build(may_end_early=False))
    assert found == expected


def numbers(count=14):
    return Dataset.range(count).map(failing(5))


def yielding(*items, **signature):
    def generate():
        for item in items:
            if isinstance(item, Exception):
                raise item
            yield item

    return Dataset.from_generator(generate, **(signature or {"output_signature": INT}))


def with_an_empty_pass():
    passes = iter([[7], [], [8, 9], [1]] * 4)
    return Dataset.from_generator(lambda: next(passes), output_signature=INT).shuffle(1).repeat().take(3)


PIPELINES = {
    "shuffle, repeat": lambda: numbers(5).shuffle(3, seed=1).repeat().ignore_errors(),
    "shuffle, map, repeat": lambda: numbers(5).shuffle(3, seed=1).map(tf.negative).repeat().ignore_errors(),
    "concatenate, shuffle": lambda: Dataset.range(2).concatenate(numbers().shuffle(3, seed=1)).map(tf.negative),
    "an empty pass": lambda: with_an_empty_pass().batch(3).map(total).take(1),
    "map, batch": lambda: numbers().batch(3),
    "map, batch, ignore_errors": lambda: numbers().batch(3).ignore_errors(),
    "map, batch, not fused": lambda: numbers().batch(3).with_options(optimized(map_and_batch_fusion=False)),
    "an error in the remainder": lambda: numbers(12).batch(5, drop_remainder=True),
    "a short last batch fails, repeat": lambda: numbers(7).batch(4).repeat(2).map(total),
    "a short last batch fails, batch": lambda: numbers(7).batch(4).map(total).batch(4),
    "a short last window fails, repeat": lambda: numbers(7).window(4).flat_map(lambda w: w).repeat(2).map(tf.negative),
    "an error before the fused map": lambda: numbers().shuffle(2, seed=1).map(tf.negative).batch(6),
    "many errors in a batch": lambda: Dataset.range(90).map(failing(2)).shuffle(1).map(tf.negative).batch(60),
    "a parallel batch": lambda: numbers().batch(3, num_parallel_calls=2),
    "ragged_batch": lambda: numbers().map(tf.range).ragged_batch(3),
    "map_and_batch": lambda: Dataset.range(14).apply(experimental.map_and_batch(failing(5), 3)),
    "a generator's wrong shape": lambda: yielding(1, [2], 3),
    "a generator's wrong type": lambda: yielding(1, 1.5, 3, output_types=tf.int64),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_this_failing_pipeline_gives_the_same(name):
    expected = outcomes(PIPELINES[name]())
    with eagerdbg.debug_mode():
        assert outcomes(PIPELINES[name]()) == expected


def test_the_call_that_fails_is_the_last_one_for_its_batch(debugging):
    calls = []

    def check(n):
        calls.append(n)
        return failing(5)(n)

    dataset = Dataset.range(8).map(check).batch(8)
    calls.clear()
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(dataset)
    assert [int(n) for n in calls] == [0, 1]
    assert "element 1 failed" in notes(caught.value)


def test_the_trace_has_only_the_failure_that_was_raised(debugging):
    def program():
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"\b1\b"):
            list(numbers().shuffle(1).map(tf.negative).batch(14))

    assert {op.element.sources[0].index for op in recorded(program).ops if op.type == "FloorMod"} == {0, 1}


def test_check_lists_every_bad_element_of_a_batch():
    report = eagerdbg.check_dataset(lambda: numbers(16).batch(8), quiet=True)
    assert [problem.sources[0].index for problem in report.problems] == [1, 6, 11]


def test_a_parallel_interleave_warns_once_an_error_has_changed_its_order(debugging):
    iterator = iter(Dataset.range(2).interleave(lambda _: numbers(4), 2, num_parallel_calls=2).ignore_errors())
    assert [int(next(iterator)) for _ in range(2)] == [0, 0]
    with pytest.warns(eagerdbg.DivergenceWarning, match="another order") as caught:
        assert sorted(int(n) for n in iterator) == [2, 2, 3, 3]
    assert len(caught) == 1


def test_a_huge_batch_warns_that_it_goes_on_after_a_failure(debugging):
    with pytest.warns(eagerdbg.DivergenceWarning, match="large batch"):
        assert [batch.numpy().tolist() for batch in numbers(4).batch(10**6).ignore_errors()] == [[2, 3]]


def test_a_zip_warns_where_tensorflow_would_end_it_early():
    def build():
        return Dataset.range(2).concatenate(numbers(4).shuffle(3, seed=1)).enumerate().ignore_errors()

    assert len(list(build())) == 2
    with eagerdbg.debug_mode(), pytest.warns(eagerdbg.DivergenceWarning, match="ends early"):
        assert len(list(build())) == 5


def test_a_failure_that_is_dropped_before_it_can_change_anything_gives_no_warning(debugging):
    dataset = Dataset.range(2).concatenate(numbers(4).ignore_errors().shuffle(3, seed=1)).enumerate()
    with warnings.catch_warnings(action="error"):
        assert len(list(dataset)) == 5


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def test_a_frozen_exception_arrives_as_it_is(debugging):
    with pytest.raises(Frozen) as caught:
        list(yielding(1, Frozen(7)))
    assert (type(caught.value), caught.value.code) == (Frozen, 7)
    assert "element 1 failed" in notes(caught.value)


@pytest.mark.parametrize("error", [KeyError("k"), ValueError("v"), FileNotFoundError(2, "gone", "f"), Frozen(7)])
def test_an_exception_is_caught_by_the_type_that_tensorflow_gives_it(error):
    def caught():
        try:
            list(yielding(1, error))
        except (tf.errors.UnknownError, tf.errors.InvalidArgumentError) as found:
            return found

    expected = caught()
    with eagerdbg.debug_mode():
        found = caught()
    assert isinstance(found, type(expected)) and isinstance(found, type(error))
    assert (str(found), found.error_code) == (str(error), expected.error_code)


def test_a_generators_misfit_is_still_an_output_spec_error(debugging):
    with pytest.raises(OutputSpecError, match=r"got int64\[1\]"):
        list(yielding([2]))
