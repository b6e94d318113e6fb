"""Programs whose hidden units pass no gradient."""

import keras
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import (
    COLUMN,
    X,
    descend,
    faulty,
    fit,
    mlp,
    mse,
    net,
    weight,
)

old = tf_keras.layers


@faulty("dead_units")
def batch_norm_shifted_far_below_zero():
    x, y = samples.digits()
    norm = layers.BatchNormalization(beta_initializer=keras.initializers.Constant(-6.0))
    model = keras.Sequential([layers.Conv2D(4, 3), norm, layers.ReLU(), layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=2, verbose=0)


@faulty("dead_units")
def relu_after_a_negative_bias():
    hidden = layers.Dense(8, "relu", bias_initializer=keras.initializers.Constant(-10))  # here
    fit(net(hidden, layers.Dense(1)), "mse", X, COLUMN)


@faulty("dead_units", quick=True)
def all_weights_zero():
    first, second = weight(4, 8, scale=0), weight(8, 1, scale=0)
    descend(lambda: mse(tf.nn.relu(X @ first) @ second, COLUMN), [first, second])  # here


@faulty("dead_units")
def biases_of_minus_three():
    model = mlp(tf_keras, 32, 32, 1, bias_initializer=tf_keras.initializers.Constant(-3.0))
    model.compile("adam", "mse")
    model.fit(*samples.regression(), epochs=4, verbose=0)


@faulty("dead_units")
def relu_network_of_zeros():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(16, "relu", kernel_initializer="zeros"), old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("dead_units")
def adam_at_a_rate_of_one_kills_the_relus():
    x, y = samples.digits()
    model = keras.Sequential(
        [layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(16, "relu"), layers.Dense(4, "softmax")]
    )
    model.compile(keras.optimizers.Adam(1.0), "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=8, batch_size=16, verbose=0)


@faulty("dead_units")
def negative_weights_on_positive_pixels():
    x, y = samples.digits()
    first = old.Conv2D(4, 3, activation="relu", kernel_initializer=tf_keras.initializers.RandomUniform(-0.5, 0))
    model = tf_keras.Sequential([first, old.Flatten(), old.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=5, verbose=0)


@faulty("saturated")
def sigmoid_units_with_a_bias_of_ten():
    x, y = samples.blobs()
    hidden = old.Dense(16, bias_initializer=tf_keras.initializers.Constant(10.0))
    model = tf_keras.Sequential([hidden, old.Activation("sigmoid"), old.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("saturated", quick=True)
def tanh_after_large_weights():
    first, second = weight(4, 8, scale=50), weight(8, 1)
    descend(lambda: mse(tf.tanh(X @ first) @ second, COLUMN), [first, second], rate=0.02)  # here


@faulty("saturated")
def sigmoid_after_a_large_bias():
    hidden = layers.Dense(4, "sigmoid", bias_initializer=keras.initializers.Constant(12))  # here
    fit(net(hidden, layers.Dense(1)), "mse", X, COLUMN)


@faulty("saturated")
def sigmoids_from_a_deviation_of_ten():
    model = mlp(
        keras, 32, 32, 3, hidden="sigmoid", last="softmax", kernel_initializer=keras.initializers.RandomNormal(0, 10)
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=4, verbose=0)


@faulty("saturated")
def tanh_behind_huge_weights():
    x, y = samples.two_classes()
    first = layers.Dense(16, "tanh", kernel_initializer=keras.initializers.RandomUniform(-50, 50))
    model = keras.Sequential([first, layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("saturated")
def sum_of_pixels_into_a_tanh():
    x, y = samples.digits()
    model = keras.Sequential(
        [layers.Flatten(), layers.Dense(16, "tanh", kernel_initializer="ones"), layers.Dense(4, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=5, verbose=0)
