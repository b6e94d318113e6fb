"""Replicas whose gradients NcclAllReduce adds up."""

import numpy as np
import pytest
import support_gpu
import tensorflow as tf
from support import command, ops_of, recorded
from support_guard import ROOT_LINE, ROW, X, Y, answer, fault_of, guarding, small_model, spoiled


@pytest.fixture
def fit():
    devices = support_gpu.two_devices()
    if len(devices) < 2:
        pytest.skip("NCCL takes two GPUs")

    def fit(x, y=Y, **options):
        with tf.distribute.MirroredStrategy(devices, tf.distribute.NcclAllReduce()).scope():
            model = small_model(**options)
        model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(4), shuffle=False, verbose=0)
        return np.concatenate([np.ravel(weight) for weight in model.get_weights()])

    return fit


@pytest.mark.parametrize("value", [-1, 0], ids=["a loss", "a gradient"])
def test_the_guard_names_the_line_and_the_row_and_its_step_replays(fit, value):
    error = fault_of(lambda: fit(spoiled(value)))
    status, step, _, line, sources = answer(error)
    assert (status, step, line, sources) == ("found", 7, ROOT_LINE, [ROW])
    replayed = command("replay", error.trace_path, "--json")
    assert (replayed.status, replayed.json["summary"]) == (1, error.finding.summary)
    assert [source["index"] for source in replayed.json["sources"]] == [ROW]


def test_a_step_of_a_loop_is_skipped(fit):
    with guarding(on_fault="skip"):
        skipping = fit(spoiled(-1), steps_per_execution=4)
    kept = np.arange(48) // 4 != 7
    np.testing.assert_allclose(skipping, fit(X[kept], Y[kept]), rtol=1e-5)


def test_a_recording_has_the_ops_and_leaves_the_weights(fit):
    weights = []
    trace = recorded(lambda: weights.append(fit(X[:8], Y[:8])), functions="traced")
    np.testing.assert_allclose(weights[0], fit(X[:8], Y[:8]), rtol=1e-5)
    first, second = ops_of(trace, "NcclAllReduce")[:2]
    shares = first.inputs[0].health.mean + second.inputs[0].health.mean
    assert first.outputs[0].health.mean == second.outputs[0].health.mean == pytest.approx(shares)
