"""A record that a pipeline fails on: naming it, skipping it, and replaying it."""

import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import command, mirrored, notes, this_line
from support_guard import X, Y, guarding, small_model, weights_of

import eagerdbg

Dataset = tf.data.Dataset
#: Neither the first nor the last of its batch.
BAD = 21


def lines(bad=(BAD,), leave_out=False):
    texts = [",".join(map(str, row)) for row in np.hstack([X, Y])]
    texts = ["1,n/a,1,1" if at in bad else text for at, text in enumerate(texts) if not (leave_out and at in bad)]
    pathlib.Path("rows.csv").write_text("\n".join(texts))
    return tf.data.TextLineDataset("rows.csv")


def parse(line):
    values = tf.io.decode_csv(line, [0.0] * 4)
    return tf.stack(values[:3], -1), tf.stack(values[3:], -1)


PARSE_LINE = this_line() - 4


def error_of(build, **options):
    with pytest.raises(tf.errors.OpError) as caught, guarding(**options):
        small_model().fit(build(), verbose=0, shuffle=False)
    return caught.value


def on_replicas():
    with mirrored().scope():
        return small_model()


MODELS = {
    "keras": small_model,
    "tf_keras": lambda: small_model(tf_keras),
}
PIPELINES = {
    "plain": lambda rows: rows.map(parse).batch(4),
    "parallel": lambda rows: rows.map(parse, 4).cache().padded_batch(4, drop_remainder=True).prefetch(2),
}


@pytest.mark.parametrize(("model", "pipeline"), [("keras", "plain"), ("keras", "parallel"), ("tf_keras", "plain")])
def test_skipping_gives_the_weights_of_a_run_without_those_records(model, pipeline, capsys):
    def weights(rows):
        trained = MODELS[model]()
        trained.fit(PIPELINES[pipeline](rows), epochs=2, verbose=0, shuffle=False)
        return weights_of(trained)

    bad = 0, BAD, BAD + 1, 47
    expected = weights(lines(bad, leave_out=True))
    with guarding(on_fault="skip"):
        assert weights(lines(bad)) == expected
    told = [line for line in capsys.readouterr().err.splitlines() if line.startswith("eagerdbg: skipped")]
    assert [line.partition(": it fails in map(parse)")[0] for line in told] == [
        f"eagerdbg: skipped rows.csv, line {at + 1}" for at in bad
    ]
    assert "not a valid float: n/a" in told[0] and eagerdbg.replay().sources[0].index == 47


def test_replicas_train_on(capsys):
    with guarding(on_fault="skip"):
        model = on_replicas()
        model.fit(lines().map(parse).batch(8), verbose=0, shuffle=False)
    assert "skipped rows.csv, line 22:" in capsys.readouterr().err and model.optimizer.iterations.numpy() >= 5


def taken(build):
    with guarding(on_fault="skip"):
        return [
            element for batch in build() for element in zip(*(part.numpy().tolist() for part in batch), strict=True)
        ]


def numbers(count=12, bad=(5,)):
    return Dataset.from_tensor_slices(["x" if at in bad else str(at) for at in range(count)]).map(tf.strings.to_number)


def test_the_partner_in_a_zip_goes_too_and_pairs_never_slip():
    assert taken(lambda: Dataset.zip(numbers(), Dataset.range(12)).batch(4)) == [(n, n) for n in range(12) if n != 5]
    for left in lambda: numbers().batch(4), lambda: numbers().cache().batch(4):
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            taken(lambda left=left: Dataset.zip(left(), Dataset.range(12).batch(4)))
        assert "would no longer be in pairs" in notes(caught.value)


def test_what_else_is_lost_is_said(capsys):
    assert len(taken(lambda: lines().batch(4).map(parse))) == 44
    assert "skipped rows.csv, line 22, with the rest of its batch" in capsys.readouterr().err

    def sizes():
        return Dataset.range(12).map(lambda n: (tf.ones(1 + tf.cast(n == 6, tf.int32)), n)).batch(4)

    assert len(taken(sizes)) == 8 and "skipped position 6 of range" in capsys.readouterr().err

    for name in "a.rec", "b.rec":
        with tf.io.TFRecordWriter(name) as writer:
            for number in range(10):
                writer.write(b"%d" % number)
    pathlib.Path("a.rec").write_bytes(pathlib.Path("a.rec").read_bytes().replace(b"7", b"x"))
    assert len(taken(records)) == 17
    assert "a.rec, record 7 at offset 119, with the rest of that file" in capsys.readouterr().err


def records():
    return tf.data.TFRecordDataset(["a.rec", "b.rec"]).map(lambda text: (text,)).batch(4)


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: numbers(40, range(5, 40)).repeat(), "10 elements in a row have failed"),
        (lambda: numbers(40, range(40)).repeat(), "no single element is to blame"),
        (lambda: Dataset.from_generator(lambda: (1 / n for n in (1, 0, 1)), tf.float32), "a generator cannot go on"),
    ],
)
def test_skipping_ends_where_it_would_hide_a_fault(build, why):
    with pytest.raises(tf.errors.OpError) as caught:
        taken(lambda: build().map(lambda x: (x,)).batch(4))
    assert f"not skipped, as {why}" in notes(caught.value)


def reshaped(line):
    """TensorFlow's optimizer swaps these two ops, and the error of its new node has other words."""
    return tf.reshape(tf.cast(tf.io.decode_raw(tf.strings.substr(line, 0, 12), tf.uint8), tf.float32), [4, 3])[
        0
    ] / 50, [1.0]


@pytest.mark.parametrize(
    "build",
    [
        lambda: lines().shuffle(48).map(parse).batch(4),
        lambda: lines().shuffle(48).batch(16).map(parse),
        lambda: lines().map(reshaped).batch(4),
    ],
)
def test_the_one_record_is_proved_and_the_stage_is_given_with_its_code(build):
    error_of(build)
    for way in "why", "replay":
        result = command(way, "--json")
        found = result.json
        assert ([source["index"] for source in found["sources"]], found["proved"], result.status) == ([BAD], True, 1)
        assert found["stage"].startswith("map(") and found["stage_at"]["file"] == __file__
        assert "lambda: lines()." in command(way).out
    assert command("report", "-o", "report.html").status == 0
    assert "lambda: lines()." in pathlib.Path("report.html").read_text().partition("<dt>Stage</dt>")[2][:600]


def test_a_recording_names_the_one_record_of_a_batch_too():
    with pytest.raises(tf.errors.InvalidArgumentError), eagerdbg.debug_mode(), eagerdbg.record():
        list(lines().shuffle(48).batch(32).map(parse))
    finding = eagerdbg.why()
    assert ([source.index for source in finding.sources], finding.proved) == ([BAD], True)


def test_a_function_that_fails_on_every_record_blames_none():
    error_of(lambda: lines(range(48)).map(parse).batch(4))
    found = command("why", "--json").json
    assert (found["sources"], found["proved"], found["line"]) == ([], False, PARSE_LINE) and found["suspects"]


def test_of_two_stages_that_fail_the_one_that_was_met_first_is_named():
    def checked(x, y):
        return tf.debugging.check_numerics(x / (x[0] - X[3, 0]), "x"), y

    error_of(lambda: lines().map(parse).prefetch(40).map(checked).batch(4))
    assert [source.index for source in eagerdbg.why().sources] == [3]


@pytest.mark.parametrize("what", ["error", f"test_pipeline_errors.py:{PARSE_LINE}"])
def test_a_replay_stops_inside_the_function_when_the_data_are_gone(what, monkeypatch):
    error_of(lambda: lines().map(parse).batch(4))
    pathlib.Path("rows.csv").unlink()
    folder = shutil.move(eagerdbg.load().path, "moved")
    seen = []
    monkeypatch.setattr("eagerdbg.debugger.stops.stop_at", seen.append)
    assert command("replay", folder, "--break", what).status == 1
    assert [(op.type, op.line) for op in seen] == [("DecodeCSV", PARSE_LINE)]


def test_a_function_that_calls_python_is_named_and_replay_says_why_it_cannot_run():
    def through_python(line):
        return parse(tf.ensure_shape(tf.numpy_function(lambda text: text, [line], tf.string), []))

    error_of(lambda: lines().map(through_python).batch(4))
    assert [source.index for source in eagerdbg.why().sources] == [BAD]
    result = command("replay", "--json")
    assert result.status == 3 and "calls Python" in result.json["cause"]
