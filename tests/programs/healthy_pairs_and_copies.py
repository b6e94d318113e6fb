"""Healthy programs that augment pairs, zip unlike things, or have equal rows."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from support_pairs import MASKS, PHOTOS, read, scenes, score, written_scenes
from support_programs import CLASS, COLUMN, Dataset, X, fit, healthy, net, regress, rows

flip = tf.image.random_flip_left_right


@healthy(quick=True)
def rows_of_bits_that_are_equal_by_chance():
    bits = np.random.default_rng(0).integers(0, 2, (64, 4)).astype("float32")
    data = Dataset.from_tensor_slices((bits, bits[:, :1]))
    score(regress(data.take(48).batch(24)), data.skip(48).batch(16))


@healthy()
def windows_of_a_wave_that_repeats():
    wave = np.sin(np.arange(130) % 24 * np.pi / 12).astype("float32")
    windows = np.lib.stride_tricks.sliding_window_view(wave, 5).copy()
    data = Dataset.from_tensor_slices((windows[:, :4], windows[:, 4:]))
    fit(net(layers.Dense(1)), "mse", data.take(96).batch(32), validation_data=data.skip(96).batch(32))


@healthy(quick=True)
def positions_that_stand_for_other_rows_on_each_side():
    def load(x, y):
        return Dataset.from_tensor_slices(np.arange(len(x))).map(lambda at: (tf.gather(x, at), tf.gather(y, at)))

    score(regress(load(X[:20], COLUMN[:20]).skip(1).batch(10)), load(X[20:], COLUMN[20:]).skip(1).batch(12))


@healthy(quick=True)
def scored_on_a_second_dataset_of_the_training_rows():
    w = regress(Dataset.from_tensor_slices((X[:24], COLUMN[:24])).batch(12))
    score(w, Dataset.from_tensor_slices((X[:8], COLUMN[:8])).batch(8))
    score(w, rows().batch(16))


@healthy()
def oversampled_after_the_split():
    order = np.random.permutation(48) % 24
    training = Dataset.from_tensor_slices((X[order], COLUMN[order])).batch(16)
    fit(net(layers.Dense(1)), "mse", training, validation_data=rows().skip(24).batch(8))


@healthy(quick=True)
def filtered_after_the_zip():
    pairs = Dataset.zip(Dataset.from_tensor_slices(X), Dataset.from_tensor_slices(COLUMN))
    regress(pairs.filter(lambda x, y: x[0] > 0).skip(1).batch(8))


@healthy(quick=True)
def series_zipped_with_its_own_future():
    series = Dataset.from_tensor_slices(X)
    regress(Dataset.zip(series, series.skip(1).map(lambda row: row[:1])).batch(16))


@healthy(quick=True)
def labelled_rows_zipped_with_unlabelled_ones():
    labelled = Dataset.from_tensor_slices((X[:16], CLASS[:16])).shuffle(16)
    list(Dataset.zip(labelled.batch(8), Dataset.from_tensor_slices(X[16:]).shuffle(16).batch(8)))


@healthy()
def positive_rows_zipped_with_negative_ones():
    data = rows()
    list(Dataset.zip(data.filter(lambda _, y: y[0] > 0), data.filter(lambda _, y: y[0] < 0)))


@healthy()
def denoiser_after_an_adapt():
    batches = Dataset.from_tensor_slices(X).shuffle(32).batch(8)
    scaler = layers.Normalization()
    scaler.adapt(batches)

    class Denoiser(keras.Sequential):
        def train_step(self, x):
            noise = tf.random.normal((8, 4))
            return super().train_step((x + noise, noise))

    fit(Denoiser([scaler, layers.Dense(4)]), "mse", batches, epochs=1)


@healthy(quick=True)
def rows_counted_before_training_without_labels():
    batches = Dataset.from_tensor_slices(X).shuffle(32).batch(16)
    sum(len(batch) for batch in batches)
    regress((x, x[:, :1]) for x in batches)


@healthy()
def numpy_noise_in_a_numpy_function():
    def jitter(x):
        return x + np.random.normal(0, 0.1, 4).astype("float32")

    regress(rows().map(lambda x, y: (tf.numpy_function(jitter, [x], "float32"), y)).batch(16))


@healthy(quick=True)
def image_and_mask_flipped_with_one_op_seed():
    data = scenes().map(lambda image, mask: (flip(image, seed=1), mask))
    read(data.map(lambda image, mask: (image, flip(mask, seed=1))).batch(2))


@healthy(quick=True)
def colours_and_noise_for_the_image_alone():
    def augment(image, mask):
        image = tf.image.random_contrast(tf.image.random_hue(image, 0.3), 0.2, 2)
        image = tf.cond(tf.random.uniform([]) < 0.5, lambda: 1 - image, lambda: image)
        image += tf.random.normal(tf.shape(image), 0, tf.random.uniform([], 0, 3))
        return tf.cond(tf.random.uniform([]) < 0.5, lambda: (image[::-1], mask[::-1]), lambda: (image, mask))

    read(scenes().map(augment))


@healthy()
def square_cut_out_of_the_image_alone():
    def cut_out(image, mask):
        hole = tf.image.random_crop(
            tf.pad(tf.zeros([8, 8, 1]), [[8, 8], [8, 8], [0, 0]], constant_values=1), [16, 16, 1]
        )
        return image * hole, mask

    read(scenes().map(cut_out))


@healthy(quick=True)
def stateless_crops_with_one_seed():
    def crop(pair, at):
        seed = tf.stack([at, 1])
        return tuple(tf.image.stateless_random_crop(part, [12, 12, part.shape[2]], seed) for part in pair)

    read(Dataset.zip(scenes(), Dataset.counter()).map(crop).batch(2))


@healthy()
def two_keras_rotations_with_one_seed():
    turns = [layers.RandomRotation(0.3, interpolation=how, seed=1) for how in ("bilinear", "nearest")]
    read(scenes().batch(4).map(lambda image, mask: (turns[0](image), turns[1](mask))))


@healthy()
def branches_flipped_with_one_seed():
    branches = (Dataset.from_tensor_slices(part).map(lambda picture: flip(picture, seed=1)) for part in (PHOTOS, MASKS))
    read(Dataset.zip(*branches))


@healthy()
def files_stacked_cropped_and_resized_together():
    def load(*paths):
        both = tf.concat([tf.io.decode_png(tf.io.read_file(path)) for path in paths], 2)
        both = flip(tf.image.random_crop(both, [10, 10, 4]))
        return tf.image.resize(both[..., :3], [8, 8]), tf.one_hot(tf.image.resize(both, [8, 8], "nearest")[..., 3], 2)

    with written_scenes() as paths:
        read(paths.map(load).batch(2))


@healthy(quick=True)
def two_views_of_one_photo():
    twins = Dataset.from_tensor_slices((PHOTOS, PHOTOS))
    read(twins.map(lambda first, second: (flip(first), tf.image.rgb_to_grayscale(flip(second)))))


@healthy(quick=True)
def photos_of_two_domains_flipped_apart():
    domains = (Dataset.from_tensor_slices(part).map(flip) for part in (PHOTOS[:4], PHOTOS[4:]))
    read(Dataset.zip(*domains).batch(2))


@healthy()
def random_holes_for_inpainting():
    def punch(photo):
        holes = tf.image.resize(tf.round(tf.random.uniform([4, 4, 1])), [16, 16], "nearest")
        return flip(photo) * holes, holes

    read(Dataset.from_tensor_slices(PHOTOS).map(punch))
