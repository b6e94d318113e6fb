"""Programs whose inputs or targets are far too large or too small."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_noisy_data import FEATURES, SERIES, YES, dnn
from support_programs import (
    BRIGHT,
    COLUMN,
    PIXELS,
    Dataset,
    X,
    descend,
    faulty,
    fit,
    mlp,
    mse,
    net,
    regress,
    train,
    update,
    weight,
)

old = tf_keras.layers


@faulty("input_scale")
def timestamps_beside_embeddings():
    (x, y), (words, _) = samples.two_classes(64), samples.sentences()
    x[:, 5] = 1.7e9 + 1e6 * x[:, 5]
    table, text = keras.Input((8,)), keras.Input((6,))
    joined = layers.concatenate([layers.Flatten()(layers.Embedding(200, 2)(text)), table])
    model = keras.Model([table, text], layers.Dense(1, "sigmoid")(layers.Dense(8, "relu")(joined)))
    model.compile("adam", "binary_crossentropy")
    model.fit([x, words], y, epochs=2, verbose=0)


@faulty("input_scale")
def word_numbers_straight_into_a_dense_layer():
    x, y = samples.sentences(words=5000)
    model = tf_keras.Sequential([old.Dense(16, "sigmoid"), old.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x.astype("float32"), y, epochs=2, verbose=0)


@faulty("input_scale")
def raw_pixels_through_a_frozen_base():
    x, y = samples.digits()
    base = keras.Sequential([layers.Conv2D(4, 3, activation="relu"), layers.MaxPool2D()], trainable=False)
    base.trainable = False
    model = keras.Sequential([base, layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices((x.astype("float32"), y)).batch(16), epochs=2, verbose=0)


@faulty("input_scale")
def years_among_the_features():
    x = np.concatenate([FEATURES[:, :7], 1990 + 10 * FEATURES[:, 7:]], 1)
    fit(dnn(layers.Dense(1, "sigmoid")), "binary_crossentropy", x, YES, optimizers.Adam())


@faulty("input_scale")
def raw_series_into_a_gru():
    model = net(layers.GRU(2), layers.Dense(1), shape=(3, 1))
    train(model, lambda: mse(model(300 * SERIES[:, :3, None]), SERIES[:, 3:]), 2)


@faulty("input_scale")
def pixels_left_unscaled():
    def prepare(image, label):
        image = tf.image.resize(image, [2, 2])
        return tf.image.convert_image_dtype(image, tf.float32), label  # here

    data = Dataset.from_tensor_slices((PIXELS[:8].astype("uint8"), BRIGHT[:8])).map(prepare).batch(4)
    fit(net(layers.Flatten(), layers.Dense(1, "sigmoid"), shape=(2, 2, 1)), "binary_crossentropy", data, epochs=2)


@faulty("input_scale")
def raw_pixels_into_a_convolution():
    model = net(layers.Conv2D(2, 2, activation="tanh"), layers.Flatten(), layers.Dense(1, "sigmoid"), shape=(4, 4, 1))
    fit(model, "binary_crossentropy", PIXELS, BRIGHT)


@faulty("input_scale", quick=True)
def one_column_in_other_units():
    regress([(X * np.float32([1, 1, 5000, 1]), COLUMN)] * 4)


@faulty("input_scale")
def prices_as_targets():
    fit(net(layers.Dense(1)), "mse", X, 3e5 + 5e4 * COLUMN, optimizers.Adam())


@faulty("input_scale", quick=True)
def pixels_scaled_twice():
    w = weight(16, 1)
    descend(lambda: mse(PIXELS.reshape(32, 16) / 255 / 255 @ w, BRIGHT), [w])


@faulty("input_scale")
def clinic_columns_in_their_own_units():
    x, y = samples.two_classes()
    model = mlp(keras, 12, 8, 1, last="sigmoid")
    model.compile("adam", "binary_crossentropy")
    model.fit(x * [3, 30, 19, 16, 115, 8, 0.3, 12] + [4, 120, 70, 20, 80, 32, 0.5, 33], y, epochs=3, verbose=0)


@faulty("input_scale")
def salary_by_year_with_two_scalars():
    years = np.arange(1990, 2020, dtype="float32")
    w, b, optimizer = tf.Variable(0.0), tf.Variable(0.0), keras.optimizers.Adam(0.001)
    for _ in range(20):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((w * years + b - (years - 1990) / 10) ** 2)
        update(optimizer, tape, loss, [w, b])


@faulty("input_scale")
def volts_of_a_brain_signal():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.Conv1D(4, 3, activation="relu"), old.Flatten(), old.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x * 5e-5, (y > 0).astype("float32"), epochs=6, verbose=0)


@faulty("input_scale")
def square_feet_beside_rooms():
    x, price = samples.houses()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, samples.standard(price), epochs=3, verbose=0)


@faulty("input_scale")
def prices_in_dollars():
    x, price = samples.houses()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile("adam", "mae")
    model.fit(samples.standard(x), price, epochs=3, verbose=0)


@faulty("input_scale")
def pixels_divided_by_255_twice():
    x, y = samples.digits()
    model = keras.Sequential(
        [
            layers.Rescaling(1 / 255),
            layers.Conv2D(4, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(4, "softmax"),
        ]
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=4, verbose=0)


@faulty("input_scale")
def share_prices_into_an_lstm():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.LSTM(4), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit(1500 + 200 * x, y, epochs=2, verbose=0)


@faulty("input_scale")
def sound_as_sixteen_bit_samples():
    x, y = samples.waves(length=16)
    model = keras.Sequential(
        [layers.Conv1D(4, 5, activation="relu"), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit((x * 20_000).astype("int16"), (y > 0).astype("float32"), epochs=3, verbose=0)


@faulty("input_scale")
def scaled_copy_that_is_never_used():
    data = Dataset.from_tensor_slices(samples.digits()).map(lambda x, y: (tf.cast(x, "float32"), y))
    data.map(lambda x, y: (x / 255, y))
    model = tf_keras.Sequential([old.SeparableConv2D(4, 3, activation="relu"), old.Flatten(), old.Dense(4, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(data.batch(16), epochs=3, verbose=0)
