"""`report --no-values` holds no data, and still says what happened. test_fixes.py checks the same of every cause."""

import contextlib
import html
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import command, untraceable
from support_reports import MARKER, assert_no_leak, pages

import eagerdbg
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.notes import Note
from eagerdbg.analysis.overview import GapKind
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.op_callbacks import stream
from eagerdbg.trace import events
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source
from eagerdbg.views.report import fixed_words

Dataset = tf.data.Dataset
NUMBER, TEXT = 7319.0, "confidential"
CASES = {}


def case(*told):
    """Takes what the page without values has to say of the program."""
    return lambda program: CASES.setdefault(program.__name__, (program, told))


def fit(*data, **options):
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(*data, shuffle=False, verbose=0, **options)


@case("Log_1 made NaN in step 0", "the log of a negative number", "row 1 of from_tensor_slices at test_no_values.py")
def a_negative_number():
    sum(Dataset.from_tensor_slices([1.0, -NUMBER]).map(tf.math.log))


@case("Exp_0 made +inf in step 0", "too large for its dtype", "bound the exponent with tf.minimum")
def an_overflow():
    tf.Variable(0.0).assign(tf.exp(tf.Variable(NUMBER)))


@case("raised InvalidArgumentError in step 0", "an index is out of range")
def an_index():
    tf.gather([1.0], [int(NUMBER)])


@case("raised InvalidArgumentError", "a text is not a number", "rows.txt, line 2")
def a_line_of_text():
    Path("rows.txt").write_text(f"1\n{TEXT}\n")
    list(Dataset.list_files("rows.txt").flat_map(tf.data.TextLineDataset).map(tf.strings.to_number))


@case("<td>NotFoundError<", "1 element", "rows.txt (row 0 of", "lost/cat.png (row 2 of")
def text_in_a_column_of_file_names():
    Path("rows.txt").touch()
    names = Dataset.from_tensor_slices(["rows.txt", f"a {TEXT} remark", "lost/cat.png"])
    list(names.take(2).map(tf.io.read_file).ignore_errors())
    list(names.skip(2).map(tf.io.read_file))


@case("an element raised KeyError in map(look_up)", "row 0 of from_tensor_slices")
def an_exception_in_a_pipeline():
    def look_up(key):
        return {}[key.numpy()]

    list(Dataset.from_tensor_slices([TEXT]).map(look_up))


@case("the run ended on ValueError")
def an_exception_outside_any_op():
    tf.abs(1.0)
    raise ValueError(NUMBER, TEXT)


@case("a NaN or an infinity was first seen at", "row 1 of")
def the_index_of_a_table():
    fit(pd.DataFrame({TEXT: [1, np.nan]}, index=["a", TEXT], dtype="float32"), np.ones(2))


@case("retracing", "a tf.function is traced again and again")
def the_arguments_of_a_function():
    function = tf.function(lambda number: tf.abs(number))
    for more in range(6):
        function(NUMBER + more)


@case("part of the run, as the recording stopped")
def notices_and_attrs():
    tf.strings.regex_replace("a", TEXT, "")
    stream.event(events.Notice(TEXT, stopped=True))


def assert_data_is_left_out(told, monkeypatch):
    monkeypatch.setattr(eagerdbg.Trace, "source", lambda *_: ())  # This file spells the data out.
    command("report", "-o", "whole.html")
    said = command("report", "--no-values").out
    whole = Path("whole.html").read_text()
    page = html.unescape(Path("report.html").read_text())
    assert "7319" in whole or TEXT in whole
    shown = (page + said).replace(str(Path.cwd()), "").replace(eagerdbg.load().path.name, "")
    assert [data for data in ("7319", "7,319", "7.319", TEXT) if data in shown] == []
    assert [words for words in told if words not in page] == []


@untraceable
@pytest.mark.parametrize("name", CASES)
def test_the_page_says_what_happened_without_the_data(name, monkeypatch):
    program, told = CASES[name]
    caught = contextlib.suppress(tf.errors.OpError, KeyError, ValueError)
    with caught, eagerdbg.debug_mode(), eagerdbg.record(mode="full", functions="traced"):
        program()
    assert_data_is_left_out(told, monkeypatch)
    assert_no_leak(eagerdbg.load(), eagerdbg.why())


def test_of_the_command_line_only_the_script_stays(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--patient", TEXT])
    with eagerdbg.record():
        tf.abs(1.0)
    assert_data_is_left_out(["train.py"], monkeypatch)


def test_of_the_source_only_the_lines_around_the_ops_stay():
    Path("train.py").write_text(f"import tensorflow as tf\nROWS = [{NUMBER}]" + "\n" * 5 + "tf.abs(ROWS)\n")
    with eagerdbg.record():
        runpy.run_path(str(Path("train.py").absolute()))
    command("report", "--no-values")
    page = Path("report.html").read_text()
    assert "tf.abs(ROWS)" in page and "ROWS = [7319" not in page


def test_a_spike_is_told_without_its_size(monkeypatch):
    rows = np.ones((160, 1), "float32")
    rows[133] = np.sqrt(4 * NUMBER - 3)
    eagerdbg.enable_guard(spike=50)
    with pytest.raises(eagerdbg.errors.EagerdbgError):
        fit(Dataset.from_tensor_slices((rows, np.zeros(160))).batch(4))
    eagerdbg.disable_guard()
    assert_data_is_left_out(["the loss spiked in step 33", "row 133 of from_tensor_slices"], monkeypatch)


@pytest.mark.parametrize("status", ["found", "unknown", "clean"])
def test_no_kind_of_problem_or_note_leaks_whether_it_is_known_or_new(status):
    with eagerdbg.record():
        tf.abs(1.0)
    sources = (Source("row", None, 3, label="index"),)
    kinds = [*ProblemKind, "a_new_kind"]
    problems = tuple(Problem(kind, None, "train.py", 5, "message", 0, sources, fix="fix", step=2) for kind in kinds)
    notes = tuple(Note(kind, "subject", "message") for kind in (*fixed_words.NOTES, "a_new_kind"))
    finding = Finding(status, "summary", cause="cause", fix="fix", sources=sources, notes=notes, problems=problems)
    with_values, without = pages(eagerdbg.load(), finding)
    assert MARKER in with_values and MARKER not in without
    assert [kind for kind in kinds if f">{kind}<" not in without] == []
    assert without.count("train.py:5") == without.count(", step 2<") == len(kinds)


def test_every_kind_of_problem_and_gap_has_words_without_data():
    assert (set(fixed_words.PROBLEMS), set(fixed_words.GAPS)) == (set(ProblemKind), set(GapKind))
