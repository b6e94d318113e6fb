"""Outside full mode, the program's data reach the disk only to explain a fault."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import python, write

import eagerdbg

#: No statistic of a row gives this away: it is neither the least nor the largest value.
MARKER = np.float32(1.2345678)
TEXT = "secret-7319"


def rows():
    data = np.random.default_rng(0).uniform(1, 2, (16, 6)).astype(np.float32)
    data[:, 2] = MARKER
    return data


def stored():
    return b"".join(path.read_bytes() for path in Path("eagerdbg_dumps").rglob("*") if path.is_file())


def batches(data):
    return tf.data.Dataset.from_tensor_slices(data).batch(4)


def large_value():
    data = rows()
    data[13, 0] = 500
    return [tf.sqrt(batch) for batch in batches(data)]


def missing_values_that_are_filled_in():
    data = rows()
    data[5, 0] = np.nan
    return [tf.where(tf.math.is_nan(batch), 0.0, batch) for batch in batches(data)]


def mask():
    return [tf.nn.softmax(batch + tf.math.log([0.0, 1, 1, 1, 1, 1])) for batch in batches(rows())]


def error_that_is_caught():
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        tf.matmul(rows(), rows())
    tf.matmul(rows(), rows().T)


def nan():
    data = rows()
    data[5, 0] = -1
    return [tf.reduce_sum(tf.sqrt(batch)) for batch in batches(data)]


def error():
    tf.matmul(rows(), rows())


def run(program, **options):
    with contextlib.suppress(tf.errors.OpError), eagerdbg.debug_mode(), eagerdbg.record(**options):
        program()


HEALTHY = [large_value, missing_values_that_are_filled_in, mask, error_that_is_caught]


@pytest.mark.parametrize("program", HEALTHY)
def test_a_healthy_run_stores_no_values(program):
    run(program)
    assert eagerdbg.why().status == "clean" and MARKER.tobytes() not in stored()


@pytest.mark.parametrize("program", [nan, error])
def test_a_fault_has_its_values_and_no_others(program):
    other = np.float32(1.7654321)

    def with_a_harmless_nan():
        values = tf.constant([1.0, other, 2.0, np.nan])
        tf.where(tf.math.is_nan(values), 0.0, values)
        program()

    run(with_a_harmless_nan)
    assert MARKER in eagerdbg.why().origin.inputs[0].value() and other.tobytes() not in stored()


def text_that_is_no_number():
    words = tf.data.Dataset.from_tensor_slices(["1", TEXT.upper()]).map(tf.strings.to_number)
    list(words.ignore_errors())
    list(words)


@pytest.mark.parametrize("program", [*HEALTHY, nan, error, text_that_is_no_number])
def test_mode_ops_stores_none_at_all(program):
    run(program, mode="ops")
    assert len(eagerdbg.load().ops) > 0
    assert MARKER.tobytes() not in stored() and TEXT.upper().encode() not in stored()


def test_mode_ops_still_names_the_element_that_failed():
    run(text_that_is_no_number, mode="ops")
    finding = eagerdbg.why()
    assert (finding.origin.type, [source.index for source in finding.sources]) == ("StringToNumber", [1])


def test_the_running_process_has_the_values_before_they_are_written():
    with eagerdbg.record() as recording:
        tf.sqrt(-rows())
        assert -MARKER in eagerdbg.why(recording.path).origin.inputs[0].value()
        assert (-MARKER).tobytes() not in stored()


def test_the_values_of_a_fault_in_a_variable_survive_a_kill():
    script = """
        import os, eagerdbg, tensorflow as tf
        eagerdbg.record().start()
        total = tf.Variable([0.0, 0.0])
        for x in [1.0, 4.0], [9.0, 1.0], [9.0, -3.0]:
            total.assign_add(tf.sqrt(x))
        os.kill(os.getpid(), 9)
    """
    assert python(write("dies.py", script)).returncode == -9
    assert eagerdbg.why().origin.inputs[0].value().tolist() == [9, -3]
