"""What the guard does differently for variables that are large, or not in the host's memory."""

import numpy as np
import pytest
import tensorflow as tf
from support_guard import ROW, Loop, X, Y, answer, fault_of, guarding, lines_of, spoiled

from eagerdbg._tf.ops import tensors
from eagerdbg.guard.entry import program
from eagerdbg.guard.search import rewind
from eagerdbg.guard.search.window_runs import WindowRuns
from eagerdbg.guard.step.private_state import PrivateState
from eagerdbg.training import magnitudes


@pytest.fixture
def waits(monkeypatch):
    """The second logical CPU stands for a device. Counts the values that Python reads from it."""
    read = []
    monkeypatch.setattr(tensors, "is_host", lambda device: "CPU:1" not in device)

    def counting(original):
        def count(tensor, *rest):
            read.extend([tensor] * ("CPU:1" in tensor.backing_device))
            return original(tensor, *rest)

        return count

    for owner, name in (tensors, "number_in"), (tensors, "flat_view"), (tensors.EagerTensor, "numpy"):
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))
    with tf.device("CPU:1"):
        yield read


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64])
def test_the_sizes_of_a_devices_tensors_take_one_wait(waits, dtype):
    given = [[1, -3], [np.nan, 5], [5, np.nan], [2, -np.inf], [0, 0], []]
    sizes = magnitudes.of([tf.cast(tf.constant(values, tf.float32), dtype) + 0 for values in given])
    np.testing.assert_array_equal(sizes, [3, np.nan, np.nan, np.inf, 0, 0])
    assert len(waits) == 1


def test_the_steps_between_two_checks_wait_for_no_device_and_the_copy_is_on_the_host(waits):
    with guarding():
        loop = Loop().run(X[:8], Y[:8])
        waits.clear()
        loop.run()
        assert waits == []
        held = program.guard.watch.compiled._window.start.values
        assert "CPU:0" in held[id(loop.kernel.handle)][1].device and "CPU:1" in loop.kernel.device
    assert len(waits) == 2


@pytest.mark.parametrize("value", [-1, 0])
def test_a_fault_on_a_device_is_found_at_the_next_check(waits, value):
    loop = Loop()
    error = fault_of(lambda: [loop.step(*batch) for batch in lines_of(spoiled(value)).batch(4)])
    assert (error.step, answer(error)[4]) == (7, [ROW]), str(error)
    assert loop.weights == Loop().run(X[:28]).weights and "CPU:1" in loop.kernel.device


@pytest.mark.parametrize("rows", [(0,), (ROW,), (47,), (5, 9, ROW)])
def test_a_large_state_is_searched_by_halves_to_the_same_end(rows, monkeypatch):
    monkeypatch.setattr(rewind, "_LARGE_STATE", 0)
    copies = []
    snapshot = WindowRuns.snapshot
    monkeypatch.setattr(WindowRuns, "snapshot", lambda runs: copies.append(1) or snapshot(runs))
    x, y = np.tile(X, (8, 1)), np.tile(Y, (8, 1))
    x[[row + 336 for row in rows]] = 0
    assert fault_of(lambda: Loop(noise=0.1).run(x, y)).step == 84 + rows[0] // 4
    assert len(copies) < 20
    with guarding(on_fault="skip"):
        loop = Loop().run(x, y)
    assert loop.weights == Loop().run(x, y, without={84 + row // 4 for row in rows}).weights


def without_memory(*args, **kwargs):
    raise tf.errors.ResourceExhaustedError(None, None, "OOM")


def test_with_no_memory_for_copies_the_step_is_skipped_on_the_programs_own_variables(monkeypatch, capsys):
    monkeypatch.setattr(PrivateState, "to_write", without_memory)
    with guarding(on_fault="skip"):
        loop = Loop().run(spoiled(-1))
    assert loop.weights == Loop().run(without={7}).weights
    assert "skipped step 7" in (told := capsys.readouterr().err) and "memory ran out" in told


def test_with_no_memory_at_all_that_is_said_and_the_batch_and_a_sound_state_are_kept(monkeypatch):
    monkeypatch.setattr(WindowRuns, "compiled", without_memory)
    monkeypatch.setattr(PrivateState, "to_write", without_memory)
    loop = Loop()
    with pytest.raises(FloatingPointError, match="memory ran out") as caught, guarding():
        loop.run(spoiled(-1))
    assert loop.weights == Loop().weights and "not deterministic" not in str(caught.value)
    assert {"batch.npz", "state.npz", "step.zip"} <= {file.name for file in caught.value.trace_path.iterdir()}
