"""Programs whose loss has a term with the wrong sign, or a random draw that tracing has frozen."""

import random

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers
from support_programs import CLASS, COLUMN, ONE_HOT, X, descend, faulty, fit, mlp, mse, net, train


@faulty("unbounded_loss", quick=True)
def divergence_with_the_wrong_sign():
    encoder, decoder = net(layers.Dense(4)), net(layers.Dense(4), shape=(2,))

    def loss():
        mean, log_variance = tf.split(encoder(X), 2, 1)
        z = mean + tf.exp(log_variance / 2) * tf.random.normal((32, 2))
        divergence = 0.5 * tf.reduce_mean(1 + log_variance - tf.square(mean) - tf.exp(log_variance))  # here
        return mse(decoder(z), X) + divergence

    descend(loss, [weight.value for weight in encoder.weights + decoder.weights], 6, 0.05)


@faulty("unbounded_loss", quick=True)
def likelihood_that_is_minimized():
    model = mlp(keras, 8, 3, last="softmax")
    train(model, lambda: tf.reduce_mean(tf.reduce_sum(ONE_HOT * tf.math.log(model(X) + 1e-7), 1)), 5)  # here


@faulty("unbounded_loss")
def cross_entropy_that_is_negated():
    def loss(y, scores):
        return -keras.losses.sparse_categorical_crossentropy(y, scores, from_logits=True)  # here

    fit(mlp(keras, 8, 3), loss, X, CLASS, "adam", epochs=40)


@faulty("unbounded_loss")
def gaussian_likelihood_that_is_minimized():
    def loss(y, given):
        mean, log_variance = given[:, :1], given[:, 1:]
        return -0.5 * (log_variance + (y - mean) ** 2 / tf.exp(log_variance))  # here

    fit(mlp(keras, 8, 2), loss, X, COLUMN, optimizers.Adam(0.01), epochs=20)


@faulty("frozen_value", quick=True)
def noise_from_numpy_in_a_layer():
    generator = np.random.default_rng(0)

    class Noise(layers.Layer):
        def call(self, x):
            return x + generator.normal(0, 0.1, 4)  # here

    fit(net(Noise(), layers.Dense(1)), "mse", X, COLUMN)


@faulty("frozen_value", quick=True)
def exploration_by_pythons_random():
    @tf.function
    def act(scores):
        if random.uniform(0, 1) < 0.5:  # here
            return tf.argmin(scores)
        return tf.argmax(scores)

    for scores in X[:3]:
        act(scores)


@faulty("frozen_value")
def latents_from_numpy_in_a_step():
    @tf.function
    def sample():
        return tf.tanh(np.random.normal(size=(8, 2)))  # here

    sample()
    sample()


@faulty("unbounded_loss")
def student_pushed_away_from_its_teacher():
    model = mlp(keras, 8, 3, last="softmax")
    soft = tf.nn.softmax(X[:, :3])
    train(model, lambda: -keras.losses.KLDivergence()(soft, model(X)), 8)  # here
