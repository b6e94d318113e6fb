import contextlib
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_KERAS_3_5, python, write

import eagerdbg
from eagerdbg._python.patches import Patches
from eagerdbg.training.keras_fit import EveryFit

X = np.random.default_rng(0).uniform(1, 2, (48, 3)).astype(np.float32)
SPOILED_ROW = 4 * 7 + 2


def spoiled(value, row=SPOILED_ROW):
    x = X.copy()
    x[row] = value
    return x


class Root(keras.layers.Layer):
    """Its output is NaN below 0; at 0 only its gradient is."""

    def build(self, shape):
        self.scale = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        return tf.sqrt(x * self.scale)


def new_model(strategy=None, optimizer=lambda: "adam", dtype=None, **options):
    keras.utils.set_random_seed(0)
    with strategy.scope() if strategy else contextlib.nullcontext():
        layers = keras.layers
        body = [Root(), layers.Dense(4, dtype=dtype), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(1)]
        model = keras.Sequential([keras.Input((3,)), *body] if strategy else body)
        model.compile(optimizer(), "mse", metrics=["mae"], **options)
    return model


def fit(model, x, *callbacks, epochs=1):
    model.fit(x, X[: len(x), :1], batch_size=4, epochs=epochs, shuffle=False, verbose=0, callbacks=list(callbacks))
    return model


def weights(model):
    return [np.asarray(variable).tobytes() for variable in [*model.weights, *model.optimizer.variables]]


SETUPS = {
    "plain": {},
    "xla": {"jit_compile": True},
    "steps_per_execution": {"steps_per_execution": 5},
    "loss scaling": {
        "dtype": "mixed_float16",
        "optimizer": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()),
    },
    "mirrored": {"strategy": tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())},
}


@pytest.mark.parametrize("setup", SETUPS)
def test_a_healthy_run_is_unchanged_and_a_fault_leaves_the_last_good_state(setup):
    if setup == "steps_per_execution" and IS_KERAS_3_5:
        pytest.skip("its plain run counts a step after the data have ended")
    before_fault = X[:28]
    expected = weights(fit(new_model(**SETUPS[setup]), before_fault))
    assert weights(fit(new_model(**SETUPS[setup]), before_fault, eagerdbg.keras.Guard(every=3))) == expected

    model = new_model(**SETUPS[setup])
    with pytest.raises(eagerdbg.NonFiniteError, match="in step 7") as caught:
        fit(model, spoiled(-1), eagerdbg.keras.Guard(every=4))
    finding, path = caught.value.finding, caught.value.trace_path
    assert (finding.status, finding.origin.type, finding.origin.step, finding.file) == ("found", "Sqrt", 7, __file__)
    assert finding.rows == (() if setup == "mirrored" else (2,))
    assert weights(model) == expected
    batch, state = (list(np.load(path / name).values()) for name in ("batch.npz", "state.npz"))
    replicas = 2 if setup == "mirrored" else 1
    batch.sort(key=lambda part: -part.shape[1])  # Keras 3.5 pulls both parts for one replica before the next.
    np.testing.assert_array_equal(np.concatenate(batch[:replicas]), spoiled(-1)[28:32])
    np.testing.assert_array_equal(np.concatenate(batch[replicas:]), X[28:32, :1])
    np.testing.assert_array_equal(state[0], model.weights[0])
    np.testing.assert_array_equal(state[replicas], model.weights[1])


@pytest.mark.parametrize(("row", "step"), [(0, 0), (SPOILED_ROW, 7), (47, 11)])
def test_a_bad_gradient_under_a_finite_loss_is_caught_in_any_step(row, step):
    model = new_model()
    with pytest.raises(eagerdbg.NonFiniteError) as caught:
        fit(model, spoiled(0, row), eagerdbg.keras.Guard())
    assert (caught.value.step, caught.value.finding.origin.type) == (step, "SqrtGrad")
    assert caught.value.finding.origin.name.startswith("gradient_tape/")
    assert int(model.optimizer.iterations) == step
    assert weights(fit(model, X)) == weights(fit(fit(new_model(), X[: 4 * step]) if step else new_model(), X))


def test_a_fault_found_at_the_end_of_an_epoch_is_replayed_as_a_step():
    with Patches() as patches, pytest.raises(eagerdbg.NonFiniteError) as caught:
        EveryFit(patches, eagerdbg.keras.Guard)
        fit(new_model(), spoiled(0, 47))
    trace = eagerdbg.load(caught.value.trace_path)
    assert caught.value.step == 11
    assert [op.name for op in trace.ops if "between_steps" in op.name] == []


def test_the_replay_follows_a_learning_rate_that_a_callback_sets():
    def spike(batch, logs):
        model.optimizer.learning_rate = 1e38 if batch == 5 else 0.01

    model = new_model(optimizer=lambda: keras.optimizers.SGD(0.01))
    with pytest.raises(eagerdbg.NonFiniteError) as caught:
        fit(model, X, eagerdbg.keras.Guard(), keras.callbacks.LambdaCallback(on_train_batch_begin=spike))
    # Step 5 leaves the weights huge but finite, and the next one overflows.
    assert (caught.value.finding.status, caught.value.step) == ("found", 6)
    guarded, model = model, new_model(optimizer=lambda: keras.optimizers.SGD(0.01))
    fit(model, X[:24], keras.callbacks.LambdaCallback(on_train_batch_begin=spike))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert [each.tobytes() for each in guarded.get_weights()] == [each.tobytes() for each in model.get_weights()]


def flaky_model(calls):
    def flaky(y, predicted):
        factor = tf.numpy_function(lambda: np.float32(np.nan if next(calls) == 3 else 1), [], tf.float32)
        return tf.square(y - predicted) * tf.ensure_shape(factor, [])

    model = new_model()
    model.compile("sgd", flaky, jit_compile=False)
    return model


def test_python_in_a_step_is_not_called_again_and_is_named_for_its_nan():
    calls = itertools.count()
    with pytest.raises(eagerdbg.NonFiniteError) as caught:
        fit(flaky_model(calls), X, eagerdbg.keras.Guard())
    assert (caught.value.step, caught.value.finding.origin.type, next(calls)) == (3, "PyFunc", 4)
    calls = itertools.count()
    fit(flaky_model(calls), X, eagerdbg.keras.Guard(on_fault="skip"))
    assert next(calls) == len(X) // 4


def with_factor(model, at):
    """Python makes the loss NaN in one step, through a table, which the guard does not see."""
    factors = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, default_value=1.0)
    model.compile("sgd", lambda y, out: tf.square(y - out) * tf.reshape(factors.lookup(0), []), jit_compile=False)
    return keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: factors.insert(0, np.nan if batch == at else 1.0)
    )


def test_a_fault_that_comes_again_too_early_is_not_laid_to_the_healthy_steps():
    model = new_model()
    with pytest.raises(eagerdbg.NonFiniteError, match="from before step 0") as caught:
        fit(model, X, eagerdbg.keras.Guard(), with_factor(model, 3))
    assert (caught.value.step, caught.value.finding.sources) == (3, ())


def glitching(at):
    """A model whose loss is NaN in one step, and never when that step is run again."""
    model = new_model()
    draws = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, default_value=1.0)
    draws.insert(at, np.nan)

    def loss(y, out):
        step = tf.cast(model.optimizer.iterations, tf.int32)
        factor = tf.reshape(draws.lookup(step), [])
        with tf.control_dependencies([factor]):
            draws.remove(step[None])
        return tf.square(y - out) * factor

    model.compile("sgd", loss, jit_compile=False)
    return model


def test_a_fault_that_does_not_come_again_says_so_and_leaves_the_newest_sound_state(capsys):
    model = glitching(3)
    with pytest.raises(eagerdbg.NonFiniteError, match="did not happen again") as caught:
        fit(model, X, eagerdbg.keras.Guard())
    assert caught.value.finding.status == "unknown" and weights(model) == weights(fit(glitching(99), X[:12]))
    np.testing.assert_array_equal(np.load(caught.value.trace_path / "batch.npz")["arr_0"], X[12:16])
    if not IS_KERAS_3_5:  # Its step is given an iterator, and no batch.
        np.testing.assert_array_equal(np.load(caught.value.trace_path / "batch_before.npz")["arr_0"], X[8:12])

    model = fit(glitching(3), X, eagerdbg.keras.Guard(on_fault="skip"))
    assert int(model.optimizer.iterations) == 11 and all(np.isfinite(weight).all() for weight in model.get_weights())
    assert "skipped step 3: the fault was noticed in step 3, but did not happen again" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "origin"), [(-1, "Sqrt"), (0, "SqrtGrad")])
@pytest.mark.parametrize("row", [0, 47])
def test_a_custom_loop(value, origin, row):
    model, optimizer = new_model(), keras.optimizers.Adam()
    model(X)

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    guarded = eagerdbg.guard(step, state=[model, optimizer])
    with pytest.raises(eagerdbg.NonFiniteError) as caught:
        for batch in tf.data.Dataset.from_tensor_slices(spoiled(value, row)).batch(4):
            last_good = [weight.tobytes() for weight in model.get_weights()]
            guarded(batch)
    assert (caught.value.step, caught.value.finding.origin.type) == (row // 4, origin)
    assert [weight.tobytes() for weight in model.get_weights()] == last_good
    assert int(optimizer.iterations) == row // 4
    assert all(np.isfinite(variable).all() for variable in optimizer.variables)


def test_run_guard_needs_no_change_to_the_script():
    script = write(
        "train.py",
        """
        import keras, numpy as np
        x = np.ones((40, 1), "float32")
        x[22] = np.nan
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(x, np.ones(40), 4, 1, 0, shuffle=False)
        """,
    )
    result = python("-m", "eagerdbg", "run", "--guard", script)
    assert result.returncode == 1
    assert "non-finite in step 5" in result.stderr and "row 2 of batch.npz" in result.stderr
