import keras
import numpy as np
import pytest
import tensorflow as tf
from support import recorded, status_of_why, this_line

import eagerdbg
from eagerdbg.errors import DivergenceWarning
from eagerdbg.trace import events, query

NUMBERS = np.array([1.0, 2.0, 3.0], "float32")


def cancelling(x):
    doubled = x * 2.0
    return tf.reduce_sum((doubled + 1e9) - 1e9)


SUBTRACTION = this_line() - 3


def under_xla(function):
    return tf.function(function, jit_compile=True, autograph=False)


def mismatches_in(run):
    return query.events(eagerdbg.load(run.path), events.Mismatch)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_gross_difference_is_found_at_the_op_where_it_begins(is_nested):
    compiled = under_xla(cancelling)
    function = tf.function(lambda x: compiled(x) + 1.0, autograph=False) if is_nested else compiled
    expected = function(NUMBERS).numpy()
    warning = "other numbers under XLA than op by op, first at Sub"
    with pytest.warns(DivergenceWarning, match=warning) as caught, eagerdbg.record() as run:
        results = [function(NUMBERS).numpy() for _ in range(3)]
    assert results == [expected] * 3 and len(caught) == 1
    finding = eagerdbg.why(run.path)
    assert (finding.status, finding.origin.type, finding.line) == ("found", "Sub", SUBTRACTION)
    assert "gave the program 12 where its ops, one by one, give 0" in finding.cause
    assert status_of_why(run.path) == 1 and len(mismatches_in(run)) == 3


def test_one_that_goes_into_a_variable_is_found_and_the_trials_leave_no_mark():
    weight = tf.Variable(NUMBERS)
    total = tf.Variable(0.0)

    def step():
        total.assign_add(cancelling(weight))
        return weight + 1.0

    with pytest.warns(DivergenceWarning):
        run = recorded(under_xla(step), mode="ops")
    assert (total.numpy(), weight.numpy().tolist()) == (12, NUMBERS.tolist())
    assert [(event.op_type, event.line, event.values) for event in mismatches_in(run)] == [("Sub", SUBTRACTION, None)]


def test_one_in_half_precision_is_found():
    function = under_xla(lambda x: (x + 8192.0) - 8192.0)
    with pytest.warns(DivergenceWarning, match="first at Sub"):
        recorded(lambda: function(tf.cast(NUMBERS, tf.float16)))


ALL_ROUNDING = {
    "a sum near zero": lambda x: tf.reduce_sum(x - tf.reduce_mean(x)),
    "its sign": lambda x: tf.sign(tf.reduce_sum(x - tf.reduce_mean(x))),
    "ties": lambda x: tf.cast(tf.argmax(tf.stack([x / 3, x * (1 / 3), x * 0.1 / 0.3])), x.dtype),
    "a level tanh": lambda x: 1 - tf.tanh(tf.abs(x) + 20) ** 2,
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ALL_ROUNDING)
def test_what_rounding_makes_is_no_difference(name, dtype):
    function = under_xla(ALL_ROUNDING[name])
    batches = np.random.default_rng(0).normal(size=(8, 40, 50)) * (1000 if dtype == "float32" else 1)
    assert mismatches_in(recorded(lambda: [function(tf.cast(batch, dtype)) for batch in batches])) == []


def test_adam_on_a_bias_that_batch_norm_cancels_is_no_difference():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
    model = keras.Sequential([keras.Input([4]), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.1), "mse", jit_compile=True)
    rows = np.random.default_rng(0).normal(size=(96, 4)).astype("float32")
    assert mismatches_in(recorded(lambda: model.fit(rows, rows[:, :1] * 100, verbose=0))) == []
