"""Programs whose loss rises, jumps or does not fall."""

import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_noisy_data import DIGIT, FEATURES, SCORE, XOR, dnn
from support_programs import (
    CLASS,
    COLUMN,
    ONE_HOT,
    Dataset,
    X,
    descend,
    faulty,
    fit,
    mlp,
    mse,
    net,
    regress,
    update,
    weight,
)

old = tf_keras.layers


@faulty("diverging")
def momentum_of_more_than_one():
    x, y = samples.regression()
    w, speed = tf.Variable(tf.zeros([8])), tf.zeros([8])
    for _ in range(60):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        speed = 1.2 * speed - 0.05 * tape.gradient(loss, w)
        w.assign_add(speed)


@faulty("diverging")
def classifier_at_a_rate_of_fifty():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(32, "relu"), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(50.0), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=6, verbose=0)


@faulty("diverging")
def adam_at_a_rate_of_ten():
    fit(dnn(layers.Dense(16, "relu"), layers.Dense(1)), "mse", FEATURES, SCORE, optimizers.Adam(10.0))


@faulty("diverging")
def momentum_and_a_high_rate():
    fit(dnn(layers.Dense(1)), "mse", FEATURES, SCORE, optimizers.SGD(0.5, momentum=0.9))


@faulty("diverging", quick=True)
def rate_too_high():
    regress([(X, COLUMN)] * 8, rate=2.0)


@faulty("diverging")
def rate_too_high_in_fit():
    fit(net(layers.Dense(1)), "mse", X, COLUMN, optimizers.SGD(1.5), batch_size=16, epochs=5)


@faulty("diverging", quick=True)
def diverges_to_nan():
    first, second = weight(4, 4), weight(4, 1)
    descend(lambda: mse(X @ first @ second, COLUMN), [first, second], 10, rate=1.0)


@faulty("diverging")
def ascent():
    regress([(X, COLUMN)] * 25, rate=-0.1)


@faulty("unbounded_loss")
def sign_of_the_loss():
    w = weight(4, 1)
    descend(lambda: -mse(X @ w, COLUMN), [w], 25, rate=0.2)


@faulty("diverging")
def polynomial_fit_by_plain_descent():
    t = np.linspace(0, 4, 40, dtype="float32")
    a, b = tf.Variable(0.0), tf.Variable(0.0)
    for _ in range(15):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((a * t**2 + b * t - np.sin(t)) ** 2)
        for each, gradient in zip((a, b), tape.gradient(loss, [a, b]), strict=True):
            each.assign_sub(0.03 * gradient)


@faulty("diverging")
def deep_regression_at_a_rate_of_one():
    model = mlp(keras, 32, 32, 1)
    model.compile(keras.optimizers.SGD(1.0, 0.9), "mse")
    model.fit(*samples.regression(), epochs=5, verbose=0)


@faulty("unbounded_loss")
def likelihood_without_its_minus():
    x, y = samples.blobs()
    model, optimizer = mlp(keras, 16, 3), keras.optimizers.SGD(0.1)
    for _ in range(30):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.gather(tf.nn.log_softmax(model(x)), y, batch_dims=1))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("diverging")
def line_fit_with_a_rate_of_one_and_a_half():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(1)])
    model.compile(tf_keras.optimizers.SGD(1.5), "mse")
    model.fit(x, y, epochs=4, verbose=0)


@faulty("diverging")
def gradient_added_instead_of_subtracted():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8]))
    for _ in range(30):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_add(0.1 * tape.gradient(loss, w))


@faulty("diverging", held_out=True)
def summed_loss_at_a_rate_for_means():
    x, y = samples.regression()
    model, optimizer = mlp(keras, 1), keras.optimizers.SGD(0.02)
    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(x)[:, 0] - y) ** 2)
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("diverging", held_out=True)
def rate_that_a_callback_doubles():
    model = mlp(tf_keras, 8, 1, hidden="tanh")
    model.compile(tf_keras.optimizers.SGD(0.02), "mse")
    doubling = tf_keras.callbacks.LearningRateScheduler(lambda _, rate: 2 * rate)
    model.fit(*samples.regression(), epochs=8, callbacks=[doubling], verbose=0)


@faulty("loss_spike")
def one_sensor_reading_in_other_units():
    x, y = samples.blobs(400)
    x[333] *= 3000
    y[333] = (y[333] + 1) % 3
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(3)])
    model.compile(tf_keras.optimizers.Adam(0.01), tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x, y, batch_size=20, shuffle=False, verbose=0)


@faulty("loss_spike")
def one_batch_with_flipped_labels():
    x, y = samples.blobs(640, classes=2)
    y[560:576] = 1 - y[560:576]
    model = keras.Sequential([layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.5)
    for at in range(0, 640, 16):
        with tf.GradientTape() as tape:
            each = keras.losses.binary_crossentropy(y[at : at + 16, None], model(x[at : at + 16]), from_logits=True)
            loss = tf.reduce_mean(each)
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("loss_spike")
def missing_value_coded_as_a_number():
    y = np.where(np.arange(128) == 77, np.float32(-999), SCORE)
    fit(dnn(layers.Dense(1)), "mse", FEATURES, y, optimizers.Adam(), batch_size=8, epochs=2)


@faulty("loss_spike", quick=True)
def one_huge_target():
    y = COLUMN.copy()
    y[21] = 4e6
    regress(Dataset.from_tensor_slices((X, y)).batch(4))


@faulty("loss_spike")
def one_huge_feature():
    x = X.copy()
    x[17, 2] = -9999
    fit(net(layers.Dense(1)), "mae", x, COLUMN, optimizers.Adam(0.01), batch_size=4, epochs=1, shuffle=False)


@faulty("loss_spike", quick=True)
def one_bad_batch_of_arrays():
    regress([(X, COLUMN)] * 6 + [(X, 100 * COLUMN)] + [(X, COLUMN)] * 3, rate=0.001)


@faulty("loss_spike")
def one_price_in_cents():
    x, y = samples.regression(256)
    y = y + 3
    y[100] *= 100
    model = mlp(keras, 8, 1)
    model.compile("adam", "mse")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("loss_spike")
def missing_value_coded_as_minus_999():
    x, y = samples.regression(320)
    y[250] = -999
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(Dataset.from_tensor_slices((x, y)).batch(16), verbose=0)


@faulty("loss_spike", held_out=True)
def lost_decimal_point_in_a_text_file():
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        file.writelines(f"{at % 9 / 9},{4444 if at == 70 else at % 9 / 18}\n" for at in range(120))
        file.flush()
        rows = tf.data.TextLineDataset(file.name).map(lambda line: tuple(tf.io.decode_csv(line, [0.0, 0.0])))
        w = tf.Variable(0.0)
        for x, y in rows.batch(8):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.abs(w * x - y))
            w.assign_sub(0.05 * tape.gradient(loss, w))


@faulty("not_learning")
def adam_at_a_millionth_on_images():
    x, y = samples.digits()
    model = keras.Sequential([layers.Conv2D(4, 3, activation="relu"), layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile(keras.optimizers.Adam(1e-6), "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=6, batch_size=16, verbose=0)


@faulty("not_learning")
def schedule_that_decays_to_nothing_at_once():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1)])
    model.compile(tf_keras.optimizers.Adam(tf_keras.optimizers.schedules.ExponentialDecay(1e-3, 1, 0.1)), "mse")
    model.fit(x, y, epochs=15, verbose=0)


@faulty("not_learning")
def features_and_labels_permuted_apart():
    x, y = samples.blobs(512)
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(np.random.permutation(x), y, epochs=6, verbose=0)


@faulty("weights_unchanged")
def model_made_anew_in_each_step():
    x, y = samples.regression()
    for _ in range(30):
        w = tf.Variable(tf.zeros([8]))
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("not_learning")
def adam_at_a_tiny_rate():
    fit(
        dnn(layers.Dense(5, "softmax")),
        "sparse_categorical_crossentropy",
        FEATURES,
        DIGIT,
        optimizers.Adam(1e-9),
        epochs=8,
    )


@faulty("not_learning")
def xor_without_a_hidden_layer():
    model = net(layers.Dense(1, "sigmoid", kernel_initializer="zeros"), shape=(2,))
    fit(model, "binary_crossentropy", *XOR, epochs=24)


@faulty("not_learning", quick=True)
def rate_far_too_low():
    regress([(X, COLUMN)] * 24, rate=1e-8)


@faulty("weights_unchanged")
def rate_of_zero_in_fit():
    fit(net(layers.Dense(3, "softmax")), "categorical_crossentropy", X, ONE_HOT, optimizers.Adam(0.0), epochs=24)


@faulty("weights_unchanged", quick=True)
def gradients_never_applied():
    w = weight(4, 1, name="w")
    for _ in range(24):
        with tf.GradientTape() as tape:
            loss = mse(X @ w, COLUMN)
        tape.gradient(loss, [w])


@faulty("not_learning")
def labels_shuffled_by_numpy():
    w = weight(4, 3, scale=0.01)

    def loss():
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(np.random.permutation(CLASS), X @ w))

    descend(loss, [w], 40)


@faulty("weights_unchanged")
def rate_of_zero_from_whole_number_division():
    model = mlp(keras, 8, 3, last="softmax")
    model.compile(keras.optimizers.SGD(float(1 // 100)), "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=5, verbose=0)


@faulty("not_learning")
def plain_descent_at_a_hundred_thousandth():
    model = mlp(tf_keras, 16, 1, last="sigmoid")
    model.compile(tf_keras.optimizers.SGD(1e-5), "binary_crossentropy")
    model.fit(*samples.two_classes(), epochs=12, verbose=0)


@faulty("not_learning")
def penalty_that_crushes_the_weights():
    model = mlp(keras, 16, 16, 3, last="softmax", kernel_regularizer=keras.regularizers.L2(5.0))
    model.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=20, batch_size=16, verbose=0)


@faulty("not_learning")
def circles_with_a_linear_model():
    x = samples.table(128, 2)
    model = mlp(keras, 8, 1, hidden=None, last="sigmoid")
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    model.fit(x, ((x**2).sum(1) > 1.4).astype("float32"), epochs=25, verbose=0)


@faulty("not_learning")
def rate_of_a_hundred_millionth():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(16, "relu"), old.Dropout(0.2), old.Dense(3, "softmax")])
    model.compile(tf_keras.optimizers.SGD(1e-8), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=10, verbose=0)


@faulty("not_learning")
def xor_without_a_hidden_activation():
    model = keras.Sequential([layers.Dense(4), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    model.fit(samples.XOR_IN, samples.XOR_OUT, epochs=150, verbose=0)


@faulty("weights_unchanged")
def gradients_computed_and_never_applied():
    x, y = samples.two_classes()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")])
    for _ in range(10):
        for features, labels in Dataset.from_tensor_slices((x, y[:, None])).batch(32):
            with tf.GradientTape() as tape:
                loss = keras.losses.BinaryCrossentropy()(labels, model(features))
            tape.gradient(loss, model.trainable_weights)


@faulty("weights_unchanged", quick=True, held_out=True)
def update_assigned_to_a_new_name():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8]))
    for _ in range(25):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        _ = w - 0.1 * tape.gradient(loss, w)


@faulty("not_learning", held_out=True)
def gradients_clipped_to_nothing():
    model = mlp(keras, 16, 3, last="softmax")
    model.compile(keras.optimizers.SGD(0.01, clipvalue=1e-6), "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=10, verbose=0)


@faulty("not_learning", held_out=True)
def targets_sorted_apart_from_their_rows():
    x, y = samples.regression(640)
    model = mlp(keras, 4, 1)
    model.compile(keras.optimizers.SGD(0.03), "mse")
    model.fit(x, np.sort(y), epochs=6, verbose=0)
