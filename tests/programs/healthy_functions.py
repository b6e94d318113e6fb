"""Healthy programs with tf.functions of their own."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import (
    Dataset,
    healthy,
    mlp,
    update,
    weight,
)

old = tf_keras.layers


@healthy()
def diffusion_model_predicts_its_noise():
    data = samples.table(32, 2) * 0.5 + 1
    model = keras.Sequential(
        [keras.Input((3,)), layers.Dense(16, "swish"), layers.Dense(2, kernel_initializer="zeros")]
    )
    optimizer = keras.optimizers.Adam(2e-3)

    @tf.function
    def step():
        t, noise = tf.random.uniform([32, 1]), tf.random.normal([32, 2])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(tf.concat([tf.sqrt(1 - t) * data + tf.sqrt(t) * noise, t], 1)) - noise) ** 2)
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(60):
        step()


@healthy(quick=True)
def a_few_bucket_lengths():
    total = tf.function(lambda x: tf.reduce_sum(x))
    for length in [1, 2, 3, 4, 5, 6] * 5:
        total(tf.ones(length))


@healthy()
def python_flag_as_argument():
    step = tf.function(lambda x, training: x * 2 if training else x)
    for number in range(8):
        step(tf.ones(2), number % 2 == 0)


@healthy(quick=True)
def rate_in_a_variable():
    w, rate, traces, epoch = weight(2), tf.Variable(1.0), 0, 0

    @tf.function
    def shrink():
        nonlocal traces
        traces += 1
        print("tracing in epoch", epoch)
        w.assign_sub(rate * w)

    for epoch in range(3):  # noqa: B007
        shrink()
        rate.assign(rate / 2)


@healthy(quick=True)
def value_read_by_a_py_function():
    offset = 0.0

    def shift(x):
        return x + offset

    step = tf.function(lambda x: tf.py_function(shift, [x], tf.float32))
    for _ in range(3):
        step(tf.ones(2))
        offset += 1


@healthy()
def step_counter_and_history_outside_the_graph():
    x, y = samples.regression()
    w, rate, history = tf.Variable(tf.zeros([8])), tf.Variable(0.1), []

    @tf.function(reduce_retracing=True)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(rate * tape.gradient(loss, w))
        return loss

    for size in range(20, 40):
        history.append(float(step(x[:size], y[:size])))
        rate.assign(0.1 / (1 + len(history) / 10))


@healthy()
def variational_autoencoder_of_digits():
    x = (samples.digits()[0].reshape(64, -1) > 127).astype("float32")
    encoder = keras.Sequential([keras.Input((64,)), layers.Dense(16, "relu"), layers.Dense(4)])
    decoder = keras.Sequential([keras.Input((2,)), layers.Dense(16, "relu"), layers.Dense(64)])
    optimizer = keras.optimizers.Adam(1e-3)

    @tf.function
    def step(batch):
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(encoder(batch), 2, 1)
            z = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            error = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(batch, decoder(z)), 1)
            loss = tf.reduce_mean(error - 0.5 * tf.reduce_sum(1 + log_variance - mean**2 - tf.exp(log_variance), 1))
        update(optimizer, tape, loss, encoder.trainable_weights + decoder.trainable_weights)

    for batch in Dataset.from_tensor_slices(x).shuffle(64).batch(16).repeat(8):
        step(batch)


@healthy()
def gan_with_two_tapes():
    real = np.tanh(samples.table(32, 4) + 1)
    maker = tf_keras.Sequential([old.Dense(8), old.BatchNormalization(), old.LeakyReLU(), old.Dense(4, "tanh")])
    judge = tf_keras.Sequential([old.Dense(8), old.LeakyReLU(), old.Dropout(0.3), old.Dense(1)])
    optimizers = [tf_keras.optimizers.Adam(1e-3, 0.5) for _ in range(2)]
    entropy = tf_keras.losses.BinaryCrossentropy(from_logits=True)

    @tf.function
    def step():
        with tf.GradientTape() as making, tf.GradientTape() as judging:
            fake, true = (
                judge(maker(tf.random.normal([32, 3]), training=True), training=True),
                judge(real, training=True),
            )
            maker_loss = entropy(tf.ones_like(fake), fake)
            judge_loss = entropy(tf.ones_like(true), true) + entropy(tf.zeros_like(fake), fake)
        update(optimizers[0], making, maker_loss, maker.trainable_weights)
        update(optimizers[1], judging, judge_loss, judge.trainable_weights)

    for _ in range(40):
        step()


@healthy()
def q_learning_with_a_target_network():
    states, actions = samples.blobs(200, 4, 2)
    online, target = (tf_keras.Sequential([old.Dense(16, "relu", input_shape=(4,)), old.Dense(2)]) for _ in range(2))
    optimizer = tf_keras.optimizers.Adam(1e-3, clipnorm=1.0)

    @tf.function
    def learn(state, action, following):
        wanted = 1.0 + 0.99 * tf.reduce_max(target(following), 1)
        with tf.GradientTape() as tape:
            loss = tf_keras.losses.Huber()(wanted, tf.reduce_sum(online(state) * tf.one_hot(action, 2), 1))
        update(optimizer, tape, loss, online.trainable_weights)

    for at in range(60):
        rows = np.random.randint(0, 199, 16)
        learn(states[rows], actions[rows], states[rows + 1])
        if at % 10 == 0:
            target.set_weights(online.get_weights())


@healthy()
def differential_equation_by_a_network():
    t = tf.linspace(0.0, 1.0, 16)[:, None]
    model = keras.Sequential([keras.Input((1,)), layers.Dense(8, "tanh"), layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.01)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(t)
                u = model(t)
            loss = tf.reduce_mean((inner.gradient(u, t) + u) ** 2) + (u[0, 0] - 1) ** 2
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(30):
        step()


@healthy()
def step_with_a_flag_and_a_counter():
    x, y = samples.regression(100)
    model = keras.Sequential([keras.Input((8,)), layers.Dropout(0.1), layers.Dense(1)])
    optimizer, mean = keras.optimizers.SGD(0.05), keras.metrics.Mean()
    data = Dataset.from_tensor_slices((x, y[:, None]))

    @tf.function
    def step(x, y, training):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=training) - y) ** 2)
        if training:
            update(optimizer, tape, loss, model.trainable_weights)
        mean(loss)

    for epoch in range(4):
        optimizer.learning_rate = 0.05 * 0.9**epoch
        for batch in data.take(70).shuffle(70).batch(16):
            step(*batch, True)
        for batch in data.skip(70).batch(16):
            step(*batch, False)


@healthy()
def standardized_by_hand_in_the_step():
    x, price = samples.houses()
    w, optimizer = tf.Variable(tf.zeros([3, 1])), tf_keras.optimizers.SGD(0.1)

    @tf.function
    def step(rows, truth):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(((rows - x.mean(0)) / x.std(0) @ w - (truth - price.mean()) / price.std()) ** 2)
        update(optimizer, tape, loss, [w])

    for batch in Dataset.from_tensor_slices((x, price[:, None])).shuffle(96).batch(16).repeat(8):
        step(*batch)


@healthy()
def penalty_that_is_phased_in():
    x = samples.table()
    model, optimizer, weight = mlp(keras, 4, 8), keras.optimizers.Adam(0.01), tf.Variable(0.0)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - x) ** 2) + weight * tf.reduce_sum(model.layers[0](x) ** 2) / 96
        update(optimizer, tape, loss, model.trainable_weights)

    for at in range(40):
        weight.assign(at / 40)
        step()


@healthy()
def whole_epoch_inside_one_function():
    model, optimizer = mlp(tf_keras, 8, 3), tf_keras.optimizers.Adam(0.01)

    @tf.function
    def epoch(data):
        for x, y in data:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
            update(optimizer, tape, loss, model.trainable_weights)

    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16)
    for _ in range(4):
        epoch(data)
