"""At its size limit, a trace keeps its end and the ops around a fault."""

import numpy as np
import pytest
import tensorflow as tf
from support import command, recorded
from tensorflow.python.debug.lib import debug_events_reader

import eagerdbg
from eagerdbg.errors import TraceError

LIMIT = 200_000
pytestmark = pytest.mark.filterwarnings("ignore::eagerdbg.RecordingWarning")


def size_of(trace):
    return sum(path.stat().st_size for path in trace.path.iterdir())


@pytest.mark.parametrize("mode", ["ops", "health", "full"])
def test_the_newest_ops_stay_and_tensorflow_reads_them(mode):
    x = tf.ones(100)
    with pytest.warns(eagerdbg.RecordingWarning, match="drops its oldest ops") as caught:
        trace = recorded(lambda: [tf.negative(x) for _ in range(3000)], mode=mode, max_bytes=LIMIT)
    count = len(trace.ops)
    assert [op.name for op in trace.ops] == [f"Neg_{n}" for n in range(3000 - count, 3000)]
    assert all(op.outputs[0].has_value == (mode == "full") for op in trace.ops)
    assert (len(caught), trace.damage) == (1, []) and LIMIT / 4 < size_of(trace) < LIMIT + 1000
    with debug_events_reader.DebugDataReader(str(trace.path)) as reader:
        reader.update()
        assert len(reader.executions(digest=True)) == count
    assert [command(name).status for name in ("why", "diagnose", "report")] == [3, 3, 0]


def train(bad_step, steps=300):
    """The data are a pipeline's, and one row makes a NaN in its `map`."""
    data = np.ones((2 * steps, 3), np.float32)
    data[2 * bad_step + 1] = -1
    weight = tf.Variable(tf.ones(3), name="weight")
    with eagerdbg.debug_mode(), eagerdbg.record(max_bytes=LIMIT) as run:
        for batch in tf.data.Dataset.from_tensor_slices(data).map(tf.sqrt).batch(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(weight * batch)
            weight.assign_sub(tape.gradient(loss, weight))
            run.next_step()
    return eagerdbg.load(run.path)


@pytest.mark.parametrize("bad_step", [0, 140, 299])
def test_a_fault_is_named_wherever_in_the_run_it_is(bad_step):
    trace = train(bad_step)
    finding = eagerdbg.why(trace)
    assert (finding.status, finding.origin.type, finding.origin.step) == ("found", "Sqrt", bad_step)
    assert ([source.index for source in finding.sources], finding.damage.variable) == ([2 * bad_step + 1], "weight")
    assert finding.origin.inputs[0].value().tolist() == [-1, -1, -1]
    assert trace.ops[-1].step >= 299 and size_of(trace) < LIMIT + 1000


def test_an_op_whose_inputs_were_dropped_is_the_origin_only_if_they_were_finite():
    def program(first):
        early = tf.abs(first) - 2
        tf.math.is_nan(early)
        for _ in range(2000):
            tf.exp(1.0)
        tf.Variable(0.0).assign(tf.sqrt(early))

    finding = eagerdbg.why(recorded(lambda: program(1.0), max_bytes=LIMIT))
    assert (finding.status, finding.origin.type, finding.origin.inputs[0].health.max) == ("found", "Sqrt", -1)
    finding = eagerdbg.why(recorded(lambda: program(np.float32("nan")), max_bytes=LIMIT))
    assert finding.status == "unknown" and "dropped to stay within max_bytes" in finding.cause


def test_a_reader_is_told_when_the_ops_under_it_have_changed():
    x = tf.ones(3)
    with eagerdbg.record(max_bytes=LIMIT) as run:
        [tf.negative(x) for _ in range(20)]
        trace = eagerdbg.load(run.path)
        [tf.negative(x) for _ in range(2000)]
    with pytest.raises(TraceError, match=r"since it was opened|after it was opened"):
        trace.ops[0].outputs[0].health  # noqa: B018


def test_a_limit_that_leaves_no_room_for_ops_stops_the_recording():
    with pytest.warns(eagerdbg.RecordingWarning, match="recording stopped .* does not make room"):
        recorded(lambda: [tf.exp(1.0) for _ in range(20)], max_bytes=2000)
    assert command("why").status == 3
