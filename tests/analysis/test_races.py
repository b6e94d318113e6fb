import keras
import pytest
import tensorflow as tf
from support import recorded, this_line

import eagerdbg
from eagerdbg.analysis import overview

Dataset = tf.data.Dataset
pytestmark = pytest.mark.usefixtures("debugging")


def noise(number):
    return tf.random.uniform([]) + tf.cast(number, tf.float32)


def stateless_noise(number):
    return tf.random.stateless_uniform([], [number, 0])


def read_with_stateless_noise(number):
    return tf.io.read_file(__file__), stateless_noise(number)


def from_a_generator():
    generator = tf.random.Generator.from_seed(0)
    return Dataset.range(4).map(lambda number: generator.uniform([]), num_parallel_calls=2)


def from_keras():
    generator = keras.random.SeedGenerator(0)
    return Dataset.range(4).map(lambda number: keras.random.uniform((), seed=generator), num_parallel_calls=2)


def in_any_order(dataset):
    options = tf.data.Options()
    options.deterministic = False
    return dataset.with_options(options).batch(2)


def races_of(build):
    """A race is no problem for `diagnose`, as most programs mean it."""
    tf.random.set_seed(0)
    dataset = build()
    trace = eagerdbg.load(recorded(lambda: [*dataset, *dataset]).path)
    assert not eagerdbg.diagnose(trace).problems
    return overview.removed_races(trace)


def test_a_race_for_random_numbers_is_told_once_with_its_stage_and_line():
    (race,) = races_of(lambda: Dataset.range(4).map(noise, tf.data.AUTOTUNE).batch(2))
    line = this_line() - 1
    assert race.startswith(f"map(noise) at {__file__}:{line} draws random numbers from shared state (RandomUniform)")


@pytest.mark.parametrize(
    "build", [from_a_generator, from_keras, lambda: Dataset.range(3).flat_map(lambda n: Dataset.range(2).map(noise, 2))]
)
def test_any_shared_generator_counts(build):
    assert len(races_of(build)) == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(4).map(tf.abs, 2, deterministic=False),
        lambda: Dataset.range(4).interleave(Dataset.range, 2, num_parallel_calls=2, deterministic=False),
        lambda: in_any_order(Dataset.range(4).map(tf.abs, 2)),
    ],
)
def test_an_order_that_is_given_up_is_a_race(build):
    (race,) = races_of(build)
    assert "order changes from run to run" in race


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(4).map(noise).prefetch(2),
        lambda: Dataset.range(4).map(noise, 1, deterministic=False),
        lambda: Dataset.range(4).map(stateless_noise, 2),
        lambda: Dataset.range(4).map(read_with_stateless_noise, 2),
        lambda: in_any_order(Dataset.range(4).map(tf.abs, 2, deterministic=True).map(tf.abs)),
    ],
)
def test_a_pipeline_that_repeats_has_no_race(build):
    assert races_of(build) == []


@pytest.mark.parametrize(("calls", "is_known"), [(None, True), (2, False)])
def test_diff_does_not_call_two_runs_the_same_where_only_their_recordings_are(calls, is_known):
    def run():
        tf.random.set_seed(0)
        return recorded(lambda: list(Dataset.range(4).map(noise, calls))).path

    found = eagerdbg.diff(run(), run())
    assert (found.first, found.incomplete is None) == (None, is_known)
