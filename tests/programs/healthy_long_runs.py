"""Sound programs whose loss falls slowly or need not fall, each trained for 100 steps."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers
from support_programs import healthy, mlp, mse, net, train, update

STEPS = 100


def pole(state, action):
    """The physics of CartPole."""
    x, speed, angle, spin = state
    push = (20 * action - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1))
    state = np.float32(state + 0.02 * np.array([speed, push - 0.05 * turn * np.cos(angle) / 1.1, spin, turn]))
    return state, abs(x) > 2.4 or abs(angle) > 0.21


def random_moves(count):
    moves, has_fallen = [], True
    for action in np.random.randint(0, 2, count):
        if has_fallen:
            state = np.float32(np.random.uniform(-0.05, 0.05, 4))
        following, has_fallen = pole(state, action)
        moves.append((state, action, following, np.float32(has_fallen)))
        state = following
    return [np.array(column) for column in zip(*moves, strict=True)]


def q_learning(period):
    online, target = (net(layers.Dense(32, "relu"), layers.Dense(2)) for _ in range(2))
    target.set_weights(online.get_weights())
    memory, optimizer = random_moves(500), optimizers.Adam()

    @tf.function
    def learn(states, actions, following, ends):
        wanted = 1 + 0.99 * (1 - ends) * tf.reduce_max(target(following), 1)
        with tf.GradientTape() as tape:
            loss = mse(tf.reduce_sum(online(states) * tf.one_hot(actions, 2), 1), wanted)
        update(optimizer, tape, loss, online.trainable_weights)

    for step in range(STEPS):
        rows = np.random.randint(0, 500, 32)
        learn(*(column[rows] for column in memory))
        if step % period == period - 1:
            target.set_weights(online.get_weights())
    state, has_fallen = np.float32([0.01, -0.02, 0.03, 0.01]), False
    for _ in range(30):
        if not has_fallen:
            state, has_fallen = pole(state, int(np.argmax(online(state[None]))))


@healthy()
def q_learning_with_a_fast_target():
    q_learning(5)


@healthy()
def q_learning_with_a_slow_target():
    q_learning(50)


@healthy()
def reinforce_with_positive_returns():
    policy, optimizer = net(layers.Dense(16, "relu"), layers.Dense(2)), optimizers.Adam(0.01)

    @tf.function
    def step():
        states = tf.random.normal((16, 4))
        actions = tf.random.categorical(policy(states), 1)[:, 0]
        returns = 10 + tf.cast((actions == 1) == (states[:, 0] > 0), tf.float32)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(actions, policy(states)) * returns)
        update(optimizer, tape, loss, policy.trainable_weights)

    for _ in range(STEPS):
        step()


@healthy()
def denoising_diffusion_and_its_samples():
    model, optimizer = net(layers.Dense(32, "swish"), layers.Dense(2), shape=(3,)), optimizers.Adam()

    @tf.function
    def step(points):
        time, noise = tf.random.uniform((32, 1)), tf.random.normal((32, 2))
        with tf.GradientTape() as tape:
            loss = mse(model(tf.concat([tf.sqrt(1 - time) * points + tf.sqrt(time) * noise, time], 1)), noise)
        update(optimizer, tape, loss, model.trainable_weights)

    for angles in np.float32(np.random.uniform(0, 6.3, (STEPS, 32))):
        step(np.stack([np.cos(angles), np.sin(angles)], 1))
    points = np.random.normal(size=(64, 2))
    for time in np.linspace(1, 0.1, 10):
        points = 1.3 * (points - 0.1 * model(np.c_[points, np.full(64, time)]).numpy())


@healthy()
def stiff_equation_that_starts_on_a_plateau():
    model = mlp(keras, 16, 16, 1, hidden="tanh")
    model.build((None, 1))
    optimizer = optimizers.Adam()
    x = tf.linspace(0.0, 1.0, 32)[:, None]

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            u = model(x)
            (slope,) = tf.gradients(u, x)
            (bend,) = tf.gradients(slope, x)
            loss = mse(bend, -4 * np.pi**2 * tf.sin(2 * np.pi * x)) + mse(model(tf.constant([[0.0], [1.0]])), 0.0)
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(STEPS):
        step()


@healthy()
def autoencoder_of_faint_pictures():
    x = np.float32(np.clip(np.random.uniform(0.2, 0.8, (320, 2)) @ np.random.uniform(0, 1, (2, 16)), 0, 1))
    model = net(layers.Dense(8, "relu"), layers.Dense(2), layers.Dense(16, "sigmoid"), shape=(16,))
    model.compile("adam", "binary_crossentropy")
    model.fit(x, x, 16, 5, verbose=0)


@healthy()
def head_on_a_random_frozen_base():
    labels = np.random.randint(0, 3, 320)
    pictures = np.float32(np.random.uniform(0, 0.6, (320, 6, 6, 1)))
    pictures[np.arange(320), 2 * labels] += 0.4
    hidden = layers.Conv2D(4, 3, activation="relu"), layers.Conv2D(8, 3, activation="relu")
    base = net(*hidden, layers.GlobalAveragePooling2D(), shape=(6, 6, 1))
    base.trainable = False
    model = net(base, layers.Dense(3, "softmax"), shape=(6, 6, 1))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(pictures, labels, 16, 5, verbose=0)


@healthy()
def small_network_on_pooled_pictures():
    labels = np.random.randint(0, 2, 320)
    pictures = np.float32(np.random.uniform(0, 0.6, (320, 6, 6, 1)))
    pictures[labels == 0, 2] += 0.4
    pictures[labels == 1, :, 2] += 0.4
    pooled = layers.Conv2D(4, 3, activation="relu"), layers.GlobalAveragePooling2D()
    model = net(*pooled, layers.Dense(1, "sigmoid"), shape=(6, 6, 1))
    model.compile("adam", "binary_crossentropy")
    model.fit(pictures, labels, 16, 5, verbose=0)


@healthy()
def triplets_that_are_soon_apart():
    model = net(layers.Dense(8), layers.UnitNormalization())

    def loss():
        anchors = tf.random.normal((16, 4))
        near, far = (tf.reduce_sum((model(anchors) - model(x)) ** 2, 1) for x in (anchors + 0.05, -anchors))
        return tf.reduce_mean(tf.nn.relu(near - far + 0.2))

    train(model, loss, 20, optimizers.Adam())
