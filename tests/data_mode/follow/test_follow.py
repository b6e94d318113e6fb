"""`follow` agrees with the pipeline as TensorFlow runs it."""

import os
import random

import numpy as np
import pytest
import tensorflow as tf
from support_ids import write_records

import eagerdbg
from eagerdbg._python.patches import Patches
from eagerdbg.data_mode.compiled import sources
from eagerdbg.errors import UsageError

Dataset = tf.data.Dataset


@pytest.fixture(params=["unseen", "noted"])
def either_way(request):
    """A notebook's dataset is read from its graph, and a script's from the calls that built it."""
    with Patches() as patches:
        if request.param == "noted":
            sources.hooks.hold(patches)
        yield


def names(journey):
    return [stage.stage for stage in journey.stages]


def last(journey):
    return [component.value.tolist() for component in journey.stages[-1].components]


def images(count=12, folder="imgs"):
    for number in range(count):
        pixels = tf.fill([4, 6, 3], tf.constant(10 * number, tf.uint8))
        tf.io.write_file(f"{folder}/{number}.png", tf.io.encode_png(pixels))
    return [f"{folder}/{number}.png" for number in range(count)]


def load(path):
    return tf.cast(tf.io.decode_png(tf.io.read_file(path), 3), tf.float32)


def number_in(text):
    return tf.strings.to_number(text, tf.int64)


def test_a_file_is_shown_after_each_stage_and_its_name_is_not_the_end_of_another(either_way):
    images()
    dataset = Dataset.list_files("imgs/*.png").map(load).cache().shuffle(8).batch(4).map(lambda x: {"x": x / 20})
    journey = eagerdbg.follow(dataset.repeat(), "1.png")
    assert names(journey) == ["list_files", "map(load)", "cache", "shuffle", "batch", "map(<lambda>)", "repeat"]
    assert (journey.source, journey.fate, journey.dropped_by) == ("imgs/1.png", "delivered", None)
    (image,) = journey.stages[-1].components
    assert (image.name, image.dtype, image.shape, image.health.max) == ("x", "float32", (4, 6, 3), 0.5)
    assert "float32[4, 6, 3]  all 10" in repr(journey) and journey._repr_html_().count("<img") == 2


@pytest.mark.parametrize(
    "what, reason",
    [
        ("7.pgn", "nothing matches 7.pgn; the nearest names are imgs/7.png"),
        (".png", ".png matches 12 files: imgs/0.png"),
        ("row:12", "has 12 rows"),
        ("3.png:2", "no stage reads imgs/3.png line by line"),
        ("row:x", "names no element"),
    ],
)
def test_what_matches_nothing_or_several_things_is_refused(what, reason):
    with pytest.raises(UsageError, match=reason):
        eagerdbg.follow(Dataset.from_tensor_slices(images()).map(load), what)


def test_no_other_element_is_computed(either_way):
    calls = []

    def decode(record):
        return tf.numpy_function(lambda text: calls.append(text) or np.int64(text), [record], tf.int64)

    files = [write_records("a.tfrecord", range(300)), write_records("b.tfrecord", range(300, 600))]
    dataset = Dataset.from_tensor_slices(files).interleave(tf.data.TFRecordDataset).skip(5).map(decode)
    journey = eagerdbg.follow(dataset.filter(lambda n: n > 0).shuffle(100).batch(8), "b.tfrecord:299")
    assert (last(journey), calls) == ([599], [b"599"])


def test_lines_count_from_1_and_the_stage_that_drops_one_is_named(either_way):
    with open("t.csv", "w") as file:
        file.write('a,b\n1,x\n-2,"y\nz"\n3,w\n')
    lines = tf.data.TextLineDataset("t.csv").skip(1).filter(lambda line: ~tf.strings.regex_full_match(line, "-.*"))
    fates = [eagerdbg.follow(lines, f"t.csv:{line}").dropped_by for line in (1, 2, 3)]
    assert fates == ["skip", None, "filter(<lambda>)"]
    table = tf.data.experimental.CsvDataset("t.csv", [0, ""], header=True)
    assert last(eagerdbg.follow(table, "t.csv:5")) == [3, b"w"]
    for what, reason in ("t.csv:6", "reads 5 lines of t.csv"), ("t.csv", "as in t.csv:1"):
        with pytest.raises(UsageError, match=reason):
            eagerdbg.follow(lines, what)


def test_a_zip_shows_the_mask_that_the_image_really_gets(either_way):
    paths, masks = images(), images(folder="masks")
    pairs = Dataset.zip(Dataset.from_tensor_slices(paths).map(load), Dataset.from_tensor_slices(masks).skip(2))
    journey = eagerdbg.follow(pairs, "imgs/3.png")
    assert last(journey)[1] == b"masks/5.png"
    assert [stage.is_partner for stage in journey.stages] == [False, False, True, True, False]
    assert eagerdbg.follow(pairs, "imgs/11.png").dropped_by == "zip"
    apart = Dataset.zip(Dataset.from_tensor_slices(paths).shuffle(12), Dataset.from_tensor_slices(masks))
    assert "one of the pairs" in eagerdbg.follow(apart, "imgs/3.png").stages[-1].notes[0]


def test_an_element_that_raises_fails_unless_errors_are_ignored(either_way):
    dataset = Dataset.from_tensor_slices(["1", "x"]).map(number_in)
    failed = eagerdbg.follow(dataset, "row:1")
    assert failed.fate == "failed" and "could not correctly convert string: x" in failed.stages[-1].error
    assert eagerdbg.follow(dataset.ignore_errors().batch(2), "row:1").dropped_by == "ignore_errors"


def test_a_function_that_mixes_rows_gets_the_real_batch(either_way):
    dataset = Dataset.range(10).map(lambda n: n * n).batch(4).map(lambda x: x - tf.reduce_max(x))
    assert last(eagerdbg.follow(dataset, "row:5")) == [25 - 49]


def test_padded_ragged_and_bucketed_rows(either_way):
    rows = Dataset.range(1, 7).map(lambda n: tf.range(n))
    assert last(eagerdbg.follow(rows.padded_batch(3), "row:1")) == [[0, 1, 0]]
    assert last(eagerdbg.follow(rows.ragged_batch(3).map(lambda x: x + 1), "row:1")) == [[1, 2]]
    assert last(eagerdbg.follow(rows.bucket_by_sequence_length(tf.size, [3], [2, 2]), "row:1")) == [[0, 1]]


def test_windows_and_the_pieces_of_an_element(either_way):
    windows = Dataset.range(10).window(3, 1, drop_remainder=True).flat_map(lambda window: window.batch(3))
    assert last(eagerdbg.follow(windows.map(tf.reduce_sum), "row:5")) == [3 + 4 + 5]
    pieces = Dataset.range(5).flat_map(lambda n: Dataset.range(n)).filter(lambda n: n > 1)
    assert last(eagerdbg.follow(pieces, "row:4")) == [2]
    assert [eagerdbg.follow(pieces, f"row:{n}").dropped_by for n in (0, 2)] == [
        "flat_map(<lambda>)",
        "filter(<lambda>)",
    ]


def test_a_generator_is_run_up_to_the_element(either_way):
    signature = tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)
    dataset = Dataset.from_generator(lambda: ((f"{n}.wav", n) for n in range(10**9)), output_signature=signature)
    dataset = dataset.map(lambda name, n: 2 * n)
    assert last(eagerdbg.follow(dataset, "row:7")) == last(eagerdbg.follow(dataset, "7.wav")) == [14]


def test_a_file_whose_name_is_computed_is_found(either_way):
    write_records("part-0.rec", [1, 2]), write_records("part-1.rec", [3, 4])
    dataset = Dataset.range(2).flat_map(lambda n: tf.data.TFRecordDataset(tf.strings.format("part-{}.rec", n)))
    assert last(eagerdbg.follow(dataset, "part-1.rec:1")) == [b"4"]
    assert eagerdbg.follow(dataset.take(3), "part-1.rec:1").dropped_by == "take"


def test_following_changes_no_order_variable_or_cache_file(either_way):
    def build():
        calls = tf.Variable(0, dtype=tf.int64)
        return Dataset.range(20).shuffle(20, seed=1).map(lambda n: n + calls.assign_add(100)).cache("cached")

    followed = build()
    eagerdbg.follow(Dataset.zip(followed, Dataset.range(20)), "row:3")
    assert not os.listdir()
    given = list(followed.as_numpy_iterator())
    assert "written earlier" in eagerdbg.follow(followed, "row:3").stages[-1].notes[0]
    for name in os.listdir():
        os.remove(name)
    assert given == list(build().as_numpy_iterator())


def test_a_dataset_of_debug_mode_has_its_lines():
    with eagerdbg.debug_mode():
        dataset = Dataset.range(5).map(lambda n: n + 1).batch(2)
    journey = eagerdbg.follow(dataset, "row:3")
    assert last(journey) == [4] and {stage.file for stage in journey.stages} == {__file__}


STEPS = [
    lambda d, r: d.take(r.randrange(5, 25)),
    lambda d, r: d.skip(r.randrange(6)),
    lambda d, r: d.shard(2, r.randrange(2)),
    lambda d, r: d.filter(lambda n, *rest: n % 3 != 1),
    lambda d, r: d.shuffle(r.randrange(2, 30), seed=r.randrange(9), reshuffle_each_iteration=False),
    lambda d, r: d.batch(r.randrange(2, 5)).unbatch(),
    lambda d, r: d.cache().prefetch(1),
    lambda d, r: d.enumerate().map(lambda at, pair: (pair[0], pair[1] * 31 + at)),
    lambda d, r: Dataset.from_tensor_slices((np.int64([-1, -2]), np.int64([0, 0]))).concatenate(d),
    lambda d, r: d.batch(3).map(lambda n, x: (n, x + tf.reduce_sum(n))).unbatch(),
]


@pytest.mark.parametrize("seed", range(12))
def test_a_record_comes_out_of_a_random_pipeline_if_and_as_tensorflow_gives_it(seed, either_way):
    chance = random.Random(seed)
    files = [write_records("a", range(9)), write_records("b", range(9, 13)), write_records("c", range(13, 24))]
    dataset = Dataset.from_tensor_slices(files).interleave(tf.data.TFRecordDataset, 2, chance.randrange(1, 3))
    dataset = dataset.map(lambda record: (number_in(record), number_in(record)))
    for step in chance.sample(STEPS, 3):
        dataset = step(dataset, chance)
    real = dict(dataset.as_numpy_iterator())
    for number in chance.sample(range(24), 4):
        file, first = ("a", 0) if number < 9 else ("b", 9) if number < 13 else ("c", 13)
        journey = eagerdbg.follow(dataset, f"{file}:{number - first}")
        if any("not those of a real pass" in note for stage in journey.stages for note in stage.notes):
            assert (journey.fate == "delivered") == (number in real)
        elif number in real:
            assert (journey.fate, last(journey)) == ("delivered", [number, real[number]])
        else:
            assert journey.fate == "dropped"


def test_a_file_is_found_by_the_id_that_a_function_makes_its_name_of(either_way):
    images()
    dataset = Dataset.from_tensor_slices(["1", "11"]).map(lambda name: load("imgs/" + name + ".png"))
    journey = eagerdbg.follow(dataset, "11.png")
    assert journey.stages[-1].components[0].health.max == 110
    assert "without its extension" in journey.stages[0].notes[0]


def test_a_shuffle_on_the_line_of_list_files_is_shown(either_way):
    images()
    dataset = Dataset.list_files("imgs/*.png", shuffle=False).shuffle(12, reshuffle_each_iteration=False).map(load)
    assert names(eagerdbg.follow(dataset, "1.png")) == ["list_files", "shuffle", "map(load)"]
