"""Which step an op belongs to."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_KERAS_3_5, fails_on_keras_3_5, only, ops_of, recorded

import eagerdbg

X, Y = np.random.default_rng(0).normal(size=(2, 12, 3)).astype(np.float32)


def new_model(optimizer="adam", **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(4, name="hidden"), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
    model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(3, name="out")], name="model")
    model.compile(optimizer, "mse", **options)
    return model


def fit(model, **options):
    model.fit(X, Y, batch_size=4, epochs=2, verbose=0, **options)
    return model


def steps_of(trace, name="model/hidden/MatMul_0"):
    return [op.step for op in trace.get_ops(name)]


def test_training_gives_identical_weights_with_and_without_recording():
    expected = fit(new_model(run_eagerly=True)).get_weights()
    for mode in ("health", "full"):
        with eagerdbg.record(mode=mode):
            weights = fit(new_model(run_eagerly=True)).get_weights()
        assert [w.tobytes() for w in weights] == [w.tobytes() for w in expected]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"run_eagerly": True},
        {"jit_compile": True},
        pytest.param({"steps_per_execution": 2}, marks=fails_on_keras_3_5("it runs out of data within a call")),
    ],
)
def test_fit_counts_steps_and_an_op_has_the_same_name_in_each(options):
    model = new_model(**options)
    trace = recorded(lambda: fit(model, validation_data=(X, Y)))
    assert steps_of(trace) == steps_of(trace, "gradient_tape/model/out/MatMul_0") == list(range(6))
    names = [[op.name for op in trace.ops if op.step == step and op.name.startswith("model/")] for step in (1, 3)]
    assert names[0] == names[1]
    assert len(trace.get_ops("between_steps/model/hidden/MatMul_0")) == 2


@pytest.mark.parametrize(("steps", "expected"), [(range(2, 4), [2, 3]), (4, [0, 4]), ({5}, [5])])
def test_only_the_chosen_steps_are_recorded_and_none_runs_the_python_body(steps, expected):
    model, eager_calls = new_model(), []
    train_step = model.train_step
    model.train_step = lambda data: (eager_calls.append(tf.executing_eagerly()), train_step(data))[1]
    trace = recorded(lambda: fit(model), steps=steps)
    assert steps_of(trace) == sorted({op.step for op in trace.ops}) == expected
    assert not any(eager_calls)


def custom_step(model, optimizers):
    def step():
        for optimizer in optimizers:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(X) ** 2)
            optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))  # noqa: B905

    return step


@pytest.mark.parametrize(
    "make", [keras.optimizers.SGD, lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())]
)
@pytest.mark.parametrize("compile", [lambda step: step, tf.function])
@pytest.mark.parametrize(("steps", "expected"), [(None, [0, 1, 2, 3, 4]), (range(1, 5, 2), [1, 3])])
def test_an_optimizer_counts_steps(make, compile, steps, expected):
    step = compile(custom_step(new_model(), [make()]))
    step()
    # A function that was traced before the recording has TensorFlow's own scopes.
    scope = "model_1/hidden_1" if IS_KERAS_3_5 and compile is tf.function else "model/hidden"
    assert steps_of(recorded(lambda: [step() for _ in range(5)], steps=steps), f"{scope}/MatMul_0") == expected


def test_two_optimizers_in_one_function_make_one_step():
    step = tf.function(custom_step(new_model(), [keras.optimizers.SGD(), keras.optimizers.SGD()]))
    assert steps_of(recorded(lambda: [step() for _ in range(3)]), "model/hidden/MatMul_1") == [0, 1, 2]


def test_next_step_beside_an_optimizer_does_not_count_twice():
    step = custom_step(new_model(), [keras.optimizers.SGD()])
    with eagerdbg.record() as run:
        for _ in range(3):
            step()
            run.next_step()
    assert steps_of(eagerdbg.load(run.path)) == [0, 1, 2]


def test_watch_fn_picks_the_mode_and_filters_of_each_step():
    choices = ["full", None, {"op_type": "Sin", "mode": "ops"}, True, False]
    with eagerdbg.record(watch_fn=choices.__getitem__) as run:
        for _ in range(4):
            tf.exp(tf.sin(1.0))
            run.next_step()
    kept = [(op.step, op.type, t.has_value, t.health is not None) for op in eagerdbg.load().ops for t in op.outputs]
    assert kept == [
        (0, "Sin", True, True),
        (0, "Exp", True, True),
        (2, "Sin", False, False),
        (3, "Sin", False, True),
        (3, "Exp", False, True),
    ]


def test_a_variable_is_not_linked_to_an_update_from_before_steps_that_were_skipped():
    v = tf.Variable(0.0)
    with eagerdbg.record(steps=2) as run:
        for _ in range(3):
            v.read_value()
            v.assign_add(1.0, read_value=False)
            run.next_step()
    assert [op.inputs[0].producer for op in ops_of(eagerdbg.load(), "ReadVariableOp")] == [None, None]


def test_the_keras_callback_records_one_fit():
    recorder = eagerdbg.keras.Recorder("runs", steps=2)
    model = fit(new_model(), callbacks=[recorder])
    model(X)
    assert steps_of(eagerdbg.load(recorder.path)) == [0, 2, 4]
    with eagerdbg.record() as run:
        tf.exp(1.0)
    assert only(eagerdbg.load(run.path), "Exp").name == "Exp_0"


def test_the_keras_callback_stops_when_fit_raises():
    recorder = eagerdbg.keras.Recorder()
    failing = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(new_model(), callbacks=[recorder, failing])
    tf.atan(1.0)
    assert ops_of(eagerdbg.load(recorder.path), "Atan") == []
