"""The walk over a script's pipelines finds what its few steps have not met, and nothing that the script means."""

import itertools
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support_pairs import score
from support_programs import COLUMN, Dataset, X, regress, rows

import eagerdbg
from eagerdbg._python.patches import Patches
from eagerdbg.checkup.pipelines import Pipelines


def walked(script, seconds=60):
    with eagerdbg.debug_mode(), Patches() as patches:
        pipelines = Pipelines(patches)
        with eagerdbg.record("dumps") as run:
            script()
        assert eagerdbg.diagnose(run.path).problems == ()
        return pipelines.check(seconds)


def kinds(result):
    return [(problem.kind, problem.certainty) for problem in result.problems]


def start_of(dataset):
    return itertools.islice(dataset, 2)


def written_rows(folder):
    for at, row in enumerate(X[:8]):
        tf.io.write_file(f"{folder}/{at}", tf.io.serialize_tensor(row) if at != 7 else "damaged")
    files = Dataset.from_tensor_slices([f"{folder}/{at}" for at in range(8)])
    return files.map(lambda path: tf.io.parse_tensor(tf.io.read_file(path), "float32"))


def test_a_bad_file_is_named_even_in_a_folder_that_the_script_has_given_up():
    def script():
        with tempfile.TemporaryDirectory() as folder:
            list(start_of(written_rows(folder)))

    (problem,) = walked(script).problems
    file = Path(problem.sources[0].file)
    assert (problem.kind, problem.certainty, file.name) == ("error", "certain", "7")
    assert not file.parent.exists()


def test_files_that_the_script_has_removed_are_no_problem_but_leave_the_answer_open(tmp_path):
    def script():
        list(start_of(written_rows(tmp_path / "data")))
        tf.io.gfile.rmtree(str(tmp_path / "data"))

    result = walked(script)
    assert result.problems == () and result.incomplete.endswith("cannot be read a second time")


def test_errors_that_the_script_ignores_are_only_counted(tmp_path):
    result = walked(lambda: list(start_of(written_rows(tmp_path).ignore_errors().repeat())))
    assert result.problems == () and result.incomplete is None
    (note,) = result.notes
    assert note.endswith("gave 7 elements in one pass, and ignore_errors dropped 1")


@pytest.mark.parametrize(("is_filled_in", "expected"), [(False, [("non_finite", "likely")]), (True, [])])
def test_a_nan_counts_only_if_it_comes_out(is_filled_in, expected):
    def script():
        data = Dataset.from_tensor_slices((np.where(X[30, 1] == X, np.nan, X), COLUMN))
        if is_filled_in:
            data = data.map(lambda x, y: (tf.where(tf.math.is_nan(x), 0.0, x), y))
        regress(start_of(data.batch(4)))

    assert kinds(walked(script)) == expected


@pytest.mark.parametrize(("start", "expected"), [(20, [("split_leak", "likely")]), (24, [])])
def test_the_whole_of_both_sides_of_a_split_is_compared(start, expected):
    def script():
        data = rows().shuffle(32, reshuffle_each_iteration=False)
        w = regress(start_of(data.take(24).batch(2).shuffle(2).repeat()))
        score(w, start_of(data.skip(start).batch(2)))

    result = walked(script)
    assert kinds(result) == expected
    assert all(problem.message.startswith("4 of the 12 sources") for problem in result.problems)


def test_a_zip_that_falls_out_of_step_late_is_found():
    def script():
        features = Dataset.from_tensor_slices(X).filter(lambda x: tf.reduce_any(x != X[28]))
        regress(start_of(Dataset.zip(features, Dataset.from_tensor_slices(COLUMN)).batch(4)))

    (problem,) = walked(script).problems
    assert problem.kind == "zip_out_of_step" and problem.message.startswith("3 of 31 pairs")


@pytest.mark.parametrize("trains", [True, False])
def test_a_cache_after_chance_matters_only_to_training(trains):
    def script():
        data = rows().map(lambda x, y: (x + tf.random.normal([4]), y)).shuffle(32).cache().batch(4)
        regress(start_of(data)) if trains else score(tf.ones([4, 1]), start_of(data))

    expected = [("frozen_shuffle", "certain"), ("same_every_epoch", "likely")]
    assert kinds(walked(script)) == (expected if trains else [])


def test_a_function_that_works_only_in_debug_mode_is_named():
    with pytest.warns(eagerdbg.UntraceableWarning):
        result = walked(lambda: list(Dataset.range(4).map(lambda n: n.numpy() + 1)))
    assert kinds(result) == [("debug_only", "certain")]


def test_a_generator_that_is_used_up_is_no_problem():
    numbers = iter(range(4))
    spec = tf.TensorSpec([], tf.int32)
    result = walked(
        lambda: list(Dataset.from_generator(lambda: numbers, output_signature=spec).filter(lambda n: n > 1))
    )
    assert (result.problems, result.incomplete) == ((), None)


def test_only_a_pipeline_that_ends_has_to_be_read_to_its_end():
    assert "was not read to its end" in walked(lambda: next(iter(Dataset.range(10**15))), seconds=0).incomplete
    assert walked(lambda: next(iter(Dataset.counter())), seconds=0).incomplete is None


def test_two_of_many_epochs_are_enough():
    def slow(number):
        return tf.numpy_function(lambda value: time.sleep(0.02) or value, [number], tf.int64)

    result = walked(lambda: next(iter(Dataset.range(8).repeat(100).map(slow))))
    assert (result.incomplete, "in one pass" in result.notes[0]) == (None, True)


@pytest.mark.parametrize(
    "repeated",
    [
        lambda rows: rows.repeat(10**15),
        lambda rows: rows.repeat(10**9).repeat(10**6),
        lambda rows: rows.apply(tf.data.experimental.shuffle_and_repeat(4, 10**15)),
    ],
    ids=["repeat", "twice", "fused"],
)
def test_a_walk_that_is_stopped_does_not_go_on_through_empty_passes(repeated):
    walked(lambda: next(iter(repeated(Dataset.range(8)))), seconds=1)
    pullers = [thread for thread in threading.enumerate() if thread.name == "eagerdbg-check"]
    for puller in pullers:
        puller.join(20)
    assert not any(puller.is_alive() for puller in pullers)
