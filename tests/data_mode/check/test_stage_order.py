"""`check` names the faults in the order of a pipeline's stages, and not their sound look-alikes."""

from pathlib import Path

import pytest
import tensorflow as tf

import eagerdbg

Dataset = tf.data.Dataset


def features():
    return Dataset.from_tensor_slices([[1.0], [2.0], [3.0], [4.0]])


def labels():
    return Dataset.from_tensor_slices([0, 1, 0, 1])


def pairs():
    return Dataset.zip(features(), labels())


def split(dataset):
    return (dataset.take(3), dataset.skip(3))[0]


def columns_of(dataset):
    return Dataset.zip(dataset.map(lambda x, _: x), dataset.map(lambda _, y: y))


def files(pattern, **options):
    for name in "a.x", "b.x", "a.y", "b.y":
        Path(name).touch()
    return Dataset.list_files(pattern, **options)


def fixed(dataset):
    return dataset.shuffle(4, seed=1, reshuffle_each_iteration=False)


FAULTY = [
    (lambda: features().repeat().batch(2).cache(), "endless_cache", "cache"),
    (lambda: features().shuffle(4).batch(2).cache(), "frozen_shuffle", "cache"),
    (lambda: fixed(features()), "frozen_shuffle", "shuffle"),
    (lambda: Dataset.zip(features().shuffle(4), labels().shuffle(4)), "zip_out_of_step", "zip"),
    (lambda: Dataset.zip(features().shuffle(4), labels()), "zip_out_of_step", "zip"),
    (lambda: columns_of(pairs().shuffle(4, seed=1)), "zip_out_of_step", "zip"),
    (lambda: Dataset.zip(files("*.x"), files("*.y")), "zip_out_of_step", "zip"),
    (lambda: split(features().shuffle(4).batch(1)), "split_leak", "shuffle"),
]
SOUND = [
    lambda: features().cache().shuffle(4).repeat(),
    lambda: features().shuffle(4).cache().shuffle(4),
    lambda: files("*.x").cache(),
    lambda: split(fixed(features())),
    lambda: features().shuffle(4).take(2),
    lambda: Dataset.zip(features().shuffle(4, seed=1), labels().shuffle(4, seed=1)),
    lambda: Dataset.zip(files("*.x", seed=1), files("*.y", seed=1)),
    lambda: columns_of(fixed(pairs())),
    lambda: Dataset.zip(pairs().shuffle(4), pairs().shuffle(4)),
    lambda: features().shuffle(4).enumerate(),
]


@pytest.mark.parametrize(("build", "kind", "stage"), FAULTY)
def test_the_fault_is_named_at_the_stage_to_change(build, kind, stage):
    (problem,) = eagerdbg.check_dataset(build, quiet=True).problems
    assert (problem.kind, problem.stage, problem.file) == (kind, stage, __file__)


@pytest.mark.parametrize("build", SOUND)
def test_a_look_alike_has_no_problem(build):
    assert eagerdbg.check_dataset(build, quiet=True).problems == ()
