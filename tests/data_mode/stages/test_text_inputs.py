"""Text and CSV files as people save them give TensorFlow's own elements, each with the line that an editor shows."""

import codecs
import gzip
import os
import re
import zlib
from pathlib import Path

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command, elements_seen, notes, plain, values, write

import eagerdbg

Text, Csv, make_csv = tf.data.TextLineDataset, tf.data.experimental.CsvDataset, tf.data.experimental.make_csv_dataset
BOM = codecs.BOM_UTF8
COMPRESSIONS = {
    "plain": ("", bytes),
    "gzip": ("GZIP", gzip.compress),
    "two gzip members": ("GZIP", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:])),
    "zlib": ("ZLIB", zlib.compress),
}


def saved(data, name="a"):
    Path(os.fsdecode(name)).write_bytes(data)
    return name


def outcomes(dataset):
    """Each element, or the type of the error in its place, with its sources."""
    seen, found = [None], []

    @tf.autograph.experimental.do_not_convert
    def look(*element):
        seen.append(eagerdbg.current_element())
        return element

    iterator = iter(dataset.map(look) if eagerdbg.is_debug_mode_enabled() else dataset)
    while len(found) < 100:
        try:
            element = [part.numpy() for part in tf.nest.flatten(next(iterator))]
            sources = seen[-1] and "; ".join(map(str, seen[-1].sources))
            found.append((element[0] if len(element) == 1 else tuple(element), sources))
        except StopIteration:
            break
        except (tf.errors.OpError, UnicodeDecodeError) as error:
            found.append((type(error), "".join(re.findall("source: (.*)", notes(error)))))
    return found


def read(build):
    """The outcomes in debug mode, which have to be those with the mode off."""
    expected = [value for value, _ in outcomes(build())]
    with eagerdbg.debug_mode():
        found = outcomes(build())
    assert [value for value, _ in found] == expected
    return found


def on_lines(by_line, file="a"):
    return [(value, f"{file}, line {line}") for line, value in by_line.items()]


BAD = tf.errors.InvalidArgumentError
TEXTS = {
    "CRLF": (b"x\r\ny\r\n", {1: b"x", 2: b"y"}),
    "CR alone": (b"x\ry\r", {1: b"xy"}),
    "a stray CR": (b"w\rx\ny\n\rz\n", {1: b"wx", 3: b"y", 5: b"z"}),
    "CR CR LF": (b"x\r\r\ny\r\r\n", {1: b"x", 3: b"y"}),
    "byte-order mark": (BOM + b"x\ny", {1: BOM + b"x", 2: b"y"}),
    "blank lines": (b"x\n\ny\n\n", {1: b"x", 2: b"", 3: b"y", 4: b""}),
    "Latin-1": (b"caf\xe9\x85\x0c\ny\n", {1: b"caf\xe9\x85\x0c", 2: b"y"}),
    "NUL": (b"x\n\0\0\ny\0\n", {1: b"x", 2: b"\0\0", 3: b"y\0"}),
    "empty": (b"", {}),
}
# Each has a header, then a number and a text in each record.
TABLES = {
    "CRLF": (b"n,t\r\n1,x\r\n2,y\r\n", {2: (1, b"x"), 3: (2, b"y")}),
    "CR alone": (b'n,t\r1,"x\rx"\r2,y', {2: (1, b"x\rx"), 4: (2, b"y")}),
    "CR CR LF": (b"n,t\r\r\n1,x\r\r\n", {2: BAD, 3: (1, b"x"), 4: BAD}),
    "byte-order mark": (BOM + b"n,t\n1,x", {2: (1, b"x")}),
    "byte-order mark before a quote": (BOM + b'"n","t"\n1,x', {1: BAD, 2: (1, b"x")}),
    "blank lines": (b"n,t\n1,x\n\n2,y\n\n", {2: (1, b"x"), 3: BAD, 4: (2, b"y"), 5: BAD}),
    "quoted newlines": (b'n,"t\nt"\n1,"x\n\n""x"",\n"\n2,y\n', {3: (1, b'x\n\n"x",\n'), 7: (2, b"y")}),
    "stray quotes": (b'n,t\n1,5" x\n2,"x"x\nx"\n3,y\n', {2: BAD, 3: BAD, 5: (3, b"y")}),
    "an unclosed quote": (b'n,t\n1,x\n2,"y\n3,z\n', {2: (1, b"x"), 3: BAD}),
    "a long field": (b'n,t\n1,"%s"\n2,y' % (b"x" * 200_000), {2: (1, b"x" * 200_000), 3: (2, b"y")}),
    "Latin-1": (b"n,t\n1,\xe9\n\xa32,x\n3,y\n", {2: (1, b"\xe9"), 3: UnicodeDecodeError, 4: (3, b"y")}),
    "NUL": (b"n,t\n1,x\0x\n\0,x\n3,y\n", {2: (1, b"x\0x"), 3: BAD, 4: (3, b"y")}),
    "empty": (b"", {1: BAD}),
}


@pytest.mark.parametrize(("data", "expected"), TEXTS.values(), ids=TEXTS)
def test_a_text_record_has_the_line_on_which_it_starts(data, expected):
    assert read(lambda: Text(saved(data))) == on_lines(expected)


@pytest.mark.parametrize(("data", "expected"), TABLES.values(), ids=TABLES)
def test_a_csv_record_has_the_line_on_which_it_starts(data, expected):
    assert read(lambda: Csv(saved(data), [0, ""], header=True)) == on_lines(expected)


@pytest.mark.parametrize("delimiter", [";", "\t", "^", "\\", b"\xa7", tf.constant("|")], ids=ascii)
def test_any_delimiter_closes_a_quoted_field(delimiter):
    data = b'"x,\nx"D1\n"y"D2\nzD3\n'.replace(b"D", tf.constant(delimiter).numpy())
    expected = {1: (b"x,\nx", 1), 3: (b"y", 2), 4: (b"z", 3)}
    assert read(lambda: Csv(saved(data), ["", 0], field_delim=delimiter)) == on_lines(expected)


def test_quotes_join_no_lines_when_they_are_plain_text():
    assert read(lambda: Csv(saved(b'"x\ny"\n'), [""], use_quote_delim=False)) == on_lines({1: b'"x', 2: b'y"'})


@pytest.mark.parametrize(("kind", "compress"), COMPRESSIONS.values(), ids=COMPRESSIONS)
def test_lines_are_those_of_the_inflated_file(kind, compress):
    saved(compress(b'"x\rx"\r\ny\r\nz'))
    assert read(lambda: Text("a", kind)) == on_lines({1: b'"xx"', 3: b"y", 4: b"z"})
    assert read(lambda: Csv("a", [""], kind)) == on_lines({1: b"x\rx", 3: b"y", 4: b"z"})


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("reader", [Text, lambda file: Csv(file, [""])], ids=["text", "csv"])
def test_records_of_wide_text_are_not_taken_for_lines(encoding, reader):
    # One byte of this character is that of LF.
    found = read(lambda: reader(saved("x\u4e0a\r\ny\r\n".encode(encoding))))
    assert len(found) > 2 and [source for _, source in found] == [f"a, record {n}" for n in range(len(found))]


@pytest.mark.parametrize("name", ["données 数.csv", b"caf\xe9.csv"], ids=ascii)
@pytest.mark.usefixtures("debugging")
def test_a_source_names_a_file_that_python_can_open(name):
    for dataset in Text(saved(b"x\n", name)), Csv(name, [""]):
        ((_, element),) = elements_seen(dataset)
        assert (Path(element.sources[0].file).read_text(), element.sources[0].index) == ("x\n", 0)


def test_each_of_several_files_counts_its_own_lines_past_its_header():
    files = [saved(b"n\r\n1\r\n2", "a"), saved(b"n\n", "b"), saved(b"n\n3\n", "c")]
    expected = on_lines({2: b"1", 3: b"2"}) + on_lines({2: b"3"}, "c")
    assert read(lambda: Csv(files, [""], header=True)) == expected
    assert read(lambda: Csv(files, [""], header=True).skip(1)) == expected[1:]
    assert read(lambda: tf.data.Dataset.from_tensor_slices(files).flat_map(lambda f: Text(f).skip(1))) == expected


@pytest.mark.parametrize("reader", [Text, lambda *arguments: Csv(arguments[0], [""], *arguments[1:])])
@pytest.mark.usefixtures("debugging")
def test_a_file_that_cannot_be_read_is_named_once_without_a_line(reader):
    files = [saved(b"not compressed\n"), "missing", b"missing\xe9", saved(gzip.compress(b"x"), "b")]
    assert outcomes(reader(files, "GZIP")) == [
        (tf.errors.DataLossError, "a"),
        (tf.errors.NotFoundError, "missing"),
        (UnicodeDecodeError, r"missing\udce9"),
        (b"x", "b, line 1"),
    ]


@pytest.mark.parametrize(
    "build", [lambda: Csv("a", [0.0]), lambda: Text("a").map(tf.strings.to_number)], ids=["csv", "text"]
)
def test_a_latin_1_value_that_fails_is_shown_with_its_line(build, capsys):
    saved(b"1\n\xa32\n3\n")
    (problem,) = eagerdbg.check_dataset(build, quiet=True).problems
    assert str(problem.sources[0]) == "a, line 2" and problem.message.endswith(r": \xa32")
    with eagerdbg.debug_mode():
        assert len(values(build().ignore_errors())) == 2
        assert re.search(r"dropped a, line 2 .*: \\xa32$", capsys.readouterr().err)
        with pytest.raises(UnicodeDecodeError) as caught:
            list(build())
    assert re.search(r"source: a, line 2\n  TensorFlow's message.*: \\xa32$", notes(caught.value))


def test_a_csv_reader_keeps_the_columns_that_it_was_built_with():
    def build():
        columns = [0]
        dataset = Csv(saved(b"1,2\n"), (0 for _ in columns), select_cols=columns)
        columns[0] = 1
        return dataset

    assert read(build) == on_lines({1: 1})


@pytest.mark.parametrize("reads", [1, 2])
def test_make_csv_dataset_gives_the_same_batches_with_the_line_of_each_row(reads, capsys):
    # The number in each record is its line.
    saved(gzip.compress(BOM + b't;n\r\n"x\r\nx";2\r\n\r\na;5\r\n'), "a.gz")
    saved(gzip.compress(BOM + b"t;n\nb;2\nb;\xe9\nb;4"), "b.gz")
    options = {"column_names": ["t", "n"], "column_defaults": ["", 0], "field_delim": ";", "compression_type": "GZIP"}

    def build():
        return make_csv(
            "?.gz", 2, **options, num_epochs=1, shuffle_seed=1, num_parallel_reads=reads, ignore_errors=True
        )

    expected = [plain(batch) for batch in build()]
    with eagerdbg.debug_mode():
        seen = elements_seen(build())
    assert [plain(batch) for batch, _ in seen] == expected
    rows = [row for batch, here in seen for row in zip(batch["t"].numpy(), batch["n"].numpy(), here.rows, strict=True)]
    assert len(rows) == 4
    for text, line, (source,) in rows:
        assert str(source).endswith(f"{'b' if text == b'b' else 'a'}.gz, line {line}")
    assert sorted(re.findall(r"dropped \S*(\w\.gz, line \d)", capsys.readouterr().err)) == [
        "a.gz, line 4",
        "b.gz, line 3",
    ]


def test_check_lists_every_bad_line_of_a_spreadsheets_export():
    saved(BOM + b'n,t\r\n1,"x\r\nx"\r\n2,5" x\r\n\r\nn/a,y\r\n3,z\r\n', "é.csv")
    source = """
        import tensorflow as tf
        def build():
            return tf.data.experimental.make_csv_dataset("é.csv", 1, column_defaults=[0, ""], num_epochs=1)
        """
    result = command("check", write("pipeline.py", source) + ":build")
    assert (result.status, re.findall(r"fails: \S*é.csv, line (\d)", result.out)) == (1, ["4", "5", "6"])


@settings(max_examples=settings().max_examples // 4)
@given(
    st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b'"', b'""', b",", b',"', b'",', b"\xe9", b"x"]), max_size=25),
    st.sampled_from(list(COMPRESSIONS)),
    st.booleans(),
)
def test_whatever_a_file_holds_a_numbered_record_has_its_number_as_its_line(pieces, compression, header):
    # bytes.splitlines breaks lines as an editor does. A blank line stays blank.
    lines = (b"".join(pieces) + b"\nx\nx").splitlines(keepends=True)
    data = b"".join(b"%d%s" % (n, line) if line[:1] not in b'"\r\n' else line for n, line in enumerate(lines, 1))
    kind, compress = COMPRESSIONS[compression]
    saved(compress(data))
    for build in lambda: Text("a", kind), lambda: Csv("a", [""], kind, header=header, select_cols=[0]):
        for value, source in read(build):
            assert source.startswith("a, line ")
            if isinstance(value, bytes) and (number := re.match(rb"\d+", value)):
                assert source == f"a, line {int(number[0])}"


def test_check_survives_a_latin_1_value_when_it_runs_the_pipeline_with_the_mode_off():
    saved(b"1\n\xa32\n")
    report = eagerdbg.check_dataset(lambda: Csv("a", [0.0]).map(lambda x: x + tf.random.normal([])), quiet=True)
    assert [str(problem.sources[0]) for problem in report.problems] == ["a, line 2"]


def test_check_ends_when_a_file_before_a_random_stage_is_missing():
    saved(b"1\n")
    report = eagerdbg.check_dataset(lambda: Csv(["a", "b"], [0.0]).map(lambda x: x + tf.random.normal([])), quiet=True)
    assert [str(problem.sources[0]) for problem in report.problems] == ["b"]
