import bdb
import builtins
import contextlib
import gc
import itertools
import logging
import os
import pdb
import shutil
import sys
import threading
import tracemalloc
from types import FunctionType

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ops_of
from tensorflow.python.eager import context

import eagerdbg


def everything_patchable():
    """Each callable of the libraries that we hook, found without asking our own code what it has patched."""
    libraries = [
        module for name, module in list(sys.modules.items()) if name.startswith(("tensorflow.python", "keras"))
    ]
    found = {"callbacks": list(context.context().op_callbacks), "finders": list(sys.meta_path), "trace": sys.gettrace()}
    for module in (*libraries, bdb, builtins, logging, pdb, sys):
        for name, value in list(vars(module).items()):
            if callable(value) and type(module) is type(sys) and name != "last_type":
                found[module.__name__, name] = value
            for member, each in list(vars(value).items()) if isinstance(value, type) else ():
                if isinstance(each, FunctionType | property) or member.startswith("_eagerdbg"):
                    found[module.__name__, name, member] = each
    return found


@pytest.fixture
def leaves_nothing_patched():
    with eagerdbg.debug_mode(), eagerdbg.record("warm-up"):
        Training().step()
    before = everything_patchable()
    yield
    after = everything_patchable()
    loaded_since = {key[0] for key in after} - {key[0] for key in before}
    changed = [key for key in {*before, *after} if before.get(key) != after.get(key) and key[0] not in loaded_since]
    assert changed == []


class Training:
    def __init__(self):
        self.weight = tf.Variable(2.0)
        self.step_on = eagerdbg.guard(tf.function(self._train), state=[self.weight], dump_dir="guarded")

    def _train(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(x * self.weight))
        self.weight.assign_sub(0.25 * tape.gradient(loss, self.weight))
        return loss

    def step(self, value=1.0):
        (batch,) = tf.data.Dataset.from_tensors(value).map(tf.negative).map(tf.negative).batch(1)
        return self.step_on(batch)


@pytest.mark.usefixtures("leaves_nothing_patched")
def test_any_order_of_entry_and_exit():
    orders = list(itertools.permutations(["mode", "record", "break"]))
    for entering, leaving in itertools.product(orders, orders):
        training, expected, stops, on = Training(), 2.0, [], set()
        features = {
            "mode": eagerdbg.debug_mode(),
            "record": (run := eagerdbg.record()),
            "break": eagerdbg.break_on(["Sqrt", "Neg"], stops.append),
        }
        counts = {"record": [0, 0], "break": [0, 0]}
        for name in (*entering, *leaving):
            features[name].__exit__(None, None, None) if name in on else features[name].__enter__()
            on ^= {name}
            training.step()
            expected -= 0.125 / np.sqrt(expected)
            for watcher in on - {"mode"}:
                counts[watcher] = [counts[watcher][0] + 1, counts[watcher][1] + 2 * ("mode" in on)]
        assert float(training.weight) == pytest.approx(expected, rel=1e-5)
        trace = eagerdbg.load(run.path)
        assert [len(ops_of(trace, kind)) for kind in ("Sqrt", "Neg")] == counts["record"], (entering, leaving)
        assert [sum(op.type == kind for op in stops) for kind in ("Sqrt", "Neg")] == counts["break"]


@pytest.mark.usefixtures("leaves_nothing_patched")
def test_nested_and_ended_by_the_guard():
    training, outer_stops, inner_stops = Training(), [], []
    with eagerdbg.debug_mode(), eagerdbg.record() as outer, eagerdbg.break_on("Sqrt", outer_stops.append):
        with contextlib.ExitStack() as stack:
            caught = stack.enter_context(pytest.raises(eagerdbg.NonFiniteError))
            stack.enter_context(eagerdbg.break_on("has_nan", inner_stops.append))
            inner = stack.enter_context(eagerdbg.record(mode="full"))
            stack.enter_context(eagerdbg.debug_mode(seed=1))
            training.step(-1.0)
        assert eagerdbg.is_debug_mode_enabled() and float(training.weight) == 2
        stopped = len(inner_stops), len(outer_stops)
        training.step()
    assert (len(inner_stops), len(outer_stops)) == (stopped[0], stopped[1] + 1) and inner_stops[0].type == "Sqrt"
    findings = [caught.value.finding, eagerdbg.why(inner.path), eagerdbg.why(outer.path)]
    assert [each.origin.type for each in findings] == ["Sqrt"] * 3
    assert ops_of(eagerdbg.load(outer.path), "Sqrt")[-1].outputs[0].health.is_finite


def new_model():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.usefixtures("leaves_nothing_patched")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fault", ["nan", "element", "callback"])
def test_the_callbacks_together_and_after_an_exception(order, fault):
    def sample(n):
        x = tf.cast(n, tf.float32)[None]
        if fault == "element":
            x = tf.debugging.check_numerics(x / (x - 2), "two")
        return x * 0 / (x - 2) if fault == "nan" else x, 1.0

    def interrupt(batch, logs):
        if fault == "callback" and batch == 2:
            raise KeyboardInterrupt

    errors = {"nan": eagerdbg.NonFiniteError, "element": tf.errors.InvalidArgumentError, "callback": KeyboardInterrupt}
    model, recorder, steps = new_model(), eagerdbg.keras.Recorder(), set()
    callbacks = [eagerdbg.keras.Guard(), recorder, keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)][
        ::order
    ]
    with (
        pytest.raises(errors[fault]),
        eagerdbg.debug_mode(),
        eagerdbg.break_on("MatMul", lambda op: steps.add(op.step)),
    ):
        model.fit(tf.data.Dataset.range(4).map(sample).batch(1), shuffle=False, verbose=0, callbacks=callbacks)
    assert steps >= {0, 1} and all(np.isfinite(weight).all() for weight in model.get_weights())
    recorded = len(eagerdbg.load(recorder.path).ops)
    model.fit(np.ones((2, 1)), np.ones(2), verbose=0)
    assert len(eagerdbg.load(recorder.path).ops) == recorded


@pytest.mark.usefixtures("leaves_nothing_patched")
def test_a_thousand_times_on_and_off_grow_neither_memory_nor_threads():
    with eagerdbg.debug_mode():
        elements = iter(tf.data.Dataset.range(1000).map(tf.negative))
    weight, stops = tf.Variable(1.0), itertools.count()
    step = eagerdbg.guard(lambda n: weight.assign_add(1), state=[weight])

    def cycles(count):
        for _ in range(count):
            with eagerdbg.debug_mode(), eagerdbg.record() as run, eagerdbg.break_on("Neg", lambda op: next(stops)):
                step(next(elements))
            shutil.rmtree(run.path)
        gc.collect()
        return len(gc.get_objects()), threading.active_count(), len(os.listdir("/dev/fd"))

    objects, threads, files = cycles(100)
    later = cycles(600)
    assert later[0] - objects < 300 and later[1] <= threads and later[2] <= files
    tracemalloc.start()
    try:
        # A table that is resized grows in one stretch; a leak would in all.
        held = [cycles(100) and tracemalloc.get_traced_memory()[0] for _ in range(3)]
    finally:
        tracemalloc.stop()
    assert min(np.diff(held)) < 100 * 200
    assert next(stops) == 1000
