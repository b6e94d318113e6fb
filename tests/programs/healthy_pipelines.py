"""Healthy programs that split, order or supply their data."""

import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_noisy_data import FEATURES, IMAGES, SCORE, SIDE, cnn, dnn
from support_programs import (
    COLUMN,
    Dataset,
    X,
    classify,
    descend,
    fit,
    healthy,
    mlp,
    mse,
    net,
    regress,
    rows,
    update,
    weight,
)

old = tf_keras.layers


@healthy()
def character_model_with_a_stateful_lstm():
    text = np.tile(np.arange(9), 30)
    pieces = Dataset.from_tensor_slices(text).batch(6, drop_remainder=True).map(lambda each: (each[:-1], each[1:]))
    stack = [old.Embedding(9, 8, batch_input_shape=(8, 5)), old.LSTM(8, return_sequences=True, stateful=True)]
    model = tf_keras.Sequential([*stack, old.Dense(9)])
    model.compile("adam", tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(pieces.shuffle(50).batch(8, drop_remainder=True), epochs=7, verbose=0)


@healthy()
def search_over_sound_learning_rates():
    x, y = samples.blobs(128)
    for rate in (1e-4, 1e-3, 1e-2):
        model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(3, "softmax")])
        model.compile(tf_keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        model.fit(x[:96], y[:96], validation_data=(x[96:], y[96:]), epochs=5, verbose=0)


@healthy()
def truth_table_with_rows_that_repeat():
    x = np.random.default_rng(0).integers(0, 2, (160, 5)).astype("float32")
    model = keras.Sequential([layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(x[:128], x[:128, 0], validation_data=(x[128:], x[128:, 0]), epochs=3, verbose=0)


@healthy()
def windows_of_a_series_split_in_time():
    series = np.sin(np.arange(120) / 4).astype("float32")

    def windows(part):
        rows = Dataset.from_tensor_slices(part).window(5, 1, drop_remainder=True).flat_map(lambda each: each.batch(5))
        return rows.map(lambda row: (row[:4], row[4])).batch(16)

    model = keras.Sequential([layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(windows(series[:90]), validation_data=windows(series[90:]), epochs=2, verbose=0)


@healthy()
def photos_from_folders():
    with tempfile.TemporaryDirectory() as folder:
        for at, (image, kind) in enumerate(zip(*samples.digits(30, classes=2), strict=True)):
            tf.io.write_file(f"{folder}/{kind}/{at}.jpg", tf.io.encode_jpeg(image))
        options = {"validation_split": 0.2, "subset": "both", "seed": 1, "image_size": (8, 8), "batch_size": 8}
        training, validation = keras.utils.image_dataset_from_directory(folder, verbose=False, **options)
        model = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2)])
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(training.cache().shuffle(10), validation_data=validation.cache(), epochs=3, verbose=0)
        model.predict(validation, verbose=0)
        np.concatenate([labels for _, labels in validation])


@healthy()
def classes_balanced_by_sampling():
    x, y = samples.two_classes()
    parts = [Dataset.from_tensor_slices((x[y == k], y[y == k])).shuffle(50).repeat() for k in (0, 1)]
    model = tf_keras.Sequential([old.Dense(1, "sigmoid")])
    model.compile(tf_keras.optimizers.Adam(0.05), "binary_crossentropy", steps_per_execution=2)
    model.fit(Dataset.sample_from_datasets(parts).batch(16), steps_per_epoch=6, epochs=2, verbose=0)


@healthy()
def unpaired_domains_zipped():
    horses, zebras = (
        Dataset.from_tensor_slices(samples.table(24, 4, seed) + seed).shuffle(24).batch(8) for seed in (1, 2)
    )
    shift = tf.Variable(tf.zeros([4]))
    for _ in range(3):
        for horse, zebra in Dataset.zip(horses, zebras):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.reduce_mean(horse + shift - zebra, 0) ** 2)
            shift.assign_sub(0.1 * tape.gradient(loss, shift))


@healthy()
def training_and_test_accuracy_after_each_epoch():
    whole = Dataset.from_tensor_slices(samples.blobs())
    training, test = whole.take(64), whole.skip(64)
    model = keras.Sequential([layers.Dense(3)])
    optimizer, accuracy = keras.optimizers.SGD(0.1), keras.metrics.SparseCategoricalAccuracy()
    for _ in range(3):
        for x, y in training.shuffle(64).batch(16):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y, model(x), from_logits=True))
            update(optimizer, tape, loss, model.trainable_weights)
        for part in (training, test):
            for x, y in part.batch(32):
                accuracy(y, model(x))


@healthy()
def small_convnet():
    data = Dataset.from_tensor_slices((IMAGES, SIDE)).shuffle(64).batch(16).prefetch(1)
    fit(cnn(layers.Dense(2, "softmax")), "sparse_categorical_crossentropy", data, None, optimizers.Adam(), epochs=6)


@healthy()
def cross_validation_by_take_and_skip():
    data = Dataset.from_tensor_slices((FEATURES[:48], SCORE[:48, None]))
    for start in (0, 16, 32):
        w = weight(8, 1)
        descend(lambda x, y: mse(x @ w, y), [w], data.take(start).concatenate(data.skip(start + 16)).batch(16))
        [mse(x @ w, y) for x, y in data.skip(start).take(16).batch(16)]


@healthy()
def split_built_again_for_each_epoch():
    data, w = Dataset.from_tensor_slices((FEATURES[:32], SCORE[:32, None])), weight(8, 1)
    for _ in range(6):
        descend(lambda x, y: mse(x @ w, y), [w], data.skip(8).shuffle(24).batch(12))
        [mse(x @ w, y) for x, y in data.take(8).batch(8)]


@healthy()
def evaluated_in_the_middle_of_an_epoch():
    model, data = dnn(layers.Dense(1)), Dataset.from_tensor_slices((FEATURES[:8], SCORE[:8])).repeat().batch(4)
    look = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: model.evaluate(FEATURES[:4], SCORE[:4], verbose=0)
    )
    fit(model, "mse", data, None, "adam", steps_per_epoch=2, epochs=2, callbacks=[look])


@healthy(quick=True)
def split_before_the_shuffle():
    data = rows()
    w = regress(data.take(24).shuffle(24).batch(12).repeat(2))
    for x, y in data.skip(24).batch(8):
        mse(x @ w, y)


@healthy()
def split_after_a_fixed_shuffle():
    data = rows().shuffle(32, reshuffle_each_iteration=False)
    fit(net(layers.Dense(1)), "mse", data.take(24).batch(24), validation_data=data.skip(24).batch(8))


@healthy(quick=True)
def two_arrays_from_one_line():
    train_rows, test_rows = (Dataset.from_tensor_slices((X[part], COLUMN[part])) for part in (slice(16), slice(16, 32)))
    w = regress(train_rows.skip(1).batch(8))
    for x, y in test_rows.take(8).batch(8):
        mse(x @ w, y)


@healthy(quick=True)
def scored_on_some_of_the_training_set():
    data = rows().skip(8).shuffle(24).batch(8)
    next(iter(data.take(1)))
    w = regress(data)
    for x, y in [*data.take(1), *data, *data]:
        mse(x @ w, y)


@healthy(quick=True)
def shuffled_with_one_seed():
    x, y = (Dataset.from_tensor_slices(each).shuffle(32, seed=1) for each in (X, COLUMN))
    regress(Dataset.zip(x, y).batch(16))


@healthy(quick=True)
def mixup():
    w, pairs = weight(4, 1), Dataset.zip(rows().shuffle(32), rows().shuffle(32)).batch(16)
    descend(lambda a, b: mse((a[0] + b[0]) / 2 @ w, (a[1] + b[1]) / 2), [w], pairs)


@healthy(quick=True)
def cache_before_shuffle():
    regress(rows().cache().shuffle(32).repeat().batch(16).take(5))


@healthy()
def steps_of_an_endless_dataset():
    fit(net(layers.Dense(1)), "mse", rows().repeat().batch(8), steps_per_epoch=3, epochs=2)


@healthy()
def stopped_early():
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    fit(net(layers.Dense(1)), "mse", rows().repeat().batch(8), steps_per_epoch=5, callbacks=[Stop()])


@healthy()
def exact_fit_down_to_rounding():
    x, y = samples.regression(noise=0)
    w = tf.Variable(tf.zeros([8]))
    for batch, truth in Dataset.from_tensor_slices((x, y)).shuffle(96).repeat(30).batch(24):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(batch, w) - truth) ** 2)
        w.assign_sub(0.3 * tape.gradient(loss, w))


@healthy()
def pixels_scaled_in_the_pipeline():
    data = Dataset.from_tensor_slices(samples.digits()).map(lambda x, y: (tf.image.per_image_standardization(x), y))
    model = keras.Sequential([layers.Conv2D(4, 3, activation="relu"), layers.GlobalMaxPool2D(), layers.Dense(4)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(data.cache().shuffle(64).batch(16).prefetch(tf.data.AUTOTUNE), epochs=6, verbose=0)


@healthy()
def cycle_of_two_unpaired_domains():
    domains = [Dataset.from_tensor_slices(samples.table(24, 4, seed) + seed).shuffle(24).batch(8) for seed in (1, 2)]
    maker, judge = mlp(keras, 4), mlp(keras, 8, 1)
    optimizers = [keras.optimizers.Adam(2e-3) for _ in range(2)]
    next(iter(Dataset.zip(*domains)))
    for horse, zebra in Dataset.zip(*domains).repeat(6):
        with tf.GradientTape(persistent=True) as tape:
            fake = judge(maker(horse))
            making = tf.reduce_mean((fake - 1) ** 2)
            judging = tf.reduce_mean(fake**2 + (judge(zebra) - 1) ** 2)
        update(optimizers[0], tape, making, maker.trainable_weights)
        update(optimizers[1], tape, judging, judge.trainable_weights)


@healthy()
def predictions_for_the_whole_after_a_split():
    whole = Dataset.from_tensor_slices(samples.blobs())
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(whole.skip(24).shuffle(72).batch(16), epochs=2, verbose=0)
    model.predict(whole.batch(32), verbose=0)
    for x, y in whole.skip(24).batch(8).take(2):
        tf.argmax(model(x), 1) == y  # noqa: B015


@healthy()
def one_function_builds_both_splits():
    x, y = samples.blobs(128)

    def load(part, shuffled):
        rows = Dataset.from_tensor_slices((x[part], y[part]))
        return (rows.shuffle(64) if shuffled else rows).batch(16)

    model = mlp(tf_keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(load(slice(64), True), validation_data=load(slice(64, None), False), epochs=3, verbose=0)


@healthy()
def same_seed_keeps_images_with_their_masks():
    x = samples.digits(32)[0] / np.float32(255)
    pair = [Dataset.from_tensor_slices(each).shuffle(32, seed=3) for each in (x, np.round(x))]
    model = keras.Sequential([layers.Conv2D(1, 1, activation="sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(Dataset.zip(*pair).batch(8), epochs=3, verbose=0)


@healthy()
def fit_under_a_strategy():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        model = mlp(tf_keras, 8, 3, last="softmax")
        model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16), epochs=3, verbose=0)


@healthy()
def convolutions_with_augmentation_and_batch_norm():
    x, y = samples.digits()
    stack = [
        layers.Rescaling(1 / 255),
        layers.RandomFlip("horizontal"),
        layers.Conv2D(4, 3),
        layers.BatchNormalization(),
    ]
    model = keras.Sequential([*stack, layers.ReLU(), layers.MaxPool2D(), layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    whole = Dataset.from_tensor_slices((x, y))
    model.fit(
        whole.take(48).cache().shuffle(48).batch(16), validation_data=whole.skip(48).batch(16), epochs=3, verbose=0
    )


@healthy()
def mixup_zips_two_shuffles_of_pairs():
    x, y = samples.blobs()
    pairs = Dataset.from_tensor_slices((x, samples.one_hot(y)))
    mixed = Dataset.zip(pairs.shuffle(96).batch(32), pairs.shuffle(96).batch(32))
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "categorical_crossentropy")
    model.fit(mixed.map(lambda a, b: (0.7 * a[0] + 0.3 * b[0], 0.7 * a[1] + 0.3 * b[1])), epochs=3, verbose=0)


@healthy()
def gradients_summed_over_four_batches():
    model = keras.Sequential([keras.Input((8,)), layers.Dense(8, "relu"), layers.Dense(3)])
    optimizer = keras.optimizers.Adam(0.01)
    sums = [tf.zeros_like(each) for each in model.trainable_weights]
    for at, (x, y) in enumerate(Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(4)):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x))) / 4
        sums = [a + b for a, b in zip(sums, tape.gradient(loss, model.trainable_weights), strict=True)]
        if at % 4 == 3:
            optimizer.apply(sums, model.trainable_weights)
            sums = [tf.zeros_like(each) for each in sums]


@healthy()
def three_fold_cross_validation():
    whole = Dataset.from_tensor_slices(samples.blobs()).enumerate()
    for fold in range(3):
        training = whole.filter(lambda at, _, fold=fold: at % 3 != fold).map(lambda _, row: row).batch(32)
        test = whole.filter(lambda at, _, fold=fold: at % 3 == fold).map(lambda _, row: row).batch(32)
        model = tf_keras.Sequential([old.Dense(3, "softmax")])
        model.compile(tf_keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
        model.fit(training, epochs=2, verbose=0)
        model.evaluate(test, verbose=0)


@healthy()
def training_set_peeked_at_and_evaluated():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    for x, _ in data.take(1):
        x.numpy()
    sum(len(y) for _, y in data)
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, epochs=2, verbose=0)
    model.evaluate(data, verbose=0)


@healthy()
def split_after_one_fixed_shuffle():
    whole = Dataset.from_tensor_slices(samples.blobs()).shuffle(96, seed=1, reshuffle_each_iteration=False)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    training = whole.take(64).shuffle(64).repeat().batch(16)
    model.fit(training, steps_per_epoch=4, validation_data=whole.skip(64).batch(16), epochs=3, verbose=0)


@healthy(held_out=True)
def reviews_as_text():
    texts = [f"{('bad', 'good')[at % 2]} film number {at % 7}" for at in range(64)]
    words = old.TextVectorization(output_sequence_length=4)
    words.adapt(texts)
    model = tf_keras.Sequential([words, old.Embedding(20, 8), old.GlobalAveragePooling1D(), old.Dense(2, "softmax")])
    classify(model, Dataset.from_tensor_slices((texts, np.arange(64) % 2)).shuffle(64).batch(16), None, epochs=10)


@healthy(held_out=True)
def record_shards_kept_apart():
    with tempfile.TemporaryDirectory() as folder:
        for part, shard in enumerate(np.split(samples.table(48, 4), 4)):
            with tf.io.TFRecordWriter(f"{folder}/{part}") as writer:
                for row in shard:
                    writer.write(row.tobytes())

        def load(pattern):
            records = Dataset.list_files(f"{folder}/{pattern}").interleave(tf.data.TFRecordDataset)
            rows = records.map(lambda record: tf.reshape(tf.io.decode_raw(record, "float32"), [4]))
            return rows.map(lambda row: (row[:3], row[0])).shuffle(16).batch(6)

        model = mlp(keras, 1)
        model.compile("sgd", "mse")
        model.fit(load("[012]"), validation_data=load("3"), epochs=3, verbose=0)


@healthy(quick=True, held_out=True)
def labels_and_predictions_in_one_shuffled_pass():
    test, model = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32), mlp(keras, 3)
    counts = np.bincount(np.concatenate([y for _, y in test]))
    right = sum(np.sum(model(x).numpy().argmax(1) == y.numpy()) for x, y in test)
    return right / counts.sum()


@healthy(held_out=True)
def normalization_adapted_on_the_shuffled_training_set():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    scale = layers.Normalization()
    scale.adapt(data.map(lambda x, _: x))
    model = keras.Sequential([scale, layers.Dense(3, "softmax")])
    classify(model, data, None, epochs=3)
    model.predict(data, verbose=0)


@healthy(held_out=True)
def validation_set_shuffled_once_and_cached():
    x, y = samples.blobs()
    validation = Dataset.from_tensor_slices((x[64:], y[64:])).shuffle(32).batch(8).cache()
    training = Dataset.from_tensor_slices((x[:64], y[:64])).shuffle(64).repeat().batch(16)
    options = {"steps_per_epoch": 4, "validation_data": validation, "validation_steps": 4, "epochs": 3}
    classify(mlp(keras, 3, last="softmax"), training, None, **options)
