"""Keras 3 and tf_keras, under `enable_guard`."""

import errno

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import IS_KERAS_3_5
from support_guard import ROOT_LINE, ROW, X, Y, answer, fault_of, guarding, lines_of, small_model, spoiled, weights_of

import eagerdbg

libraries = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


@libraries
@pytest.mark.parametrize("steps", [1, 5])
def test_fit_with_dropout_is_unchanged_and_names_the_line_of_a_file(library, steps, capsys):
    def fit(x, count=12):
        model = small_model(library, lambda: library.layers.Dropout(0.3), steps_per_execution=steps)
        dataset = lines_of(x).batch(4).take(count).apply(tf.data.experimental.assert_cardinality(count))
        return model, lambda: model.fit(dataset, verbose=0, shuffle=False, epochs=2 if count == 12 else 1).history

    plain, run = fit(X)
    history = run()
    with guarding():
        model, run = fit(X)
        assert run() == history
    assert weights_of(model) == weights_of(plain) and "guarded 24 steps" in capsys.readouterr().err

    error = fault_of(lambda: fit(spoiled(0))[1]())
    assert answer(error) == ("found", 7, "SqrtGrad", ROOT_LINE, [ROW])
    assert "(epoch 0, batch 7, counting from 0)" in error.finding.summary


@libraries
def test_shuffled_arrays_and_a_resumed_fit(library):
    model = small_model(library)
    error = fault_of(lambda: model.fit(spoiled(-1), Y, batch_size=4, initial_epoch=3, epochs=4, verbose=0))
    assert error.step // 12 == 3 and f"(epoch 3, batch {error.step % 12}," in error.finding.summary
    assert [each.index for each in error.finding.sources] == [ROW]


@libraries
def test_train_on_batch(library):
    model, x = small_model(library), spoiled(-1)

    def run():
        for start in range(0, 48, 4):
            model.train_on_batch(x[start : start + 4], Y[start : start + 4])

    # Keras 3.5 traces the step anew for each batch, with the batch as a constant.
    rows = [] if library is keras and IS_KERAS_3_5 else [ROW]
    assert answer(fault_of(run)) == ("found", 7, "Sqrt", ROOT_LINE, rows)


def test_the_callback_works_in_tf_keras_and_its_steps_are_recorded():
    with pytest.raises(eagerdbg.NonFiniteError) as caught:
        small_model(tf_keras).fit(spoiled(-1), Y, 4, shuffle=False, verbose=0, callbacks=[eagerdbg.keras.Guard()])
    assert answer(caught.value) == ("found", 7, "Sqrt", ROOT_LINE, [ROW])
    with eagerdbg.record(functions="traced") as run:
        small_model(tf_keras).fit(spoiled(-1), Y, 4, shuffle=False, verbose=0)
    assert eagerdbg.why(run.path).origin.step == 7


class Adversaries(keras.Model):
    """It has no `call`, two optimizers, and no result by the name of loss."""

    def __init__(self):
        super().__init__()
        self.maker, self.judge = keras.layers.Dense(1), keras.layers.Dense(1)
        self.for_maker, self.for_judge = keras.optimizers.SGD(), keras.optimizers.SGD()

    def train_step(self, data):
        x = tf.sqrt(data["dense"]) + tf.sparse.to_dense(data["sparse"]) + data["ragged"].to_tensor()
        with tf.GradientTape(persistent=True) as tape:
            judged = tf.reduce_mean(tf.sigmoid(self.judge(self.maker(x))))
            made = -judged
        self.for_judge.apply(tape.gradient(judged, self.judge.weights), self.judge.weights)
        self.for_maker.apply(tape.gradient(made, self.maker.weights), self.maker.weights)
        return {"judged": judged, "made": made}


def test_a_custom_train_step_on_sparse_and_ragged_batches():
    def fit(x):
        keras.utils.set_random_seed(0)
        model = Adversaries()
        model.compile(jit_compile=False)
        data = {"dense": x, "sparse": tf.sparse.from_dense(X), "ragged": tf.RaggedTensor.from_tensor(X)}
        return model.fit(tf.data.Dataset.from_tensor_slices(data).batch(4), verbose=0, shuffle=False).history

    expected = fit(X)
    with guarding():
        assert fit(X) == expected
    status, step, op_type, _, sources = answer(fault_of(lambda: fit(spoiled(-1))))
    assert (status, step, op_type, sources) == ("found", 7, "Sqrt", [ROW])


@pytest.mark.parametrize("steps", [1, 5])
def test_a_nan_in_a_metric_or_in_validation_is_a_notice(steps, capsys):
    def recall(y, predicted):
        return tf.reduce_sum(y - y) / tf.reduce_sum(y - y)

    with guarding():
        model = small_model(metrics=[recall], steps_per_execution=steps)
        history = model.fit(X, Y, 4, 2, verbose=0, validation_data=(-X, Y)).history
    assert np.isfinite(history["loss"]).all()
    said = [line.partition(" went NaN")[0].removeprefix("eagerdbg: ") for line in capsys.readouterr().err.splitlines()]
    assert said == ["recall", "val_loss", "val_recall", "guarded 24 steps"]


@pytest.mark.parametrize("options", [{}, {"steps_per_execution": 5}, {"run_eagerly": True}])
def test_skipping_in_fit_equals_a_fit_without_that_batch(options):
    def fit(x, y):
        model = small_model(keras, lambda: keras.layers.Dropout(0.3), **options)
        return model.fit(x, y, 4, shuffle=False, verbose=0).history["loss"], weights_of(model)

    expected = fit(np.delete(X, slice(28, 32), 0), np.delete(Y, slice(28, 32), 0))
    with guarding(on_fault="skip"):
        assert fit(spoiled(-1), Y) == expected


def test_a_spike_late_in_an_epoch_is_not_hidden_by_the_running_mean():
    x, y = np.tile(X, (40, 1)), np.tile(Y, (40, 1))
    y[1903] += 8
    error = fault_of(lambda: small_model().fit(x, y, 4, shuffle=False, verbose=0), spike=50)
    assert (error.step, [each.index for each in error.finding.sources]) == (475, [1903])


def test_a_fault_that_depends_on_dropout_under_xla():
    share = lambda: keras.layers.Lambda(lambda x: x / tf.reduce_sum(x, -1, keepdims=True))  # noqa: E731
    model = small_model(keras, lambda: keras.layers.Dropout(0.3, seed=1), share, jit_compile=True)
    error = fault_of(lambda: model.fit(X, Y, 1, epochs=20, shuffle=False, verbose=0))
    assert answer(error)[:3] == ("found", int(model.optimizer.iterations), "RealDiv")


def test_a_label_out_of_range_under_xla():
    labels = np.zeros(48, "int32")
    labels[ROW] = 3
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=True)
    error = fault_of(
        lambda: model.fit(tf.data.Dataset.from_tensor_slices((X, labels)).batch(4), verbose=0, shuffle=False)
    )
    assert answer(error)[:3] == ("found", 7, "SparseSoftmaxCrossEntropyWithLogits")
    assert ROW in [each.index for each in error.finding.sources or error.finding.batch]


@pytest.mark.parametrize(("library", "steps"), [(keras, 1), (keras, 5), (tf_keras, 1)])
def test_replicas_name_the_line_of_a_file(library, steps):
    def fit():
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()).scope():
            model = small_model(library, steps_per_execution=steps)
        model.fit(lines_of(spoiled(-1)).batch(4).repeat(), steps_per_epoch=10, verbose=0, shuffle=False)

    # Under a strategy, Keras 3.5 uses up the first batch to build the model.
    step = 6 if library is keras and IS_KERAS_3_5 else 7
    assert answer(fault_of(fit)) == ("found", step, "Sqrt", ROOT_LINE, [ROW])


def test_a_full_disk_loses_the_state_and_not_the_finding(monkeypatch):
    def no_room(*arguments, **arrays):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", no_room)
    error = fault_of(lambda: small_model().fit(spoiled(-1), Y, 4, shuffle=False, verbose=0))
    assert answer(error)[:3] == ("found", 7, "Sqrt") and "state.npz was not saved: No space left" in str(error)


def test_a_dump_folder_that_cannot_be_made_loses_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    error = fault_of(lambda: small_model().fit(spoiled(-1), Y, 4, shuffle=False, verbose=0), dump_dir="file/dumps")
    assert error.finding.status == "found" and (error.trace_path / "state.npz").exists()


def test_no_checkpoint_is_saved_from_weights_that_a_bad_gradient_has_spoiled():
    model = small_model()
    saving = keras.callbacks.ModelCheckpoint("last.weights.h5", save_weights_only=True, save_freq=1)
    assert fault_of(lambda: model.fit(spoiled(0), Y, 4, shuffle=False, verbose=0, callbacks=[saving])).step == 7
    good = weights_of(model)
    model.load_weights("last.weights.h5")
    assert weights_of(model) == good


def test_a_row_is_named_with_every_array_that_gave_a_part_of_it():
    inputs = keras.Input((3,))
    model = keras.Model(inputs, [keras.layers.Dense(1)(inputs), keras.layers.Dense(1)(inputs)])
    model.compile("sgd", ["mse", "mse"])
    counts = Y * 2
    counts[30] = np.inf
    finding = fault_of(lambda: model.fit(X, [Y, counts], batch_size=4, verbose=0)).finding
    assert [str(each) for each in finding.sources] == ["row 30 of X, Y and counts"]


@pytest.mark.parametrize("way", ["keras", "tf_keras", "callback", "replicas"])
def test_a_shuffled_py_dataset_names_its_item_and_the_row_in_it(way):
    library = tf_keras if way == "tf_keras" else keras

    class Batches(library.utils.Sequence):
        def __len__(self):
            return 12

        def __getitem__(self, at):
            return 2 * spoiled(-1)[4 * at : 4 * at + 4], 2 * Y[4 * at : 4 * at + 4]

    def fit(**options):
        strategy = tf.distribute.get_strategy()
        if way == "replicas":
            strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())
        with strategy.scope():
            model = small_model(library)
        model.fit(Batches(), shuffle=True, verbose=0, **options)

    getter = Batches.__getitem__
    if way == "callback":
        with pytest.raises(eagerdbg.NonFiniteError) as caught:
            fit(callbacks=[eagerdbg.keras.Guard()])
        finding = caught.value.finding
    else:
        finding = fault_of(fit).finding
    assert [str(source) for source in finding.sources] == ["item 7 of Batches"]
    assert finding.rows == (() if way == "replicas" else (2,))
    assert Batches.__getitem__ is getter


@pytest.mark.parametrize(("factor", "source"), [(1, "row 30 of x and Y"), (2, "item 7 of Batches")])
def test_a_py_dataset_names_the_row_of_its_array_or_else_its_item(factor, source):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 12

        def __getitem__(self, at):
            return factor * x[4 * at : 4 * at + 4], factor * Y[4 * at : 4 * at + 4]

    def fit(x):
        small_model().fit(Batches(), shuffle=False, verbose=0)

    x = spoiled(-1)
    finding = fault_of(lambda: fit(x)).finding
    assert [str(each).partition(" at ")[0] for each in finding.sources or finding.batch] == [source]
