"""Programs that misuse tf.function."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
from keras import layers
from support_programs import (
    COLUMN,
    Dataset,
    X,
    faulty,
    fit,
    mlp,
    net,
    weight,
)


@faulty("retracing")
def batches_passed_as_lists():
    w = tf.Variable(0.0)

    @tf.function
    def step(xs, ys):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((w * xs - ys) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))

    for row in samples.table(10, 4):
        step(row.tolist(), (2 * row).tolist())


@faulty("retracing", quick=True)
def python_number_as_argument():
    scale = tf.function(lambda x, step: x * step)
    for step in range(6):
        scale(tf.ones(2), step)  # here


@faulty("retracing")
def ever_new_shapes():
    class Model(tf.Module):
        @tf.function
        def total(self, tokens):
            return tf.reduce_sum(tokens)

    model = Model()
    for length in range(1, 8):
        model.total(tf.ones(length))  # here


@faulty("retracing", quick=True)
def function_made_in_the_loop():
    for _ in range(6):
        tf.function(lambda x: x + 1)(tf.ones(2))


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


@faulty("retracing")
def epoch_number_passed_to_the_step():
    x, y = samples.regression()
    model = keras.Sequential([keras.Input((8,)), layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.05)

    @tf.function
    def train_step(x, y, epoch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x)[:, 0] - y) ** 2) * min(1.0, (epoch + 1) / 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    for epoch in range(8):
        train_step(x, y, epoch)


@faulty("retracing")
def sentences_of_every_length():
    table = tf.Variable(samples.table(20, 4))

    @tf.function
    def embed(ids):
        return tf.reduce_mean(tf.gather(table, ids), 0)

    for length in range(2, 14):
        embed(tf.range(length))


@faulty("retracing")
def function_defined_in_the_loop():
    model = mlp(keras, 4, 1)
    for rows in np.split(samples.table(), 8):

        @tf.function
        def predict(batch):
            return model(batch)

        predict(rows)


@faulty("frozen_value", quick=True)
def rate_kept_in_a_list():
    x, y = samples.regression()
    w, rate = tf.Variable(tf.zeros([8])), [0.1]

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(rate[0] * tape.gradient(loss, w))

    for _ in range(6):
        step()
        rate[0] *= 0.5


@faulty("frozen_value", quick=True)
def rate_in_a_closure():
    w, rate = weight(2), 1.0

    @tf.function
    def shrink():
        w.assign_sub(rate * w)  # here

    for _ in range(3):
        shrink()
        rate /= 2


@faulty("frozen_value", quick=True)
def attribute_of_an_agent():
    class Agent:
        def __init__(self):
            self.settings = {"noise": 1.0}

        def noise(self):
            return self.settings["noise"]  # here

        @tf.function
        def act(self, x):
            return x + self.noise()

    agent = Agent()
    for _ in range(3):
        agent.act(tf.ones(2))
        agent.settings["noise"] *= 0.9


@faulty("frozen_value", quick=True)
def annealed_by_a_callback():
    class Penalty(layers.Layer):
        beta = 0.0

        def call(self, x):
            self.add_loss(self.beta * tf.reduce_mean(tf.square(x)))  # here
            return x

    penalty = Penalty()
    anneal = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: setattr(penalty, "beta", 0.1))
    fit(net(layers.Dense(1), penalty), "mse", X, COLUMN, callbacks=[anneal])


@faulty("frozen_value")
def batch_read_from_outside():
    w = weight(4, 1)
    loss = tf.function(lambda: tf.reduce_mean(batch @ w))
    for batch in np.split(X, 4):  # noqa: B007
        loss()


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


@faulty("frozen_value")
def annealed_weight_on_the_trainer():
    x, y = samples.regression()

    class Trainer:
        def __init__(self):
            self.beta = 0.0
            self.w = tf.Variable(tf.zeros([8]))

        @tf.function
        def step(self):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(x, self.w) - y) ** 2) + self.beta * tf.nn.l2_loss(self.w)
            self.w.assign_sub(0.1 * tape.gradient(loss, self.w))

    trainer = Trainer()
    for epoch in range(5):
        trainer.beta = epoch / 50
        trainer.step()


@faulty("frozen_value")
def callback_changes_a_weight_of_the_loss():
    x, y = samples.regression()
    settings = {"alpha": 1.0}

    def loss(truth, guess):
        error = truth - guess[:, 0]
        return settings["alpha"] * tf.square(error) + (1 - settings["alpha"]) * tf.abs(error)

    model = keras.Sequential([layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05), loss)
    change = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: settings.update(alpha=settings["alpha"] / 2))
    model.fit(x, y, epochs=3, callbacks=[change], verbose=0)


@faulty("frozen_value")
def exploration_rate_in_a_closure():
    chance = 1.0

    @tf.function
    def act(scores):
        return tf.where(tf.random.uniform([]) < chance, 0, tf.argmax(scores, output_type="int32"))

    for _ in range(10):
        act(tf.constant([0.1, 0.9]))
        chance *= 0.8
