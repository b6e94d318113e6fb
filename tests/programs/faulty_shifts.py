"""Programs that give a model inputs of the wrong scale: twice scaled, or unlike those of training."""

import tempfile

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import BRIGHT, COLUMN, PIXELS, X, faulty, fit, mlp, mse, net, train, update


def looks(*first):
    return net(*first, layers.Conv2D(2, 2), layers.Flatten(), layers.Dense(1, "sigmoid"), shape=(4, 4, 1))


@faulty("input_shift", quick=True)
def validation_that_is_not_scaled():
    model = looks()
    model.compile("adam", "binary_crossentropy")
    model.fit(PIXELS[:24] / 255, BRIGHT[:24], 8, verbose=0, validation_data=(PIXELS[24:], BRIGHT[24:]))  # here


@faulty("input_shift", quick=True)
def prediction_by_another_convention():
    model = looks(layers.BatchNormalization())
    train(
        model,
        lambda x, y: mse(model(x, training=True), y),
        [(PIXELS[at::4] / 127.5 - 1, BRIGHT[at::4]) for at in range(4)],
    )
    model(PIXELS[:4] / 255)  # here


@faulty("input_shift")
def scaled_again_for_a_model_that_scales():
    model = looks(layers.Rescaling(1 / 127.5, -1))
    fit(model, "binary_crossentropy", PIXELS, BRIGHT, batch_size=8)
    model.predict(PIXELS[:1] / 255, verbose=0)  # here


@faulty("input_shift")
def served_without_the_scaler():
    model = mlp(keras, 8, 1)
    fit(model, "mse", X, COLUMN, batch_size=8)
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder)
        served = tf.saved_model.load(folder)
        served.serve(tf.constant(X[:2] * 3 + 12))  # here


@faulty("input_shift")
def evaluated_on_raw_columns():
    model = mlp(tf_keras, 8, 1)
    fit(model, "mse", X[:24], COLUMN[:24], "sgd", batch_size=8)
    model.evaluate(X[24:] * [10, 1, 500, 2], COLUMN[24:], verbose=0)  # here


@faulty("input_scale", quick=True)
def scaled_twice_to_nearly_minus_one():
    rescaling = layers.Rescaling(1 / 127.5, -1)  # here
    fit(looks(rescaling), "binary_crossentropy", PIXELS / 255, BRIGHT)


@faulty("input_scale")
def scaled_twice_before_a_frozen_base():
    base = net(layers.Conv2D(4, 2, activation="relu"), layers.Flatten(), shape=(4, 4, 1))
    base.trainable = False
    rescaling = layers.Rescaling(1 / 255)  # here
    fit(net(rescaling, base, layers.Dense(1, "sigmoid"), shape=(4, 4, 1)), "binary_crossentropy", PIXELS / 255, BRIGHT)


@faulty("input_scale")
def scaled_twice_before_the_model():
    fit(looks(), "binary_crossentropy", PIXELS / 255 / 127.5 - 1, BRIGHT)


@faulty("target_range", quick=True)
def tanh_generator_against_raw_pixels():
    generator = net(layers.Dense(16, "tanh"), layers.Reshape((4, 4, 1)))  # here
    critic = net(layers.Conv2D(2, 2), layers.Flatten(), layers.Dense(1), shape=(4, 4, 1))
    first, second = keras.optimizers.Adam(), keras.optimizers.Adam()
    for _ in range(3):
        with tf.GradientTape(persistent=True) as tape:
            fake = critic(generator(X))
            fooling = tf.reduce_mean(tf.nn.softplus(-fake))
            telling = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-critic(PIXELS)))
        update(first, tape, fooling, generator.trainable_weights)
        update(second, tape, telling, critic.trainable_weights)


@faulty("target_range")
def softplus_against_standardized_targets():
    last = layers.Dense(1, "softplus")  # here
    fit(net(layers.Dense(8), last), "mse", X, COLUMN)


@faulty("saturated")
def tanh_behind_wide_first_weights():
    hidden = layers.Dense(16, "tanh", kernel_initializer=keras.initializers.RandomNormal(0, 5))  # here
    fit(net(hidden, layers.Dense(1)), "mse", X, COLUMN, keras.optimizers.Adam())


@faulty("saturated")
def last_sigmoid_behind_a_large_bias():
    last = layers.Dense(1, "sigmoid", bias_initializer=keras.initializers.Constant(9))  # here
    fit(net(layers.Dense(8, "relu"), last), "mse", X, np.float32(COLUMN > 0), keras.optimizers.Adam())


@faulty("input_scale")
def scaled_twice_in_numpy_for_a_frozen_base():
    base = net(layers.Conv2D(4, 2), layers.BatchNormalization(), layers.Flatten(), shape=(4, 4, 1))
    base.trainable = False
    fit(net(base, layers.Dense(1, "sigmoid"), shape=(4, 4, 1)), "binary_crossentropy", PIXELS / 255 / 255, BRIGHT)


@faulty("input_shift")
def traced_validation_step_on_standardized_pictures():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = looks()

        def call(self, x):
            return self.inner(x)

    model = Net()
    faint = PIXELS / 1000 + 0.4
    train(model, lambda x, y: mse(model(x), y), [(faint[at::4], BRIGHT[at::4]) for at in range(3)])
    validate = tf.function(model)
    validate((faint[3::4] - faint.mean()) / faint.std())  # here


@faulty("target_range")
def sigmoid_generator_joined_with_signed_reals():
    generator = net(layers.Dense(16, "sigmoid"), layers.Reshape((4, 4, 1)))  # here
    critic = looks()
    for _ in range(3):
        joined = tf.concat([generator(X), PIXELS / 127.5 - 1], 0)
        train(critic, lambda: mse(critic(joined), np.float32(np.arange(64)[:, None] > 31)), 1)
        train(generator, lambda: mse(critic(generator(X)), 1.0), 1)
