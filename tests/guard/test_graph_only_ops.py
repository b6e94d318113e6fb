"""Steps with an op that cannot be run by itself."""

import tensorflow as tf
from support import command
from support_guard import ROOT_LINE, Loop, X, Y, fault_of, guarding, spoiled
from tensorflow.compiler.tf2xla.python import xla


def through_a_stack(x):
    stack = tf.raw_ops.StackV2(max_size=1, elem_type=tf.float32)
    with tf.control_dependencies([tf.raw_ops.StackPushV2(handle=stack, elem=x)]):
        return tf.raw_ops.StackPopV2(handle=stack, elem_type=tf.float32)


def with_targets_through(function, **options):
    loop = Loop(**options)
    loss = loop.loss
    loop.loss = lambda x, y: loss(x, function(y))
    return loop


def test_an_op_of_xla_is_run_under_xla():
    loop = with_targets_through(lambda y: xla.reduce_precision(y, 8, 7), jit_compile=True)
    error = fault_of(lambda: loop.run(spoiled(-1)))
    assert (error.step, error.finding.origin.type, error.finding.line) == (7, "Sqrt", ROOT_LINE)
    assert command("replay", error.trace_path, "--json").json["summary"] == error.finding.summary


def test_any_other_leaves_its_function_compiled_and_the_finding_says_so():
    error = fault_of(lambda: with_targets_through(through_a_stack).run(spoiled(-1)))
    assert (error.step, error.finding.status) == (7, "unknown")
    assert "not observed: the inside of compiled functions: train" in error.finding.cause
    assert (error.trace_path / "step.zip").exists()


def test_such_a_step_is_skipped():
    with guarding(on_fault="skip"):
        skipping = with_targets_through(through_a_stack).run(spoiled(-1))
    assert skipping.weights == Loop().run(X, Y, without=[7]).weights
