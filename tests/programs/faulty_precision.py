"""Programs that low precision breaks."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_programs import (
    COLUMN,
    X,
    descend,
    faulty,
    fit,
    mlp,
    net,
    train,
)

old = tf_keras.layers


@faulty("updates_skipped")
def half_precision_penalty_with_an_endless_slope():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = samples.regression()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Lambda(lambda h: h**0.5), layers.Dense(1)])
    model.compile("adam", lambda truth, guess: tf.abs(guess[:, 0] - truth) + tf.norm(guess - guess))
    model.fit(x, y, epochs=4, verbose=0)


@faulty("updates_skipped", quick=True)
def root_of_zero_under_loss_scaling():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = net(layers.Dense(2))

    def loss():
        h = tf.cast(model(X[:4]), "float32")
        return tf.reduce_mean(tf.sqrt(tf.reduce_sum(tf.square(h[:, None] - h[None]), -1)))  # here

    train(model, loss, 4, optimizers.LossScaleOptimizer(optimizers.SGD(0.1)))


@faulty("updates_skipped")
def loss_scale_far_too_high():
    keras.mixed_precision.set_global_policy("mixed_float16")
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.1), initial_scale=2.0**60)
    fit(net(layers.Dense(1)), "mse", X, COLUMN, optimizer, epochs=6)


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


@faulty("updates_skipped")
def fixed_loss_scale_far_too_large():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(8, "relu", dtype="mixed_float16"), old.Dense(3, "softmax", dtype="float32")])
    optimizer = tf_keras.mixed_precision.LossScaleOptimizer(tf_keras.optimizers.Adam(), initial_scale=2.0**50)
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("updates_skipped", held_out=True)
def huge_errors_in_half_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = mlp(keras, 8, 1)
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 2.0**40), "mse")
    model.fit(*samples.regression(), epochs=5, verbose=0)


@faulty("overflow")
def variance_in_half_precision():
    x = tf.constant(samples.table(32) * 3, "float16")
    w = tf.Variable(tf.ones([8, 8], "float16") * 40)
    for _ in range(3):
        with tf.GradientTape() as tape:
            h = x @ w
            normal = h / tf.sqrt(tf.reduce_mean(tf.square(h), -1, keepdims=True) + 1e-3)
            loss = tf.reduce_mean(tf.square(normal - 1))
        w.assign_sub(tape.gradient(loss, w))


@faulty("overflow", quick=True)
def half_precision_sum():
    w, mask = tf.Variable(np.float16([0.5])), np.ones((300, 300), "float16")

    def loss():
        guess = tf.sigmoid(mask * w)
        total = tf.reduce_sum(mask)  # here
        return 1 - tf.reduce_sum(guess[:10]) / (total + 1)

    descend(loss, [w])


@faulty("overflow")
def half_precision_norm():
    w, x = tf.Variable(np.float16([1, 1, 1, 1])), np.float16(200 * X)

    def loss():
        h = x * w
        size = tf.reduce_sum(tf.square(h), 1, keepdims=True)  # here
        return tf.reduce_mean(h * tf.math.rsqrt(size))

    descend(loss, [w], 1)


@faulty("overflow")
def masked_mean_over_many_pixels():
    mask = tf.ones([2, 256, 256], "float16")
    level = tf.Variable(0.1, dtype="float16")
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(level * mask - 0.5)) / tf.reduce_sum(mask)
        level.assign_sub(0.1 * tape.gradient(loss, level))


@faulty("overflow")
def cosine_of_half_precision_features():
    x = tf.constant(samples.table(16, 256) * 20, "float16")
    w = tf.Variable(tf.ones([256], "float16"))
    for _ in range(3):
        with tf.GradientTape() as tape:
            features = x * w
            unit = features * tf.math.rsqrt(tf.reduce_sum(features * features, 1, keepdims=True))
            loss = tf.reduce_mean(1 - unit[:, 0])
        w.assign_sub(0.01 * tape.gradient(loss, w))


@faulty("overflow", held_out=True)
def overlap_over_union_in_half_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x = np.random.rand(2, 256, 256, 1).astype("float32")
    model = keras.Sequential([layers.Conv2D(1, 1, activation="sigmoid")])

    def jaccard(truth, guess):
        truth, guess = tf.cast(truth, "float16"), tf.cast(guess, "float16")
        return 1 - tf.reduce_sum(truth * guess) / tf.reduce_sum(truth + guess - truth * guess)

    model.compile("adam", jaccard)
    model.fit(x, (x > 0.5).astype("float32"), epochs=3, verbose=0)
