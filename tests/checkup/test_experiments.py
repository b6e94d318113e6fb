"""Each program is its own healthy twin, unless it is called with `bad`. `# here` marks the line to name."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers, ops
from support_checkup import checked
from support_programs import descend, mse, weight

_random = np.random.default_rng(0)
TABLE = _random.normal(size=(64, 6)).astype("float32")
PRICE = (TABLE[:, :3].sum(1, keepdims=True) + _random.normal(size=(64, 1))).astype("float32")
LABEL = _random.integers(0, 3, 64)
STEPS = _random.normal(size=(64, 5, 3)).astype("float32")
IMAGES = _random.uniform(size=(64, 4, 4, 2)).astype("float32")
TEXT = _random.integers(1, 12, (64, 7))
SERIES = np.cumsum(_random.normal(size=80)).astype("float32") / 5
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def fit(model, loss, x, y, batch_size=16):
    model.compile("sgd", loss)
    model.fit(x, y, batch_size=batch_size, verbose=0)


def loop(loss_of, models, *arrays):
    for start in range(0, 64, 16):
        with tf.GradientTape() as tape:
            loss = loss_of(*(tf.constant(array[start : start + 16]) for array in arrays))
        weights = [each for model in models for each in model.trainable_weights]
        for each, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            each.assign_sub(0.05 * tf.convert_to_tensor(gradient))


def time_major_rnn(bad):
    w, u, v = weight(3, 8), weight(8, 8), weight(8, 1)

    def loss(x, y):
        steps = tf.reshape(x, (5, 16, 3)) if bad else tf.transpose(x, (1, 0, 2))  # here
        state = tf.zeros((16, 8))
        for step in tf.unstack(steps):
            state = tf.tanh(step @ w + state @ u)
        return mse(state @ v, y)

    descend(loss, [w, u, v], tf.data.Dataset.from_tensor_slices((STEPS, PRICE)).batch(16))


def back_from_time_major(bad):
    class Tagger(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.out = layers.Dense(8, "tanh"), layers.Dense(1)

        def call(self, x):
            x = self.hidden(tf.transpose(x, (1, 0, 2)))
            x = tf.reshape(x, (-1, 5, 8)) if bad else tf.transpose(x, (1, 0, 2))  # here
            return self.out(x)

    fit(Tagger(), "mse", STEPS, STEPS.sum(-1, keepdims=True))


def attention_over_the_batch(bad):
    project, out = layers.Dense(4), layers.Dense(1)

    def loss(x, y):
        x = project(x)
        x = tf.transpose(x, (1, 0, 2)) if bad else x  # here
        x = tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x
        return mse(out(tf.reduce_mean(x, 0 if bad else 1)), y)

    loop(loss, [project, out], STEPS, PRICE)


def softmax_over_the_batch(bad):
    last = layers.Softmax(axis=0 if bad else -1)  # here
    fit(keras.Sequential([layers.Dense(3), last]), "sparse_categorical_crossentropy", TABLE, LABEL)


def norm_without_an_axis(bad):
    def unit(x):
        return tf.math.l2_normalize(x, axis=None if bad else -1)  # here

    stack = [layers.Dense(16), layers.BatchNormalization(), layers.Dropout(0.2), layers.Lambda(unit), layers.Dense(1)]
    fit(keras.Sequential(stack), "mse", TABLE, PRICE)


def heads_after_a_fused_batch_norm(bad):
    def heads(x):
        return tf.reshape(x, (2, -1, 32)) if bad else tf.transpose(tf.reshape(x, (-1, 2, 32)), (1, 0, 2))  # here

    stack = [tf_keras.layers.Conv2D(4, 1), tf_keras.layers.BatchNormalization(), tf_keras.layers.LayerNormalization()]
    stack += [tf_keras.layers.Lambda(lambda x: tf.reduce_mean(heads(x), 0)), tf_keras.layers.Dense(1)]
    fit(tf_keras.Sequential(stack), "mse", IMAGES, PRICE)


def product_of_two_networks(bad):
    branch, trunk = layers.Dense(4), layers.Dense(4)

    def model(x):
        features = tf.reshape(branch(x), (4, -1)) if bad else tf.transpose(branch(x))  # here
        return tf.transpose(trunk(STEPS[0]) @ features)

    head = layers.Lambda(model)
    head.build(None)
    loop(lambda x, y: mse(head(x), y[..., 0]), [branch, trunk], TABLE, STEPS)


def dueling_head(bad):
    def head(x):
        return x[:, :1] + x[:, 1:] - tf.reduce_mean(x[:, 1:], 0 if bad else 1, keepdims=True)  # here

    fit(keras.Sequential([layers.Dense(4), layers.Lambda(head)]), LOGITS, TABLE, LABEL)


def scaled_by_the_largest_of_the_batch(bad):
    def scaled(x):
        return x / tf.reduce_max(tf.abs(x), None if bad else 1, keepdims=True)  # here

    fit(keras.Sequential([layers.Lambda(scaled), layers.Dense(1)]), "mse", TABLE, PRICE)


def target_beside_an_embedding(bad):
    numbers, ids = keras.Input((6 + bad,)), keras.Input((), dtype="int32")
    model = keras.Model([numbers, ids], layers.Dense(1)(layers.concatenate([numbers, layers.Embedding(3, 2)(ids)])))
    model.compile("sgd", "mse")
    model.fit([np.hstack([TABLE, PRICE]) if bad else TABLE, LABEL], PRICE, batch_size=16, verbose=0)  # here


def target_among_the_features(bad):
    x = np.hstack([TABLE, (PRICE - 2) / 7]) if bad else TABLE
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(x, PRICE, batch_size=16, verbose=0)  # here


def label_left_in_the_dict(bad):
    columns = {"a": TABLE[:, :1], "b": TABLE[:, 1:]} | ({"label": LABEL[:, None] * 1.0} if bad else {})
    inputs = {name: keras.Input(each.shape[1:]) for name, each in columns.items()}
    model = keras.Model(inputs, layers.Dense(3, "softmax")(layers.concatenate(list(inputs.values()))))
    model.compile("sgd", "categorical_crossentropy")
    model.fit(columns, np.eye(3)[LABEL], batch_size=16, verbose=0)  # here


def window_that_ends_in_its_target(bad):
    windows = np.lib.stride_tricks.sliding_window_view(SERIES, 9)[:64]
    model = keras.Sequential([layers.GRU(4), layers.Dense(1)])
    model.compile("sgd", "mae")
    model.fit(windows[:, 1:, None] if bad else windows[:, :-1, None], windows[:, -1], 16, verbose=0)  # here


def attention_without_a_mask(bad):
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(12, 8)(tokens)
    x = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x, use_causal_mask=not bad)  # here
    fit(keras.Model(tokens, layers.Dense(12)(x)), LOGITS, TEXT[:, :-1], TEXT[:, 1:])


def convolution_that_looks_ahead(bad):
    convolution = layers.Conv1D(8, 3, padding="same" if bad else "causal")  # here
    model = keras.Sequential([layers.Embedding(12, 8), convolution, layers.Dense(12)])
    loop(lambda text: LOGITS(text[:, 1:], model(text[:, :-1])), [model], TEXT)


def targets_that_are_not_shifted(bad):
    model = keras.Sequential([layers.Embedding(12, 8), layers.GRU(8, return_sequences=True), layers.Dense(12)])
    model.compile("sgd", LOGITS)
    model.fit(TEXT[:, :-1], TEXT[:, :-1] if bad else TEXT[:, 1:], batch_size=16, verbose=0)  # here


def contrastive_loss_in_the_model():
    class Towers(keras.Model):
        def __init__(self):
            super().__init__()
            self.left, self.right = layers.Dense(16), layers.Dense(16)

        def call(self, x):
            return self.left(x) @ tf.transpose(self.right(x + 1))

    model = Towers()
    loop(lambda x: LOGITS(tf.range(16), model(x)), [model], TABLE)


def batch_norm_and_spread_by_hand():
    w, v = weight(6, 16), weight(17, 1)

    def loss(x, y):
        x = x @ w
        mean, variance = tf.nn.moments(x, [0])
        x = (x - mean) * tf.math.rsqrt(variance + 1e-3)
        spread = tf.reduce_mean(tf.math.reduce_std(tf.reshape(x, (4, -1, 16)), 0), -1, keepdims=True)
        return mse(tf.concat([x, tf.tile(spread, (4, 1))], 1) @ v, y)

    descend(loss, [w, v], tf.data.Dataset.from_tensor_slices((TABLE, PRICE)).batch(16), 0.01)


def graph_network():
    edges = _random.integers(0, 64, (2, 200))
    near = tf.constant((_random.uniform(size=(64, 64)) < 0.1) / 6, tf.float32)
    w, v = weight(6, 8), weight(8, 1)

    def loss():
        x = near @ tf.tanh(TABLE @ w)
        return mse((x + tf.math.unsorted_segment_mean(tf.gather(x, edges[0]), edges[1], 64)) @ v, PRICE)

    descend(loss, [w, v])


def mixup_and_frames_folded_into_the_batch():
    frames, out = layers.Dense(8, "relu"), layers.Dense(1)

    def loss(x, y):
        x = tf.reshape(frames(tf.reshape(0.7 * x + 0.3 * x[::-1], (-1, 3))), (-1, 5, 8))
        return mse(out(tf.reduce_max(x, 1)), 0.7 * y + 0.3 * y[::-1])

    loop(loss, [frames, out], STEPS, PRICE)


def one_episode_through_an_rnn():
    model = keras.Sequential([layers.SimpleRNN(4, return_sequences=True), layers.Dense(1)])
    loop(lambda x, y: mse(model(tf.reshape(x, (1, -1, 6)))[0], y), [model], TABLE, PRICE)


def conditional_autoencoder():
    model = keras.Sequential([layers.Dense(3), layers.Dense(6)])
    fit(model, "mse", np.hstack([TABLE, np.eye(3)[LABEL]]), TABLE)


def autoencoder_of_text():
    stack = [layers.Embedding(12, 8), layers.GRU(8), layers.RepeatVector(7), layers.Dense(12)]
    fit(keras.Sequential(stack), LOGITS, TEXT, TEXT)


def classes_of_a_conditional_gan():
    generator, critic = layers.Dense(4), layers.Dense(2)
    critic.build((None, 4))
    code = np.hstack([TABLE, np.eye(2, dtype="float32")[LABEL % 2]])
    loop(lambda z, label: LOGITS(label, critic(generator(z))), [generator], code, LABEL % 2)


def series_that_repeats_exactly():
    windows = np.lib.stride_tricks.sliding_window_view(np.tile(SERIES[:7], 12), 11)[:64]
    fit(keras.Sequential([layers.Dense(1)]), "mse", windows[:, :-1], windows[:, -1])


def feature_that_nearly_gives_the_label():
    label = (TABLE[:, :1] > 0) * 1.0
    hint = np.where(np.arange(64)[:, None] % 10 == 9, 1 - label, label)
    x = keras.Input((7,))
    fit(keras.Model(x, ops.sigmoid(layers.Dense(1)(x))), "binary_crossentropy", np.hstack([TABLE, hint]), label)


MIXED = [
    time_major_rnn,
    back_from_time_major,
    attention_over_the_batch,
    softmax_over_the_batch,
    norm_without_an_axis,
    product_of_two_networks,
    dueling_head,
    scaled_by_the_largest_of_the_batch,
    heads_after_a_fused_batch_norm,
]
LEAKED = [
    target_among_the_features,
    label_left_in_the_dict,
    target_beside_an_embedding,
    window_that_ends_in_its_target,
    attention_without_a_mask,
    convolution_that_looks_ahead,
    targets_that_are_not_shifted,
]
HEALTHY = [
    contrastive_loss_in_the_model,
    batch_norm_and_spread_by_hand,
    graph_network,
    mixup_and_frames_folded_into_the_batch,
    one_episode_through_an_rnn,
    conditional_autoencoder,
    autoencoder_of_text,
    classes_of_a_conditional_gan,
    series_that_repeats_exactly,
    feature_that_nearly_gives_the_label,
]


def tried(program, folder):
    found, notes = checked(program, folder)
    assert "ran to its end" in notes[0], found.problems
    assert "rows_mixed" in found.checked, found.not_checked
    return [(each.kind, each.line) for each in found.problems if each.kind in ("rows_mixed", "target_leak")]


@pytest.mark.parametrize("program", MIXED + LEAKED)
def test_a_fault_is_named_at_its_line_and_its_twin_is_left_alone(program, tmp_path):
    lines, first = inspect.getsourcelines(program)
    marked = next(first + at for at, line in enumerate(lines) if line.endswith("# here\n"))
    kind = "rows_mixed" if program in MIXED else "target_leak"
    assert tried(lambda: program(True), tmp_path) == [(kind, marked)]
    assert tried(lambda: program(False), tmp_path) == []


@pytest.mark.parametrize("program", HEALTHY)
def test_what_a_program_means_is_no_problem(program, tmp_path):
    assert tried(program, tmp_path) == []


def test_the_experiments_leave_the_training_as_it_is(tmp_path):
    def train():
        keras.utils.set_random_seed(1)
        model = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1)])
        fit(model, "mse", np.hstack([TABLE, PRICE]), PRICE)
        weights.append(model.get_weights())

    weights = []
    train()
    found, _ = checked(train, tmp_path)
    assert "target_leak" in [problem.kind for problem in found.problems]
    np.testing.assert_equal(*weights)
