"""Faulty programs of the kind that a first course in deep learning brings forth."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, faulty, mlp, update

old = tf_keras.layers


@faulty("constant_output")
def log_softmax_of_a_single_logit():
    x, y = samples.two_classes()
    model, optimizer = mlp(keras, 8, 1), keras.optimizers.Adam()
    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(y[:, None] * tf.nn.log_softmax(model(x)))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("constant_output")
def cats_and_dogs_with_one_softmax_unit():
    x, y = samples.digits(classes=2)
    stack = [old.Conv2D(4, 3, activation="relu"), old.MaxPool2D(), old.Flatten(), old.Dropout(0.5)]
    model = tf_keras.Sequential([*stack, old.Dense(1, "softmax")])
    model.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
    model.fit(Dataset.from_tensor_slices((x / 255, y)).batch(16), epochs=2, verbose=0)


@faulty("target_range")
def labels_of_minus_one_for_a_sigmoid():
    x, y = samples.two_classes()
    model = mlp(keras, 8, 1, last="sigmoid")
    model.compile("sgd", "mse")
    model.fit(x, 2 * y - 1, epochs=4, verbose=0)


@faulty("target_range")
def squares_learned_through_a_tanh():
    x = np.linspace(-2, 2, 64, dtype="float32")[:, None]
    model = mlp(tf_keras, 16, 1, hidden="tanh", last="tanh")
    model.compile("adam", "mse")
    model.fit(x, x**2, epochs=8, verbose=0)


@faulty("target_range")
def class_numbers_as_a_column_for_a_dense_loss():
    x, y = samples.blobs()
    w = tf.Variable(tf.zeros([8, 3]))
    for _ in range(5):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(y + 1, 3), x @ w))
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("target_range")
def bytes_as_targets_of_a_scaled_autoencoder():
    x = samples.digits()[0].reshape(64, -1).astype("float32")
    model = mlp(keras, 16, 64, last="sigmoid")
    model.compile("adam", "binary_crossentropy")
    model.fit(x / 255, x, epochs=3, verbose=0)


@faulty("logits_mismatch")
def tanh_before_a_binary_loss():
    x, y = samples.two_classes()
    model = mlp(tf_keras, 8, 1, last="tanh")
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("logits_mismatch")
def softmax_layer_after_a_softmax_activation():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3, "softmax"), layers.Activation("softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("logits_mismatch")
def log_softmax_into_a_loss_of_probabilities():
    x, y = samples.blobs()
    model = mlp(keras, 8, 3, last="log_softmax")
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=3, verbose=0)


@faulty("logits_mismatch")
def module_returns_probabilities_to_a_keras_logits_loss():
    x, y = samples.blobs()
    w, optimizer = tf.Variable(tf.random.normal([8, 3], stddev=0.1)), keras.optimizers.SGD(0.1)
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    for _ in range(8):
        with tf.GradientTape() as tape:
            loss = entropy(y, tf.nn.softmax(x @ w))
        update(optimizer, tape, loss, [w])


@faulty("loss_broadcast")
def root_mean_square_of_a_squeezed_output():
    x, y = samples.regression()
    model = mlp(keras, 8, 1)
    model.compile("adam", lambda truth, guess: tf.sqrt(tf.reduce_mean(tf.square(tf.squeeze(guess) - truth))))
    model.fit(x, y[:, None], epochs=2, verbose=0)


@faulty("loss_broadcast")
def row_weights_as_a_column():
    x, y = samples.blobs(32)
    weights = np.where(y == 0, 5, 1).astype("float32")[:, None]
    model, optimizer = mlp(tf_keras, 8, 3), tf_keras.optimizers.Adam()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)) * weights)  # here
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(4):
        step()


@faulty("no_gradient")
def accuracy_as_the_loss():
    x, y = samples.two_classes()
    model = mlp(tf_keras, 8, 1, last="sigmoid")
    model.compile("adam", lambda truth, guess: tf.reduce_mean(tf.abs(truth - tf.round(guess[:, 0]))))
    model.fit(x, y, verbose=0)


@faulty("no_gradient")
def hidden_layer_cast_to_whole_numbers():
    x, y = samples.regression()
    whole = layers.Lambda(lambda h: tf.cast(tf.cast(4 * h, "int32"), "float32") / 4)  # here
    model = keras.Sequential([layers.Dense(8, "relu"), whole, layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("no_gradient")
def layer_that_call_forgets():
    x, y = samples.regression()
    first, second, last = (layers.Dense(size) for size in (8, 8, 1))
    optimizer = keras.optimizers.Adam()
    for _ in range(4):
        with tf.GradientTape() as tape:
            h = tf.nn.relu(first(x))
            tf.nn.relu(second(h))
            loss = tf.reduce_mean((last(h)[:, 0] - y) ** 2)
        update(optimizer, tape, loss, [*first.weights, *second.weights, *last.weights])


@faulty("updates_skipped", quick=True)
def scale_fixed_by_hand_and_too_large():
    x, y = (tf.cast(each, "float16") for each in samples.regression())
    w = tf.Variable(tf.zeros([8]))
    for _ in range(10):
        with tf.GradientTape() as tape:
            error = tf.cast(tf.linalg.matvec(x, tf.cast(w, "float16")) - y, "float32")
            loss = tf.reduce_mean(error**2) * 2.0**24
        gradient = tape.gradient(loss, w) / 2.0**24
        if tf.reduce_all(tf.math.is_finite(gradient)):
            w.assign_sub(0.1 * gradient)


@faulty("overflow")
def masked_mean_over_many_pixels():
    mask = tf.ones([2, 256, 256], "float16")
    level = tf.Variable(0.1, dtype="float16")
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(level * mask - 0.5)) / tf.reduce_sum(mask)
        level.assign_sub(0.1 * tape.gradient(loss, level))


@faulty("retracing")
def decayed_rate_passed_as_a_float():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8]))

    @tf.function
    def step(x, y, rate):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(rate * tape.gradient(loss, w))

    for epoch in range(8):
        for batch in Dataset.from_tensor_slices((x, y)).batch(16):
            step(*batch, 0.1 * 0.9**epoch)


@faulty("frozen_value")
def noise_level_on_a_custom_layer():
    class Noise(layers.Layer):
        level = 1.0

        def call(self, x):
            return x + self.level * tf.random.normal(tf.shape(x))

    model = keras.Sequential([Noise(), layers.Dense(1)])
    model.compile("sgd", "mse")
    for level in (1.0, 0.5, 0.1):
        model.layers[0].level = level
        model.fit(*samples.regression(), verbose=0)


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


@faulty("diverging")
def likelihood_without_its_minus():
    x, y = samples.blobs()
    model, optimizer = mlp(keras, 16, 3), keras.optimizers.SGD(0.1)
    for _ in range(30):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.gather(tf.nn.log_softmax(model(x)), y, batch_dims=1))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("loss_spike")
def one_price_in_cents():
    x, y = samples.regression(256)
    y = y + 3
    y[100] *= 100
    model = mlp(keras, 8, 1)
    model.compile("adam", "mse")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("not_learning")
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


@faulty("vanishing")
def eight_wide_sigmoid_layers():
    model = mlp(keras, *[32] * 8, 3, hidden="sigmoid", last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=5, verbose=0)


@faulty("exploding")
def ten_linear_layers_of_wide_weights():
    model = mlp(tf_keras, *[16] * 10, 1, hidden=None, kernel_initializer=tf_keras.initializers.RandomNormal(0, 0.7))
    model.compile(tf_keras.optimizers.Adam(1e-4), "mse")
    model.fit(*samples.regression(), epochs=4, verbose=0)


@faulty("saturated")
def sigmoids_from_a_deviation_of_ten():
    model = mlp(
        keras, 32, 32, 3, hidden="sigmoid", last="softmax", kernel_initializer=keras.initializers.RandomNormal(0, 10)
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=4, verbose=0)


@faulty("dead_units")
def biases_of_minus_three():
    model = mlp(tf_keras, 32, 32, 1, bias_initializer=tf_keras.initializers.Constant(-3.0))
    model.compile("adam", "mse")
    model.fit(*samples.regression(), epochs=4, verbose=0)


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


@faulty("zip_out_of_step")
def batches_zipped_after_two_seeds():
    x, y = samples.blobs()
    parts = [Dataset.from_tensor_slices(each).shuffle(96, seed=seed).batch(16) for seed, each in enumerate((x, y))]
    model = mlp(tf_keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.zip(*parts), epochs=2, verbose=0)


@faulty("order_changes", quick=True)
def two_loops_over_a_shuffled_test_set():
    test = Dataset.from_tensor_slices(samples.blobs()).shuffle(32).batch(16)
    model = mlp(keras, 3)
    labels = tf.concat([y for _, y in test], 0)
    guesses = tf.concat([tf.argmax(model(x), 1) for x, _ in test], 0)
    tf.reduce_mean(tf.cast(labels == guesses, "float32"))


@faulty("frozen_shuffle")
def shuffled_once_and_repeated():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96, reshuffle_each_iteration=False).repeat().batch(20)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, steps_per_epoch=5, epochs=3, verbose=0)


@faulty("endless_cache")
def counter_of_seeds_behind_a_cache():
    data = Dataset.zip(Dataset.range(8).repeat(), Dataset.counter()).map(lambda a, b: a + b).cache().batch(4)
    for _ in data.take(5):
        pass


@faulty("ran_out_of_data")
def rounded_up_steps_with_a_dropped_remainder():
    data = Dataset.from_tensor_slices(samples.blobs(100)).batch(32, drop_remainder=True)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, steps_per_epoch=4, epochs=2, verbose=0)
