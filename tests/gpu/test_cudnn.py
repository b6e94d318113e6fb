"""Keras's LSTM and GRU as cuDNN's ops, which have seeds and draw nothing."""

import gc
import json
import runpy

import keras
import numpy as np
import pytest
import support_gpu
import tensorflow as tf
from support import command, python, write
from support_gpu import with_stand_ins
from support_guard import fault_of, guarding

from eagerdbg._tf.ops import kernels

PROGRAM = """
import keras, numpy as np, tensorflow as tf

def fit(kind="LSTM", steps=1, batches=range(8)):
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    x = np.random.uniform(0.1, 1, (32, 5, 3)).astype("float32")
    x[13, 2, 1] = -1
    rows = [4 * batch + row for batch in batches for row in range(4)]
    log = keras.layers.Lambda(lambda t: tf.math.log(t))
    model = keras.Sequential([keras.Input((5, 3)), log, getattr(keras.layers, kind)(4), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=steps)
    model.fit(tf.data.Dataset.from_tensor_slices((x[rows], x[rows, 0, :1])).batch(4), shuffle=False, verbose=0)
    return model

if __name__ == "__main__":
    fit()
"""


@pytest.fixture
def fit(tmp_path):
    return runpy.run_path(write(tmp_path / "train.py", PROGRAM))["fit"]


@pytest.fixture
def folder(fit):
    path = fault_of(fit).trace_path
    gc.collect()  # The older an iterator is, the longer it takes to free.
    return path


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_only_the_faulty_step_of_a_loop_is_skipped(fit, kind, capsys):
    with guarding(on_fault="skip"):
        skipping = fit(kind, steps=8)
    skipped = [line for line in capsys.readouterr().err.splitlines() if "skipped step" in line]
    assert len(skipped) == 1 and "skipped step 3" in skipped[0] and "Log_0 made NaN" in skipped[0]
    without = fit(kind, batches=[0, 1, 2, 4, 5, 6, 7])
    for got, expected in zip(skipping.get_weights(), without.get_weights(), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_good_fix_is_accepted(folder):
    fixed = support_gpu.gpu_script("fixed.py", PROGRAM.replace("log(t)", "log(tf.abs(t))"))
    result = python("-m", "eagerdbg", "replay", folder, "--with", fixed, env=support_gpu.gpu_environment())
    assert result.returncode == 0 and "the fault is gone" in result.stdout, result.stdout + result.stderr


def test_a_laptop_replays_and_shrinks_the_step(folder):
    result = support_gpu.on_laptop("-m", "eagerdbg", "replay", folder, "--shrink", "--json")
    assert result.returncode == 1, result.stdout + result.stderr
    replayed = json.loads(result.stdout)
    assert replayed["summary"] == command("why", folder, "--json").json["summary"]
    assert [source["index"] for source in replayed["sources"]] == [13]
    assert "this machine has no cuDNN" in json.dumps(replayed["notes"])
    assert (replayed["kept_rows"], replayed["script_fails"]) == ([1], True)


def test_shrink_says_so_if_its_script_lacks_the_kernels(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    result = command("replay", folder, "--shrink", "--json")
    assert (result.status, result.json["script_fails"]) == (1, False)
    assert "does not give the fault here: it raises InvalidArgumentError: No OpKernel" in result.err
    assert "which gives the fault" not in result.err


@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
@pytest.mark.filterwarnings("ignore:.*with a mask attached")
def test_the_stand_in_gives_cudnns_results_and_gradients(kind, monkeypatch):
    x = tf.constant(np.random.default_rng(0).normal(size=(3, 4, 2)), tf.float32)
    layer = kind(3, return_sequences=True, return_state=True, use_cudnn=True, bias_initializer="random_normal")
    layer.build(x.shape)

    def results(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = layer(x, mask=tf.sequence_mask([4, 2, 3]))
            loss = sum(tf.reduce_sum(tf.sin(output)) for output in outputs)
        return [*outputs, *tape.gradient(loss, [x, *layer.trainable_weights])]

    monkeypatch.setattr(kernels, "exists_here", lambda op_type: False)
    for got, expected in zip(with_stand_ins(results, x), results(x), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3)
