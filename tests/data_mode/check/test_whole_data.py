"""`check` names every bad record of a whole data set once, and always ends."""

import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import command, write

import eagerdbg

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE
to_number = tf.strings.to_number


def check(build, **options):
    return eagerdbg.check_dataset(build, quiet=True, **options)


def found(report):
    return sorted((problem.kind, *map(str, problem.sources)) for problem in report.problems)


def rows(report):
    return sorted((problem.kind, *(source.index for source in problem.sources)) for problem in report.problems)


def texts(size, **odd):
    """Numbers as text. `texts(9, x=[2])` has an "x" in row 2."""
    values = ["1"] * size
    for text, positions in odd.items():
        for at in positions:
            values[at] = text
    return values


def write_records(path, values):
    with tf.io.TFRecordWriter(path) as writer:
        for value in values:
            writer.write(value.encode())
    return path


LAYOUTS = {
    "map, batch": lambda d: d.map(to_number, AUTOTUNE).map(tf.negative).batch(64).prefetch(AUTOTUNE),
    "batch, map": lambda d: d.shuffle(500).batch(64, drop_remainder=True).map(to_number).repeat(3),
    "endless": lambda d: d.repeat().shuffle(500).map(to_number).batch(64, drop_remainder=True),
    "endless, batch, map": lambda d: d.repeat().batch(64).map(to_number).map(lambda x: tf.reshape(x, [64])),
    "unbatch": lambda d: d.batch(7).unbatch().map(to_number),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_bad_record_of_several_shards_is_named_once(layout):
    write_records("a", texts(1500, x=[0, 700, 701], nan=[702]))
    write_records("b", texts(1508, x=[1507], inf=[3]))
    report = check(lambda: LAYOUTS[layout](Dataset.list_files("[ab]").interleave(tf.data.TFRecordDataset, 2, 1, 2)))
    assert found(report) == [
        ("error", "./a, record 0 at offset 0"),
        ("error", "./a, record 700 at offset 11900"),
        ("error", "./a, record 701 at offset 11917"),
        ("error", "./b, record 1507 at offset 25621"),
        ("non_finite", "./a, record 702 at offset 11934"),
        ("non_finite", "./b, record 3 at offset 51"),
    ]
    assert report.complete


def test_a_bad_row_does_not_hide_its_neighbours_from_later_stages():
    def build():
        return Dataset.from_tensor_slices(texts(8, x=[1], **{"0": [2]})).batch(8).map(to_number).map(tf.math.log)

    assert rows(check(build)) == [("error", 1), ("non_finite", 2)]


def test_lines_are_right_past_a_bad_row_and_a_quoted_line_break():
    Path("a.csv").write_text('n,t\n1,"two\nlines"\nx,b\n' + "2,c\n" * 3000 + "nan,d\n")
    report = check(lambda: tf.data.experimental.CsvDataset("a.csv", [0.0, ""], header=True).shuffle(9).batch(4))
    assert found(report) == [("error", "a.csv, line 4"), ("non_finite", "a.csv, line 3005")]


def numbers(size, *bad):
    return Dataset.from_tensor_slices(texts(size, x=bad))


#: Each with the elements of one pass, and its bad rows.
ENDLESS = {
    "repeat": (lambda: numbers(1200, 1199).repeat().map(to_number), 1199, [1199]),
    "a short last batch": (lambda: numbers(9, 8).repeat().batch(4, True).map(to_number), 2, [8]),
    "skip": (lambda: numbers(3, 0).repeat().skip(2).map(to_number), 2, [0]),
    "enumerate": (lambda: numbers(9, 8).repeat().enumerate().map(lambda _, x: to_number(x)), 8, [8]),
    "inner": (lambda: Dataset.range(1).interleave(lambda _: numbers(5, 4).repeat().map(to_number)), 4, [4]),
    "a zip of two sizes": (
        lambda: Dataset.zip(numbers(2).repeat(), numbers(9, 8).repeat().map(to_number)),
        8,
        [8],
    ),
    "sample_from_datasets": (
        lambda: Dataset.sample_from_datasets([numbers(3).repeat(), numbers(9, 8).repeat()], [0.9, 0.1]).map(to_number),
        11,
        [8],
    ),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_pipeline_is_walked_once_in_full(name):
    build, elements, bad = ENDLESS[name]
    report = check(build)
    assert [problem.sources[-1].index for problem in report.problems] == bad
    assert (report.elements, report.complete, report.one_pass) == (elements, True, True)


def classes():
    labels = Dataset.from_tensor_slices([0, 1, 0, 1]).repeat()
    each = [labels.filter(lambda label, k=k: label == k) for k in range(3)]
    return Dataset.choose_from_datasets(each, Dataset.range(3).repeat()).batch(3)


def inner_classes():
    return Dataset.range(3).interleave(lambda k: Dataset.range(2).repeat().filter(lambda label: label == k), 3)


@pytest.mark.parametrize(
    ("build", "limit", "certainty"),
    [
        (classes, None, "certain"),
        (classes, 10, "likely"),
        (inner_classes, None, "certain"),
        (lambda: Dataset.range(5).filter(lambda n: n < 0).batch(2), None, "certain"),
    ],
)
def test_a_filter_that_passes_nothing_is_named(build, limit, certainty):
    (problem,) = check(build, limit=limit).problems
    assert (problem.kind, problem.stage, problem.certainty) == ("starved", "filter(<lambda>)", certainty)


def damage(path):
    with open(path, "r+b") as file:
        file.seek(os.path.getsize(path) // 2)
        file.write(b"\xff" * 8)


def test_a_damaged_or_missing_shard_under_ignore_errors_is_named():
    damage(write_records("a", texts(100)))
    write_records("b", texts(10))
    report = check(lambda: tf.data.TFRecordDataset(["a", "gone", "b"]).ignore_errors().repeat())
    assert found(report) == [("dropped", "a, record 50 at offset 850"), ("dropped", "gone")]
    assert report.elements == 60


@pytest.mark.parametrize("shards", [1, 2])
def test_the_damaged_shard_of_a_saved_dataset_is_named(shards):
    Dataset.range(50).save("saved", shard_func=lambda n: n % shards)
    shard = str(sorted(Path("saved").rglob("*.snapshot"))[-1])
    damage(shard)
    assert found(check(lambda: Dataset.load("saved").ignore_errors())) == [("dropped", shard)]


def test_the_element_that_does_not_fit_its_batch_is_named():
    def build():
        return Dataset.from_tensor_slices([2, 2, 3, 2, 2, 2]).map(tf.range).batch(4).ignore_errors()

    report = check(build)
    assert (rows(report), report.elements) == ([("dropped", 2)], 1)
    assert "has shape [3], while 3 other elements" in report.problems[0].message


@pytest.mark.parametrize("ignoring", [False, True])
def test_the_element_that_unbatch_cannot_split_is_named(ignoring):
    def build():
        uneven = numbers(3, 2).map(to_number).map(lambda x: (tf.range(2), tf.range(2 + int(x < 0)))).unbatch()
        dataset = uneven.concatenate(Dataset.range(1).map(lambda n: (tf.range(2), tf.range(int(n) + 3))).unbatch())
        return dataset.ignore_errors() if ignoring else dataset

    report, kind = check(build), "dropped" if ignoring else "error"
    assert (rows(report), report.elements) == ([(kind, 0), (kind, 2)], 4)


def test_an_error_of_a_kernel_is_listed_beside_those_of_functions():
    report = check(lambda: numbers(3, 2).map(to_number).apply(tf.data.experimental.assert_cardinality(9)))
    assert rows(report) == [("error",), ("error", 2)]


def test_an_error_of_unbatch_that_has_to_keep_its_place_is_listed_once():
    def build():
        uneven = Dataset.from_tensor_slices([2, 3, 2]).map(lambda n: (tf.range(2), tf.range(n))).unbatch()
        return Dataset.zip(uneven, Dataset.range(9))

    assert rows(check(build)) == [("error", 1)]


@pytest.mark.parametrize("shift", [1, 4])
def test_one_pass_over_an_endless_pipeline_has_no_short_window_and_misses_no_element(shift):
    def build(*bad):
        windows = Dataset.from_tensor_slices(texts(10, x=bad)).repeat().window(4, shift)
        return windows.flat_map(lambda window: window.batch(4)).map(lambda row: to_number(row) + tf.ones(4))

    assert check(build).ok
    assert {9 in each[1:] for each in rows(check(lambda: build(9)))} == {True}


def test_a_long_run_of_equal_failures_is_neither_listed_twice_nor_taken_for_a_stuck_kernel():
    def build():
        checked = Dataset.range(251).map(lambda n: (tf.debugging.Assert(n == 250, ["small"]), n)[1])
        return checked.window(1).flat_map(lambda window: window)

    report = check(build)
    assert (rows(report), report.elements, report.complete) == ([("error", n) for n in range(250)], 1, True)


def test_a_generator_is_read_once_and_its_own_error_is_named():
    values = iter([1.0, np.nan, 2.0, "x", 3.0])

    def generate():
        yield from map(float, values)

    report = check(lambda: Dataset.from_generator(generate, output_signature=tf.TensorSpec([])).map(tf.abs))
    assert rows(report) == [("error", 3), ("non_finite", 1)]
    assert "ValueError: could not convert string to float: 'x'" in [problem.message for problem in report.problems]


def raising_for_two(n):
    if n == 2:
        raise KeyError("two")
    return n


def tolerant(n):
    return tf.numpy_function(raising_for_two, [n], tf.int64)


def failing_before_its_dataset(n):
    tf.debugging.Assert(n != 2, [n])
    return Dataset.from_tensors(n)


@pytest.mark.parametrize(
    ("rest", "others"),
    [
        (lambda d: d.map(tolerant, 2), []),
        (lambda d: d.map(raising_for_two), [("debug_only",)]),
        (lambda d: d.filter(lambda n: tolerant(n) >= 0), []),
        (lambda d: d.scan(np.int64(0), lambda state, n: (state, tolerant(n))), []),
        (lambda d: d.flat_map(failing_before_its_dataset), []),
        (lambda d: d.flat_map(lambda n: Dataset.from_tensors(n).map(lambda m: tolerant(m + 0 * n))), []),
        (lambda d: d.apply(tf.data.experimental.map_and_batch(tolerant, 2)), []),
        (lambda d: d.map(tolerant).unique(), []),
        (lambda d: d.map(tolerant).apply(tf.data.experimental.prefetch_to_device("CPU:1")), []),
    ],
)
def test_a_failure_is_named_in_any_kind_of_function(rest, others):
    assert rows(check(lambda: rest(Dataset.range(5)))) == [*others, ("error", 2)]


HEALTHY = {
    "windows": lambda: Dataset.range(9).window(3, 1, drop_remainder=True).flat_map(lambda w: w.batch(3)).batch(2),
    "buckets": lambda: Dataset.range(9).map(tf.range).bucket_by_sequence_length(tf.size, [4], [2, 2]),
    "padding": lambda: Dataset.range(5).map(lambda n: tf.ones([n])).padded_batch(2, [4]),
    "ragged": lambda: Dataset.range(5).map(lambda n: tf.ones([n])).ragged_batch(2).unbatch(),
    "sparse": lambda: Dataset.range(5).map(lambda n: tf.ones([n])).sparse_batch(2, [4]),
    "a cache": lambda: Dataset.range(5).map(tf.square).cache().repeat(2).skip(1).shard(2, 0).take(4),
    "take_while": lambda: Dataset.counter().take_while(lambda n: n < 4).batch(3).rebatch(2),
    "a take of many": lambda: Dataset.range(10**6).map(tf.square, 8).batch(500).prefetch(1).take(6),
    "time series": lambda: tf.keras.utils.timeseries_dataset_from_array(np.arange(9.0), np.arange(9), 3, batch_size=2),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_pipeline_has_no_problem_and_as_many_elements_as_without_eagerdbg(name):
    report = check(HEALTHY[name])
    assert (report.problems, report.complete) == ((), True)
    assert report.elements == report.stages[-1].elements_out == len(list(HEALTHY[name]()))


def test_a_check_writes_no_cache_file_and_reads_one_that_is_there():
    def build():
        return Dataset.range(2, output_type=tf.float32).map(tf.math.log).cache("cache")

    assert [problem.stage for problem in check(build).problems] == ["map(log)"]
    assert not list(Path().glob("cache*"))
    list(build())
    assert [problem.stage for problem in check(build).problems] == ["cache"]


def test_the_image_that_a_decoder_warns_about_is_named(capfd):
    for number in range(12):
        content = tf.io.encode_jpeg(np.random.default_rng(number).integers(0, 255, (16, 16, 3), "uint8")).numpy()
        stray = b"\x01" * 60 if number in (4, 5) else b""
        Path(f"{number}.jpg").write_bytes(content[:-2] + stray + content[-2:])
    report = check(lambda: Dataset.list_files("*.jpg").map(lambda f: tf.io.decode_jpeg(tf.io.read_file(f))).batch(3))
    assert found(report) == [("decoder_warning", "./4.jpg"), ("decoder_warning", "./5.jpg")]
    assert report.problems[0].message.startswith("Corrupt JPEG data")
    os.write(2, b"later")
    assert capfd.readouterr().err.endswith("later")


def test_the_slowest_stage_is_the_one_that_is_slowest_when_compiled(capsys):
    def many_ops(x):
        for _ in range(60):
            x = x * 0.99 + 1.0
        return x

    def one_op(x):
        return tf.image.resize(tf.fill([32, 32, 3], x), [900, 900], "lanczos3")[0, 0]

    eagerdbg.check_dataset(lambda: Dataset.range(10, output_type=tf.float32).map(many_ops).map(one_op))
    assert "Slowest when compiled: map(one_op) at" in capsys.readouterr().out


def test_each_component_has_the_range_of_its_finite_values():
    def build():
        columns = {"x": [[1.5, np.inf], [-2.0, 0.0]], "s": ["a", "b"], "r": tf.ragged.constant([[], [7]], tf.int32)}
        return Dataset.from_tensor_slices((columns, [3, 9]))

    assert [(each.component, each.dtype, each.min, each.max) for each in check(build).ranges] == [
        ("element[0]['r']", "int32", 7, 7),
        ("element[0]['x']", "float32", -2.0, 1.5),
        ("element[1]", "int32", 3, 9),
    ]


def test_a_problem_is_printed_during_the_walk_and_ctrl_c_keeps_it(monkeypatch):
    printed = threading.Event()

    class Screen:
        def write(self, text):
            if text.startswith("fails: position 2 ") and not printed.is_set():
                printed.set()
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

        flush = isatty = staticmethod(lambda: False)

    monkeypatch.setattr("sys.stdout", Screen())
    report = eagerdbg.check_dataset(lambda: Dataset.range(10**12).map(tolerant).filter(lambda n: n < 2))
    assert (rows(report), report.elements, report.complete) == ([("error", 2)], 2, False)
    assert "eagerdbg-check" not in [thread.name for thread in threading.enumerate()]


def test_json_has_each_problem_with_its_fix_and_nothing_else_on_stdout(monkeypatch):
    monkeypatch.setattr("sys.argv", [])
    write("cached.py", "import tensorflow as tf\ndef build(): return tf.data.Dataset.range(3).repeat().cache()")
    result = command("check", "cached.py:build", "--json")
    (problem,) = result.json["problems"]
    assert (problem["kind"], problem["certainty"], problem["line"]) == ("endless_cache", "certain", 2)
    assert (problem["fix"], problem["step"]) == ("Cache before the repeat.", None)
    assert result.json["ranges"] == [{"component": "element", "dtype": "int64", "min": 0, "max": 2}]
    assert result.err.startswith("endless cache: cache at cached.py:2")
