"""Programs with no fault, many of which look as if they had one."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, losses, optimizers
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
    fit,
    healthy,
    mse,
    net,
    regress,
    rows,
    train,
    weight,
)  # fmt: skip


@healthy(quick=True)
def classifier():
    model = net(layers.Dense(8, "relu"), layers.Dropout(0.2), layers.Dense(3, "softmax"))
    fit(model, "sparse_categorical_crossentropy", X, CLASS, batch_size=8, epochs=6, validation_split=0.25)


@healthy()
def binary_classifier():
    fit(net(layers.Dense(4, "tanh"), layers.Dense(1, "sigmoid")), "binary_crossentropy", X, BINARY[:, 0])


@healthy()
def regression_on_a_vector_of_targets():
    fit(net(layers.Dense(1)), "mse", X, VALUE, batch_size=8, epochs=6)


@healthy()
def logits_said_to_be_logits():
    fit(net(layers.Dense(3)), losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1), X, ONE_HOT)


@healthy()
def softmax_that_keras_sees_through():
    fit(net(layers.Dense(3, "softmax")), losses.SparseCategoricalCrossentropy(from_logits=True), X, CLASS)


@healthy()
def several_labels_with_sigmoids():
    fit(net(layers.Dense(3, "sigmoid")), "binary_crossentropy", X, (X[:, :3] > 0).astype("float32"))


@healthy()
def class_weights():
    fit(net(layers.Dense(1, "sigmoid")), "binary_crossentropy", X, BINARY, class_weight={0: 1.0, 1: 5.0})


@healthy()
def hinge_on_signed_labels():
    fit(net(layers.Dense(1, "tanh")), "hinge", X, 2 * BINARY - 1)


@healthy()
def huber_with_sample_weights():
    fit(net(layers.Dense(1)), "huber", X, VALUE, sample_weight=np.linspace(0, 1, 32))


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
def batch_norm_first():
    fit(net(layers.BatchNormalization(), layers.Dense(1)), "mse", 500 * X, COLUMN)


@healthy()
def bias_before_batch_norm():
    model = net(layers.Dense(4), layers.BatchNormalization(), layers.ReLU(), layers.Dense(1))
    train(model, lambda: mse(model(X, training=True), COLUMN))


@healthy()
def frozen_layers():
    fit(net(layers.Dense(8, "relu", trainable=False), layers.Dense(1)), "mse", X, COLUMN)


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


@healthy()
def autoencoder():
    x = PIXELS.reshape(32, 16) / 255
    fit(net(layers.Dense(4, "relu"), layers.Dense(16, "sigmoid"), shape=(16,)), "binary_crossentropy", x, x)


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
def accumulated_gradients():
    fit(net(layers.Dense(1)), "mse", X, COLUMN, optimizers.SGD(0.1, gradient_accumulation_steps=4), batch_size=8)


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


@healthy(quick=True)
def loss_scale_that_settles():
    keras.mixed_precision.set_global_policy("mixed_float16")
    fit(net(layers.Dense(1)), "mse", X, COLUMN, batch_size=16, epochs=4)


@healthy(quick=True)
def half_precision_mask():
    w, mask = tf.Variable(np.float16(X[:4])), np.float32([0, 0, 0, -1e9])
    descend(lambda: tf.reduce_mean(tf.nn.softmax(np.float16(X) @ w + tf.cast(mask, "float16"))[:, 0]), [w])


@healthy(quick=True)
def half_precision_logistic():
    w = tf.Variable(np.float16([[4], [-8], [2], [4]]))
    1 / (1 + tf.exp(-(np.float16(X) @ w)))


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
def scheduled_rate():
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    fit(net(layers.Dense(1)), lambda y, guess: tf.square(y - guess), X, COLUMN, callbacks=[schedule])


@healthy(quick=True)
def split_before_the_shuffle():
    data = rows()
    w = regress(data.take(24).shuffle(24).batch(12).repeat(2))
    for x, y in data.skip(24).batch(8):
        mse(x @ w, y)


@healthy()
def split_after_a_fixed_shuffle():
    data = rows().shuffle(32, reshuffle_each_iteration=False)
    fit(net(layers.Dense(1)), "mse", data.take(24).batch(24), validation_data=data.skip(24).batch(8))


@healthy(quick=True)
def two_arrays_from_one_line():
    train_rows, test_rows = (Dataset.from_tensor_slices((X[part], COLUMN[part])) for part in (slice(16), slice(16, 32)))
    w = regress(train_rows.skip(1).batch(8))
    for x, y in test_rows.take(8).batch(8):
        mse(x @ w, y)


@healthy(quick=True)
def scored_on_some_of_the_training_set():
    data = rows().skip(8).shuffle(24).batch(8)
    next(iter(data.take(1)))
    w = regress(data)
    for x, y in [*data.take(1), *data, *data]:
        mse(x @ w, y)


@healthy(quick=True)
def shuffled_with_one_seed():
    x, y = (Dataset.from_tensor_slices(each).shuffle(32, seed=1) for each in (X, COLUMN))
    regress(Dataset.zip(x, y).batch(16))


@healthy(quick=True)
def mixup():
    w, pairs = weight(4, 1), Dataset.zip(rows().shuffle(32), rows().shuffle(32)).batch(16)
    descend(lambda a, b: mse((a[0] + b[0]) / 2 @ w, (a[1] + b[1]) / 2), [w], pairs)


@healthy(quick=True)
def cache_before_shuffle():
    regress(rows().cache().shuffle(32).repeat().batch(16).take(5))


@healthy()
def predictions_then_labels_in_order():
    data = rows().batch(16)
    net(layers.Dense(1)).predict(data, verbose=0)
    np.concatenate([y for _, y in data])


@healthy()
def steps_of_an_endless_dataset():
    fit(net(layers.Dense(1)), "mse", rows().repeat().batch(8), steps_per_epoch=3, epochs=2)


@healthy()
def stopped_early():
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    fit(net(layers.Dense(1)), "mse", rows().repeat().batch(8), steps_per_epoch=5, callbacks=[Stop()])
