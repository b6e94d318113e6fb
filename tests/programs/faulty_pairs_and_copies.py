"""Programs whose pipelines part what belongs together, or have one example on both sides of a split."""

import random
import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
from keras import layers
from support_pairs import PHOTOS, read, scenes, score, written_scenes
from support_programs import COLUMN, Dataset, X, faulty, fit, net, regress, rows


@faulty("split_leak", quick=True)
def datasets_of_slices_that_overlap():
    w = regress(Dataset.from_tensor_slices((X[:24], COLUMN[:24])).batch(12))
    score(w, Dataset.from_tensor_slices((X[16:], COLUMN[16:])).batch(8))  # here


@faulty("split_leak", quick=True)
def rows_doubled_before_the_split():
    order = np.random.permutation(64) % 32
    data = Dataset.from_tensor_slices((X[order], COLUMN[order]))  # here
    score(regress(data.take(48).batch(24)), data.skip(48).batch(16))


@faulty("split_leak")
def oversampled_before_validation_split():
    order = np.random.permutation(64) % 32
    fit(net(layers.Dense(1)), "mse", X[order], COLUMN[order], validation_split=0.25)


@faulty("split_leak", quick=True)
def manifest_that_lists_a_file_twice():
    with tempfile.TemporaryDirectory() as folder:
        for at, row in enumerate(X[:12]):
            tf.io.write_file(f"{folder}/{at}", tf.io.serialize_tensor(row))
        manifest = Dataset.from_tensor_slices(([f"{folder}/{at % 12}" for at in range(13)], COLUMN[:13]))  # here
        data = manifest.map(lambda path, y: (tf.reshape(tf.io.parse_tensor(tf.io.read_file(path), "float32"), [4]), y))
        score(regress(data.skip(4).batch(5)), data.take(4).batch(4))


@faulty("split_leak")
def validation_rows_added_to_the_training_set():
    x, y = samples.regression()
    validation = Dataset.from_tensor_slices((x[64:], y[64:]))
    training = Dataset.from_tensor_slices((x[:64], y[:64]))
    training = training.concatenate(validation.take(16))
    fit(net(layers.Dense(1), shape=(8,)), "mse", training.batch(16), validation_data=validation.batch(16))


@faulty("zip_out_of_step", quick=True)
def features_filtered_and_labels_not():
    features = Dataset.from_tensor_slices(X).filter(lambda x: tf.reduce_any(x != X[28]))
    regress(Dataset.zip(features, Dataset.from_tensor_slices(COLUMN)).batch(16))  # here


@faulty("zip_out_of_step", quick=True)
def errors_ignored_in_one_branch():
    numbers = Dataset.from_tensor_slices(["1", "2", "n/a", "4", "5"]).map(tf.strings.to_number).ignore_errors()
    list(Dataset.zip(numbers, Dataset.range(5)))  # here


@faulty("zip_out_of_step")
def header_skipped_in_the_labels_alone():
    regress(Dataset.zip(Dataset.from_tensor_slices(X), Dataset.from_tensor_slices(COLUMN).skip(1)).batch(16))


@faulty("zip_out_of_step")
def long_sentences_dropped_from_one_language():
    with tempfile.TemporaryDirectory() as folder:
        for name in "ab":
            tf.io.write_file(f"{folder}/{name}", "\n".join(name * (1 + at % 5) for at in range(20)))
        short = tf.data.TextLineDataset(f"{folder}/a").filter(lambda line: tf.strings.length(line) < 5)
        list(Dataset.zip(short, tf.data.TextLineDataset(f"{folder}/b")))


@faulty("endless_cache", quick=True)
def cache_after_a_filter_of_a_repeat():
    read(rows().repeat().filter(lambda x, y: x[0] > 0).cache())  # here


@faulty("frozen_value", quick=True)
def numpy_noise_in_a_map():
    def jitter(x, y):
        return x + np.random.normal(0, 0.1, 4).astype("float32"), y  # here

    regress(rows().map(jitter).batch(16))


@faulty("frozen_value")
def python_coin_for_a_flip():
    def flip(photo):
        return photo[:, ::-1] if random.random() < 0.5 else photo  # here

    read(Dataset.from_tensor_slices(PHOTOS).map(flip))


@faulty("augmented_apart", quick=True)
def image_and_mask_flipped_by_two_draws():
    def flip(image, mask):
        return tf.image.random_flip_left_right(image), tf.image.random_flip_left_right(mask)

    data = scenes().map(lambda image, mask: (tf.image.random_brightness(image, 0.2), mask))
    data = data.map(flip)  # here
    read(data.shuffle(4).batch(2))


@faulty("augmented_apart", quick=True)
def only_the_image_is_cropped_at_random():
    def crop(image, mask):
        return tf.image.random_crop(image, [12, 12, 3]), mask[:12, :12, 0]

    read(scenes().map(crop))  # here


@faulty("augmented_apart")
def two_keras_rotations_of_batches():
    turns = [layers.RandomRotation(0.2, seed=seed) for seed in (1, 2)]
    read(scenes().batch(4).map(lambda image, mask: (turns[0](image), turns[1](mask))).prefetch(1))  # here


@faulty("augmented_apart")
def one_keras_flip_called_twice():
    flip = layers.RandomFlip(seed=1)
    read(scenes().cache().map(lambda image, mask: (flip(image), flip(mask))).batch(4))  # here


@faulty("augmented_apart", quick=True)
def branches_flipped_with_two_seeds():
    images = scenes().map(lambda image, _: tf.image.random_flip_up_down(image, seed=1))
    masks = scenes().map(lambda _, mask: tf.image.random_flip_up_down(mask, seed=2))
    read(Dataset.zip(images, masks).batch(4))  # here


@faulty("augmented_apart")
def stateless_flips_with_split_seeds():
    def flip(at, pair):
        seeds = tf.random.split(tf.stack([at, 0]))
        return tuple(tf.image.stateless_random_flip_left_right(pair[part], seeds[part]) for part in (0, 1))

    read(scenes().enumerate().map(flip))  # here


@faulty("augmented_apart")
def files_loaded_and_turned_in_one_function():
    def load(image, mask):
        image = tf.io.decode_png(tf.io.read_file(image), 3)
        image = tf.image.rot90(image, tf.random.uniform([], 0, 4, tf.int32))
        return tf.cast(image, "float32") / 255, tf.io.decode_png(tf.io.read_file(mask), 1)

    with written_scenes() as paths:
        model = keras.Sequential([layers.Conv2D(2, 1)])
        data = paths.map(load).map(lambda x, y: (tf.reshape(x, [16, 16, 3]), tf.reshape(y, [16, 16])))
        fit(model, keras.losses.SparseCategoricalCrossentropy(from_logits=True), data.batch(4), epochs=1)


@faulty("augmented_apart")
def noisy_and_clean_photo_flipped_apart():
    noisy = PHOTOS + np.random.normal(0, 0.05, PHOTOS.shape).astype("float32")
    flip = tf.image.random_flip_left_right
    read(Dataset.from_tensor_slices((noisy, PHOTOS)).map(lambda x, y: (flip(x), flip(y))).batch(4))
