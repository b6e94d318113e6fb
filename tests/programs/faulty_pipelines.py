"""Programs with a fault in how they split, order or supply their data."""

import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import (
    COLUMN,
    Dataset,
    X,
    faulty,
    fit,
    mlp,
    mse,
    net,
    regress,
    rows,
    weight,
)

old = tf_keras.layers


@faulty("split_leak")
def one_file_in_both_lists():
    with tempfile.TemporaryDirectory() as folder:
        for part, shard in enumerate(np.split(samples.table(48, 3), 4)):
            np.savetxt(f"{folder}/{part}.csv", shard, delimiter=",")

        def read(parts):
            rows = tf.data.experimental.CsvDataset([f"{folder}/{part}.csv" for part in parts], [0.0] * 3)
            return rows.map(lambda a, b, c: (tf.stack([a, b]), a + c / 10)).batch(12)

        model = keras.Sequential([layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(read([0, 1, 2]), epochs=2, verbose=0)
        model.evaluate(read([2, 3]), verbose=0)


@faulty("split_leak", quick=True)
def slices_that_overlap():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x[:80], y[:80], validation_data=(x[64:], y[64:]), epochs=2, verbose=0)


@faulty("split_leak", quick=True)
def shuffle_before_the_split():
    data = rows().shuffle(32)  # here
    fit(net(layers.Dense(1)), "mse", data.take(24).batch(24), validation_data=data.skip(24).batch(8), epochs=2)


@faulty("split_leak", quick=True)
def shuffle_before_the_split_by_hand():
    data = rows().shuffle(32)  # here
    w = regress(data.skip(8).batch(12))
    for x, y in data.take(8).batch(8):
        mse(x @ w, y)


@faulty("split_leak", quick=True)
def overlapping_split():
    data = rows()
    w = regress(data.take(24).batch(12))
    for x, y in data.skip(16).batch(8):  # here
        mse(x @ w, y)


@faulty("split_leak")
def three_way_split_of_shuffled_batches():
    whole = Dataset.from_tensor_slices(samples.blobs(160)).shuffle(160).batch(16)
    rest = whole.skip(6)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(whole.take(6).prefetch(1), validation_data=rest.take(2), epochs=3, verbose=0)
    model.evaluate(rest.skip(2), verbose=0)


@faulty("split_leak")
def every_fifth_row_of_a_shuffle():
    numbered = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).enumerate()
    training = numbered.filter(lambda at, _: at % 5 > 0).map(lambda _, row: row).batch(16)
    test = numbered.filter(lambda at, _: at % 5 == 0).map(lambda _, row: row).batch(16)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(training, epochs=2, verbose=0)
    model.evaluate(test, verbose=0)


@faulty("split_leak")
def validation_taken_from_a_reshuffled_whole():
    whole = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(whole.skip(2), validation_data=whole.take(2), epochs=2, verbose=0)


@faulty("split_leak", quick=True)
def take_for_both_parts_in_a_loop():
    whole = Dataset.from_tensor_slices(samples.regression())
    w = tf.Variable(tf.zeros([8]))
    for _ in range(2):
        for x, y in whole.take(80).batch(16):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
            w.assign_sub(0.1 * tape.gradient(loss, w))
        for x, y in whole.take(16).batch(16):
            tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)


@faulty("split_leak")
def shuffled_file_list_split_by_take():
    with tempfile.TemporaryDirectory() as folder:
        for at, row in enumerate(samples.table(20, 4)):
            tf.io.write_file(f"{folder}/{at}", tf.io.serialize_tensor(row))

        def load(files):
            rows = files.map(lambda path: tf.reshape(tf.io.parse_tensor(tf.io.read_file(path), "float32"), [4]))
            return rows.map(lambda row: (row[:3], row[0])).batch(5)

        files, model = Dataset.list_files(f"{folder}/*"), mlp(keras, 1)
        model.compile("sgd", "mse")
        model.fit(load(files.skip(5)), validation_data=load(files.take(5)), epochs=2, verbose=0)


@faulty("zip_out_of_step")
def images_and_masks_listed_apart():
    with tempfile.TemporaryDirectory() as folder:
        for at, image in enumerate(samples.digits(12)[0]):
            for name in ("image", "mask"):
                tf.io.write_file(f"{folder}/{name}/{at:02}.png", tf.io.encode_png(image))

        def load(name):
            return Dataset.list_files(f"{folder}/{name}/*").map(lambda path: tf.io.decode_png(tf.io.read_file(path)))

        for _ in Dataset.zip(load("image"), load("mask")).batch(4):
            pass


@faulty("zip_out_of_step", quick=True)
def features_and_labels_shuffled_apart():
    x, y = Dataset.from_tensor_slices(X).shuffle(32), Dataset.from_tensor_slices(COLUMN).shuffle(32)
    pairs = Dataset.zip(x, y)  # here
    regress(pairs.batch(16))


@faulty("zip_out_of_step")
def one_shuffle_read_twice():
    data = rows().take(12).shuffle(12)
    pairs = Dataset.zip(data.map(lambda x, y: x), data.map(lambda x, y: y))  # here
    regress(pairs.batch(6))


@faulty("zip_out_of_step")
def batches_zipped_after_two_seeds():
    x, y = samples.blobs()
    parts = [Dataset.from_tensor_slices(each).shuffle(96, seed=seed).batch(16) for seed, each in enumerate((x, y))]
    model = mlp(tf_keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.zip(*parts), epochs=2, verbose=0)


@faulty("zip_out_of_step")
def images_shuffled_and_labels_not():
    x, y = samples.digits()
    images = Dataset.from_tensor_slices(x).shuffle(64).map(lambda image: tf.cast(image, "float32") / 255)
    model = keras.Sequential([layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.zip(images, Dataset.from_tensor_slices(y)).batch(16), epochs=2, verbose=0)


@faulty("zip_out_of_step")
def two_maps_of_one_shuffle_zipped():
    x, y = samples.blobs()
    rows = Dataset.range(96).shuffle(96)
    pairs = Dataset.zip(rows.map(lambda at: tf.gather(x, at)), rows.map(lambda at: tf.gather(y, at)))
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(pairs.batch(16), verbose=0)


@faulty("order_changes")
def labels_mapped_out_after_predicting():
    test = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(test, verbose=0)
    guesses = model.predict(test.map(lambda x, _: x), verbose=0).argmax(1)
    np.mean(guesses == np.array(list(test.unbatch().map(lambda _, y: y).as_numpy_iterator())))


@faulty("order_changes")
def predictions_then_labels():
    data = rows().shuffle(32).batch(16)  # here
    net(layers.Dense(1)).predict(data, verbose=0)
    np.concatenate([y for _, y in data])


@faulty("order_changes", quick=True)
def labels_then_predictions_by_hand():
    data, w = rows().take(12).shuffle(12), weight(4, 1)  # here
    list(data.map(lambda x, y: y))
    [x @ w for x, _ in data.batch(6)]


@faulty("order_changes", quick=True)
def two_loops_over_a_shuffled_test_set():
    test = Dataset.from_tensor_slices(samples.blobs()).shuffle(32).batch(16)
    model = mlp(keras, 3)
    labels = tf.concat([y for _, y in test], 0)
    guesses = tf.concat([tf.argmax(model(x), 1) for x, _ in test], 0)
    tf.reduce_mean(tf.cast(labels == guesses, "float32"))


@faulty("order_changes")
def confusion_matrix_from_a_shuffled_test_set():
    test = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    guesses = model.predict(test, verbose=0).argmax(1)
    tf.math.confusion_matrix(np.concatenate([labels for _, labels in test]), guesses)


@faulty("order_changes")
def report_on_a_shuffled_validation_set():
    x, y = samples.blobs()
    validation = Dataset.from_tensor_slices((x[64:], y[64:])).shuffle(32).batch(8)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices((x[:64], y[:64])).batch(16), validation_data=validation, epochs=2, verbose=0)
    truth = np.concatenate([labels for _, labels in validation.as_numpy_iterator()])
    np.mean(model.predict(validation, verbose=0).argmax(1) == truth)


@faulty("frozen_shuffle", quick=True)
def seeded_shuffle_built_anew_for_each_epoch():
    w = tf.Variable(tf.zeros([8]))
    for _ in range(3):
        for x, y in Dataset.from_tensor_slices(samples.regression()).shuffle(96, seed=7).batch(32):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
            w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("frozen_shuffle", quick=True)
def cache_after_shuffle():
    data = rows().shuffle(32).batch(16)
    data = data.cache()  # here
    regress(data.repeat(2))


@faulty("frozen_shuffle")
def no_reshuffling():
    data = rows().shuffle(32, reshuffle_each_iteration=False)  # here
    fit(net(layers.Dense(1)), "mse", data.batch(16))


@faulty("frozen_shuffle")
def shuffled_once_and_repeated():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96, reshuffle_each_iteration=False).repeat().batch(20)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, steps_per_epoch=5, epochs=3, verbose=0)


@faulty("frozen_shuffle", quick=True)
def cached_batches_of_a_shuffle():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16).cache().prefetch(tf.data.AUTOTUNE)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, epochs=3, verbose=0)


@faulty("frozen_shuffle")
def shuffle_map_cache_repeat():
    data = Dataset.from_tensor_slices(samples.regression()).shuffle(96).map(lambda x, y: (x / 2, y)).cache().repeat(3)
    model = mlp(keras, 1)
    model.compile("sgd", "mse")
    model.fit(data.batch(32), verbose=0)


@faulty("endless_cache", quick=True)
def cache_after_repeat():
    data = rows().repeat()
    data = data.cache()  # here
    regress(data.batch(16).take(3))


@faulty("endless_cache")
def counter_of_seeds_behind_a_cache():
    data = Dataset.zip(Dataset.range(8).repeat(), Dataset.counter()).map(lambda a, b: a + b).cache().batch(4)
    for _ in data.take(5):
        pass


@faulty("endless_cache")
def repeat_then_augment_then_cache():
    data = Dataset.from_tensor_slices(samples.blobs()).repeat().map(lambda x, y: (x * 0.5, y)).cache().batch(16)
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, steps_per_epoch=6, epochs=2, verbose=0)


@faulty("endless_cache")
def batches_cached_after_a_repeat():
    batches = iter(Dataset.from_tensor_slices(samples.table()).shuffle(96).repeat().batch(8).cache().prefetch(2))
    for _ in range(20):
        next(batches)


@faulty("ran_out_of_data", quick=True)
def more_validation_steps_than_batches():
    whole = Dataset.from_tensor_slices(samples.blobs())
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(whole.take(64).batch(16), validation_data=whole.skip(64).batch(16), validation_steps=32, verbose=0)


@faulty("ran_out_of_data", quick=True)
def more_steps_than_batches():
    fit(net(layers.Dense(1)), "mse", rows().batch(16), steps_per_epoch=5, epochs=1)


@faulty("ran_out_of_data", quick=True)
def next_past_the_end():
    batches = iter(rows().batch(16))
    for _ in range(3):
        regress([next(batches)])  # here


@faulty("ran_out_of_data")
def rounded_up_steps_with_a_dropped_remainder():
    data = Dataset.from_tensor_slices(samples.blobs(100)).batch(32, drop_remainder=True)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, steps_per_epoch=4, epochs=2, verbose=0)


@faulty("ran_out_of_data")
def steps_per_epoch_counts_rows():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices((x, y)).batch(32), steps_per_epoch=len(x), epochs=2, verbose=0)


@faulty("ran_out_of_data")
def python_generator_used_up_by_the_first_epoch():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(((x[at : at + 16], y[at : at + 16]) for at in range(0, 96, 16)), steps_per_epoch=6, epochs=3, verbose=0)


@faulty("ran_out_of_data")
def next_called_for_a_fixed_number_of_steps():
    batches, w = iter(Dataset.from_tensor_slices(samples.regression()).batch(16)), tf.Variable(tf.zeros([8]))
    for _ in range(100):
        x, y = next(batches)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("starved", quick=True)
def filter_that_passes_nothing():
    data = Dataset.range(8).repeat().take(1100)  # In place of a user who gives up.
    list(data.filter(lambda number: False))  # here


@faulty("decoder_warning")
def photo_with_stray_bytes():
    import tempfile

    good = tf.io.encode_jpeg(samples.digits(1, 16)[0][0]).numpy()
    with tempfile.TemporaryDirectory() as folder:
        for at in range(4):
            tf.io.write_file(f"{folder}/{at}.jpg", good[:-2] + b"\x01" * 40 * (at == 2) + good[-2:])
        for _ in Dataset.list_files(f"{folder}/*.jpg").map(lambda path: tf.io.decode_jpeg(tf.io.read_file(path))):
            pass


@faulty("decoder_warning")
def damaged_photo_in_a_folder_of_classes():
    with tempfile.TemporaryDirectory() as folder:
        for at, (image, kind) in enumerate(zip(*samples.digits(8, 16, 2), strict=True)):
            content = tf.io.encode_jpeg(image).numpy()
            tf.io.write_file(f"{folder}/{kind}/{at}.jpg", content[:-2] + bytes(30 * (at == 5)) + content[-2:])
        for _ in keras.utils.image_dataset_from_directory(folder, image_size=(8, 8), verbose=False):
            pass
