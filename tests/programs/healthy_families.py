"""Sound programs of many families, each trained for about as long as `eagerdbg check` trains it."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_programs import healthy, mlp, mse, net, train, update

STEPS = 40
entropy = keras.losses.BinaryCrossentropy(from_logits=True)


def squares(count):
    """Noisy pictures from 0 to 1 with a bright square, its mask, and whether it is on the left."""
    masks = np.zeros((count, 8, 8, 1), "float32")
    corners = np.random.randint(0, 6, (count, 2))
    for mask, (row, column) in zip(masks, corners, strict=True):
        mask[row : row + 3, column : column + 3] = 1
    return np.float32(0.7 * masks + np.random.uniform(0, 0.3, masks.shape)), masks, np.int32(corners[:, 1] < 3)


def batches(*arrays, size=16):
    for _ in range(STEPS):
        rows = np.random.randint(0, len(arrays[0]), size)
        yield tuple(tf.constant(array[rows]) for array in arrays)


def painter(size=8):
    hidden = (
        layers.Dense(64, use_bias=False),
        layers.BatchNormalization(),
        layers.LeakyReLU(),
        layers.Reshape((4, 4, 4)),
    )
    return net(*hidden, layers.Conv2DTranspose(1, 3, 2, "same", activation="tanh"), shape=(size,))


def judge():
    hidden = layers.Conv2D(8, 3, 2, "same"), layers.LeakyReLU(), layers.Dropout(0.3), layers.Flatten()
    return net(*hidden, layers.Dense(1), shape=(8, 8, 1))


@healthy()
def convolutional_gan_that_samples_in_training_mode():
    generator, critic = painter(), judge()
    first, second = optimizers.Adam(1e-4), optimizers.Adam(1e-4)

    @tf.function
    def step(real):
        with tf.GradientTape() as one, tf.GradientTape() as other:
            fake = critic(generator(tf.random.normal((16, 8)), training=True), training=True)
            true = critic(real, training=True)
            fooling = entropy(tf.ones_like(fake), fake)
            telling = entropy(tf.ones_like(true), true) + entropy(tf.zeros_like(fake), fake)
        update(first, one, fooling, generator.trainable_weights)
        update(second, other, telling, critic.trainable_weights)

    for (real,) in batches(squares(128)[0] * 2 - 1):
        step(real)
    critic(generator(tf.random.normal((4, 8)), training=True).numpy())


@healthy()
def wasserstein_gan_in_a_train_step():
    class Gan(keras.Model):
        def __init__(self):
            super().__init__()
            self.generator, self.critic = painter(), judge()
            self.first, self.second = optimizers.Adam(2e-4, 0.5), optimizers.Adam(2e-4, 0.5)

        def train_step(self, real):
            fake = self.generator(tf.random.normal((16, 8)), training=False)
            with tf.GradientTape() as tape:
                between = real + tf.random.uniform((16, 1, 1, 1)) * (fake - real)
                with tf.GradientTape() as inner:
                    inner.watch(between)
                    score = self.critic(between, training=False)
                norms = tf.sqrt(tf.reduce_sum(inner.gradient(score, between) ** 2, [1, 2, 3]))
                gap = tf.reduce_mean(self.critic(fake, training=True) - self.critic(real, training=True))
                loss = gap + 10 * tf.reduce_mean((norms - 1) ** 2)
            update(self.second, tape, loss, self.critic.trainable_weights)
            with tf.GradientTape() as tape:
                loss = -tf.reduce_mean(self.critic(self.generator(tf.random.normal((16, 8)), training=True)))
            update(self.first, tape, loss, self.generator.trainable_weights)
            return {"gap": gap}

    model = Gan()
    model.compile()
    model.fit(squares(160)[0] * 2 - 1, batch_size=16, epochs=4, verbose=0)


@healthy()
def minimax_gan_of_compiled_models():
    generator, critic = mlp(tf_keras, 16, 2), mlp(tf_keras, 16, 1, last="sigmoid")
    critic.build((None, 2))
    critic.compile("adam", "binary_crossentropy")
    critic.trainable = False
    both = tf_keras.Sequential([generator, critic])
    both.compile("adam", lambda _, real: tf.math.log(1 - real + 1e-7))
    for (real,) in batches(np.float32(np.random.normal(2, 0.5, (256, 2)))):
        noise = np.random.normal(size=(16, 4))
        critic.train_on_batch(real, np.ones((16, 1)))
        critic.train_on_batch(generator.predict_on_batch(noise), np.zeros((16, 1)))
        both.train_on_batch(noise, np.ones((16, 1)))


@healthy()
def autoencoder_with_a_sampled_bound():
    encoder = net(layers.Conv2D(4, 3, 2, activation="relu"), layers.Flatten(), layers.Dense(4), shape=(8, 8, 1))
    decoder = net(layers.Dense(32, "relu"), layers.Dense(64), layers.Reshape((8, 8, 1)), shape=(2,))
    optimizer = optimizers.Adam(3e-3)

    def density(sample, mean, log_variance):
        return tf.reduce_sum(-0.5 * ((sample - mean) ** 2.0 * tf.exp(-log_variance) + log_variance), 1)

    def bound(x):
        mean, log_variance = tf.split(encoder(x), 2, 1)
        z = tf.random.normal(mean.shape) * tf.exp(log_variance * 0.5) + mean
        likelihood = -tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(x, decoder(z)), [1, 2, 3])
        return -tf.reduce_mean(likelihood + density(z, 0.0, 0.0) - density(z, mean, log_variance))

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = bound(x)
        update(optimizer, tape, loss, encoder.trainable_weights + decoder.trainable_weights)

    for (x,) in batches(squares(128)[0]):
        step(x)
    bound(squares(5)[0])
    decoder(np.float32([[a, b] for a in np.linspace(-3, 3, 4) for b in np.linspace(-3, 3, 4)]))


@healthy()
def autoencoder_that_adds_its_divergence():
    class Sampling(layers.Layer):
        def call(self, given):
            mean, log_variance = tf.split(given, 2, 1)
            self.add_loss(-0.05 * tf.reduce_mean(1 + log_variance - tf.square(mean) - tf.exp(log_variance)))
            return mean + tf.exp(0.5 * log_variance) * tf.random.normal(tf.shape(mean))

    x = squares(200)[0].reshape(-1, 64)
    model = net(layers.Dense(32, "relu"), layers.Dense(8), Sampling(), layers.Dense(64, "sigmoid"), shape=(64,))
    model.compile("adam", "binary_crossentropy")
    model.fit(x, x, 16, 4, validation_split=0.2, verbose=0)
    model.predict(x[:8] + np.random.normal(0, 1, (8, 64)), verbose=0)


def move(state, action):
    """A cart that is rewarded for staying near 0."""
    speed = 0.9 * state[1] + 0.2 * action
    return np.float32([state[0] + speed, speed]), -abs(float(state[0]))


@healthy()
def double_q_learning_with_a_target_network():
    online, target = (net(layers.Dense(32, "relu"), layers.Dense(2), shape=(2,)) for _ in range(2))
    target.set_weights(online.get_weights())
    optimizer = optimizers.Adam()

    @tf.function
    def learn(states, actions, rewards, following):
        with tf.GradientTape() as tape:
            best = tf.gather(target(following), tf.argmax(online(following), 1), batch_dims=1)
            loss = keras.losses.huber(rewards + 0.9 * best, tf.gather(online(states), actions, batch_dims=1))
        update(optimizer, tape, loss, online.trainable_weights)

    memory = []
    for step in range(32 + STEPS):
        if not step % 15:
            state = np.float32(np.random.uniform(-0.05, 0.05, 2))
        action = np.random.randint(2) if np.random.rand() < 0.5 else int(np.argmax(online(state[None])))
        following, reward = move(state, 2 * action - 1)
        memory.append((state, action, np.float32(reward), following))
        state = following
        if step >= 32:
            learn(*map(np.array, zip(*(memory[at] for at in np.random.randint(0, step, 32)), strict=True)))
    online(np.float32([[0.01, -0.03]]))


@healthy()
def actor_and_critic_that_learn_from_each_move():
    actor = net(layers.Dense(16, "tanh"), layers.Dense(2, "softmax"), shape=(2,))
    critic = net(layers.Dense(16, "tanh"), layers.Dense(1), shape=(2,))
    optimizer = optimizers.Adam(0.01)
    state = np.float32([0.3, 0])
    for _ in range(STEPS):
        with tf.GradientTape() as tape:
            chances = actor(state[None])[0]
            action = int(np.random.rand() > chances[0])
            following, reward = move(state, 2 * action - 1)
            surprise = reward + 0.9 * tf.stop_gradient(critic(following[None])[0, 0]) - critic(state[None])[0, 0]
            bonus = -tf.reduce_sum(chances * tf.math.log(chances))
            loss = -tf.math.log(chances[action]) * tf.stop_gradient(surprise) + surprise**2 - 0.01 * bonus
        update(optimizer, tape, loss, actor.trainable_weights + critic.trainable_weights)
        state = following


@healthy()
def soft_actor_critic():
    actor = net(layers.Dense(16, "relu"), layers.Dense(2), shape=(2,))
    critic = net(layers.Dense(16, "relu"), layers.Dense(1), shape=(3,))
    log_heat = tf.Variable(0.0)
    first, second, third = (optimizers.Adam(3e-3) for _ in range(3))

    @tf.function
    def step(states, actions):
        with tf.GradientTape() as tape:
            loss = mse(critic(tf.concat([states, actions], 1)), -((states[:, :1] + actions) ** 2))
        update(first, tape, loss, critic.trainable_weights)
        with tf.GradientTape() as tape:
            mean, log_spread = tf.split(actor(states), 2, 1)
            raw = mean + tf.exp(log_spread) * tf.random.normal(tf.shape(mean))
            density = -0.5 * ((raw - mean) / tf.exp(log_spread)) ** 2 - log_spread
            density -= tf.math.log(1 - tf.tanh(raw) ** 2 + 1e-6)
            loss = tf.reduce_mean(tf.exp(log_heat) * density - critic(tf.concat([states, tf.tanh(raw)], 1)))
        update(second, tape, loss, actor.trainable_weights)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(log_heat * tf.stop_gradient(density - 1))
        update(third, tape, loss, [log_heat])

    for batch in batches(*np.split(np.float32(np.random.uniform(-1, 1, (256, 3))), [2], 1), size=32):
        step(*batch)


@healthy()
def clipped_policy_with_a_learned_spread():
    actor, log_spread = mlp(keras, 16, 1, hidden="tanh"), tf.Variable([-0.5])
    optimizer = optimizers.Adam(3e-3)

    def density(states, actions):
        return -0.5 * tf.square((actions - actor(states)) / tf.exp(log_spread)) - log_spread

    for _ in range(STEPS // 8):
        states = tf.random.normal((64, 2))
        actions = (actor(states) + tf.exp(log_spread) * tf.random.normal((64, 1))).numpy()
        rewards = -((actions - states[:, :1]) ** 2).numpy()
        advantages, before = (rewards - rewards.mean()) / rewards.std(), density(states, actions)
        for _ in range(8):
            with tf.GradientTape() as tape:
                ratio = tf.exp(density(states, actions) - before)
                gain = tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 0.8, 1.2) * advantages)
                loss = -tf.reduce_mean(gain) - 0.01 * tf.reduce_sum(log_spread)
            update(optimizer, tape, loss, [*actor.trainable_weights, log_spread])


@healthy()
def causal_transformer_with_dropout():
    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.places = layers.Embedding(8, 16)
            self.attention = layers.MultiHeadAttention(2, 8, dropout=0.1)
            self.mix = keras.Sequential([layers.Dense(32, "gelu"), layers.Dense(16), layers.Dropout(0.1)])
            self.first, self.second = layers.LayerNormalization(), layers.LayerNormalization()

        def call(self, x):
            x += self.places(tf.range(8))
            x = self.first(x + self.attention(x, x, use_causal_mask=True))
            return self.second(x + self.mix(x))

    tokens = (np.random.randint(0, 12, (200, 1)) + np.arange(9)) % 12
    model = net(layers.Embedding(12, 16), Block(), layers.Dense(12), shape=(8,))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(tokens[:, :-1], tokens[:, 1:], 16, 4, validation_split=0.2, verbose=0)


@healthy()
def segmentation_with_a_dice_loss():
    pictures, masks, _ = squares(200)
    given = keras.Input((8, 8, 1))
    near = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(given)))
    far = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPooling2D()(near))
    joined = layers.Concatenate()([near, layers.UpSampling2D()(layers.SpatialDropout2D(0.1)(far))])
    model = keras.Model(given, layers.Conv2D(1, 1, activation="sigmoid")(joined))
    model.compile("adam", lambda y, p: -2 * tf.reduce_sum(y * p) / (tf.reduce_sum(y + p) + 1))
    model.fit(pictures, masks, 16, 4, validation_split=0.2, verbose=0)
    model.predict(pictures[:1], verbose=0)


def tastes():
    users, items = np.random.normal(size=(40, 3)), np.random.normal(size=(30, 3))
    who, what, other = np.random.randint(0, 40, 800), *np.random.randint(0, 30, (2, 800))
    return who, what, other, np.float32((users[who] * items[what]).sum(1)), (users[who] * items[other]).sum(1)


@healthy()
def ratings_from_two_embeddings():
    who, what, _, liking, _ = tastes()
    user, item = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    score = layers.Dot(1)([layers.Embedding(40, 8)(user), layers.Embedding(30, 8)(item)])
    model = keras.Model([user, item], score)
    model.compile("adam", "mse")
    model.fit([who, what], np.clip(np.round(3 + liking), 1, 5), 64, 4, validation_split=0.2, verbose=0)


@healthy()
def clicks_from_two_embeddings():
    who, what, _, liking, _ = tastes()
    user, item = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    score = layers.Dot(1)([layers.Embedding(40, 8)(user), layers.Embedding(30, 8)(item)])
    model = keras.Model([user, item], layers.Activation("sigmoid")(score))
    model.compile("adam", "binary_crossentropy")
    model.fit([who, what], liking > 0, 16, verbose=0, steps_per_epoch=STEPS)


@healthy()
def ranking_of_pairs():
    who, what, other, liking, other_liking = tastes()
    better, worse = np.where(liking > other_liking, [what, other], [other, what])
    users, items = tf.Variable(tf.random.normal((40, 8), 0, 0.05)), tf.Variable(tf.random.normal((30, 8), 0, 0.05))
    optimizer = optimizers.Adam()
    for user, up, down in batches(who, better, worse, size=32):
        with tf.GradientTape() as tape:
            gap = tf.reduce_sum(tf.gather(users, user) * (tf.gather(items, up) - tf.gather(items, down)), 1)
            loss = -tf.reduce_mean(tf.math.log(tf.sigmoid(gap)))
        update(optimizer, tape, loss, [users, items])


@healthy()
def heat_equation_with_an_unknown_constant():
    model = mlp(keras, 16, 16, 16, 1, hidden="tanh")
    x, t = tf.Variable(tf.random.uniform((64, 1), -1, 1)), tf.Variable(tf.random.uniform((64, 1)))
    rate = tf.Variable(0.5)
    start = tf.random.uniform((32, 1), -1, 1)
    model.build((None, 2))
    optimizer = optimizers.Adam()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            with tf.GradientTape() as second:
                with tf.GradientTape() as first:
                    u = model(tf.concat([x, t], 1))
                u_x, u_t = first.gradient(u, [x, t])
            loss = mse(u_t, rate * second.gradient(u_x, x))
            loss += mse(model(tf.concat([start, 0 * start], 1)), tf.sin(np.pi * start))
        update(optimizer, tape, loss, [*model.trainable_weights, rate])

    for _ in range(STEPS):
        step()
    model(np.stack(np.meshgrid(np.linspace(-1, 1, 8), np.linspace(0, 2, 8)), -1).reshape(-1, 2))


@healthy()
def oscillator_with_watched_times():
    model = net(layers.Dense(32, "tanh"), layers.Dense(32, "tanh"), layers.Dense(1), shape=(1,))

    def loss():
        t = tf.random.uniform((32, 1), 0, 10)
        with tf.GradientTape() as second:
            second.watch(t)
            with tf.GradientTape() as first:
                first.watch(t)
                u = model(t)
            speed = first.gradient(u, t)
        return tf.reduce_mean((second.gradient(speed, t) + u) ** 2) + mse(model(tf.zeros((1, 1))), 1.0)

    train(model, loss, STEPS, optimizers.Adam())
    model(tf.constant([[0.5], [1.0]]))


@healthy()
def transfer_and_then_fine_tuning():
    pictures, _, sides = squares(200)
    hidden = layers.Conv2D(8, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU(), layers.Flatten()
    base = net(*hidden, shape=(8, 8, 1))
    base.trainable = False
    given = keras.Input((8, 8, 1))
    features = base(layers.Rescaling(1 / 127.5, -1)(layers.RandomFlip("vertical")(given)), training=False)
    model = keras.Model(given, layers.Dense(1)(layers.Dropout(0.2)(features)))
    for rate in (1e-3, 1e-5):
        model.compile(optimizers.Adam(rate), entropy)
        model.fit(pictures * 255, sides, 16, 2, validation_split=0.2, verbose=0)
        base.trainable = True
    model.predict(np.uint8(pictures[:2] * 255), verbose=0)


@healthy()
def domains_confused_by_a_subtracted_loss():
    features, head, domain = net(layers.Dense(8, "relu")), net(layers.Dense(1), shape=(8,)), mlp(keras, 8, 1)
    x = np.float32(np.random.normal(size=(256, 4)))
    first, second = optimizers.Adam(0.01), optimizers.Adam(1e-3)
    for (source,) in batches(x):
        with tf.GradientTape(persistent=True) as tape:
            hidden = features(tf.concat([source, source + 1], 0))
            confusion = entropy(tf.repeat([[0.0], [1.0]], 16, 0), domain(hidden))
            loss = mse(head(hidden[:16]), source[:, :1]) - 0.5 * confusion
        update(first, tape, loss, features.trainable_weights + head.trainable_weights)
        update(second, tape, confusion, domain.trainable_weights)
