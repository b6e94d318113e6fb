"""Programs that look as if a mode, a scale, a sign or a draw were wrong, or some weights were forgotten."""

import random
import tempfile

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_programs import BRIGHT, CLASS, COLUMN, PIXELS, X, descend, fit, healthy, mlp, mse, net, train, update

old = tf_keras.layers


def normed(library=keras, size=8):
    stack = library.layers
    return library.Sequential([library.Input((4,)), stack.Dense(size), stack.BatchNormalization(), stack.Dropout(0.1)])


@healthy(quick=True)
def base_fine_tuned_in_inference_mode():
    base, head = normed(), net(layers.Dense(1), shape=(8,))
    train(keras.Sequential([base, head]), lambda: mse(head(base(X, training=False)), COLUMN))


@healthy()
def base_in_inference_mode_inside_a_model():
    base = normed(tf_keras)
    given = tf_keras.Input((4,))
    model = tf_keras.Model(given, old.Dense(1)(old.Dropout(0.1)(base(given, training=False))))
    fit(model, "mse", X[:24], COLUMN[:24], "sgd", validation_data=(X[24:], COLUMN[24:]))
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)


@healthy()
def base_in_inference_mode_inside_a_call():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.base, self.head = normed(), layers.Dense(1)

        def call(self, x):
            return self.head(self.base(x, training=False))

    fit(Net(), "mse", X, COLUMN)


@healthy(quick=True)
def frozen_base_without_a_mode():
    base = normed()
    base.trainable = False
    model = net(base, layers.Dense(1))
    train(model, lambda: mse(model(X), COLUMN))


@healthy(quick=True)
def teacher_and_its_own_targets():
    student, teacher = (net(normed(), layers.Dense(1)) for _ in range(2))
    teacher.set_weights(student.get_weights())

    def loss():
        return mse(student(X, training=True), COLUMN + 0.1 * teacher(X) + 0.1 * tf.stop_gradient(student(X)))

    train(student, loss)


@healthy(quick=True)
def saliency_samples_and_recalibration():
    model = net(normed(), layers.Dense(1))
    train(model, lambda: mse(model(X, training=True), COLUMN))
    x = tf.Variable(X)
    for _ in range(4):
        with tf.GradientTape() as tape:
            score = tf.reduce_sum(model(x))
        tape.gradient(score, x)
    model(X[:16], training=True)
    np.std([model(X[:4], training=True) for _ in range(4)])


@healthy(quick=True)
def calls_on_made_up_inputs():
    model = net(layers.Flatten(), layers.Dense(1, "sigmoid"), shape=(4, 4, 1))
    model(tf.random.normal((1, 4, 4, 1)))
    batches = [(PIXELS[at : at + 10] / 127.5 - 1, BRIGHT[at : at + 10]) for at in range(0, 32, 10)]
    train(model, lambda x, y: mse(model(x), y), batches)
    model(np.zeros((1, 4, 4, 1)))
    model(np.ones((2, 4, 4, 1)) * 255)
    model(tf.random.uniform((4, 4, 4, 1)))
    noise = np.random.rand(4, 4, 4, 1)
    model(noise)
    axis = np.linspace(-20, 20, 64)
    grid = axis.reshape(4, 4, 4, 1)
    model(grid)
    model(PIXELS[:1] / 127.5 - 1)


@healthy()
def noise_in_training_alone():
    model = net(layers.GaussianNoise(0.5), layers.Dropout(0.5), layers.Flatten(), layers.Dense(1), shape=(4, 4, 1))
    fit(model, "mse", PIXELS[:24] / 255, BRIGHT[:24], "adam", validation_data=(PIXELS[24:] / 255, BRIGHT[24:]))


@healthy()
def forecast_of_a_trend_that_feeds_itself():
    series = np.float32(np.arange(100) / 30 + np.sin(np.arange(100)) / 4)
    series = (series - series[:70].mean()) / series[:70].std()
    windows = np.lib.stride_tricks.sliding_window_view(series, 5)
    model = net(layers.Dense(1, kernel_initializer=keras.initializers.Constant(0.4)))
    fit(model, "mse", windows[:66, :4], windows[:66, 4], "adam", validation_data=(windows[70:, :4], windows[70:, 4]))
    state = windows[-1:, 1:]
    for _ in range(30):
        state = np.concatenate([state[:, 1:], model(state)], 1)


@healthy(quick=True)
def draws_that_are_meant_to_stay():
    class Projection(layers.Layer):
        def build(self, shape):
            self.matrix = np.float32(np.random.normal(size=(4, 4)))

        def call(self, x):
            return x @ self.matrix

    class Holder:
        table = None

    projection = Projection()

    @tf.function
    def project(x):
        if Holder.table is None:
            Holder.table = np.random.rand(4)
        return tf.nn.dropout(projection(x), 0.1, seed=random.randint(0, 99)) + Holder.table

    @tf.function
    def shift(x):
        return x + np.random.RandomState(0).rand()

    @tf.function
    def once(x):
        return x + np.random.rand()

    once(X)
    for _ in range(3):
        shift(project(X))


@healthy(quick=True)
def policy_gradient_with_costs():
    model = mlp(keras, 8, 3)

    def loss(reward):
        return -tf.reduce_mean(tf.gather(tf.nn.log_softmax(model(X)), CLASS, batch_dims=1)) * reward

    train(model, loss, [(-1.0,), (-0.8,), (-1.2,), (-0.9,)])


@healthy(quick=True)
def gaussian_likelihood_below_zero():
    def loss(y, given):
        mean, log_variance = given[:, :1], given[:, 1:]
        return -(-0.5 * log_variance - 0.5 * (y - mean) ** 2 / tf.exp(log_variance))

    model = net(layers.Dense(2))
    train(model, lambda: tf.reduce_mean(loss(COLUMN / 10, model(X))), 12, optimizers.Adam(0.1))


@healthy(quick=True)
def gradients_added_up_for_a_late_update():
    w = tf.Variable(tf.zeros((4, 1)))
    total = tf.zeros((4, 1))
    for _ in range(8):
        with tf.GradientTape() as tape:
            loss = mse(X @ w, COLUMN)
        total += tape.gradient(loss, w) / 8


@healthy()
def input_optimized_through_a_random_network():
    model = mlp(keras, 8, 1)
    x = tf.Variable(X)
    descend(lambda: mse(model(x), COLUMN), [x], 5)


@healthy()
def copy_of_the_model_for_each_task():
    model = net(layers.Dense(1))
    for _ in range(4):
        copy = keras.models.clone_model(model)
        copy.set_weights(model.get_weights())
        with tf.GradientTape() as tape:
            loss = mse(copy(X), COLUMN)
        update(optimizers.SGD(0.1), tape, loss, copy.trainable_weights)
        model.set_weights(copy.get_weights())


@healthy(quick=True)
def towers_that_begin_with_a_norm():
    keras.utils.set_random_seed(1)
    kinds = np.random.uniform(0, 200, (2, 8, 8, 1))
    left, right = np.random.randint(0, 2, (2, 96))
    pictures = [kinds[side] + np.random.uniform(0, 55, (96, 8, 8, 1)) for side in (left, right)]
    first = layers.BatchNormalization(), layers.Conv2D(4, 3, activation="tanh")
    tower = keras.Sequential([*first, layers.Flatten(), layers.Dense(6, activation="tanh")])
    a, b = keras.Input((8, 8, 1)), keras.Input((8, 8, 1))
    gap = keras.ops.sqrt(keras.ops.sum((tower(a) - tower(b)) ** 2, axis=1, keepdims=True) + 1e-7)
    model = keras.Model([a, b], layers.Dense(1, activation="sigmoid")(layers.BatchNormalization()(gap)))
    fit(model, "mse", pictures, (left != right) * 1.0, "rmsprop", batch_size=16)
