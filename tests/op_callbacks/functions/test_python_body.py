"""A tf.function whose Python body runs under the recorder."""

import functools
from pathlib import Path

import numpy as np
import pytest
import support
import tensorflow as tf
from support import plain

import eagerdbg

recorded = functools.partial(support.recorded, functions="op_by_op")


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_function_traced_earlier_runs_op_by_op_and_is_compiled_again_after(jit_compile):
    eager = []
    function = tf.function(lambda x: (eager.append(tf.executing_eagerly()), tf.exp(x))[1], jit_compile=jit_compile)
    x = tf.constant(1.0)
    function(x)
    assert [op.type for op in recorded(lambda: function(x)).ops] == ["Exp"]
    function(x)
    assert eager == [False, True]


def test_an_opaque_call_is_one_op_with_the_variables_it_may_have_changed():
    v = tf.Variable(1.0, name="v")

    @tf.function
    def bump(x):
        return v.assign_add(x) * 2

    (op,) = recorded(lambda: bump(tf.constant(2.0)), functions="opaque", mode="full").ops
    assert (op.type, op.name, op.opaque) == ("FunctionCall", "bump/FunctionCall_0", True)
    assert [(tensor.variable, tensor.value()) for tensor in op.outputs] == [(None, 6), ("v", 3)]


class Holder:
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def double(self, x):
        return x * 2


def with_default(x, y=(1, 2)):
    return x * 2, y


CALLS = {
    "signature": lambda: tf.function(lambda v: v * 2, input_signature=[tf.TensorSpec([2], tf.float32)])([1, 2]),
    "keyword": lambda: tf.function(lambda v: v * 2, input_signature=[tf.TensorSpec([], tf.float64)])(v=3),
    "method": lambda: Holder().double([1, 2]),
    "numpy": lambda: tf.function(lambda d: d["a"].dtype.is_floating)({"a": np.ones(2)}),
    "python values": lambda: tf.function(with_default)("ab"),
    "variable": lambda: tf.function(lambda v: (v, None))(tf.Variable(2)),
    "ragged": lambda: tf.function(lambda r: r + 1)(tf.ragged.constant([[1], []])),
    "control flow": lambda: tf.function(lambda n: tf.while_loop(lambda i: i < n, lambda i: (i + 2,), (0,))[0])(
        np.int32(3)
    ),
    "vectorized_map": lambda: tf.vectorized_map(tf.square, tf.range(3)),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_function_gives_what_it_gives_compiled(call):
    expected = plain(CALLS[call]())
    with eagerdbg.record(functions="op_by_op"):
        assert plain(CALLS[call]()) == expected


def test_arguments_that_do_not_fit_the_signature_are_still_refused():
    with eagerdbg.record(functions="op_by_op"), pytest.raises(TypeError):
        Holder().double([[1.0]])


def slope(x):
    return tf.gradients(x * x, x)[0]


def test_what_cannot_run_eagerly_is_opaque_and_runs_once():
    calls, x = tf.Variable(0), tf.constant(3.0)
    module = tf.Module()
    module.f = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, "model")
    functions = [
        tf.function(lambda x: (calls.assign_add(1), slope(x))[1]),
        tf.function(lambda x: x * len(x.graph.inputs) * 2),
        module.f.get_concrete_function(),
        tf.saved_model.load("model").f,
    ]
    with eagerdbg.record(functions="op_by_op") as run:
        results = [function(x) for function in functions]
    assert (results, calls.numpy()) == ([6] * 4, 1)
    assert sum(op.opaque for op in eagerdbg.load(run.path).ops) == 4


def test_no_debug_op_enters_a_saved_model():
    def saved_ops(path):
        module = tf.Module()
        module.weights = [tf.Variable(1.0), tf.Variable(2.0)]
        module.f = tf.function(lambda x: tf.exp(x) * 2, input_signature=[tf.TensorSpec([])])
        tf.saved_model.save(module, path)
        return [op.type for op in tf.saved_model.load(path).f.concrete_functions[0].graph.get_operations()]

    expected = saved_ops("plain")
    with eagerdbg.record(mode="full"):
        assert saved_ops("recorded") == expected
    assert b"Debug" not in Path("recorded/saved_model.pb").read_bytes()


def test_seeded_random_values_in_a_function_get_one_warning():
    draw = tf.function(lambda: tf.random.normal([]) + tf.random.uniform([]))
    recorded(draw)
    tf.random.set_seed(1)
    recorded(lambda: tf.random.normal([]))
    with pytest.warns(eagerdbg.DivergenceWarning, match="seeded RandomStandardNormal") as caught:
        recorded(lambda: (draw(), draw()))
    assert len(caught) == 1
