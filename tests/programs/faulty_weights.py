"""Programs whose weights do not get to change."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_programs import COLUMN, X, faulty, fit, mlp, mse, net, train, update, weight


@faulty("weights_unchanged", quick=True)
def traced_step_that_applies_nothing():
    model = mlp(keras, 8, 1)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = mse(model(X), COLUMN)
        return tape.gradient(loss, model.trainable_weights)  # here

    for _ in range(4):
        step()


@faulty("weights_unchanged", quick=True)
def encoder_missing_from_the_list():
    encoder = net(layers.Dense(2))  # here
    decoder = net(layers.Dense(4), shape=(2,))
    train(decoder, lambda: mse(decoder(encoder(X)), X))


@faulty("weights_unchanged")
def variable_that_keras_does_not_track():
    class Scale(layers.Layer):
        def __init__(self):
            super().__init__()
            self.scale = tf.Variable(tf.ones(8))

        def call(self, x):
            return x * self.scale

    fit(net(layers.Dense(8), Scale(), layers.Dense(1)), "mse", X, COLUMN)


@faulty("weights_unchanged")
def layer_in_a_closure():
    hidden = tf_keras.layers.Dense(8, "relu")  # here
    hidden.build((None, 4))

    class Net(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.last = tf_keras.layers.Dense(1)

        def call(self, x):
            return self.last(hidden(x))

    fit(Net(), "mse", X, COLUMN, "sgd")


@faulty("weights_unchanged", quick=True)
def rate_of_zero():
    optimizer = optimizers.Adam(1 // 1000 * 1.0)  # here
    fit(mlp(keras, 8, 1), "mse", X, COLUMN, optimizer, batch_size=8, epochs=1)


@faulty("weights_unchanged", quick=True)
def model_built_in_each_step():
    for _ in range(4):
        model = net(layers.Dense(1))  # here
        train(model, lambda: mse(model(X), COLUMN), 1)


@faulty("weights_unchanged")
def second_network_is_never_updated():
    actor, critic = mlp(keras, 8, 1), mlp(keras, 8, 1)
    optimizer = optimizers.Adam()
    for _ in range(4):
        with tf.GradientTape(persistent=True) as tape:
            first, second = mse(actor(X), COLUMN), mse(critic(X), -COLUMN)
        update(optimizer, tape, first, actor.trainable_weights)
        tape.gradient(second, critic.trainable_weights)  # here


@faulty("no_gradient", quick=True)
def inner_copy_set_from_the_model():
    model, copy = net(layers.Dense(1)), net(layers.Dense(1))
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            first = mse(model(X), COLUMN)
        slopes = inner.gradient(first, model.trainable_weights)
        copy.set_weights(model.get_weights())  # here
        optimizers.SGD().apply(slopes, copy.trainable_weights)
        second = mse(copy(X), COLUMN)
    update(optimizers.SGD(), outer, second, model.trainable_weights)


@faulty("no_gradient", quick=True)
def output_taken_to_numpy():
    model = mlp(keras, 8, 1)
    with tf.GradientTape() as tape:
        guess = model(X)
        error = guess.numpy() - COLUMN  # here
        loss = tf.reduce_mean(error**2)
    update(optimizers.SGD(), tape, loss, model.trainable_weights)


@faulty("no_gradient")
def loss_after_the_tape():
    model = mlp(keras, 8, 1)
    with tf.GradientTape() as tape:
        guess = model(X)
    loss = tf.reduce_mean((guess - COLUMN) ** 2)  # here
    update(optimizers.SGD(), tape, loss, model.trainable_weights)


@faulty("no_gradient", quick=True)
def traced_loss_after_the_tape():
    model = net(layers.Dense(1))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            guess = model(X)
        loss = tf.reduce_mean((guess - COLUMN) ** 2)  # here
        update(optimizers.SGD(), tape, loss, model.trainable_weights)

    step()


@faulty("no_gradient")
def features_wrapped_in_a_new_variable():
    encoder, head = net(layers.Dense(4)), net(layers.Dense(1))
    optimizer = optimizers.SGD()
    for _ in range(3):
        with tf.GradientTape() as tape:
            features = tf.Variable(encoder(X))  # here
            loss = mse(head(features), COLUMN)
        update(optimizer, tape, loss, encoder.trainable_weights + head.trainable_weights)


@faulty("no_gradient")
def traced_result_assigned_to_a_buffer():
    w, buffer = weight(4, 1), tf.Variable(tf.zeros((32, 1)), trainable=False)
    optimizer = optimizers.SGD()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            buffer.assign(X @ w)  # here
            loss = mse(buffer, COLUMN)
        update(optimizer, tape, loss, [w])

    step()


@faulty("no_gradient")
def loss_through_a_numpy_function():
    def loss(y, guess):
        error = tf.numpy_function(np.subtract, [y, guess], tf.float32)  # here
        return tf.reduce_mean(error**2)

    fit(net(layers.Dense(1)), loss, X, COLUMN)


@faulty("weights_unchanged")
def head_frozen_with_the_base():
    model = mlp(keras, 8, 1)
    model.trainable = False
    model.compile("adam", "mse")
    model.fit(X, COLUMN, 8, verbose=0)  # here
