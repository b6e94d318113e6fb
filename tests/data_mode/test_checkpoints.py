"""An iterator's checkpoint crosses between plain TensorFlow, the guard and debug mode. TensorFlow is the oracle."""

import contextlib
import functools
import itertools
import pathlib
import random

import numpy as np
import pytest
import tensorflow as tf
from support import untraceable, values

import eagerdbg
from eagerdbg.data_mode.compiled import sources
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import tags

Dataset, experimental = tf.data.Dataset, tf.data.experimental
INT = tf.TensorSpec([], tf.int64)
MODES = {"plain": contextlib.nullcontext, "guard": lambda: sources.hooks, "debug": eagerdbg.debug_mode}
in_both_modes = pytest.mark.parametrize("mode", ["guard", "debug"])
pytestmark = pytest.mark.filterwarnings("ignore:.*own pipeline has in a checkpoint")


def take(iterator, count=None):
    return [np.asarray(element).tolist() for element in itertools.islice(iterator, count)]


def save(iterator, name="checkpoint"):
    return tf.train.Checkpoint(iterator=iterator).write(name)


def restored(iterator, path):
    tf.train.Checkpoint(iterator=iterator).read(path).assert_consumed()
    return iterator


def with_option(dataset, name, value):
    options = tf.data.Options()
    setattr(options, name, value)
    return dataset.with_options(options)


def shuffled():
    return Dataset.range(24).shuffle(8, seed=1)


def lines():
    for n in range(3):
        pathlib.Path(f"{n}.txt").write_text("".join(f"{10 * n + line}\n" for line in range(8)))
    texts = Dataset.list_files("*.txt", seed=2).interleave(tf.data.TextLineDataset, 2, num_parallel_calls=2)
    return texts.map(lambda text: tf.strings.to_number(text, tf.int64))


def saving_job(build, epochs_before, reads, as_numpy):
    """Saves after each of the `reads`. Gives what the job got, and the checkpoints."""
    dataset = build()
    got = [values(dataset) for _ in range(epochs_before)]
    iterator = dataset.as_numpy_iterator() if as_numpy else iter(dataset)
    paths = []
    for count in reads:
        got.append(take(iterator, count))
        paths.append(save(iterator, f"checkpoint{len(paths)}"))
    return [*got, take(iterator), values(dataset)], paths


def resuming_job(build, path, as_numpy):
    """The rest of the epoch, the next epoch, and the rest again from a second checkpoint."""
    dataset = build()
    start = dataset.as_numpy_iterator if as_numpy else dataset.__iter__
    iterator = restored(start(), path)
    first = take(iterator, 1)
    again = save(iterator, "again")
    return first, take(iterator), values(dataset), take(restored(start(), again))


def assert_crosses(build, epochs_before=1, reads=(2, 1), as_numpy=False):
    # The same dataset would go on with later epochs, so each job builds its own.
    expected, paths = saving_job(build, epochs_before, reads, as_numpy)
    resume = functools.partial(resuming_job, build, paths[-1], as_numpy)
    resumed = resume()
    for mode in ("guard", "debug"):
        with MODES[mode]():
            assert resume() == resumed, mode
    for mode in ("guard", "debug"):
        with MODES[mode]():
            assert saving_job(build, epochs_before, reads, as_numpy)[0] == expected, mode
            assert resume() == resumed, mode
        assert resume() == resumed, mode


SOURCES = [shuffled, lines, lambda: Dataset.range(24), lambda: shuffled().cache(), lambda: shuffled().repeat(2)]
STEPS = [
    lambda d: d.shuffle(4, seed=3),
    lambda d: d.shuffle(4, seed=3, reshuffle_each_iteration=False),
    lambda d: d.map(lambda n: n * 2),
    lambda d: d.map(lambda n: n + 1, tf.data.AUTOTUNE),
    lambda d: d.filter(lambda n: n % 5 > 0),
    lambda d: d.prefetch(2),
    lambda d: d.skip(2),
    lambda d: d.unique(),
    lambda d: d.batch(3).unbatch(),
    lambda d: d.interleave(lambda n: Dataset.range(n, n + 2), 2),
    lambda d: d.window(2).flat_map(lambda window: window),
    lambda d: d.scan(np.int64(0), lambda total, n: (total + n, total)),
    lambda d: d.concatenate(Dataset.range(3)),
    lambda d: Dataset.zip(d, Dataset.random(4, rerandomize_each_iteration=True)).map(lambda n, r: n + r % 7),
]


@pytest.mark.parametrize("seed", range(4))
def test_the_checkpoints_of_a_random_pipeline_cross(seed):
    draw = random.Random(seed)
    source, steps, size = SOURCES[seed % len(SOURCES)], draw.sample(STEPS, 2), draw.randint(1, 2)

    def build():
        # Freeing the many iterators would wait for the autotuner.
        options = tf.data.Options()
        options.autotune.enabled = False
        return steps[1](steps[0](source())).batch(size).with_options(options)

    assert_crosses(build, draw.randint(0, 1), [draw.randint(0, 2), draw.choice([1, 2, 99])], draw.random() < 0.5)


def test_a_checkpoint_after_the_last_batch_of_a_pass_crosses():
    options = tf.data.Options()
    options.autotune.enabled = False
    assert_crosses(lambda: shuffled().map(lambda n: n + 1).batch(9).repeat(2).with_options(options), 1, [6])


def test_a_symbolic_checkpoint_crosses():
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = True
    options.autotune.enabled = False
    assert_crosses(lambda: shuffled().batch(2).prefetch(1).with_options(options))


@in_both_modes
def test_saves_after_one_of_the_sampled_datasets_has_ended_leave_the_elements_the_same(mode):
    def build():
        return Dataset.sample_from_datasets([shuffled(), Dataset.range(2)], seed=4)

    expected = saving_job(build, 0, [15, 99], False)[0]
    with MODES[mode]():
        assert saving_job(build, 0, [15, 99], False)[0] == expected


@in_both_modes
def test_a_checkpoint_after_a_look_at_another_iterator_and_a_tf_functions_pulls_crosses(mode):
    def build():
        return shuffled().batch(2).repeat(3)

    def job():
        dataset = build()
        iterator = iter(dataset)
        next(iter(dataset))
        step = tf.function(lambda given: next(given))
        got = [step(iterator).numpy().tolist() for _ in range(14)]
        path = save(iterator)
        return got, step(iterator).numpy().tolist(), take(iterator), path

    *expected, path = job()
    resumed = take(restored(iter(build()), path))
    with MODES[mode]():
        *got, path = job()
    assert got == expected
    assert take(restored(iter(build()), path)) == resumed


@in_both_modes
def test_a_shuffle_without_a_seed_gives_each_element_once(mode):
    with MODES[mode]():
        iterator = iter(Dataset.range(30).shuffle(30))
        first = take(iterator, 9)
    # The iterator outlives the mode.
    path = save(iterator)
    rest = take(iterator)
    assert sorted(first + rest) == list(range(30))
    assert take(restored(iter(Dataset.range(30).shuffle(30)), path)) == rest


@in_both_modes
def test_an_error_before_a_save_does_not_come_again(mode):
    def build():
        return Dataset.from_tensor_slices(["1", "x", "3"]).map(tf.strings.to_number)

    with MODES[mode]():
        iterator = iter(build())
        with pytest.raises(tf.errors.InvalidArgumentError):
            take(iterator)
        path = save(iterator)
    assert take(iterator) == take(restored(iter(build()), path)) == [3]


@in_both_modes
def test_a_save_that_tensorflow_refuses_is_refused_and_leaves_the_generator_alone(mode):
    numbers = iter(range(9))
    with MODES[mode]():
        iterator = iter(Dataset.from_generator(lambda: numbers, output_signature=INT))
        first = take(iterator, 2)
        with pytest.raises(tf.errors.FailedPreconditionError, match="PyFunc is stateful"):
            save(iterator)
        assert first + take(iterator) == list(range(9))


def noting(calls):
    return Dataset.range(6).map(lambda n: tf.py_function(lambda m: calls.append(int(m)) or m, [n], tf.int64))


@in_both_modes
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_save_repeats_no_side_effect(mode, is_cached):
    def build(calls):
        if is_cached:
            return noting(calls).cache()
        return with_option(noting(calls), "experimental_external_state_policy", experimental.ExternalStatePolicy.IGNORE)

    calls = []
    with MODES[mode]():
        got, paths = saving_job(lambda: build(calls), 1, [2, 1], False)
    assert got[1:4] == [[0, 1], [2], [3, 4, 5]]
    assert calls == list(range(6)) * (1 if is_cached else 3)
    dataset = build([])
    list(dataset)  # TensorFlow refuses to restore an iterator that has yet to call the function for its cache.
    assert take(restored(iter(dataset), paths[1])) == [3, 4, 5]


@in_both_modes
def test_a_save_while_a_cache_file_is_written_leaves_the_file_whole(mode):
    expected = values(shuffled())
    with MODES[mode]():
        got, _ = saving_job(lambda: shuffled().cache("cache"), 0, [3], False)
    assert got == [expected[:3], expected[3:], expected]


@in_both_modes
def test_a_pipeline_that_cannot_be_repeated_goes_on_undisturbed_with_a_warning(mode):
    with MODES[mode]():
        iterator = iter(Dataset.sample_from_datasets([Dataset.range(n, 60, 6) for n in range(6)]).batch(10))
        got = take(iterator, 2)
        with pytest.warns(eagerdbg.DivergenceWarning, match="may repeat or miss"):
            save(iterator)
        for count in (3, 1):
            got += take(iterator, count)
            save(iterator)
        assert sorted(np.ravel(got + take(iterator))) == list(range(60))


@in_both_modes
@pytest.mark.parametrize("how", ["traced", "asynchronous"])
def test_other_ways_to_save_cross(mode, how):
    with MODES[mode]():
        iterator = iter(shuffled())
        take(iterator, 3)
        checkpoint = tf.train.Checkpoint(iterator=iterator, step=tf.Variable(0))
        if how == "traced":
            tf.function(lambda: checkpoint.write("checkpoint"))()
        else:
            checkpoint.write("checkpoint", tf.train.CheckpointOptions(enable_async=True))
            checkpoint.sync()
        rest = take(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iter(shuffled()), step=tf.Variable(0))
    checkpoint.read("checkpoint")
    assert rest == take(checkpoint.iterator) == values(shuffled())[3:]


def test_debug_mode_names_sources_after_its_own_checkpoint_and_none_after_a_plain_one(debugging):
    def source_of_next(iterator):
        element = int(next(iterator))
        (source,) = tags.sources(this_thread.delivered[1])
        return element, source

    iterator = iter(shuffled())
    take(iterator, 3)
    for resumed in (restored(iter(shuffled()), save(iterator)), iterator):
        element, source = source_of_next(resumed)
        assert source.index == element
    eagerdbg.disable_debug_mode()
    path = save(iter(shuffled()))
    eagerdbg.enable_debug_mode()
    with pytest.warns(eagerdbg.NotDebuggedWarning, match="checkpoint"):
        resumed = restored(iter(shuffled()), path)
    assert source_of_next(resumed)[1].kind == "unknown"


def test_the_guard_names_sources_after_a_save_and_in_the_next_epoch():
    with sources.hooks:
        dataset = Dataset.from_tensor_slices(np.arange(24.0) * 1.1).shuffle(8).batch(4)
        iterator = iter(dataset)
        next(iterator)
        save(iterator)
        for batch in (next(iterator), next(iter(dataset))):
            named = [source.index for source in tags.sources(sources.find([batch]).tag)]
            assert named == np.round(batch / 1.1).tolist()


@untraceable
def test_an_iterator_over_code_that_needs_debug_mode_resumes_in_debug_mode(debugging, capsys):
    def build():
        return Dataset.range(5).map(lambda n: n.numpy() * 2)

    iterator = iter(build())
    next(iterator)
    assert take(restored(iter(build()), save(iterator))) == [2, 4, 6, 8]
    assert "can be restored only in debug mode" in capsys.readouterr().err
