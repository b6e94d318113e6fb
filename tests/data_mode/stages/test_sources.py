"""Elements know where they came from, and errors say so."""

import bdb
import gzip
import os
import signal
import threading
import zlib
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import elements_seen, notes, only, ops_of, recorded, this_line, untraceable, values

Dataset = tf.data.Dataset
pytestmark = pytest.mark.usefixtures("debugging")


def places(element):
    return [(source.file, source.index) for source in element.sources]


def write_lines(name, count):
    Path(name).write_text("".join(f"{name}:{n}\n" for n in range(count)))
    return name


def write_records(name, count):
    with tf.io.TFRecordWriter(name) as writer:
        for n in range(count):
            writer.write(f"{name}:{n}".encode())
    return name


def write_image(path, size=4):
    tf.io.write_file(path, tf.io.encode_png(np.zeros((size, 4, 3), np.uint8)))


# Every element below spells out its own source, so the data is the oracle.
STEPS = {
    "shuffle": lambda d: d.shuffle(5),
    "filter": lambda d: d.filter(lambda s: tf.strings.to_hash_bucket_fast(s, 3) > 0),
    "batch and unbatch": lambda d: d.batch(3).unbatch(),
    "two levels of batches": lambda d: d.batch(2, drop_remainder=True).batch(2).unbatch().shuffle(2).unbatch(),
    "map over rows": lambda d: d.batch(3).map(lambda s: tf.strings.strip(s + " ")).unbatch(),
    "rebatch": lambda d: d.batch(3).rebatch(2).unbatch(),
    "padded_batch": lambda d: d.padded_batch(2).unbatch(),
    "concatenate": lambda d: d.skip(2).concatenate(d.take(2)),
    "cache": lambda d: d.cache().repeat(2),
    "interleave": lambda d: d.interleave(lambda s: Dataset.from_tensors(s).repeat(2), 2),
    "window": lambda d: d.window(3, 2).flat_map(lambda window: window.skip(1)),
    "group_by_window": lambda d: d.group_by_window(lambda s: tf.strings.to_hash_bucket_fast(s, 2), lambda _, w: w, 2),
    "enumerate": lambda d: d.enumerate().map(lambda _, s: s),
    "sample_from_datasets": lambda d: Dataset.sample_from_datasets([d.take(3), d.skip(3)]),
    "ignore_errors": lambda d: d.ignore_errors(),
}
READERS = {
    "text": lambda: tf.data.TextLineDataset([write_lines("a.txt", 4), write_lines("é b.txt", 3)]),
    "csv": lambda: tf.data.experimental.CsvDataset([write_lines("a.csv", 4), write_lines("b.csv", 2)], [""]).map(
        lambda s: s
    ),
    "records": lambda: Dataset.list_files([write_records(f"{n}.rec", n) for n in (2, 3)]).interleave(
        tf.data.TFRecordDataset, num_parallel_calls=2
    ),
}


@settings(max_examples=settings().max_examples // 2)
@given(st.sampled_from(list(READERS)), st.lists(st.sampled_from(list(STEPS)), max_size=3))
def test_sources_follow_their_elements_exactly(reader, steps):
    dataset = READERS[reader]()
    for step in steps:
        dataset = STEPS[step](dataset)
    for position, (value, element) in enumerate(elements_seen(dataset)):
        file, _, index = value.numpy().decode().partition(":")
        assert [(os.path.basename(f), i) for f, i in places(element)] == [(file, int(index))]
        assert (element.stage, element.index) == ("map(look)", position)


def test_a_batch_and_a_zip_have_the_sources_of_all_their_parts():
    dataset = Dataset.zip(Dataset.range(10, 14), tf.data.TextLineDataset(write_lines("a", 4))).batch(2)
    _, element = elements_seen(dataset)[1]
    assert places(element) == [(None, 2), ("a", 2), (None, 3), ("a", 3)]
    assert [[source.index for source in row] for row in element.rows] == [[2, 2], [3, 3]]


@pytest.mark.parametrize("rearrange", [lambda b: b[::-1], tf.sort, lambda b: b - tf.reduce_max(b), lambda b: b[:1]])
def test_sources_are_unknown_after_a_function_that_may_have_moved_rows(rearrange):
    for _, element in elements_seen(Dataset.range(4).batch(2).map(rearrange).unbatch()):
        assert [(source.kind, source.file, source.index) for source in element.sources] == [("unknown", None, None)]


def test_sources_are_unknown_after_a_stage_that_cannot_pass_them_on():
    assert [element.sources[0].kind for _, element in elements_seen(Dataset.range(2).unique())] == ["unknown"] * 2


def test_rows_of_one_element_share_its_source():
    seen = elements_seen(Dataset.range(1, 3).map(tf.range).unbatch())
    assert [places(element) for _, element in seen] == [[(None, 0)], [(None, 1)], [(None, 1)]]


def test_slices_have_a_row_and_where_it_names_a_file_the_file():
    files = [write_lines(name, 1) for name in "ab"]
    assert places(elements_seen(Dataset.from_tensor_slices((["cat", "dog"], files)))[1][1]) == [("b", 1)]
    assert places(elements_seen(Dataset.from_tensor_slices(["cat", "dog"]))[1][1]) == [(None, 1)]


def test_generators_have_a_position():
    dataset = Dataset.from_generator(lambda: "xy", output_signature=tf.TensorSpec([], tf.string)).repeat(2)
    assert [places(element) for _, element in elements_seen(dataset)] == [[(None, 0)], [(None, 1)]] * 2


def test_sources_survive_a_file_cache():
    dataset = Dataset.range(5).skip(3).cache("cache").repeat(2)
    assert [element.sources[0].index for _, element in elements_seen(dataset)] == [3, 4, 3, 4]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("compression", "compress"), [("", bytes), ("GZIP", gzip.compress), ("ZLIB", zlib.compress)])
def test_a_csv_error_names_the_line_as_an_editor_counts_it(ending, compression, compress):
    text = '\ufeffn,text\n1,"two\nlines"\n2,"say ""hi"""\noops,c\n4,d'.replace("\n", ending)
    Path("a.csv").write_bytes(compress(text.encode()))
    dataset = tf.data.experimental.CsvDataset("a.csv", [0, ""], compression, header=True)
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(dataset)
    assert "a.csv, line 5" in notes(caught.value)
    assert [places(element) for _, element in elements_seen(dataset.ignore_errors())] == [
        [("a.csv", index)] for index in (1, 3, 5)
    ]


def test_an_error_names_the_stage_its_line_and_the_line_of_the_text_file():
    Path("n.txt").write_text("1\n2\nthree\n")
    dataset, line = tf.data.TextLineDataset("n.txt").map(tf.strings.to_number), this_line()
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(dataset)
    assert notes(caught.value) == (
        f"eagerdbg: element 2 failed in map(string_to_number) at {__file__}:{line}\n  source: n.txt, line 3"
    )


def test_an_undecodable_image_in_a_keras_directory_is_named():
    for n in range(6):
        write_image(f"images/{'ab'[n % 2]}/{n}.png")
    Path("images/b/3.png").write_text("not an image")
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(keras.utils.image_dataset_from_directory("images", batch_size=2, image_size=(4, 4)))
    assert "images/b/3.png" in notes(caught.value)
    assert notes(caught.value).count(".png") == 1


@pytest.mark.parametrize("batch", [lambda d: d.batch(8), lambda d: d.padded_batch(8, [5, 4, 3])])
def test_the_odd_sized_image_that_fails_a_batch_is_named(batch):
    for n in range(8):
        write_image(f"{n}.png", size=7 if n == 5 else 4)
    images = Dataset.list_files("*.png").map(lambda path: tf.io.decode_png(tf.io.read_file(path))).shuffle(8)
    with pytest.raises(tf.errors.OpError) as caught:
        list(batch(images))
    assert "5.png has shape [7, 4, 3]" in notes(caught.value)
    assert "[4, 4, 3]" in notes(caught.value) or "padded" in notes(caught.value)
    assert "4.png" not in notes(caught.value)


@pytest.mark.parametrize("reads", [None, 3])
@pytest.mark.parametrize("into_record", [2, 14])
def test_a_flipped_byte_is_named_by_file_record_and_offset(reads, into_record):
    files = [write_records(f"{n}.rec", 4) for n in range(3)]
    data, offset = bytearray(Path("1.rec").read_bytes()), 2 * (16 + len("1.rec:0"))
    data[offset + into_record] ^= 0xFF
    Path("1.rec").write_bytes(data)
    with pytest.raises(tf.errors.DataLossError) as caught:
        list(tf.data.TFRecordDataset(files, num_parallel_reads=reads).batch(2))
    assert f"1.rec, record 2 at offset {offset}" in notes(caught.value)


def test_a_file_name_cannot_put_control_codes_in_a_note():
    Path("a\x1b[31m\n.txt").write_text("x\n")
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(tf.data.TextLineDataset("a\x1b[31m\n.txt").map(tf.strings.to_number))
    assert r"a\x1b[31m\n.txt, line 1" in notes(caught.value)


def test_ignore_errors_reports_what_it_dropped_and_why(capfd):
    Path("n.txt").write_text("x\n2\ny\nz\n")
    dataset = tf.data.TextLineDataset(["n.txt", "missing.txt"]).map(tf.strings.to_number).ignore_errors()
    assert values(dataset) == [2]
    out, err = capfd.readouterr()
    reports = [line for line in err.splitlines() if line.startswith("eagerdbg:")]
    assert out == ""
    assert [line.split(" dropped ")[1].split(" (")[0] for line in reports] == [
        *(f"n.txt, line {n}" for n in (1, 3, 4)),
        "missing.txt",
    ]
    assert "could not correctly convert string: y" in reports[1]


def interrupt():
    signal.raise_signal(signal.SIGINT)


def raiser(kind):
    def stop():
        raise kind

    return stop


@untraceable
@pytest.mark.parametrize(
    ("stop", "kind"),
    [(interrupt, KeyboardInterrupt), (raiser(bdb.BdbQuit), bdb.BdbQuit), (raiser(SystemExit), SystemExit)],
)
def test_ignore_errors_never_swallows_a_request_to_end(stop, kind):
    calls = []

    def function(n):
        calls.append(n.numpy())
        return stop() if n == 2 else n

    dataset = Dataset.counter().map(function).ignore_errors().repeat().ignore_errors()
    calls.clear()
    with pytest.raises(kind):
        list(dataset.take(50))
    assert calls == [0, 1, 2]


def test_ctrl_c_is_an_interrupt_wherever_it_lands():
    iterator = iter(Dataset.counter().map(lambda n: n + 1).batch(10**6))
    for attempt in range(30):
        timer = threading.Timer(0.02 + attempt / 7000, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            next(iterator)
        timer.join()


def test_recorded_ops_carry_their_element_and_a_batch_keeps_its_sources():
    dataset = tf.data.TextLineDataset(write_lines("a", 4)).map(tf.strings.length).skip(2).batch(2)
    trace = recorded(lambda: tf.square(next(iter(dataset))))
    assert [places(op.element) for op in ops_of(trace, "StringLength")] == [[("a", n)] for n in range(4)]
    assert only(trace, "Square").element is None
    assert places(only(trace, "Square").inputs[0].producer.element) == [("a", 2), ("a", 3)]


@pytest.mark.parametrize(
    ("build", "line"),
    [
        (lambda: tf.data.TFRecordDataset(["missing.rec"]), this_line()),
        (lambda: Dataset.from_tensors("missing.rec").interleave(tf.data.TFRecordDataset), this_line()),
        (lambda: Dataset.from_tensors("missing.rec").flat_map(lambda f: tf.data.TFRecordDataset(f)), this_line()),
    ],
)
def test_a_readers_error_names_the_line_that_built_it(build, line):
    with pytest.raises(tf.errors.NotFoundError) as caught:
        list(build())
    assert f"TFRecordDataset at {__file__}:{line}\n" in notes(caught.value)


def test_an_error_in_reduce_names_its_line():
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        Dataset.range(3).reduce(np.int64(1), lambda total, n: total // n)
    assert f"element 0 failed in reduce(<lambda>) at {__file__}:{this_line() - 1}\n" in notes(caught.value)


def test_an_error_of_a_kernel_names_the_pipeline_and_admits_to_no_source():
    dataset, line = Dataset.choose_from_datasets([Dataset.range(2)], Dataset.range(2)), this_line()
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(dataset)
    assert notes(caught.value).endswith(f"in or before choose_from_datasets at {__file__}:{line}\n  source: unknown")


def test_a_csv_header_that_cannot_be_read_is_line_one_and_shifts_no_other(capsys):
    # As spreadsheets save it: TensorFlow takes the byte order mark for the start of an unquoted field.
    Path("a.csv").write_text('"x","y"\n1,2\n3,4\n', encoding="utf-8-sig")
    seen = elements_seen(tf.data.experimental.CsvDataset("a.csv", [0, 0], header=True).ignore_errors())
    assert [str(element.sources[0]) for _, element in seen] == ["a.csv, line 2", "a.csv, line 3"]
    assert "dropped a.csv, line 1 " in capsys.readouterr().err


def test_the_counter_of_enumerate_is_no_source():
    seen = elements_seen(tf.data.TextLineDataset(write_lines("a", 2)).enumerate())
    assert [places(element) for _, element in seen] == [[("a", 0)], [("a", 1)]]
