"""The evidence survives, and so does the program."""

import gc
import os
import resource
import signal
import sys
import threading
import tracemalloc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import only, ops_of, python, recorded, two_workers, write

import eagerdbg
from eagerdbg.errors import ValueNotKeptError
from eagerdbg.trace.formats import encoding


@pytest.mark.parametrize(
    ("ending", "status"), [("os.kill(os.getpid(), 9)", -signal.SIGKILL), ("ctypes.string_at(0)", -signal.SIGSEGV)]
)
def test_every_finished_op_survives_a_sudden_death(ending, status):
    script = write(
        "dies.py",
        f"""
        import ctypes, os, eagerdbg, tensorflow as tf
        eagerdbg.record(mode="full").start()
        for n in range(300):
            tf.square([n] * 5000)
        {ending}
        """,
    )
    assert python(script).returncode == status
    trace = eagerdbg.load()
    assert [(op.outputs[0].value()[-1], op.line) for op in trace.ops] == [(n * n, 4) for n in range(300)]
    assert all(op.stack[0].line == 4 for op in trace.ops)
    assert trace.damage == []


@pytest.mark.parametrize("limit", [3_000, 40_000])
def test_a_disk_that_takes_no_more_stops_the_recording_with_one_warning(limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(eagerdbg.RecordingWarning, match="recording stopped") as caught, eagerdbg.record() as run:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
        try:
            total = sum(int(tf.square(n)) for n in range(500))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (total, len(caught)) == (sum(n * n for n in range(500)), 1)
    trace = eagerdbg.load(run.path)
    assert [op.outputs[0].health.max for op in trace.ops] == [n * n for n in range(len(trace.ops))]
    assert (len(trace.ops) > 20) == (limit > 3_000)


def test_a_tensor_too_large_for_a_record_keeps_its_health_and_says_so(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_RECORD_BYTES", 1000)
    with pytest.warns(eagerdbg.RecordingWarning, match="too large"):
        trace = recorded(lambda: tf.reduce_sum(tf.range(1000)), mode="full")
    large = ops_of(trace, "Range")[0].outputs[0]
    assert (large.health.max, only(trace, "Sum").outputs[0].value()) == (999, 499_500)
    with pytest.raises(ValueNotKeptError, match="too large for one record"):
        large.value()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_parents_files_alone():
    x = tf.constant(1.0)
    with eagerdbg.record() as run:
        tf.identity(x)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            try:
                tf.identity(x)
                run.stop()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        tf.sin(x)
    trace = eagerdbg.load(run.path)
    assert ([op.type for op in trace.ops], trace.damage) == (["Identity", "Sin"], [])


def test_the_recorder_keeps_no_tensor_alive():
    with eagerdbg.record(mode="full"):
        x = tf.ones(3) * 2
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.math.log(x - 2)
        gradient = tape.gradient(y, x)
        references = [weakref.ref(tensor) for tensor in (x, y, gradient)]
        del x, y, gradient, tape
        assert [reference() for reference in references] == [None] * 3


def test_memory_is_flat():
    def run(count):
        for n in range(count):
            with tf.GradientTape() as tape:
                y = tf.tanh(v) * float(n)
            tape.gradient(y, v)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    v = tf.Variable(1.0)
    with eagerdbg.record():
        tracemalloc.start()
        try:
            # Tables that are cleared from time to time make it rise and fall.
            sizes = [run(200) for _ in range(10)]
            assert min(sizes[5:]) - min(sizes[1:5]) < 200_000
        finally:
            tracemalloc.stop()


def test_everything_is_put_back_whatever_the_order():
    def patchable():
        modules = [m for name, m in sys.modules.items() if name.startswith(("tensorflow.python.", "keras.src."))]
        owners = [*modules, *(c for m in modules for c in vars(m).values() if type(c) in (type, type(tf.data.Dataset)))]
        found = {
            (id(o), name): value for o in owners for name, value in vars(o).items() if type(value) is type(patchable)
        }
        return found, sys.stdout, sys.breakpointhook, threading.active_count()

    def use(first, second):
        recording = eagerdbg.record()
        switches = [(recording.start, recording.stop), (eagerdbg.enable_debug_mode, eagerdbg.disable_debug_mode)]
        for start, _ in switches[::first]:
            start()
        assert len(list(tf.data.Dataset.range(2).flat_map(lambda n: tf.data.Dataset.range(2)))) == 4
        for _, stop in switches[::second]:
            stop()

    assert keras.Model
    tf.data.Dataset.range(1)
    from eagerdbg._python import patches

    use(1, 1)
    before = patchable()
    for first, second in [(1, -1), (-1, 1), (-1, -1), (1, 1)]:
        use(first, second)
        assert patchable() == before
    assert not [value for value in before[0].values() if value in patches._links]


def test_two_workers_share_one_run():
    script = write(
        "worker.py",
        """
        import eagerdbg, tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        task = float(strategy.cluster_resolver.task_id)
        step = tf.function(lambda x: tf.distribute.get_replica_context().all_reduce("sum", tf.square(x)))
        for _ in range(2):
            with eagerdbg.record(mode="full"):
                tf.negative(strategy.run(step, (tf.constant(task + 2),)))
        """,
    )
    assert [status for status, _ in two_workers(script)] == [0, 0]
    assert len(os.listdir("eagerdbg_dumps")) == 2
    trace = eagerdbg.load()
    assert trace.workers == ["worker:0", "worker:1"]
    assert {op.worker: op.outputs[0].value() for op in ops_of(trace, "Square")} == {"worker:0": 4, "worker:1": 9}
    assert trace.get_tensors("Neg_0") == [-13, -13]
    assert all(op.inputs[0].producer.worker == op.worker for op in ops_of(trace, "Neg"))
    assert np.all(np.diff([op.time for op in trace.ops]) >= 0)
