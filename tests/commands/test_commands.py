import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import command, in_terminal, python, recorded

import eagerdbg

SOURCE = """\
w = tf.Variable([1.0, 2.0], name="layer/w")
for shift in (0.0, 1.0, 2.0):
    with tf.GradientTape() as tape, tf.name_scope("layer"):
        y = tf.multiply(w.read_value(), 3.0)
        loss = tf.reduce_sum(tf.square(y))
    tape.gradient(loss, w)
    bad = tf.math.log(y - 3 * shift)
    w.assign_add([0.0, 1.0], read_value=False)
    run.next_step()
"""


@pytest.fixture(autouse=True)
def trace():
    Path("model.py").write_text(SOURCE)
    with eagerdbg.record(mode="full") as run:
        exec(compile(SOURCE, str(Path("model.py").absolute()), "exec"), {"tf": tf, "run": run})
    Path("model.py").unlink()
    return eagerdbg.load()


def names(*words):
    return [(each["step"], each["name"]) for each in command(*words, "--json").json]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-f", "has_inf_or_nan"], [(1, "Log_0:0"), (2, "Log_0:0")]),
        (["-f", "has_nan"], [(2, "Log_0:0")]),
        (["-f", "has_inf_or_nan", "-r"], [(2, "Log_0:0"), (1, "Log_0:0")]),
        (["-f", "has_inf_or_nan", "-fenn", "Log"], []),
        (["-f", "max > 150 and dtype == 'float32'", "-n", "layer/"], [(2, "layer/Sum_0:0")]),
        (["-f", "(value == -3).any()"], [(2, "Sub_0:0")]),
        (["-t", "Su[bm]", "--step", "1", "-s", "op_type"], [(1, "Sub_0:0"), (1, "layer/Sum_0:0")]),
        (["-t", "Log", "--step", "::2", "--thread", "Main"], [(0, "Log_0:0"), (2, "Log_0:0")]),
        (["--worker", "worker:1"], []),
    ],
)
def test_lt(flags, expected):
    assert names("lt", *flags) == names("list_tensors", *flags) == expected


def test_lt_shows_the_line_and_a_loud_nan():
    assert re.search(r"2  Log_0:0 +float32\[2\] +model.py:7 .* 1 NaN", command("lt", "-t", "Log").out)


def test_pt():
    assert command("pt", "layer/Mul_0:0", "--json").json["value"] == [3, 12]
    assert command("pt", "Mul_0[1]", "-n", "0", "--json").status == 2  # Two scopes have a Mul_0.
    assert command("pt", "layer/Mul_0[-1:]", "--step", "1", "--json").json["value"] == [9]
    assert command("pt", "Log_0", "--json").json["value"][0] == "NaN"
    shown = command("pt", "layer/Mul_0", "-n", "0", "-s", "-r", "[5, inf]", "-w", "out.npy", "--json").json
    assert (shown["numeric_summary"]["std"], shown["in_ranges"], np.load("out.npy").tolist()) == (1.5, [[1]], [3, 6])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["pt", "layer/Sqare_0"], "did you mean layer/Square_0"),
        (["pt", "Log_0:3"], "has 1 outputs"),
        (["pt", "Log_0[7]"], "cannot take [7]"),
        (["pt", "Log_0", "-n", "3"], "recorded 3 times"),
        (["ni", "Log_0", "--step", "9"], "not recorded in step 9"),
        (["lt", "-f", "has_nans"], "did you mean has_nan"),
        (["lt", "-f", "max >"], "not an expression"),
        (["eval", "`Log_0` + nope"], "NameError"),
        (["ps", "modle.py"], "did you mean model.py"),
        (["history", "-g", "Log_0"], "no gradient"),
        (["history", "-g", "loss"], "name a variable"),
        (["pt", "Log_0", "-n", "0", "--step", "1"], "is from step 0, not 1"),
        (["pt", "Log_0", "--step", "9" * 30], "not recorded in step 999"),
        (["lt", "--step", "9" * 30], "beyond the steps of any run"),
        (["lt", "--step", "::" + "9" * 30], "beyond the steps of any run"),
        (["history", "Log_0", "--step", "2:2"], "2:2 holds no step"),
        (["run", "--steps", "5:2", "model.py"], "5:2 holds no step"),
    ],
)
def test_a_mistake_gets_one_helpful_line(words, cause):
    result = command(*words)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert cause in result.err


def test_a_value_that_was_not_kept_says_which_mode_keeps_it():
    recorded(lambda: tf.exp([0.0, 1.0]))
    result = command("pt", "Exp_0")
    assert result.status == 2 and "--mode full" in result.err and "max 2.718" in result.out
    assert command("pt", "Exp_0", "-s").status == 0


def test_ni_li_and_lo():
    shown = command("ni", "layer/Sum_0", "-a", "-d", "-t", "--step", "0").out
    for expected in ("model.py:5  loss =", "layer/Square_0:0", "keep_dims = False", "step 2", "in <module>"):
        assert expected in shown
    assert [each["name"] for each in command("li", "Log_0", "--json").json] == ["Sub_0:0"]
    tree = [(each["depth"], each["name"]) for each in command("li", "Log_0", "-r", "-d", "2", "--json").json]
    assert tree == [(1, "Sub_0:0"), (2, "layer/Mul_0:0"), (2, "Sub_0:in1")]
    assert "[Log] Log_0" in command("lo", "layer/Mul_0", "-r", "-t").out


def test_ls_and_ps_use_the_stored_source():
    assert re.search(r"model.py +\d+ +1 with NaN, 1 with inf", command("ls").out)
    lines = command("ps", "model.py", "-b", "7").out.splitlines()
    assert re.fullmatch(
        r" +7 +bad = tf.math.log\(y - 3 \* shift\) +# 6 ops: Sub, Log  1 with NaN, 1 with inf", lines[1]
    )
    assert "Log_0:0" in command("ps", "model.py", "-t").out


def test_eval():
    assert command("eval", "np.sum(`layer/Mul_0:0` - `layer/Mul_0:0[0]`)").out == "6.0\n"
    assert command("eval", "`layer/Mul_0`", "--step", "1", "--json").json["value"] == [3, 9]


def test_lp_adds_up_to_the_same_total_every_way(trace):
    for by in ("op_type", "layer", "line"):
        groups = command("lp", "--by", by, "--json").json["groups"]
        assert sum(group["seconds"] for group in groups) == pytest.approx(sum(op.duration for op in trace.ops))
    assert "includes dispatch" in command("lp").out


def test_history_and_gradients(trace):
    maxima = lambda *words: [each["health"]["max"] for each in command("history", *words, "--json").json]  # noqa: E731
    assert maxima("layer/Mul_0") == [6, 9, 12]
    assert maxima("w") == [2, 3, 4, 5]
    assert maxima("w", "-g") == [36, 54, 72]
    assert np.array(trace.gradients("layer/Mul_0")).tolist() == [[6, 12], [6, 18], [6, 24]]
    assert trace.gradients("layer/Sum_0") == [1, 1, 1]
    assert "!" in command("history", "Log_0").out


def test_pt_and_lt_say_which_steps_they_show():
    assert command("pt", "Log_0").out.splitlines()[1].startswith("step 2 (the last that has it), model.py:7")
    assert command("pt", "Log_0", "--step", "1").out.splitlines()[1].startswith("step 1, model.py:7")
    for steps in f"{2**40}", f"{2**40}::{2**40}":
        assert command("lt", "--step", steps).out.endswith("no such step was recorded; the first is 0 and the last 2\n")


def history_of_loss(*words):
    return [(each["step"], each["health"]["max"]) for each in command("history", "loss", *words, "--json").json]


def test_history_of_the_loss_is_what_the_tape_differentiated():
    assert history_of_loss() == [(0, 45), (1, 90), (2, 153)]
    assert history_of_loss("--step", "1:") == [(1, 90), (2, 153)]
    assert re.search(r"1 +float32\[\] +90 +layer/Sum_0:0  model.py:5", command("history", "loss").out)
    recorded(lambda: tf.exp(1.0))
    assert "the trace has no loss" in command("history", "loss").err
    recorded(lambda: tf.Variable(7.0, name="loss"))
    assert history_of_loss() == [(0, 7)]


def test_history_of_the_loss_is_what_keras_logs_also_under_loss_scaling():
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()), "mse")
    with eagerdbg.record(functions="traced"):
        logged = model.fit(np.ones([4, 2]), np.ones([4, 1]), epochs=3, verbose=0).history["loss"]
    assert history_of_loss() == [(step, pytest.approx(loss)) for step, loss in enumerate(logged)]


def test_info_says_what_was_not_observed():
    assert command("info", "--json").json["not_observed"] == []
    recorded(tf.function(lambda: tf.exp(1.0)), functions="opaque", steps=2)
    shown = command("info").out
    assert "--functions op_by_op" in shown and "--steps" in shown and "finished" in shown


def test_lineage_and_find_in_python(trace):
    assert [op.name for op in trace.find_path("layer/Mul_0", "Log_0")] == ["layer/Mul_0", "Sub_0", "Log_0"]
    assert trace.find_path("Log_0", "layer/Mul_0") == []
    assert [op.type for op in trace.consumers("Sub_0:0")] == ["Log"]
    first = trace.get_ops("Log_0")[0]
    assert [op.type for op in trace.transitive_inputs(first)] == [
        "VarHandleOp",
        "AssignVariableOp",
        "ReadVariableOp",
        "Identity",
        "Mul",
        "Sub",
    ]
    found = trace.find(lambda tensor, value: value is not None and np.any(value > 50), first_n=1)
    assert [(tensor.op.step, tensor.name) for tensor in found] == [(1, "layer/Square_0:0")]


def test_the_prompt_reads_a_pipe_and_takes_the_stock_flags():
    lines = "pt layer/Mul_0[0, ...] -n 0\nnonsense\nhelp lt\neval np.max(`layer/Mul_0`) + 1\n"
    flags = ["--dump_dir=eagerdbg_dumps", "--ui_type", "readline", "--validate_graph=false", "--log_usage"]
    result = python("-m", "eagerdbg", "analyze", *flags, input=lines)
    assert result.returncode == 0 and result.stdout.endswith("13.0\n")
    assert "no command nonsense" in result.stderr and "\x1b" not in result.stdout


def test_the_prompt_in_a_terminal_completes_remembers_pages_and_colours():
    session = in_terminal("-m", "eagerdbg", "analyze", TERM="xterm", PAGER="sed s/^/paged:/", PROMPT_TOOLKIT_NO_CPR="1")
    session.expect("eagerdbg>")
    for keys, expected in [
        ("print_t\t", "ensor"),
        (" layer/Squ\t", "are_0:0"),
        ("\r", r"\[ +9\. 144\.\]"),
        ("", "eagerdbg>"),
    ]:
        session.send(keys)
        session.expect(expected)
    session.send("\x1b[A")
    session.expect("print_tensor")
    session.send(" -n 0\r")
    session.expect(r"\x1b\[36mlayer/Square_0:0[\s\S]*\[ 9\. 36\.\][\s\S]*eagerdbg>")
    session.setwinsize(10, 200)
    session.send("lt\r")
    session.expect(r"paged:.*tensors in[\s\S]*eagerdbg>")
    session.sendeof()
    assert session.wait() == 0
