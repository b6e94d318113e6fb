"""What `diagnose` says of a problem, and where else that shows."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, command, recorded, this_line
from support_programs import COLUMN, VALUE, Dataset, X, descend, mse, regress, update, weight

import eagerdbg
from eagerdbg.analysis.checks.kinds import SYMPTOMS, ProblemKind
from eagerdbg.cli import closing

BROADCAST_LINE = this_line() + 5


def broadcasting():
    w = weight(4, 1)
    descend(lambda: tf.reduce_mean(tf.square(X @ w - VALUE)), [w])


def sound():
    regress([(X, COLUMN)] * 3)


def reasons(trace):
    return {each.kind: each.reason for each in eagerdbg.diagnose(trace).not_checked}


def test_the_command_gives_the_problem_as_json_and_exits_with_1():
    result = command("diagnose", recorded(broadcasting).path, "--json")
    assert (result.status, list(result.json)) == (1, ["problems", "checked", "not_checked", "incomplete"])
    (problem,) = result.json["problems"]
    assert [problem[key] for key in ("kind", "certainty", "file", "line")] == [
        "loss_broadcast", "certain", __file__, BROADCAST_LINE,
    ]  # fmt: skip
    assert "[32, 1] against [32] to [32, 32]" in problem["message"] and "tf.squeeze" in problem["fix"]
    assert sorted([*result.json["checked"], *(each["kind"] for each in result.json["not_checked"])]) == sorted(
        ProblemKind
    )


def test_a_sound_run_exits_with_0_and_says_what_was_not_checked():
    result = command("diagnose", recorded(sound).path)
    assert result.status == 0 and result.out.startswith("No problem found")
    assert "not_learning: it takes 10 training steps to tell, and the trace has 3" in result.out


def test_a_missing_trace_exits_with_2():
    assert command("diagnose", "nowhere").status == 2


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"mode": "ops"}, "loss_broadcast", "keeps no statistics"),
        ({"op_type": "Sub"}, "loss_broadcast", "ops were chosen by --op-type"),
        ({"functions": "op_by_op"}, "retracing", "record with --functions traced"),
        ({}, "split_leak", "no tf.data pipeline in debug mode"),
    ],
)
def test_a_kind_without_its_evidence_is_not_checked(options, kind, words):
    assert words in reasons(recorded(broadcasting, **options))[kind]


def test_every_stored_trace_is_diagnosed_without_a_fault_of_ours():
    folders = {file.parent for file in (ROOT / "tests/trace/golden").rglob("*.metadata")}
    assert folders
    for folder in folders:
        assert [text for text in reasons(folder).values() if text.startswith("a bug")] == []


def test_why_is_not_just_clean():
    trace = recorded(broadcasting)
    finding = eagerdbg.why(trace)
    assert finding.summary.endswith("but the run has a problem")
    assert finding.problems == eagerdbg.diagnose(trace).problems
    assert "loss_broadcast (certain)" in command("why", trace.path).out


def test_the_end_of_a_run_shows_the_problem(capsys):
    trace = recorded(broadcasting)
    closing.say(str(trace.path), "RUN", len(trace.ops), ["train.py"])
    said = capsys.readouterr().err
    assert "loss_broadcast (certain)" in said and said.endswith("next: eagerdbg diagnose RUN\n")


def test_a_notebook_shows_the_problem():
    trace = recorded(broadcasting)
    for shown in (trace, eagerdbg.diagnose(trace), eagerdbg.why(trace)):
        assert "each row is paired with every other row" in shown._repr_html_()


@pytest.mark.parametrize("flags", [[], ["--no-values"]])
def test_the_report_shows_the_problem_and_its_numbers_only_with_values(flags, tmp_path):
    command("report", recorded(broadcasting).path, "-o", "page.html", *flags)
    page = (tmp_path / "page.html").read_text()
    (problem,) = eagerdbg.diagnose().problems
    assert ">loss_broadcast<" in page and (problem.message in page) == (not flags)


def test_a_failing_test_shows_the_problem(pytester):
    pytester.makepyfile(
        """
        from support_programs import VALUE, X, descend, mse, weight

        def test_it_learns():
            w = weight(4, 1)
            descend(lambda: mse(X @ w, VALUE), [w])
            assert mse(X @ w, VALUE[:, None]) < 0.1
        """
    )
    assert "loss_broadcast (certain)" in pytester.runpytest_inprocess("--eagerdbg").stdout.str()


def test_a_spike_names_its_step_and_its_row(debugging):
    y = COLUMN.copy()
    y[21] = 4e6
    w = weight(4, 1)
    with eagerdbg.record() as run:
        for batch in Dataset.from_tensor_slices((X, y)).batch(4):
            descend(lambda x, y: mse(x @ w, y), [w], [batch])
            run.next_step()
    (problem,) = eagerdbg.diagnose(run.path).problems
    assert (problem.kind, problem.step, [source.index for source in problem.sources]) == ("loss_spike", 5, [21])


def test_a_column_off_scale_is_named():
    (problem,) = eagerdbg.diagnose(recorded(lambda: regress([(X * np.float32([1, 1, 900, 1]), COLUMN)]))).problems
    assert problem.kind == "input_scale" and "in column 2," in problem.message


def test_retracing_names_the_argument():
    scale = tf.function(lambda x, step: x * step)
    trace = recorded(lambda: [scale(tf.ones(2), step=step) for step in range(5)], functions="traced")
    (problem,) = eagerdbg.diagnose(trace).problems
    assert "traced 5 times in 5 calls: its argument step is a Python value: 0, 1, 2" in problem.message


def test_a_decoders_warning_names_the_file_and_is_written_no_more_often(debugging, capfd):
    good = tf.io.encode_jpeg(np.full((16, 16, 1), 99, "uint8")).numpy()
    for name, content in ("good.jpg", good), ("bad.jpg", good[:-2] + b"\x01" * 40 + good[-2:]):
        Path(name).write_bytes(content)

    def read():
        list(Dataset.from_tensor_slices(["good.jpg", "bad.jpg"]).map(tf.io.read_file).map(tf.io.decode_jpeg))

    read()
    unrecorded = capfd.readouterr().err.count("Corrupt JPEG data")
    (problem,) = eagerdbg.diagnose(recorded(read)).problems
    assert (problem.kind, [source.file for source in problem.sources]) == ("decoder_warning", ["bad.jpg"])
    assert capfd.readouterr().err.count("Corrupt JPEG data") == unrecorded > 0


def trained_at(rate):
    w, optimizer = weight(4, 1, scale=0.01), keras.optimizers.SGD(rate)

    def run():
        for _ in range(10):
            with tf.GradientTape() as tape:
                loss = mse(X @ w, COLUMN)
            update(optimizer, tape, loss, [w])

    return recorded(run)


def test_a_loss_that_does_not_fall_comes_with_its_learning_rate():
    (problem,) = eagerdbg.diagnose(trained_at(1e-8)).problems
    assert problem.kind == "not_learning" and problem.message.endswith("the learning rate is 1e-08")


def test_a_warm_up_is_not_judged():
    trace = trained_at(keras.optimizers.schedules.PolynomialDecay(0.0, 10**6, 0.01))
    assert reasons(trace)["not_learning"] == "the learning rate is still warming up"


def test_why_says_that_it_does_not_know_where_an_earlier_layer_was_built():
    layer = keras.layers.Rescaling(1e30)
    trace = recorded(lambda: layer(tf.constant([1e30])))
    assert eagerdbg.why(trace).built_at is None
    assert "it was created before eagerdbg was on" in command("why", trace.path).out


def test_no_kind_is_a_symptom_of_its_own_symptom():
    def all_symptoms(kind, seen):
        assert kind not in seen
        for each in SYMPTOMS.get(kind, ()):
            all_symptoms(each, [*seen, kind])

    for kind in ProblemKind:
        all_symptoms(kind, [])


def test_the_manual_has_every_kind():
    page = (ROOT / "docs/diagnose.md").read_text()
    assert [kind for kind in ProblemKind if f"`{kind}`" not in page] == []
