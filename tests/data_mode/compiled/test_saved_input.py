"""A step's input is saved as plain data, made again from that alone, and taken through an edited pipeline."""

import base64
import json
import os
import pathlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import plain, recorded, this_line
from support_ids import ROOT_LINE, ROWS, example, flat, numbers, places, root

import eagerdbg
from eagerdbg._python.patches import Patches
from eagerdbg.data_mode.compiled import saved, sources
from eagerdbg.data_mode.compiled.feed import Feed
from eagerdbg.errors import TraceError
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import tags

Dataset = tf.data.Dataset


def as_json_and_back(data):
    text = json.dumps(data, default=lambda value: {"bytes": base64.b64encode(bytes.__bytes__(value)).decode()})
    return json.loads(text, object_hook=lambda each: base64.b64decode(each["bytes"]) if "bytes" in each else each)


def is_bad(element):
    return any(np.isnan(part).any() for part in flat(element) if part.dtype.is_floating)


def save(build):
    """The batch that has a NaN, or else the second; its tag; and its saved form."""
    with sources.hooks:
        batches = []
        for batch in build():
            batches.append(batch)
            if is_bad(batch):
                break
        batch = batches[-1] if is_bad(batches[-1]) else batches[1]
        found = sources.find(flat(batch))
        data = saved.save(found)
    assert isinstance(data, dict), data.why
    return batch, found.tag, as_json_and_back(data)


def delete_files():
    for file in pathlib.Path().rglob("*.*"):
        file.unlink()


def finding_of(remade):
    def program():
        stream.show_element(StageCall(tags.OUTPUT, "", ("", 0), None, remade.replay()), remade.tensors)
        tf.reduce_sum(remade.tensors[0])

    finding = eagerdbg.why(recorded(program))
    return finding.origin.type, finding.line, [(os.path.basename(each.file), each.index) for each in finding.sources]


def feeding(data, build):
    """The inputs for the steps of a script whose pipeline `build` gives, and what has given them."""
    with Patches() as patches:
        feed = Feed(data, patches)
        step = feed.to_step(flat(next(iter(build()))))
        return (step, None) if isinstance(step, sources.Unknown) else (step.inputs(), step)


def fed(data, build):
    return feeding(data, build)[0]


def rows():
    return Dataset.from_tensor_slices(ROWS)


def sequences():
    return Dataset.from_tensor_slices((ROWS, np.arange(40) % 3 + 1)).map(lambda row, length: row[:length])


def write_files():
    for n in range(8):
        pathlib.Path(f"{n}.txt").write_text(str(-1 if n == 5 else n + 0.3))


def load(file):
    return tf.strings.to_number(tf.cond(file == "", lambda: file, lambda: tf.io.read_file(file)))


def files(function=root):
    return Dataset.list_files("*.txt", shuffle=False).map(load, 2).map(function).batch(4)


def images():
    for n in range(6):
        image = np.random.default_rng(n).integers(0, 255, (4, 4, 3), np.uint8)
        tf.io.write_file(f"images/{'ab'[n % 2]}/{n}.png", tf.io.encode_png(image))
    return keras.utils.image_dataset_from_directory("images", batch_size=2, image_size=(2, 2), verbose=False)


def with_table_and_variable():
    lookup, scale = keras.layers.StringLookup(vocabulary=["a", "b"]), tf.Variable(3.0)
    return Dataset.from_tensor_slices((ROWS, list("abcd" * 10))).map(lambda x, y: (x * scale, lookup(y))).batch(4)


def examples():
    with tf.io.TFRecordWriter("examples.rec") as writer:
        for n in range(12):
            writer.write(example(x=[n], y=range(n)))
    features = {"x": tf.io.FixedLenFeature([], tf.int64), "y": tf.io.VarLenFeature(tf.int64)}
    return tf.data.experimental.make_batched_features_dataset("examples.rec", 4, features, num_epochs=1)


def table():
    pathlib.Path("a.csv").write_text("a,b\n" + "".join(f"{n}.3,{n}\n" for n in range(12)))
    return tf.data.experimental.make_csv_dataset("a.csv", 4, label_name="b", num_epochs=1)


def generated():
    return Dataset.from_generator(lambda: ROWS, output_signature=tf.TensorSpec([3]))


PIPELINES = {
    **{each.__name__: each for each in (images, with_table_and_variable, examples, table)},
    "records": lambda: numbers().shuffle(50).filter(lambda x: x != 3).map(tf.abs, 2).cache().batch(8).prefetch(1),
    "padded": lambda: sequences().padded_batch(4, padding_values=-1.0),
    "ragged": lambda: sequences().ragged_batch(4),
    "sparse": lambda: sequences().sparse_batch(4, [3]),
    "buckets": lambda: sequences().bucket_by_sequence_length(tf.size, [3], [4, 2]),
    "rebatched": lambda: rows().batch(8, drop_remainder=True).map(lambda x: tf.reshape(x, [8, 3, 1])).rebatch(8),
    "unbatched": lambda: rows().map(lambda x: x[::-1]).unbatch().shuffle(9).batch(4),
    "inner slices": lambda: rows().map(tf.square).flat_map(lambda x: Dataset.from_tensor_slices(x + 1)).batch(4),
    "windows": lambda: rows().window(3, 1, drop_remainder=True).flat_map(lambda window: window.batch(3)).batch(2),
    "mixed": lambda: Dataset.sample_from_datasets([rows(), rows().map(tf.negative)]).enumerate().batch(8),
    "time series": lambda: keras.utils.timeseries_dataset_from_array(ROWS, ROWS[:, 0], 3, batch_size=2, shuffle=True),
    "python": lambda: rows().map(lambda x: tf.numpy_function(np.square, [x], tf.float32)).map(tf.negative).batch(4),
    "generator": lambda: generated().batch(4),
    "mapped generator": lambda: generated().batch(4).map(tf.negative),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_the_saved_functions_and_the_unchanged_script_both_give_the_batch_again(name):
    batch, tag, data = save(PIPELINES[name])
    (step,) = fed(data, PIPELINES[name])
    assert list(map(plain, step.tensors)) == list(map(plain, flat(batch)))
    delete_files()
    (remade,) = saved.run(data)
    assert data["exact"]
    assert places(remade.tag) == places(step.batches[0].tag) == places(tag)
    dense = [plain(part) for part in tf.nest.flatten(batch) if isinstance(part, tf.Tensor)]
    assert [plain(part) for part in remade.tensors if part.dtype != tf.variant] == dense


def test_the_saved_input_names_the_line_and_the_file_when_the_files_are_gone():
    write_files()
    _, _, data = save(files)
    assert data["files"] == [[b"./4.txt", b"4.3"], [b"./5.txt", b"-1"], [b"./6.txt", b"6.3"], [b"./7.txt", b"7.3"]]
    delete_files()
    assert finding_of(saved.run(data)[0]) == ("Sqrt", ROOT_LINE, [("5.txt", 5)])


def test_the_line_is_named_inside_a_function_that_has_a_variable_and_draws_at_random():
    shift = tf.Variable(0.5)

    @tf.function
    def augment(x):
        return root(x + shift * tf.random.uniform([]))

    _, _, data = save(lambda: numbers().map(augment).batch(8))
    delete_files()
    assert finding_of(saved.run(data)[0]) == ("Sqrt", ROOT_LINE, [("b.rec", 200)])


def test_prints_are_run_neither_in_saved_functions_nor_in_those_of_an_edited_script():
    log = pathlib.Path("printed.log").absolute()

    @tf.function
    def printing(x):
        if tf.size(x) > 0:
            tf.print(x, output_stream=f"file://{log}")
        return tf.raw_ops.Print(input=x, data=[x])

    def pipeline():
        return rows().map(printing).batch(4)

    _, _, data = save(pipeline)
    with Patches() as patches:
        feed = Feed(data, patches)
        own = flat(next(iter(pipeline())))
        log.unlink()
        (fed,) = feed.to_step(own).inputs()
    assert fed.tensors[0].numpy().tobytes() == saved.run(data)[0].tensors[0].numpy().tobytes()
    assert not log.exists()


def from_array(values):
    return Dataset.from_tensor_slices(values)


def from_lines(values):
    pathlib.Path("values.txt").write_text("".join(f"{value}\n" for value in values))
    return tf.data.TextLineDataset("values.txt").map(tf.strings.to_number)


VALUES = [0.1, 1.2, 2.3, 3.4, 4.5, np.nan, 6.7, 7.8, 8.9]


@pytest.mark.parametrize("start", [from_array, from_lines])
@pytest.mark.parametrize(
    ("now", "expected", "is_repaired", "is_stale"),
    [
        (VALUES, VALUES[4:8], False, False),
        (VALUES[::-1], VALUES[4:8], False, False),
        (np.nan_to_num(VALUES).tolist(), [4.5, 0, 6.7, 7.8], True, False),
        ([*VALUES[:5], *VALUES[6:]], [4.5, 6.7, 6.7, 7.8], True, False),
        ([value + 1 for value in np.nan_to_num(VALUES).tolist()], VALUES[4:8], False, True),
    ],
    ids=["the same", "in another order", "repaired", "left out", "other data"],
)
def test_a_repaired_record_is_used_if_the_others_are_still_there(start, now, expected, is_repaired, is_stale):
    _, _, data = save(lambda: start(VALUES).batch(4))
    (step_input,), step = feeding(data, lambda: start(now).batch(4))
    np.testing.assert_allclose(step_input.tensors[0], expected)
    assert (bool(step.passage.repaired), step.passage.has_stale_records) == (is_repaired, is_stale)


@pytest.mark.parametrize(("noise", "is_repaired"), [(0, True), (1, False)])
def test_a_generators_batch_counts_as_repaired_if_it_is_much_alike_and_comes_again(noise, is_repaired):
    def generating(spoiled, noise):
        def batches():
            for start in (8, 0, 4) if not spoiled else (0, 4, 8):
                batch = ROWS[start : start + 4].copy()
                batch[1, 1] = np.nan if spoiled and start == 4 else noise * np.random.rand()
                yield batch

        return lambda: Dataset.from_generator(batches, output_signature=tf.TensorSpec([4, 3]))

    (step_input,), step = feeding(save(generating(True, 0))[2], generating(False, noise))
    assert np.isfinite(step_input.tensors[0]).all() == is_repaired == (not step.passage.has_stale_records)


def test_a_saved_function_reads_no_file_but_the_saved_ones():
    write_files()
    _, _, data = save(files)
    del data["files"][0]
    with pytest.raises(tf.errors.OpError, match=r"4\.txt"):
        saved.run(data)


def test_random_draws_are_said_to_differ():
    assert not save(lambda: rows().map(lambda x: x + tf.random.normal([3])).batch(4))[2]["exact"]


def test_a_batch_that_cannot_be_made_again_says_so():
    with sources.hooks:
        batch = next(iter(rows().scan(0.0, lambda total, x: (total + x[0], x + total)).batch(4)))
        assert "as after a scan" in saved.save(sources.find([batch])).why


def test_damaged_data_is_refused():
    _, _, data = save(lambda: rows().batch(4))
    data["steps"][-1]["inputs"].append(99)
    with pytest.raises(TraceError, match="damaged"):
        saved.run(data)


@pytest.mark.parametrize("are_gone", [False, True])
def test_a_fix_in_a_map_function_counts(are_gone):
    write_files()
    _, _, data = save(files)
    if are_gone:
        delete_files()
    (step,) = fed(data, lambda: files(lambda x: tf.maximum(x, 0.0)))
    assert step.tensors[0].numpy().tolist() == pytest.approx([4.3, 0.0, 6.3, 7.3])


def test_a_fault_that_has_moved_names_its_new_line():
    write_files()
    _, _, data = save(files)
    steps, line = fed(data, lambda: files(lambda x: tf.math.log(x + 0.5))), this_line()
    assert finding_of(steps[0].batches[0]) == ("Log", line, [("5.txt", 5)])


def checked(x):
    return tf.debugging.check_numerics(root(x), "negative")


@pytest.mark.parametrize(
    "edit, expected",
    [
        (lambda d: d.filter(lambda x: x > 0).batch(4), [[4, 16, 25]]),
        (lambda d: d.filter(lambda x: x > 0).batch(4, drop_remainder=True), [[4, 16, 25, 4]]),
        (lambda d: d.map(checked).ignore_errors().batch(4), [[2, 4, 5]]),
        (lambda d: d.shuffle(8).repeat().batch(3).map(tf.abs), [[4, 9, 16], [25]]),
        (lambda d: d.filter(lambda x: x > 99).batch(4), []),
    ],
)
def test_the_scripts_filters_and_batching_count(edit, expected):
    def values():
        return Dataset.from_tensor_slices([100.1, 101.2, 102.3, 103.4, 4, -9, 16, 25])

    _, _, data = save(lambda: values().map(root).batch(4))
    assert [step.tensors[0].numpy().tolist() for step in fed(data, lambda: edit(values()))] == expected


@pytest.mark.parametrize(
    "build, why",
    [
        (lambda: Dataset.from_tensor_slices(ROWS[:, :2]).batch(4), "gives other dtypes or shapes than the saved"),
        (lambda: Dataset.zip(rows(), rows()).batch(4), "was not made by a stage like zip at"),
        (lambda: rows().scan(0.0, lambda s, x: (s, x)).batch(4), "depends on records that were not saved"),
        (lambda: rows().map(lambda x: checked(13 - x)).batch(4), "fails on row 4 of from_tensor_slices at"),
    ],
)
def test_a_pipeline_that_the_records_cannot_pass_says_why(build, why):
    assert why in fed(save(lambda: rows().batch(4))[2], build).why


def test_a_pipeline_whose_files_are_gone_says_why_it_got_no_records():
    write_files()
    _, _, data = save(files)
    delete_files()
    with Patches() as patches:
        feed = Feed(data, patches)
        with pytest.raises(tf.errors.NotFoundError):
            next(iter(files(checked)))
    assert "map(checked) at" in feed.refusal.why and "fails on ./5.txt" in feed.refusal.why


def test_each_replica_gets_its_share_and_other_tensors_stay():
    strategy, rate = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), tf.constant(0.1)
    with sources.hooks:
        batch = list(strategy.experimental_distribute_dataset(rows().batch(8)))[2]
        data = saved.save(sources.find(batch.values))
    with Patches() as patches:
        feed = Feed(data, patches)
        first = next(iter(strategy.experimental_distribute_dataset(rows().batch(8).map(lambda x: x - x[0]))))
        (step,) = feed.to_step([*first.values, rate]).inputs()
    assert np.array_equal(step.tensors[:2], (ROWS[16:24] - ROWS[16]).reshape(2, 4, 3))
    assert step.tensors[2] is rate


def test_the_rows_of_arrays_given_to_keras_are_saved_and_fed():
    def arrays():
        from keras.src.trainers.data_adapters import get_data_adapter

        return get_data_adapter(ROWS, ROWS[:, 0], batch_size=8, shuffle=True).get_tf_dataset()

    batch, _, data = save(arrays)
    assert list(map(plain, fed(data, arrays)[0].tensors)) == list(map(plain, batch))


def lines_of(files=("a.csv", "b.csv"), header=False, skip=0, scale=1.0):
    def inner(file):
        return tf.data.experimental.CsvDataset(file, [0.0], header=header).skip(skip)

    return lambda: Dataset.from_tensor_slices(list(files)).flat_map(inner).map(lambda x: x * scale).batch(2)


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        ({"scale": 2.0}, None),
        ({"skip": 1}, "now has skip(1) and no longer has skip(0)"),
        ({"header": True}, "now has CsvDataset(header=True)"),
        ({"files": ["b.csv"]}, "no longer has a.csv among its files"),
    ],
)
def test_a_change_to_which_records_are_read_is_said_to_be_untried(edit, told):
    pathlib.Path("a.csv").write_text("nan\n1\n2\n3\n")
    pathlib.Path("b.csv").write_text("4\n5\n6\n7\n")
    _, _, data = save(lines_of())
    inputs, step = feeding(data, lines_of(**edit))
    untried = step.passage.untried(step.pipeline.plain)
    assert len(inputs) == 1 and (untried is None if told is None else told in untried)
