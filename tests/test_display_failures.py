"""A failure to display something never ends the program."""

import io
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf
from support import ENVIRONMENT, python, recorded

import eagerdbg
from eagerdbg import tdb
from eagerdbg._python import muting, notices
from eagerdbg.views import html, stop_view, summary


@pytest.fixture(autouse=True)
def nothing_told_yet(monkeypatch):
    monkeypatch.setattr(notices, "_failures_told", set())


def fail(*args, **kwargs):
    raise RuntimeError("broken\nin two lines")


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("stderr", [None, closed(), object()], ids=["missing", "closed", "no stream"])
def test_a_program_runs_on_without_a_stderr(stderr, monkeypatch, capsys):
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    dataset = tf.data.Dataset.from_tensor_slices
    with monkeypatch.context() as patch, eagerdbg.debug_mode(), eagerdbg.break_on("StringToNumber"):
        patch.setattr(sys, "stderr", stderr)
        numbers = [float(n) for n in dataset(["1", "é", "3"]).map(tf.strings.to_number).ignore_errors()]
    assert numbers == [1, 3]
    assert capsys.readouterr().out == ""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "spoil",
    [
        "os.dup2(os.open('/dev/full', os.O_WRONLY), 2)",
        "os.close(2)",
        "sys.stderr.close()",
    ],
)
def test_a_stderr_that_takes_nothing_changes_neither_the_output_nor_the_exit_status(spoil):
    source = f"""if True:
        import os, sys
        from eagerdbg._python import notices
        {spoil}
        notices.notice("lost")
        notices.warn("lost too", UserWarning)
        print("done")
        """
    result = python("-c", source, env={**ENVIRONMENT, "PYTHONUNBUFFERED": ""})
    assert (result.returncode, result.stdout) == (0, "done\n")


def test_a_warning_that_the_user_made_an_error_is_raised():
    with warnings.catch_warnings(action="error"), pytest.raises(eagerdbg.DivergenceWarning):
        notices.warn("differs", eagerdbg.DivergenceWarning)


def test_a_notice_is_escaped_for_a_stream_that_takes_only_ascii(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(io.BytesIO(), "ascii"))
    notices.notice("é.png")
    assert sys.stderr.buffer.getvalue() == b"eagerdbg: \\xe9.png\n"


def test_muting_leaves_a_missing_stream_missing(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    with muting.muted():
        assert sys.stdout is None


@pytest.mark.parametrize("draw", [fail, lambda ctx, loss: fail], ids=["drawing", "rendering"])
def test_a_plot_that_fails_is_told_of_once(draw, capsys):
    for loss in 1.0, 2.0:
        tdb.plot_op(draw, [loss], name="loss")
    tdb.reset()
    assert capsys.readouterr().err == "eagerdbg: could not show the plot loss: RuntimeError: broken\n"


def test_a_shell_that_cannot_name_a_cell_leaves_the_files_name(monkeypatch):
    shell = SimpleNamespace(compile=SimpleNamespace(format_code_name=fail))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    assert summary.place("<cell>", 3) == "<cell>:3"


def test_a_value_whose_html_fails_is_left_to_be_shown_as_text(monkeypatch, capsys):
    trace = recorded(lambda: tf.negative(1.0))
    monkeypatch.setattr(html, "render", fail)
    assert trace._repr_html_() is None
    assert capsys.readouterr().err == "eagerdbg: could not show a Trace as HTML: RuntimeError: broken\n"


def test_an_op_that_cannot_be_described_is_still_named(monkeypatch, capsys):
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    monkeypatch.setattr(stop_view, "op_lines", fail)
    with eagerdbg.break_on("Neg"):
        assert int(tf.negative(1)) == -1
    assert "eagerdbg: stopped after Neg_0\n" in capsys.readouterr().err
