import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import command

import eagerdbg

ROWS = np.ones((6, 1), "float32")


def fit(model, **options):
    model.fit(ROWS, ROWS, batch_size=2, verbose=0, **options)


def fit_and_predict(model):
    fit(model, validation_data=(ROWS, ROWS))
    model(ROWS)


def fail_at_the_end_of_fit(model):
    fit(model, callbacks=[keras.callbacks.LambdaCallback(on_train_end=lambda logs: 1 / 0)])


def loop(model):
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(ROWS))
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
    return model(ROWS)


def fail_in_a_fourth_step(model):
    return loop(model), 1 / 0


def steps_told():
    return next(line for line in command("info").out.splitlines() if line.startswith("steps")).removeprefix("steps")


@pytest.mark.parametrize(
    ("program", "count"),
    [(fit, 3), (fit_and_predict, 3), (fail_at_the_end_of_fit, 3), (loop, 3), (fail_in_a_fourth_step, 4)],
)
def test_what_runs_after_the_last_step_is_no_step(program, count):
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with contextlib.suppress(ZeroDivisionError), eagerdbg.record():
        program(model)
    assert steps_told().strip().startswith(f"{count} (0 to {count - 1})")


def test_steps_that_are_counted_by_hand_and_train_nothing_all_count():
    with eagerdbg.record() as run:
        tf.abs(1.0)
        run.next_step()
        tf.abs(1.0)
    assert steps_told().strip() == "2 (0 to 1)"
