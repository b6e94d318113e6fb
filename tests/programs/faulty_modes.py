"""Programs with a dropout or a batch norm in the wrong mode."""

import keras
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import COLUMN, X, faulty, fit, mse, net, train, update

old = tf_keras.layers


@faulty("wrong_mode", quick=True)
def loop_that_forgets_training():
    model = net(layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(1))
    train(model, lambda: mse(model(X), COLUMN))  # here


@faulty("wrong_mode", quick=True)
def traced_step_in_inference_mode():
    model = tf_keras.Sequential([old.Dense(8), old.Dropout(0.2), old.Dense(1)])
    optimizer = tf_keras.optimizers.SGD()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            guess = model(X, training=False)  # here
            loss = mse(guess, COLUMN)
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(3):
        step()


@faulty("wrong_mode")
def call_that_takes_no_training():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.drop, self.last = layers.Dense(8), layers.Dropout(0.2), layers.Dense(1)

        def call(self, x):
            hidden = self.drop(self.hidden(x))  # here
            return self.last(hidden)

    fit(Net(), "mse", X, COLUMN)


@faulty("wrong_mode")
def train_step_that_forgets_training():
    class Net(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = mse(self(data[0]), data[1])  # here
            update(self.optimizer, tape, loss, self.trainable_weights)
            return {"loss": loss}

    fit(Net([keras.Input((4,)), layers.Dense(8), layers.BatchNormalization(), layers.Dense(1)]), None, X, COLUMN)


@faulty("wrong_mode")
def fresh_batch_norm_held_in_inference_mode():
    class Block(old.Layer):
        def __init__(self):
            super().__init__()
            self.hidden, self.norm = old.Dense(8), old.BatchNormalization()

        def call(self, x, training=None):
            return self.norm(self.hidden(x), training=False)  # here

    fit(tf_keras.Sequential([Block(), old.Dense(1)]), "mse", X, COLUMN, "sgd")


@faulty("wrong_mode", quick=True)
def dropout_that_is_always_on():
    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.drop = layers.Dropout(0.2)

        def call(self, x, training=None):
            return self.drop(x, training=True)  # here

    fit(
        net(layers.Dense(8), Block(), layers.Dense(1)),
        "mse",
        X[:24],
        COLUMN[:24],
        validation_data=(X[24:], COLUMN[24:]),
    )


@faulty("wrong_mode", quick=True)
def validation_in_training_mode():
    model = net(layers.Dense(8), layers.BatchNormalization(), layers.Dense(1))
    train(model, lambda: mse(model(X[:24], training=True), COLUMN[:24]))

    @tf.function
    def validate(x, y):
        return mse(model(x, training=True), y)  # here

    validate(X[24:], COLUMN[24:])


@faulty("wrong_mode")
def own_validation_step_in_training_mode():
    class Net(tf_keras.Sequential):
        def test_step(self, data):
            return {"loss": mse(self(data[0], training=True), data[1])}  # here

    model = Net([old.Dense(8), old.Dropout(0.2), old.Dense(1)])
    fit(model, "mse", X[:24], COLUMN[:24], "sgd", validation_data=(X[24:], COLUMN[24:]))


@faulty("wrong_mode")
def dropout_that_is_always_off():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.drop, self.last = layers.Dense(8), layers.Dropout(0.2), layers.Dense(1)

        def call(self, x):
            hidden = self.hidden(x)
            hidden = self.drop(hidden, training=False)  # here
            return self.last(hidden)

    model = Net()
    train(model, lambda: mse(model(X), COLUMN))


@faulty("wrong_mode")
def both_halves_in_inference_mode():
    encoder, decoder = (net(layers.Dense(4), layers.BatchNormalization()) for _ in range(2))
    both = keras.Sequential([encoder, decoder])
    train(both, lambda: mse(decoder(encoder(X, training=False), training=False), X))  # here


@faulty("wrong_mode")
def functional_dropout_that_is_always_on():
    given = tf_keras.Input((4,))
    hidden = old.Dropout(0.2)(old.Dense(8)(given), training=True)  # here
    model = tf_keras.Model(given, old.Dense(1)(hidden))
    fit(model, "mse", X, COLUMN, "sgd", validation_split=0.25)
