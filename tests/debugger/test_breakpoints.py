import gc
import io
import os
import re
import sys
import threading
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import only, this_line

import eagerdbg
from eagerdbg.errors import UsageError


def small_model():
    keras.utils.set_random_seed(0)
    dense = [keras.layers.Dense(3, name="dense"), keras.layers.Dense(1, name="dense_1")]
    model = keras.Sequential([keras.Input((2,)), *dense], name="model")
    model.compile("sgd", "mse")
    return model


def fit(model):
    model.fit(np.ones((6, 2), "float32"), np.ones(6, "float32"), batch_size=2, verbose=0, shuffle=False)
    return model


def hits(what, program, **limits):
    seen = []
    with eagerdbg.break_on(what, seen.append, **limits):
        program()
    return seen


def test_a_live_op_is_the_op_that_the_recording_has():
    model, live = small_model(), []
    with eagerdbg.record(mode="full") as run:
        tf.abs(1.0)
        with eagerdbg.break_on(lambda op: True, live.append):
            fit(model)
    trace = eagerdbg.load(run.path)
    assert len(live) == len(trace.ops) - 1 and live[-1].step == 3
    for op in live:
        stored = trace.ops[op.index]
        assert type(op) is type(stored)
        for field in ("name", "type", "step", "file", "line", "phase", "thread", "device", "attrs", "stack"):
            assert getattr(op, field) == getattr(stored, field)
        assert (op.forward and op.forward.name) == (stored.forward and stored.forward.name)
        assert [t.name for t in op.inputs if t.producer] == [t.name for t in stored.inputs if t.producer]
        for ours, theirs in zip(op.outputs, stored.outputs, strict=True):
            for field in ("name", "dtype", "shape", "variable", "has_value", "health"):
                assert getattr(ours, field) == getattr(theirs, field)
            if ours.has_value:
                np.testing.assert_array_equal(ours.value(), theirs.value(), strict=True)


def layers_and_logs():
    x = tf.ones([1, 2])
    with tf.GradientTape() as tape:
        tape.watch(x)
        for scope in ("dense", "dense_1"):
            with tf.name_scope("model"), tf.name_scope(scope):
                y = tf.matmul(x, x, transpose_b=True)
    tape.gradient(y, x)
    tf.math.log1p(tf.math.log(y * 0) + 200)


FORWARD = ["model/dense/MatMul_0", "model/dense_1/MatMul_0"]
BACKWARD = ["gradient_tape/model/dense_1/MatMul_0", "gradient_tape/model/dense_1/MatMul_1"]


@pytest.mark.parametrize(
    ("what", "names"),
    [
        ("MatMul", FORWARD + BACKWARD),
        ("Log", ["Log_0"]),
        ("Add", ["AddV2_0"]),
        ("dense", FORWARD[:1]),
        ("dense_1", FORWARD[1:] + BACKWARD),
        ("dense_1/MatMul_0", FORWARD[1:]),
        ("model/dense_1/MatMul_0:0", FORWARD[1:]),
        (BACKWARD[1], BACKWARD[1:]),
        ("model/dense/*", FORWARD[:1]),
        ("Log.*", ["Log_0", "Log1p_0"]),
        ("Log|AddV2", ["Log_0", "AddV2_0"]),
        (re.compile("^model"), FORWARD),
        ("has_nan", ["Log1p_0"]),
        ("has_inf_or_nan", ["Log_0", "AddV2_0", "Log1p_0"]),
        ("max > 1.5 and size == 1", FORWARD),
        (["Log", "Log1p"], ["Log_0", "Log1p_0"]),
        (lambda op: op.phase == "backward" and op.type == "MatMul", BACKWARD),
    ],
)
def test_what_a_breakpoint_matches(what, names):
    assert [op.name for op in hits(what, layers_and_logs)] == names


def test_a_backward_op_leads_to_its_forward_op_and_line():
    x = tf.constant([4.0, 0.0])

    def program():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sqrt(x)
        tape.gradient(y, x)

    found = []
    with eagerdbg.break_on("has_inf", lambda op: found.append((op.type, op.line, op.forward.inputs[0].value()))):
        program()
    assert found[0][:2] == ("SqrtGrad", this_line() - 6) and found[0][2].tolist() == [4, 0]


def test_steps_limit_it_and_the_step_is_traced_once_as_without_it():
    model, eager = small_model(), []

    def loss(y, predicted):
        eager.append(tf.executing_eagerly())
        return tf.square(y - predicted)

    model.compile("sgd", loss)
    assert [op.step for op in hits("dense/MatMul_0", lambda: fit(model), step=1)] == [1]
    assert eager == [False]
    assert [op.step for op in hits("dense/MatMul_0", lambda: fit(model), step=range(1, 9))] == [1, 2]


def test_it_does_not_change_the_weights():
    expected = fit(small_model()).get_weights()
    model = small_model()
    with eagerdbg.break_on("MatMul", lambda op: tf.reduce_sum(op.outputs[0].value())):
        fit(model)
    for ours, theirs in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize(("element", "indices"), [(1, [1]), ([0, 11], [0, 11]), ("line 2", [1]), ("b.txt", [12])])
def test_an_element_limits_it(debugging, element, indices):
    tf.io.write_file("a.txt", "1\n" * 12), tf.io.write_file("b.txt", "2\n")
    dataset = tf.data.TextLineDataset(["a.txt", "b.txt"]).map(tf.strings.to_number).filter(lambda x: x > 0)
    assert [op.element.index for op in hits("StringToNumber", lambda: list(dataset), element=element)] == indices


def test_an_action_is_neither_recorded_nor_stopped_on_even_if_it_runs_a_pipeline(debugging):
    dataset, seen = tf.data.Dataset.range(2).map(lambda n: n * n), []
    with eagerdbg.record() as run, eagerdbg.break_on("Mul", lambda op: seen.append((op, list(dataset)))):
        tf.multiply(2, 3)
    assert len(seen) == 1 and len(eagerdbg.load(run.path).ops) == 1


def test_an_actions_exception_reaches_the_program_and_the_op_is_recorded(debugging):
    def fail(op):
        raise KeyError(op.name)

    with pytest.raises(KeyError, match="map/Neg_0"), eagerdbg.record() as run, eagerdbg.break_on("Neg", fail):
        list(tf.data.Dataset.range(2).map(lambda n: -n))
    assert only(eagerdbg.load(run.path), "Neg").element.index == 0


def test_it_sees_other_threads_and_ops_that_raise():
    def program():
        thread = threading.Thread(target=lambda: tf.matmul([[1.0]], [[2.0]]), name="worker")
        thread.start(), thread.join()
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))

    ran, raised = hits("MatMul", program)
    assert (ran.thread, ran.error, raised.error.type) == ("worker", None, "InvalidArgumentError")
    assert raised.inputs[1].shape == (2, 3)


def test_it_keeps_no_tensor_alive():
    with eagerdbg.break_on("has_nan", print):
        first = tf.ones([4]) + 1
        alive, later = weakref.ref(first), first * 2
        del first
        gc.collect()
        assert alive() is None and later.shape == [4]


def test_a_misspelt_type_is_pointed_out(capsys):
    hits("Matmul", layers_and_logs)
    assert "no op matched the breakpoint on Matmul; ops that did run include MatMul" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments", [{"what": 3}, {"what": ""}, {"what": "max >"}, {"action": "x"}, {"step": "1"}, {"element": -1}]
)
def test_bad_arguments_fail_at_once(arguments):
    with pytest.raises(UsageError):
        eagerdbg.break_on(**{"what": "Mul", **arguments})


@pytest.mark.parametrize("stdin", ["captured", "absent", "closed", "null", "silent pipe"])
def test_with_no_terminal_a_stop_is_printed_and_the_program_goes_on(debugging, stdin, capsys, monkeypatch):
    reading, writing = os.pipe()
    with open(os.devnull) as null, open(reading) as pipe, open(writing):
        closed = io.StringIO()
        closed.close()
        streams = {"captured": sys.stdin, "absent": None, "closed": closed, "null": null, "silent pipe": pipe}
        monkeypatch.setattr(sys, "stdin", streams[stdin])
        with eagerdbg.break_on("Neg"), eagerdbg.break_on("Neg"):
            assert len(list(tf.data.Dataset.range(60).map(lambda n: -n))) == 60
    out, err = capsys.readouterr()
    assert not out and err.count("stopped after map/Neg_") == 50 and "only the first 50" in err
    assert f"{__file__}:" in err and "element 2 of map(<lambda>)" in err and "int64[]  -2" in err


def test_the_users_own_breakpoint_hook_is_what_opens(monkeypatch, capsys):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    with eagerdbg.break_on("Neg"):
        tf.negative(1)
        assert capsys.readouterr() == ("", "")
        monkeypatch.setenv("PYTHONBREAKPOINT", "builtins.print")
        tf.negative(1)
    assert capsys.readouterr().out == "\n"
