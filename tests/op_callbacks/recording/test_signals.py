"""A signal's handler does under the recorder what it does without, and the trace can be read afterwards."""

import contextlib
import signal
import threading

import pytest
import tensorflow as tf
from support import command, python, write

import eagerdbg
from eagerdbg.analysis import overview
from eagerdbg.op_callbacks.tracker import OpTracker


@pytest.fixture(autouse=True)
def handler_put_back():
    before = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def sigterm_inside_the_lock(monkeypatch):
    """A listener holds its lock while it tracks an op."""
    track = OpTracker.track

    def interrupted(tracker, op, *rest):
        if op.type == "Tanh":
            signal.raise_signal(signal.SIGTERM)
        return track(tracker, op, *rest)

    monkeypatch.setattr(OpTracker, "track", interrupted)


LISTENERS = {
    "op_by_op": lambda: eagerdbg.record(functions="op_by_op"),
    "traced": lambda: eagerdbg.record(functions="traced"),
    "breakpoint": lambda: eagerdbg.break_on("Tanh", action=lambda op: None),
}


@pytest.mark.parametrize("set_early", [False, True])
@pytest.mark.parametrize("listener", LISTENERS)
def test_a_handler_can_join_a_thread_that_runs_ops_and_save(sigterm_inside_the_lock, listener, set_early):
    weight, joined = tf.Variable(3.0), []

    def preempted(number, frame):
        worker = threading.Thread(target=tf.function(lambda: weight.assign_add(1.0)))
        worker.start()
        worker.join(20)
        joined.append(not worker.is_alive())
        tf.train.Checkpoint(weight=weight).write("last")

    if set_early:
        signal.signal(signal.SIGTERM, preempted)
    with LISTENERS[listener]():
        if not set_early:
            signal.signal(signal.SIGTERM, preempted)
        assert signal.getsignal(signal.SIGTERM) is preempted
        tf.function(lambda x: tf.tanh(x))(tf.zeros(2))
    assert (joined, signal.getsignal(signal.SIGTERM)) == ([True], preempted)
    assert tf.train.load_variable("last", "weight/.ATTRIBUTES/VARIABLE_VALUE") == 4


@pytest.mark.parametrize("functions", ["op_by_op", "traced"])
@pytest.mark.parametrize("ending", [SystemExit(143), RuntimeError("preempted"), "stop", "return"], ids=str)
def test_the_trace_is_closed_however_the_handler_ends(sigterm_inside_the_lock, functions, ending):
    raises = isinstance(ending, BaseException)

    def preempted(number, frame):
        if raises:
            raise ending
        if ending == "stop":
            run.stop()

    signal.signal(signal.SIGTERM, preempted)
    expected = pytest.raises(type(ending)) if raises else contextlib.nullcontext()
    with expected, eagerdbg.record(functions=functions) as run:
        tf.function(lambda x: tf.tanh(x))(tf.constant(0.0))
    trace = eagerdbg.load(run.path)
    assert ([op.type for op in trace.ops], trace.damage, trace.notices) == (["Tanh"], [], [])
    assert getattr(overview.ending(trace), "type", None) == (type(ending).__name__ if raises else None)


def test_a_handler_never_sees_half_of_a_traced_function(sigterm_inside_the_lock):
    first, second, seen = tf.Variable(0.0), tf.Variable(0.0), []
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)

    @tf.function
    def step():
        table.insert("effect", tf.tanh(first.assign_add(1.0)))
        second.assign_add(1.0)

    signal.signal(signal.SIGTERM, lambda *_: seen.append((float(first), float(second))))
    with eagerdbg.record(functions="traced"):
        step()
    assert seen == [(1, 1)]


def test_without_a_handler_the_process_dies_of_the_signal_and_leaves_its_trace():
    script = write(
        "preempted.py",
        """
        import os, signal, threading, tensorflow as tf
        step = tf.function(lambda x: tf.tanh(x))
        step(tf.ones(9))
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
        while True:
            step(tf.ones(9))
        """,
    )
    assert python("-m", "eagerdbg", "run", script).returncode == -signal.SIGTERM
    trace = eagerdbg.load()
    assert {op.type for op in trace.ops} == {"Fill", "Tanh"}
    # Linux ends a write at the next page when a fatal signal comes, so the record under way may be cut.
    assert [damage for damage in trace.damage if not damage.endswith("all before it was read")] == []
    assert command("why").status == 3
