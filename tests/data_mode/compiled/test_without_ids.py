"""The sources of a pipeline that ran without ids are derived where that is exact."""

import pathlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from support_ids import ROOT_LINE, ROWS, decode, failure_of, finding_for, flat, indices, numbers, places, root, rows_of

from eagerdbg.data_mode.compiled import search, sources
from eagerdbg.trace import tags

Dataset = tf.data.Dataset


def rows():
    return Dataset.from_tensor_slices((ROWS, np.arange(40) % 2))


def with_table_and_variable():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.arange(2), ["even", "odd"]), "")
    one = tf.Variable(1.0)
    return rows().map(lambda x, y: (x * one, table.lookup(y)), 2).batch(8)


@pytest.mark.parametrize(
    "build",
    [
        lambda: rows().batch(8).prefetch(1),
        lambda: rows().cache().shuffle(40).repeat().skip(3).batch(16, drop_remainder=True).take(3),
        lambda: rows().enumerate().filter(lambda n, _: n != 5).map(lambda _, row: row).batch(8),
        with_table_and_variable,
    ],
)
def test_the_rows_of_an_earlier_dataset_are_named(build):
    dataset = build()
    with sources.hooks:
        x, y = list(dataset)[1]
        found = sources.find([tf.constant(0.1), x, y])
    assert indices(found.tag) == rows_of(x)
    assert list(map(id, found.tensors)) == [id(x), id(y)]


def test_a_search_leaves_the_order_of_later_epochs_as_it_is():
    def epochs(searching):
        dataset, seen = rows().shuffle(40, seed=1).batch(8), []
        with sources.hooks:
            for _ in range(2):
                seen.append(next(iter(dataset)))
                assert not searching or indices(sources.find(seen[-1]).tag) == rows_of(seen[-1][0])
        return [rows_of(x) for x, _ in seen]

    assert epochs(True) == epochs(False)


def test_the_line_and_the_record_of_a_nan_in_an_earlier_dataset_are_named():
    records = numbers().shuffle(4).map(root)
    with sources.hooks:
        finding = finding_for(records.batch(8, drop_remainder=True))
    assert (finding.line, [(each.file[-5:], each.index) for each in finding.sources]) == (ROOT_LINE, [("b.rec", 200)])


def test_a_row_that_two_elements_give_is_not_named():
    dataset = Dataset.from_tensor_slices(np.concatenate([ROWS, ROWS[1:2]])).batch(4)
    with sources.hooks:
        assert indices(sources.find([next(iter(dataset))]).tag) == [0, None, 2, 3]


@pytest.mark.parametrize(
    "build",
    [
        lambda: rows().map(lambda x, y: (x + tf.random.normal([3]), y)).batch(8),
        lambda: rows().batch(8).map(lambda x, y: (x[::-1], y)),
        lambda: Dataset.from_generator(lambda: ROWS, output_signature=tf.TensorSpec([3])).batch(8),
        lambda: Dataset.counter().map(lambda n: tf.cast(n, tf.float32) / 7).batch(8),
    ],
)
def test_what_cannot_be_derived_says_which_line_to_add(build, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_SECONDS", 0.3)
    dataset = build()
    with sources.hooks:
        assert "call eagerdbg.enable_guard() before" in sources.find(flat(next(iter(dataset)))).why


@pytest.mark.parametrize("broken", [["07.png"], ["07.png", "09.png"]])
def test_a_broken_image_of_an_earlier_dataset_is_named(broken):
    for n in range(12):
        tf.io.write_file(f"{n:02}.png", tf.io.encode_png(np.zeros((4, 4, 3), np.uint8)))
    for name in broken:
        pathlib.Path(name).write_text("no image")
    dataset = Dataset.list_files("*.png").map(decode).batch(4).repeat()
    with sources.hooks:
        failure = failure_of(dataset)
    (source,) = tags.sources(failure.tag)
    assert (failure.stage.name, failure.place[0]) == ("map(decode)", __file__)
    assert source.file.removeprefix("./") in broken


def test_the_batch_of_an_iterator_in_a_checkpoint_is_named():
    with sources.hooks:
        checkpoint = tf.train.Checkpoint(iterator=iter(rows().shuffle(40).repeat().batch(8)))
        x, y = next(checkpoint.iterator)
        assert indices(sources.find([x, y]).tag) == rows_of(x)


@pytest.mark.parametrize("buffer", [1, 40])
def test_the_replicas_shares_of_an_earlier_dataset_are_named(buffer):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    distributed = strategy.experimental_distribute_dataset(rows().shuffle(buffer, seed=0).batch(8))
    with sources.hooks:
        x, y = next(iter(distributed))
        assert indices(sources.find([*x.values, *y.values]).tag) == rows_of(tf.concat(x.values, 0))


def test_the_image_files_of_an_earlier_keras_loader_are_named():
    images = np.random.default_rng(0).integers(0, 255, (6, 4, 4, 3), np.uint8)
    for n, image in enumerate(images):
        tf.io.write_file(f"images/{'ab'[n % 2]}/{n}.png", tf.io.encode_png(image))
    dataset = keras.utils.image_dataset_from_directory("images", batch_size=2, image_size=(4, 4), verbose=False)
    with sources.hooks:
        x, y = next(iter(dataset))
        files = [file for file, _ in places(sources.find([x, y]).tag) if file]
    assert np.array_equal(images[[int(file[-5]) for file in files]], x)


def test_a_stage_that_has_no_ids_is_named():
    with sources.hooks:
        rows().save("saved")
        assert sources.find(next(iter(Dataset.load("saved").batch(8)))).why == "Dataset.load does not pass sources on"
