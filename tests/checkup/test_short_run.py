import keras
import numpy as np
import pytest
import tensorflow as tf
from support_checkup import checked
from support_programs import COLUMN, Dataset, X, mlp, mse, update


def stepper():
    model, optimizer = mlp(keras, 4, 1), keras.optimizers.SGD(0.01)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = mse(model(x), y)
        update(optimizer, tape, loss, model.trainable_weights)

    return step, optimizer


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_fit_validates_and_returns_and_a_later_phase_gets_its_own_steps(library, tmp_path):
    seen = []

    def program():
        model = mlp(pytest.importorskip(library), 4, 1)
        for is_frozen in True, False:
            model.layers[0].trainable = not is_frozen
            model.compile("sgd", "mse")
            log = model.fit(X, COLUMN, batch_size=4, epochs=50, validation_split=0.25, verbose=0)
            seen.append((int(model.optimizer.iterations.numpy()), len(log.history["val_loss"])))
        model.fit(X, COLUMN, verbose=0)
        seen.append("the same weights were trained again")

    found, notes = checked(program, tmp_path, steps=8)
    assert seen == [(8, 2), (8, 2)]
    assert (found.problems, found.incomplete) == ((), None)
    assert notes == ["the script was cut short, with 8 training steps"]


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function])
def test_a_for_loop_finds_its_dataset_at_an_end_and_validation_is_read_whole(wrap, tmp_path):
    seen = []
    step, optimizer = stepper()

    def program():
        batches, compiled = Dataset.from_tensor_slices((X, COLUMN)).batch(2), wrap(step)
        for _ in range(50):
            for _, batch in enumerate(batches):
                compiled(*batch)
            seen.append(sum(1 for _ in Dataset.range(9)))

    checked(program, tmp_path, steps=3)
    assert (int(optimizer.iterations), seen) == (3, [9])


def test_a_loop_that_calls_next_is_ended_without_an_error(tmp_path):
    step, optimizer = stepper()

    def program():
        batches = iter(Dataset.from_tensor_slices((X, COLUMN)).repeat().batch(4))
        while True:
            try:
                step(*next(batches))
            except Exception:
                optimizer.iterations.assign(-1)

    found, _ = checked(program, tmp_path, steps=4)
    assert (int(optimizer.iterations), found.problems) == (4, ())


@pytest.mark.parametrize(("steps", "kinds"), [(2, []), (30, ["error"])])
def test_an_error_is_a_problem_unless_it_may_come_of_the_cut(steps, kinds, tmp_path):
    def program():
        model = mlp(keras, 4, 1)
        model.compile("sgd", "mse")
        model.fit(X, COLUMN, epochs=5, verbose=0).history["loss"][7]

    found, notes = checked(program, tmp_path, steps)
    assert [problem.kind for problem in found.problems] == kinds
    assert ("IndexError" in notes[0]) == (not kinds)


def test_a_nan_is_a_problem_with_its_row(tmp_path):
    x = X.copy()
    x[5, 1] = np.nan
    step, _ = stepper()

    def program():
        for batch in Dataset.from_tensor_slices((x, COLUMN)).batch(4):
            step(*batch)

    found, _ = checked(program, tmp_path)
    assert [(each.kind, [source.index for source in each.sources]) for each in found.problems] == [("non_finite", [5])]


def interrupted():
    raise KeyboardInterrupt


@pytest.mark.parametrize(("program", "reason"), [(lambda: tf.ones(3), "trained nothing"), (interrupted, "interrupted")])
def test_having_seen_nothing_is_no_all_clear(program, reason, tmp_path):
    assert reason in checked(program, tmp_path)[0].incomplete
