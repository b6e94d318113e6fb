"""Healthy programs with a training loop of their own."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
from keras import layers, losses
from support_noisy_data import FEATURES, SCORE, WORDS, YES, batches
from support_programs import (
    BINARY,
    BRIGHT,
    CLASS,
    COLUMN,
    ONE_HOT,
    PIXELS,
    TOKENS,
    VALUE,
    Dataset,
    X,
    descend,
    healthy,
    mlp,
    mse,
    net,
    regress,
    rows,
    train,
    update,
    weight,
)


@healthy()
def clipped_policy_update_with_a_value_head():
    x, actions = samples.blobs(32)
    advantages, returns = samples.table(2, 32)
    body = keras.Sequential([keras.Input((8,)), layers.Dense(16, "tanh"), layers.Dense(4)])
    before = tf.gather(tf.nn.log_softmax(body(x)[:, :3]), actions, batch_dims=1)
    optimizer = keras.optimizers.Adam(3e-4)
    for _ in range(20):
        with tf.GradientTape() as tape:
            out = body(x)
            logs = tf.nn.log_softmax(out[:, :3])
            ratio = tf.exp(tf.gather(logs, actions, batch_dims=1) - before)
            gain = tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 0.8, 1.2) * advantages)
            loss = tf.reduce_mean(
                0.5 * (out[:, 3] - 20 * returns) ** 2 - gain + 0.01 * tf.reduce_sum(tf.exp(logs) * logs, 1)
            )
        update(optimizer, tape, loss, body.trainable_weights)


@healthy()
def triplets_with_a_margin():
    x, y = samples.blobs(24)
    model = keras.Sequential([layers.Dense(4)])
    optimizer = keras.optimizers.Adam(0.05)
    for _ in range(25):
        with tf.GradientTape() as tape:
            h = model(x)
            norms = tf.reduce_sum(h * h, 1, keepdims=True)
            distances = norms - 2 * h @ tf.transpose(h) + tf.transpose(norms)
            same = (y[:, None] == y).astype("float32")
            hardest = tf.reduce_max(distances * same, 1) - tf.reduce_min(distances + 1e4 * same, 1)
            loss = tf.reduce_mean(tf.nn.relu(hardest + 1))
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def cox_model_with_risk_sets():
    x, times = samples.regression(24)
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(12):
        with tf.GradientTape() as tape:
            risk = x @ w
            at_risk = tf.cast(times[:, None] <= times, "float32")
            loss = -tf.reduce_mean(risk[:, 0] - tf.math.log(tf.reduce_sum(at_risk * tf.exp(risk[:, 0]), 1)))
        w.assign_sub(0.2 * tape.gradient(loss, w))


@healthy()
def centres_fitted_to_points():
    points = samples.blobs(12, 1, 2)[0]
    centres = tf.Variable([-1.0, 1.0])
    for _ in range(15):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.reduce_min((points - centres) ** 2, 1))
        centres.assign_sub(0.3 * tape.gradient(loss, centres))


@healthy()
def style_transfer_on_pixels():
    photo, painting = samples.digits(2)[0][:, None].astype("float32")
    features = keras.Sequential([layers.Conv2D(4, 3, activation="relu")])
    features(photo)
    features.trainable = False
    image = tf.Variable(photo / 255)
    optimizer = keras.optimizers.Adam(0.02)

    def gram(pixels):
        h = features(pixels)
        return tf.einsum("bijc,bijd->bcd", h, h) / 36

    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = 1e-2 * tf.reduce_mean((gram(image * 255) - gram(painting)) ** 2)
            loss += tf.reduce_mean((features(image * 255) - features(photo)) ** 2)
        update(optimizer, tape, loss, [image])


@healthy()
def experts_behind_a_top_one_gate():
    x, y = samples.regression(32)
    gate, experts = layers.Dense(3, "softmax"), [layers.Dense(1) for _ in range(3)]
    optimizer = keras.optimizers.Adam(0.02)
    for _ in range(12):
        with tf.GradientTape() as tape:
            shares = gate(x)
            chosen = shares * tf.one_hot(tf.argmax(shares, 1), 3)
            loss = tf.reduce_mean((tf.reduce_sum(chosen * tf.concat([each(x) for each in experts], 1), 1) - y) ** 2)
        update(optimizer, tape, loss, [w for each in (gate, *experts) for w in each.trainable_weights])


@healthy()
def binary_weights_passed_straight_through():
    x, y = samples.two_classes()
    w = tf.Variable(samples.table(8, 1) * 0.1)
    for _ in range(20):
        with tf.GradientTape() as tape:
            signs = w + tf.stop_gradient(tf.sign(w) - w)
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y[:, None], x @ signs))
        w.assign_sub(0.3 * tape.gradient(loss, w))


@healthy()
def label_free_views_with_a_stopped_branch():
    x = samples.table(32)
    encoder, predictor = (keras.Sequential([layers.Dense(8, "relu"), layers.Dense(4)]) for _ in range(2))
    optimizer = keras.optimizers.SGD(0.05, 0.9)
    for _ in range(15):
        with tf.GradientTape() as tape:
            a, b = (encoder(x + tf.random.normal([32, 8], stddev=0.1)) for _ in range(2))
            loss = 1 + tf.reduce_mean(keras.losses.cosine_similarity(tf.stop_gradient(b), predictor(a)))
        update(optimizer, tape, loss, encoder.trainable_weights + predictor.trainable_weights)


@healthy()
def valley_of_rosenbrock():
    point = tf.Variable([-1.0, 1.0])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(50):
        with tf.GradientTape() as tape:
            loss = (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2
        update(optimizer, tape, loss, [point])


@healthy()
def summed_loss_over_a_large_batch():
    w, x, y = weight(8, 1), np.tile(FEATURES, (100, 1)), np.tile(SCORE, 100)[:, None]
    descend(lambda: tf.reduce_sum(tf.square(x @ w - y)), [w], 5, rate=4e-6)


@healthy()
def heteroscedastic_regression():
    w = weight(8, 2, scale=0.1)

    def loss(x, y):
        mean, log_variance = tf.unstack(x @ w, axis=1)
        return tf.reduce_mean(tf.square(y - mean) * tf.exp(-log_variance) + log_variance)

    descend(loss, [w], batches(FEATURES, SCORE), rate=0.02)


@healthy()
def k_means():
    centres = weight(3, 8)
    descend(
        lambda: tf.reduce_mean(tf.reduce_min(tf.reduce_sum((FEATURES[:, None] - centres) ** 2, -1), 1)), [centres], 24
    )


@healthy()
def matrix_factorization():
    users, items = weight(7, 2), weight(7, 2)

    def loss():
        return mse(tf.reduce_sum(tf.gather(users, WORDS[:, 0]) * tf.gather(items, WORDS[:, 1]), 1), SCORE[:32])

    descend(loss, [users, items], 24)


@healthy()
def wasserstein_gan():
    forger, critic = weight(8, 8, name="forger"), weight(8, 1, scale=0.01, name="critic")
    for _ in range(24):
        descend(
            lambda: tf.reduce_mean(FEATURES @ forger @ critic) - tf.reduce_mean((FEATURES + 2) @ critic), [critic], 1
        )
        critic.assign(tf.clip_by_value(critic, -0.1, 0.1))
        descend(lambda: -tf.reduce_mean(FEATURES @ forger @ critic), [forger], 1)


@healthy()
def q_learning_with_a_moving_target():
    w = weight(8, 2, scale=0.1)

    def loss():
        target = YES + 0.9 * (FEATURES[::-1] @ w.numpy()).max(1)
        return mse(tf.reduce_sum(FEATURES @ w * np.eye(2, dtype="float32")[YES.astype(int)], 1), target)

    descend(loss, [w], 30)


@healthy(quick=True)
def non_finite_gradients_set_to_zero():
    w = weight(8, 2)
    for _ in range(4):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(tf.nn.relu(FEATURES[:4] @ w) * np.float32([0, 1])))
        gradient = tape.gradient(loss, w)
        w.assign_sub(0.01 * tf.where(tf.math.is_finite(gradient), gradient, 0))


@healthy(quick=True)
def pixels_that_the_model_rescales():
    stack = layers.Rescaling(1 / 255), layers.Conv2D(2, 2, activation="relu"), layers.Flatten(), layers.Dense(1)
    model = net(*stack, shape=(4, 4, 1))
    train(model, lambda: mse(model(PIXELS), BRIGHT))


@healthy()
def columns_that_the_model_normalizes():
    x = 1000 * X + 5000
    model = net(layers.Normalization(mean=x.mean(0), variance=x.var(0)), layers.Dense(1))
    train(model, lambda: mse(model(x), COLUMN))


@healthy()
def bias_before_batch_norm():
    model = net(layers.Dense(4), layers.BatchNormalization(), layers.ReLU(), layers.Dense(1))
    train(model, lambda: mse(model(X, training=True), COLUMN))


@healthy()
def large_token_ids():
    model = net(layers.Embedding(3000, 2), layers.Flatten(), layers.Dense(1), shape=(3,))
    train(model, lambda: mse(model(500 * TOKENS), COLUMN))


@healthy()
def recurrent_net():
    model = net(layers.Embedding(6, 4), layers.LSTM(3), layers.Dense(1), shape=(3,))
    train(model, lambda: mse(model(TOKENS), COLUMN), 2)


@healthy()
def attention_to_a_single_key():
    attention = layers.MultiHeadAttention(1, 2)
    x = keras.Input((1, 4))
    model = keras.Model(x, layers.Dense(1)(layers.LayerNormalization()(x + attention(x, x))))
    train(model, lambda: mse(model(X[:, None]), COLUMN[:, None]), 2)


@healthy(quick=True)
def attention_pooling():
    score, w, x = weight(4, 1), weight(4, 1), X.reshape(8, 4, 4)
    descend(lambda: mse(tf.reduce_sum(tf.nn.softmax(x @ score, axis=1) * x, 1) @ w, COLUMN[:8]), [score, w])


@healthy(quick=True)
def noisy_targets_for_a_sigmoid():
    w, y = weight(4, 1), BINARY + np.float32(0.02) * X[:, :1]
    descend(lambda: mse(tf.sigmoid(X @ w), y), [w])


@healthy(quick=True)
def sigmoid_stretched_to_the_targets():
    w = weight(4, 1)
    descend(lambda: mse(20 * tf.sigmoid(X @ w) - 10, COLUMN), [w], rate=0.01)


@healthy()
def softplus_for_positive_targets():
    w = weight(4, 1)
    descend(lambda: mse(tf.nn.softplus(X @ w), np.abs(COLUMN)), [w])


@healthy(quick=True)
def missing_labels_masked_out():
    w, y = weight(4, 1), np.where(X[:, :1] > 1, np.float32(-1), BINARY)

    def loss():
        each = tf.nn.sigmoid_cross_entropy_with_logits(y, X @ w)
        return tf.reduce_mean(each * tf.cast(y >= 0, "float32"))

    descend(loss, [w])


@healthy(quick=True)
def padding_as_rows_of_zeros():
    w, labels = weight(4, 3), np.where(np.arange(32) % 4, CLASS, -1)
    descend(lambda: tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 3), X @ w)), [w])


@healthy()
def distillation():
    w, teacher = weight(4, 3), weight(4, 3)
    descend(lambda: tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(X @ teacher), X @ w)), [w])


@healthy(quick=True)
def log_of_a_softmax_as_logits():
    w = weight(4, 3)

    def loss():
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(CLASS, tf.math.log(tf.nn.softmax(X @ w))))

    descend(loss, [w])


@healthy(quick=True)
def mean_of_two_softmaxes():
    a, b = weight(4, 3), weight(4, 3)
    descend(
        lambda: losses.CategoricalCrossentropy()(ONE_HOT, (tf.nn.softmax(X @ a) + tf.nn.softmax(X @ b)) / 2), [a, b]
    )


@healthy()
def softmax_gate_inside_the_model():
    gate, w = weight(4, 4), weight(4, 3)
    loss = losses.SparseCategoricalCrossentropy(from_logits=True)
    descend(lambda: loss(CLASS, (tf.nn.softmax(X @ gate) * X) @ w), [gate, w])


@healthy(quick=True)
def pairwise_ranking():
    w, order = weight(4, 1), np.sign(COLUMN - VALUE)

    def loss():
        score = X @ w
        return tf.reduce_mean(tf.nn.relu(1 - order * (score - score[:, 0])))

    descend(loss, [w])


@healthy(quick=True)
def distance_to_the_nearest_target():
    w = weight(4, 1)
    descend(lambda: tf.reduce_mean(tf.reduce_min(tf.square(X @ w - VALUE), 1)), [w])


@healthy(quick=True)
def energy_distance():
    w = weight(4)

    def loss():
        drawn = tf.linalg.matvec(X, w)
        return 2 * tf.reduce_mean(tf.abs(drawn[:, None] - VALUE)) - tf.reduce_mean(tf.abs(drawn[:, None] - drawn))

    descend(loss, [w])


@healthy()
def kernel_between_two_sets():
    w = weight(4, 4)

    def loss():
        h = X @ w
        squares = tf.reduce_sum(h * h, 1, keepdims=True) + (X * X).sum(1) - 2 * tf.matmul(h, X, transpose_b=True)
        return 1 - tf.reduce_mean(tf.exp(-squares / 8))

    descend(loss, [w])


@healthy(quick=True)
def several_quantiles():
    w, quantiles = weight(4, 3), np.float32([0.1, 0.5, 0.9])

    def loss():
        error = COLUMN - X @ w
        return tf.reduce_mean(tf.maximum(quantiles * error, (quantiles - 1) * error))

    descend(loss, [w])


@healthy()
def mixture_density():
    w = weight(4, 3)
    descend(lambda: -tf.reduce_mean(tf.reduce_logsumexp(-tf.square(COLUMN - X @ w), 1)), [w])


@healthy()
def contrastive_loss():
    w = weight(4, 4)

    def loss():
        a, b = tf.math.l2_normalize(X @ w, 1), tf.math.l2_normalize((X + 0.1) @ w, 1)
        similarity = tf.matmul(a, b, transpose_b=True) / 0.2
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(32), similarity))

    descend(loss, [w], 24)


@healthy()
def gan():
    forger, critic = weight(4, 4, name="forger"), weight(4, 1, name="critic")

    def judged(x, label):
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tf.fill([32, 1], label), x @ critic))

    for _ in range(24):
        noise = np.random.normal(size=(32, 4)).astype("float32")
        descend(lambda: judged(X, 1.0) + judged(noise @ forger, 0.0), [critic], 1)
        descend(lambda: judged(noise @ forger, 1.0), [forger], 1)


@healthy()
def gradient_penalty():
    first, second, x = weight(4, 4), weight(4, 1), tf.constant(X)

    def loss():
        with tf.GradientTape() as inner:
            inner.watch(x)
            score = tf.tanh(x @ first) @ second
        return tf.reduce_mean(score) + mse(tf.norm(inner.gradient(score, x), axis=1), 1.0)

    descend(loss, [first, second], 24, rate=0.05)


@healthy()
def policy_gradient():
    w = weight(4, 3)

    def loss():
        actions = np.random.randint(0, 3, 32)
        reward = (actions == CLASS).astype("float32")
        return tf.reduce_mean((reward - reward.mean()) * tf.nn.sparse_softmax_cross_entropy_with_logits(actions, X @ w))

    descend(loss, [w], 24)


@healthy()
def target_network():
    online, target = weight(4, 2, name="online"), weight(4, 2, name="target")
    descend(
        lambda: mse(tf.reduce_max(X @ online, 1), VALUE + 0.9 * tf.stop_gradient(tf.reduce_max(X @ target, 1))),
        [online],
    )


@healthy(quick=True)
def straight_through_rounding():
    w = weight(4, 1)
    descend(lambda: mse(X @ (w + tf.stop_gradient(tf.round(w) - w)), COLUMN), [w])


@healthy(quick=True)
def heads_that_take_turns():
    heads = [weight(4, 1, name="a"), weight(4, 1, name="b")]
    descend(lambda task: mse(X @ heads[task], COLUMN), heads, [(0,)] * 25 + [(1,)] + [(0,)] * 25)


@healthy()
def variational_autoencoder():
    mean, spread, out = weight(4, 2), weight(4, 2, scale=0.1), weight(2, 4)

    def loss():
        mu, log_var = X @ mean, X @ spread
        z = mu + tf.exp(log_var / 2) * np.random.normal(size=(32, 2)).astype("float32")
        return mse(z @ out, X) + 0.1 * tf.reduce_mean(tf.exp(log_var) + mu * mu - 1 - log_var)

    descend(loss, [mean, spread, out], 24)


@healthy()
def low_rank_adapter_from_zero():
    down, up = weight(4, 2, name="down"), weight(2, 1, scale=0, name="up")
    descend(lambda: mse(X @ down @ up, COLUMN), [down, up])


@healthy(quick=True)
def converges_at_once():
    regress([(X, COLUMN)] * 60, rate=0.4)


@healthy(quick=True)
def single_rows_as_batches():
    regress([(X[at : at + 1], COLUMN[at : at + 1] + np.float32(0.3) * X[at - 1, 0]) for at in range(32)])


@healthy()
def three_folds():
    for _ in range(3):
        regress([(X, COLUMN)] * 12, rate=0.3)


@healthy()
def margin_that_is_met():
    w = tf.Variable(np.float32([[100], [-200], [50], [100]]))
    descend(lambda: tf.reduce_mean(tf.nn.relu(0.1 - (2 * BINARY - 1) * (X @ w))) + 1e-4 * tf.nn.l2_loss(w), [w])


@healthy()
def confident_classifier():
    w = tf.Variable(np.float32([[10], [-20], [5], [10]]))
    descend(lambda: mse(tf.sigmoid(X @ w), BINARY), [w])


@healthy()
def attack_on_the_input():
    w, x = weight(4, 1), tf.constant(X)
    for _ in range(24):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = mse(x @ w, COLUMN)
        x += tf.sign(tape.gradient(loss, x))


@healthy()
def predictions_then_labels_in_order():
    data = rows().batch(16)
    net(layers.Dense(1)).predict(data, verbose=0)
    np.concatenate([y for _, y in data])


@healthy()
def translation_with_a_padding_mask():
    x, _ = samples.sentences(32, words=20)
    model, optimizer = keras.Sequential([layers.Embedding(20, 8), layers.Dense(20)]), keras.optimizers.Adam(0.01)
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none")
    for _ in range(15):
        with tf.GradientTape() as tape:
            mask = tf.cast(x > 0, "float32")
            loss = tf.reduce_sum(entropy(x, model(x)) * mask) / tf.reduce_sum(mask)
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def pole_balanced_by_discounted_returns():
    policy, optimizer = mlp(keras, 8, 2, last="softmax"), keras.optimizers.Adam(0.01)
    for episode in range(25):
        length = np.random.randint(8, 12 + 4 * episode)
        states, actions = samples.table(length, 4, episode), np.random.randint(0, 2, length)
        returns = np.cumsum(0.99 ** np.arange(length))[::-1].astype("float32")
        with tf.GradientTape() as tape:
            loss = -tf.reduce_sum(tf.math.log(tf.gather(policy(states), actions, batch_dims=1)) * returns)
        update(optimizer, tape, loss, policy.trainable_weights)


@healthy()
def siamese_pairs_by_their_distance():
    x, y = samples.blobs(64)
    tower, optimizer = mlp(keras, 8, 4), keras.optimizers.RMSprop(0.01)
    same = (y[:32] == y[32:]).astype("float32")[:, None]
    for _ in range(15):
        with tf.GradientTape() as tape:
            apart = tf.sqrt(tf.reduce_sum((tower(x[:32]) - tower(x[32:])) ** 2, 1, keepdims=True) + 1e-7)
            loss = tf.reduce_mean(same * apart**2 + (1 - same) * tf.nn.relu(1 - apart) ** 2)
        update(optimizer, tape, loss, tower.trainable_weights)


@healthy()
def margin_classifier_written_out():
    x, y = samples.two_classes()
    w, b = tf.Variable(tf.zeros([8, 1])), tf.Variable(0.0)
    for _ in range(40):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.maximum(0.0, 1 - (2 * y[:, None] - 1) * (x @ w + b))) + 0.01 * tf.nn.l2_loss(w)
        for each, gradient in zip((w, b), tape.gradient(loss, [w, b]), strict=True):
            each.assign_sub(0.2 * gradient)


@healthy()
def ratings_matrix_with_holes_and_biases():
    ratings = np.random.default_rng(0).integers(0, 6, (12, 12)).astype("float32")
    by_user, by_film = tf.Variable(tf.zeros([12, 1])), tf.Variable(tf.zeros([12]))
    optimizer = keras.optimizers.Adam(0.1)
    for _ in range(40):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(((by_user + by_film - ratings) * (ratings > 0)) ** 2)
        update(optimizer, tape, loss, [by_user, by_film])


@healthy()
def critic_with_a_gradient_penalty():
    real, fake = samples.table(16, 4) + 1, samples.table(16, 4, seed=9)
    critic = keras.Sequential([layers.Dense(8, "leaky_relu"), layers.Dense(1)])
    optimizer = keras.optimizers.Adam(1e-3)
    for _ in range(12):
        between = fake + tf.random.uniform([16, 1]) * (real - fake)
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(between)
                score = critic(between)
            penalty = tf.reduce_mean((tf.norm(inner.gradient(score, between), axis=1) - 1) ** 2)
            loss = tf.reduce_mean(critic(fake)) - tf.reduce_mean(critic(real)) + 10 * penalty
        update(optimizer, tape, loss, critic.trainable_weights)


@healthy()
def reinforce_on_a_bandit():
    logits = tf.Variable(tf.zeros([1, 3]))
    optimizer = keras.optimizers.Adam(0.02)
    for _ in range(60):
        actions = tf.random.categorical(logits, 8)[0]
        rewards = tf.gather([0.1, 0.5, 0.9], actions) + tf.random.normal([8], stddev=0.3)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(
                tf.gather(tf.nn.log_softmax(logits)[0], actions) * (rewards - tf.reduce_mean(rewards))
            )
        update(optimizer, tape, loss, [logits])


@healthy()
def contrastive_loss_over_all_pairs():
    x = samples.table(16)
    encoder = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(4)])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(8):
        with tf.GradientTape() as tape:
            a, b = (tf.math.l2_normalize(encoder(x + tf.random.normal([16, 8], stddev=0.1)), 1) for _ in range(2))
            logits = tf.matmul(a, b, transpose_b=True) / 0.1 - 1e9 * tf.roll(tf.eye(16), 1, 0)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(16), logits))
        update(optimizer, tape, loss, encoder.trainable_weights)


@healthy()
def pairwise_ranking_of_scores():
    x, y = samples.regression(16)
    model = keras.Sequential([layers.Dense(1, use_bias=False)])
    optimizer = keras.optimizers.SGD(0.1)
    for _ in range(6):
        with tf.GradientTape() as tape:
            scores = model(x)
            loss = tf.reduce_mean(tf.nn.softplus(-np.sign(y[:, None] - y) * (scores - tf.squeeze(scores))))
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def gaussian_likelihood_that_falls_below_zero():
    x, y = samples.regression(noise=0.01)
    w, log_scale = tf.Variable(tf.zeros([8])), tf.Variable(0.0)
    optimizer = keras.optimizers.Adam(0.08)
    for _ in range(60):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(log_scale + 0.5 * ((y - tf.linalg.matvec(x, w)) / tf.exp(log_scale)) ** 2)
        update(optimizer, tape, loss, [w, log_scale])


@healthy()
def distillation_at_a_temperature():
    x, _ = samples.blobs()
    teacher, student = (keras.Sequential([layers.Dense(size, "relu"), layers.Dense(3)]) for size in (16, 4))
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(6):
        with tf.GradientTape() as tape:
            loss = 9 * keras.losses.KLDivergence()(tf.nn.softmax(teacher(x) / 3), tf.nn.softmax(student(x) / 3))
        update(optimizer, tape, loss, student.trainable_weights)


@healthy()
def adversarial_example_and_saliency():
    x, y = samples.digits(8)
    model = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(4, "softmax")])
    image = tf.constant(x, "float32")
    for _ in range(25):
        with tf.GradientTape() as tape:
            tape.watch(image)
            loss = keras.losses.SparseCategoricalCrossentropy()(y, model(image))
        image = tf.clip_by_value(image + 2 * tf.sign(tape.gradient(loss, image)), 0, 255)


@healthy()
def graph_convolution_with_few_labels():
    x, y = samples.blobs(30)
    links = (y[:, None] == y) / np.bincount(y)[y].astype("float32")
    first, second, optimizer = layers.Dense(8, "relu"), layers.Dense(3), keras.optimizers.Adam(0.01)
    for _ in range(20):
        with tf.GradientTape() as tape:
            logits = second(links.astype("float32") @ first(x))
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y[:9], logits[:9]))
        update(optimizer, tape, loss, first.weights + second.weights)


@healthy()
def class_weights_broadcast_over_rows():
    x, y = samples.blobs(3 * 3)
    w = tf.Variable(tf.zeros([8, 3]))
    for _ in range(12):
        with tf.GradientTape() as tape:
            each = -tf.one_hot(y, 3) * tf.nn.log_softmax(x @ w) * [1.0, 2.0, 0.5]
            loss = tf.reduce_mean(each * np.linspace(0.5, 1.5, 9, dtype="float32")[:, None])
        w.assign_sub(0.3 * tape.gradient(loss, w))


@healthy()
def kernel_discrepancy_of_two_samples():
    wanted, shift = samples.table(16, 1) + 1, tf.Variable(0.0)

    def kernel(a, b):
        return tf.reduce_mean(tf.exp(-tf.square(a - tf.transpose(b))))

    for _ in range(20):
        with tf.GradientTape() as tape:
            made = samples.table(16, 1, 7) + shift
            loss = kernel(made, made) + kernel(wanted, wanted) - 2 * kernel(made, wanted)
        shift.assign_sub(0.3 * tape.gradient(loss, shift))


@healthy()
def warm_up_by_hand():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8]))
    for at in range(30):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(0.1 * at / 200 * tape.gradient(loss, w))


@healthy()
def adversarial_training_with_a_reversed_gradient():
    @tf.custom_gradient
    def reverse(h):
        return tf.identity(h), lambda gradient: -0.3 * gradient

    x, y = samples.blobs()
    body, head, domain = layers.Dense(8, "relu"), layers.Dense(3), layers.Dense(1)
    optimizer, domains = keras.optimizers.Adam(0.01), (np.arange(96) % 2).astype("float32")[:, None]
    for _ in range(30):
        with tf.GradientTape() as tape:
            h = body(x + domains)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, head(h)))
            loss += tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(domains, domain(reverse(h))))
        update(optimizer, tape, loss, body.weights + head.weights + domain.weights)


@healthy()
def actor_and_critic_for_continuous_actions():
    states, actor, critic = samples.table(32, 3), mlp(keras, 8, 1, last="tanh"), mlp(keras, 16, 1)
    optimizers = [keras.optimizers.Adam(0.01) for _ in range(2)]
    for _ in range(25):
        tried = np.random.uniform(-1, 1, (32, 1)).astype("float32")
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((critic(tf.concat([states, tried], 1)) + (tried - states[:, :1]) ** 2) ** 2)
        update(optimizers[0], tape, loss, critic.trainable_weights)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(critic(tf.concat([states, actor(states)], 1)))
        update(optimizers[1], tape, loss, actor.trainable_weights)


@healthy()
def inner_steps_of_meta_learning():
    x, start = samples.table(16, 1), tf.Variable([[0.0]])
    for _ in range(20):
        y = x * np.random.uniform(1, 3)
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                loss = tf.reduce_mean((x @ start - y) ** 2)
            loss = tf.reduce_mean((x @ (start - 0.2 * inner.gradient(loss, start)) - y) ** 2)
        start.assign_sub(0.3 * outer.gradient(loss, start))


@healthy()
def heads_that_take_turns_by_task():
    (x, y), (_, value) = samples.blobs(), samples.regression()
    body, heads = layers.Dense(8, "relu"), [layers.Dense(3), layers.Dense(1)]
    for head in heads:
        head(body(x))
    weights, optimizer = [w for each in (body, *heads) for w in each.weights], keras.optimizers.Adam(0.01)
    for at in range(24):
        with tf.GradientTape() as tape:
            out = heads[at % 2](body(x))
            if at % 2:
                loss = tf.reduce_mean((out[:, 0] - value) ** 2)
            else:
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, out))
        update(optimizer, tape, loss, weights)


@healthy()
def layers_skipped_at_random():
    x, y = samples.regression()
    blocks, last = [layers.Dense(8, "relu") for _ in range(3)], layers.Dense(1)
    for each in (*blocks, last):
        each(x)
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(20):
        with tf.GradientTape() as tape:
            h = x
            for block in blocks:
                h = h + block(h) if np.random.rand() < 0.7 else h
            loss = tf.reduce_mean((last(h)[:, 0] - y) ** 2)
        update(optimizer, tape, loss, [w for each in (*blocks, last) for w in each.weights])


@healthy()
def weights_pruned_by_a_mask():
    x, y = samples.regression()
    w, mask = tf.Variable(samples.table(8, 1)), tf.Variable(tf.ones([8, 1]), trainable=False)
    for at in range(40):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ (w * mask) - y[:, None]) ** 2)
        w.assign_sub(0.2 * tape.gradient(loss, w))
        if at == 25:
            mask.assign(tf.cast(tf.abs(w) > 0.3, "float32"))


@healthy()
def summed_pixel_errors_of_an_autoencoder():
    x = (samples.digits(64, 32)[0].reshape(64, -1) / 255).astype("float32")
    model, optimizer = mlp(keras, 8, 1024), keras.optimizers.Adam(0.01)
    for _ in range(15):
        with tf.GradientTape() as tape:
            loss = 1024 * tf.reduce_sum(keras.losses.mean_squared_error(x, model(x)))
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def spelling_by_connectionist_classification():
    x, _ = samples.waves(8, 6)
    labels, model, optimizer = tf.constant([[1, 2]] * 8), mlp(keras, 8, 4), keras.optimizers.Adam(0.02)
    for _ in range(10):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.ctc_loss(tf.sparse.from_dense(labels), model(x), None, [6] * 8, False, blank_index=0)
            )
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def loop_that_stops_when_the_data_does():
    batches = iter(Dataset.from_tensor_slices(samples.regression()).batch(16))
    w = tf.Variable(tf.zeros([8]))
    while (batch := next(batches, None)) is not None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(batch[0], w) - batch[1]) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))
