"""Hand-written loops, under `enable_guard`."""

import gc
import threading
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import notes, this_line
from support_guard import ROOT_LINE, ROW, Loop, X, Y, answer, fault_of, guarding, lines_of, spoiled

import eagerdbg
from eagerdbg.graphs import tables


def by_batch(loop, dataset):
    for x, y in dataset:
        loop.step(x, y)


def by_iterator(loop, dataset):
    step, batches = tf.function(lambda batches: loop.train(*next(batches)), autograph=False), iter(dataset)
    with pytest.raises(tf.errors.OutOfRangeError):
        while True:
            step(batches)


def five_in_a_call(loop, dataset):
    @tf.function
    def steps(batches):
        for _ in tf.range(5):
            loop.step(*next(batches))

    batches = iter(dataset)
    with pytest.raises(tf.errors.OutOfRangeError):
        while True:
            steps(batches)


def epoch_over_dataset(loop, dataset):
    @tf.function
    def epoch(dataset):
        total = 0.0
        for x, y in dataset:
            total += loop.train(x, y)
        return total

    epoch(dataset)


def epoch_over_iterator(loop, dataset):
    @tf.function
    def epoch(batches):
        for x, y in batches:
            loop.step(x, y)

    epoch(iter(dataset))


def split(loop, dataset, compile_apply=True):
    @tf.function(autograph=False)
    def gradients(x, y):
        with tf.GradientTape() as tape:
            loss = loop.loss(x, y)
        return tape.gradient(loss, [loop.scale, loop.kernel])

    apply = tf.function(loop.apply, autograph=False) if compile_apply else loop.apply
    for x, y in dataset:
        apply(gradients(x, y))


def eager(loop, dataset):
    for x, y in dataset:
        loop.train(x, y)


def eager_around_function(loop, dataset):
    loop.loss = tf.function(loop.loss, autograph=False)
    eager(loop, dataset)


STYLES = [
    by_batch,
    by_iterator,
    five_in_a_call,
    epoch_over_dataset,
    epoch_over_iterator,
    split,
    lambda loop, dataset: split(loop, dataset, compile_apply=False),
    eager,
    eager_around_function,
]


def trained(style, x, count=12):
    tf.random.set_seed(1)
    loop = Loop(noise=0.1)
    return loop, lambda: style(loop, lines_of(x).batch(4).take(count))


@pytest.mark.parametrize("style", STYLES)
def test_any_style_of_loop_is_unchanged_and_names_line_step_and_source(style, capsys):
    plain, run = trained(style, X)
    run()
    loop, run = trained(style, X)
    with guarding():
        run()
    assert (loop.weights, loop.traces) == (plain.weights, plain.traces)
    assert capsys.readouterr().err.endswith("eagerdbg: guarded 12 steps\n")

    before, run = trained(style, X, count=7)
    run()
    for value, op_type in (-1, "Sqrt"), (0, "SqrtGrad"):
        loop, run = trained(style, spoiled(value))
        error = fault_of(run)
        assert answer(error) == ("found", 7, op_type, ROOT_LINE, [ROW])
        assert error.finding.sources[0].file == "rows.csv" and loop.weights == before.weights


@pytest.mark.parametrize("style", STYLES)
def test_skipping_gives_the_weights_of_a_run_without_those_batches(style, capsys):
    loop = Loop()
    x = spoiled(-1, 9)
    x[ROW] = 0
    with guarding(on_fault="skip"):
        style(loop, lines_of(x).batch(4))
    expected = Loop().run(without=[2, 7])
    np.testing.assert_allclose(loop.kernel, expected.kernel, rtol=1e-6)
    np.testing.assert_allclose(loop.scale, expected.scale, rtol=1e-6)
    skips = [line for line in capsys.readouterr().err.splitlines() if "skipped" in line]
    assert [line.split(":")[1] for line in skips] == [
        " skipped step 2",
        " skipped step 7",
        " guarded 12 steps, and skipped 2",
    ]
    assert "rows.csv, line 10" in skips[0] and "rows.csv, line 31" in skips[1]


def test_skipping_stops_when_the_faults_keep_coming():
    x = np.concatenate([X[:8], -X])
    error = fault_of(lambda: Loop().run(x, np.concatenate([Y[:8], Y])), on_fault="skip")
    assert error.step == 11 and "10 steps in a row went wrong: the model has diverged" in str(error)


def test_a_skipped_step_returns_the_last_finite_loss():
    with guarding(on_fault="skip"):
        losses = Loop().run(spoiled(-1)).losses
    assert float(losses[7]) == float(losses[6]) and np.isfinite(losses).all()


@pytest.mark.parametrize("style", [by_batch, five_in_a_call, eager])
def test_a_spike_names_the_step_and_the_row(style, capsys):
    def run(x):
        style(Loop(), lines_of(x).batch(4))

    with guarding(spike=20):
        run(X)
    error = fault_of(lambda: run(spoiled(1e4)), spike=20)
    assert answer(error)[:2] == ("found", 7) and error.finding.rows == (2,)
    assert str(error.finding.sources[0]) == "rows.csv, line 31" and "times its recent level" in error.finding.summary
    with guarding(spike=20, on_fault="skip"):
        run(spoiled(1e4))
    assert "guarded 12 steps, and skipped 1" in capsys.readouterr().err


def test_a_spike_is_found_under_xla():
    error = fault_of(lambda: Loop(jit_compile=True).run(spoiled(1e4)), spike=20)
    assert (error.step, error.finding.rows) == (7, (2,))


@settings(max_examples=12)
@given(st.integers(0, 47), st.sampled_from([-1, 0]), st.dictionaries(st.integers(0, 11), st.floats(0.5, 2), max_size=4))
def test_the_replay_follows_what_python_sets_between_steps(row, value, temperatures):
    def run(loop, x, count):
        for step in range(count):
            if step in temperatures:
                loop.temperature.assign(temperatures[step])
                loop.kernel.assign(loop.kernel * 0.9)
            if step < count - 1 or x is not X:
                loop.step(x[4 * step : 4 * step + 4], Y[4 * step : 4 * step + 4])

    plain, loop, x = Loop(), Loop(), spoiled(value, row)
    run(plain, X, row // 4 + 1)
    error = fault_of(lambda: run(loop, x, 12))
    assert (error.step, loop.weights) == (row // 4, plain.weights)
    assert [str(each) for each in error.finding.sources] == [f"row {row} of x and Y"]


def test_a_variable_that_python_sets_to_zero_is_the_fault_of_that_step():
    loop = Loop()

    def run():
        for step in range(40):
            loop.temperature.assign(1 - step / 30)
            loop.step(X[:4] * 1e-6, Y[:4])

    assert answer(fault_of(run))[:3] == ("found", 30, "RealDiv")


def test_a_nan_that_python_assigns_is_laid_to_its_line():
    loop = Loop()

    def run():
        loop.run()
        loop.kernel.assign(loop.kernel * np.nan)
        loop.run()

    error = fault_of(run)
    assert (error.step, error.finding.line) == (12, this_line() - 4)


@pytest.mark.parametrize("seed", [None, 3])
def test_a_fault_that_a_random_op_makes_has_its_true_step(seed):
    tf.random.set_seed(seed)
    weight, steps = tf.Variable([1.0]), []

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * tf.math.log(tf.random.uniform([]) - 0.02))
        weight.assign_sub(1e-3 * tape.gradient(loss, weight))
        return loss

    def run():
        while True:
            steps.append(step())

    assert answer(fault_of(run))[:3] == ("found", len(steps), "Log")


def test_seeded_draws_go_on_after_the_guard_is_off_and_before_it_is_on(capsys):
    def three_epochs(guarded):
        tf.random.set_seed(1)
        loop = Loop(noise=0.1)
        for epoch in range(3):
            if epoch in guarded:
                with guarding():
                    loop.run()
            else:
                loop.run()
        return loop.weights

    assert three_epochs([0, 2]) == three_epochs([]) and "may not repeat" not in capsys.readouterr().err
    assert three_epochs([1]) == three_epochs([]) and "ran before the guard was on" in capsys.readouterr().err


def test_draws_under_xla_that_cannot_be_repeated_give_the_step_and_no_guess():
    weight, steps = tf.Variable([1.0]), []

    @tf.function(autograph=False, jit_compile=True)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * tf.math.log(tf.random.uniform([]) - 0.001))
        weight.assign_sub(1e-3 * tape.gradient(loss, weight))
        return loss

    def run():
        while True:
            steps.append(step())

    error = fault_of(run)
    assert (error.finding.status, error.step, error.finding.line) == ("unknown", len(steps), None)
    assert "XLA" in error.finding.cause and np.isfinite(weight).all()


def test_a_bad_batch_is_found_even_where_the_draws_cannot_be_repeated():
    error = fault_of(lambda: Loop(noise=0.1, jit_compile=True).run(spoiled(np.nan)))
    assert (error.finding.status, error.step, error.finding.rows) == ("found", 7, (2,))


def test_a_nan_from_a_map_function_names_its_line():
    def normalize(x, y):
        return x / tf.reduce_sum(x), y

    error = fault_of(lambda: by_batch(Loop(), lines_of(spoiled(0)).map(normalize).shuffle(48, seed=0).batch(4)))
    assert answer(error)[2:] == ("RealDiv", this_line() - 3, [ROW])


@pytest.mark.parametrize("style", [by_batch, by_iterator])
def test_an_error_in_the_pipeline_keeps_its_type_and_names_the_file(style):
    with pytest.raises(tf.errors.InvalidArgumentError) as caught, guarding():
        dataset = lines_of(X)
        with open("rows.csv", "a") as file:
            file.write("1,2,three,4\n")
        style(Loop(), dataset.batch(4))
    assert "rows.csv, line 49" in notes(caught.value)
    assert [str(each) for each in eagerdbg.why().sources] == ["rows.csv, line 49"]


@pytest.mark.parametrize("style", [by_batch, by_iterator, five_in_a_call])
def test_an_error_in_the_step_is_tensorflows_own_and_names_the_batch(style):
    def run():
        loop = Loop()
        loop.loss = lambda x, y: loop.scale * tf.reduce_sum(tf.gather(loop.kernel, tf.cast(x[:, 0], tf.int32)))
        loop.apply = lambda gradients: loop.scale.assign_sub(gradients[0] * 0.01)
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            style(loop, lines_of(spoiled(7)).batch(4))
        return caught.value, loop.weights

    plain, weights = run()
    with guarding():
        error, guarded_weights = run()
    assert guarded_weights == weights and "indices[2] = 7 is not in [0, 3)" in error.message
    assert ("Detected at node" in error.message) == ("Detected at node" in plain.message)
    finding = eagerdbg.why()
    assert finding.origin.step == 7 and ROW in [each.index for each in finding.sources or finding.batch]
    assert "in step 7" in notes(error)


def test_a_nan_in_a_metric_or_in_validation_is_a_notice(capsys):
    loop, total = Loop(), tf.Variable(0.0, name="recall_total")

    @tf.function(autograph=False)
    def step(x, y):
        recall = tf.reduce_sum(x - x) / tf.reduce_sum(y - y)
        total.assign_add(recall)
        return recall, loop.train(x, y)

    validate = tf.function(loop.loss, autograph=False)
    loop.step = step
    with guarding():
        loop.run()
        validate(-X, Y)
    assert loop.weights == Loop().run().weights
    assert [line.partition(" went NaN")[0] for line in capsys.readouterr().err.splitlines()] == [
        "eagerdbg: result 0 of step",
        "eagerdbg: recall_total",
        "eagerdbg: result of loss",
        "eagerdbg: guarded 12 steps",
    ]


def test_the_step_is_the_true_one_after_a_checkpoint_and_none_is_saved_from_bad_weights():
    def build():
        loop, optimizer = Loop(), keras.optimizers.SGD(0.01)
        weights = [keras.Variable(1.0), keras.Variable(np.ones((3, 1), "float32"))]
        loop.scale, loop.kernel = weights
        optimizer.build(weights)
        loop.apply = lambda gradients: optimizer.apply(gradients, weights)
        return loop, tf.train.Checkpoint(weights=weights, optimizer=optimizer)

    loop, checkpoint = build()
    loop.run()
    saved = checkpoint.save("first")
    loop, checkpoint = build()

    def run():
        checkpoint.restore(saved)
        loop.run(spoiled(0, 47))
        checkpoint.save("second")

    assert fault_of(run).step == 12 + 11 and not tf.io.gfile.glob("second*")


def test_two_optimizers_that_take_turns_make_one_step(capsys):
    first, second = Loop(), Loop()

    def run(x):
        for start in range(0, 48, 4):
            first.step(X[start : start + 4], Y[:4])
            second.step(x[start : start + 4], Y[:4])

    with guarding():
        run(X)
    assert "guarded 12 steps" in capsys.readouterr().err
    assert fault_of(lambda: run(spoiled(-1))).step == 7


def test_a_mask_of_infinities_and_a_saliency_map_are_no_faults(capsys):
    loop, mask = Loop(), tf.Variable([-np.inf, 0.0], trainable=False)
    loss = loop.loss
    loop.loss = lambda x, y: loss(x, y) + tf.reduce_max(mask)
    with guarding():
        loop.run()
        mask.assign([0.0, -np.inf])
        with tf.GradientTape() as tape:
            tape.watch(image := tf.zeros((4, 3)))
            score = loop.loss(image, Y[:4])
        assert not np.isfinite(tape.gradient(score, image)).any()
        loop.run()
    assert capsys.readouterr().err == "eagerdbg: guarded 24 steps\n"


def test_a_second_training_thread_is_said_to_be_unguarded(capsys):
    with guarding():
        Loop().run()
        other = threading.Thread(target=Loop().run, name="other")
        other.start()
        other.join()
    assert "and not what other trains" in capsys.readouterr().err


def test_a_model_that_is_done_with_is_freed():
    with guarding():
        kernel = weakref.ref(Loop().run().kernel.handle)
        loop = Loop()
        for _ in range(10):
            loop.run()
        gc.collect()
        assert kernel() is None


@pytest.mark.parametrize("compiled", [True, False])
def test_guard_finds_the_variables_of_a_step_itself(compiled):
    loop = Loop(compiled=compiled)
    loop.step = eagerdbg.guard(loop.step)
    with pytest.raises(eagerdbg.NonFiniteError) as caught:
        loop.run(spoiled(0))
    assert answer(caught.value)[:4] == ("found", 7, "SqrtGrad", ROOT_LINE)
    assert loop.weights == Loop(compiled=compiled).run(X[:28]).weights

    loop = Loop(compiled=compiled)
    loop.step = eagerdbg.guard(loop.step, on_fault="skip")
    assert loop.run(spoiled(-1)).weights == Loop(compiled=compiled).run(without=[7]).weights
    assert np.isfinite(loop.losses).all()


@pytest.mark.parametrize(
    ("options", "cause"), [({"on_fault": "ignore"}, "one of raise, skip"), ({"spike": 0.5}, "a factor above 1")]
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        eagerdbg.enable_guard(**options)


def test_a_dataset_without_ids_gets_the_line_to_add():
    loop = Loop()
    loop.step = eagerdbg.guard(loop.step)
    with pytest.raises(eagerdbg.NonFiniteError, match=r"eagerdbg\.enable_guard\(\)") as caught:
        by_batch(loop, lines_of(spoiled(-1)).map(lambda x, y: (x * 2, y * 2)).batch(4))
    assert [str(each) for each in caught.value.finding.sources] == ["row 2 of batch.npz"]


def test_a_vector_that_is_only_logged_may_be_nan(capsys):
    loop, recall = Loop(), tf.Variable(tf.zeros((3, 1)), trainable=False, name="recall")
    loop.step = tf.function(lambda x, y: (recall.assign(loop.kernel * 0 / 0), loop.train(x, y))[1], autograph=False)
    with guarding():
        loop.run()
    assert loop.weights == Loop().run().weights and "recall went NaN" in capsys.readouterr().err


@pytest.mark.parametrize("in_variables", [False, True])
def test_accumulated_gradients_are_laid_to_the_batch_that_spoiled_them(in_variables, capsys):
    loop = Loop()
    totals = [tf.Variable(tf.zeros_like(each), trainable=False) for each in (loop.scale, loop.kernel)]

    @tf.function(autograph=False)
    def micro(x, y):
        with tf.GradientTape() as tape:
            loss = loop.loss(x, y)
        gradients = tape.gradient(loss, [loop.scale, loop.kernel])
        if not in_variables:
            return loss, gradients
        for total, gradient in zip(totals, gradients, strict=True):
            total.assign_add(gradient)
        return loss, None

    def run():
        for xs, ys in lines_of(spoiled(-1, 26)).batch(4).window(3):
            found = [micro(x, y)[1] for x, y in zip(xs, ys, strict=True)]
            loop.apply(totals if in_variables else [sum(each) for each in zip(*found, strict=True)])

    assert answer(fault_of(run))[2:4] == ("Sqrt", ROOT_LINE) and "training goes on" not in capsys.readouterr().err


def test_skipping_leaves_what_other_code_computes_from_the_weights_finite(capsys):
    def run(x, without=()):
        loop, average = Loop(), tf.Variable(tf.ones((3, 1)), trainable=False)
        for step in sorted(set(range(12)) - set(without)):
            loop.step(x[4 * step : 4 * step + 4], Y[4 * step : 4 * step + 4])
            loop.kernel.assign(tf.clip_by_value(loop.kernel, -1.2, 1.2))
            average.assign(0.5 * average + 0.5 * loop.kernel * loop.scale)
        return loop.weights, np.isfinite(average).all()

    with guarding(on_fault="skip"):
        assert run(spoiled(0)) == (run(X, without=[7])[0], True)
    assert "guarded 23 steps, and skipped 1" in capsys.readouterr().err


def test_a_nan_that_a_random_map_does_not_make_again_is_not_laid_to_the_data():
    def rarely(x, y):
        return x * tf.sqrt(tf.random.uniform([]) - 0.002), y

    tf.random.set_seed(1)
    error = fault_of(lambda: by_batch(Loop(), lines_of(X).repeat().map(rarely).batch(4)))
    assert "draws at random" in error.finding.cause


def test_a_graph_that_cannot_be_copied_trains_on_with_a_notice(monkeypatch, capsys):
    monkeypatch.setattr(tables.Table, "add_write", None)
    plain, run = trained(by_iterator, X)
    run()
    loop, run = trained(by_iterator, X)
    with guarding():
        run()
    assert loop.weights == plain.weights and "eagerdbg failed to copy it" in capsys.readouterr().err
    error = fault_of(trained(by_iterator, spoiled(-1))[1])
    assert (error.step, error.finding.status) == (7, "unknown")


def test_a_step_may_take_a_single_string():
    loop = Loop()
    step = tf.function(lambda text: loop.train(tf.fill([1, 3], tf.strings.to_number(text)), 1.0))
    error = fault_of(lambda: [step(tf.constant(text)) for text in ("1", "2", "-3")])
    assert (error.step, error.finding.line) == (2, ROOT_LINE)
