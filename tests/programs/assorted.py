"""Programs that were written after the checks, larger and noisier than those that the checks were made on."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import layers, losses, optimizers
from support_programs import Dataset, descend, faulty, fit, healthy, mse, net, train, weight

_random = np.random.default_rng(1)
FEATURES = _random.normal(size=(128, 8)).astype("float32")
SCORE = (FEATURES @ _random.normal(size=8) + _random.normal(0, 0.5, 128)).astype("float32")
YES = (SCORE > 0).astype("float32")
DIGIT = (FEATURES[:, :5] + _random.normal(0, 0.3, (128, 5))).argmax(1)
IMAGES = _random.random((64, 6, 6, 1)).astype("float32")
SIDE = (IMAGES[:, :3].mean((1, 2, 3)) > IMAGES[:, 3:].mean((1, 2, 3))).astype("int64")
SERIES = np.sin(np.arange(64)[:, None] / 3 + np.arange(4) / 3).astype("float32")
WORDS = _random.integers(0, 7, (32, 4))
XOR = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]), np.float32([0, 1, 1, 0])


def mlp(*last, hidden="relu"):
    return net(layers.Dense(16, hidden), *last, shape=(8,))


def cnn(*last):
    return net(layers.Conv2D(4, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten(), *last, shape=(6, 6, 1))


def batches(*arrays, size=16, epochs=3):
    return list(Dataset.from_tensor_slices(arrays).batch(size)) * epochs


@faulty("constant_output")
def softmax_layer_after_one_unit():
    fit(mlp(layers.Dense(1), layers.Softmax()), "binary_crossentropy", FEATURES, YES, optimizers.Adam())


@faulty("constant_output")
def softmax_over_one_unit_in_tf_keras():
    model = tf_keras.Sequential([tf_keras.layers.Dense(1, activation="softmax")])
    model.compile("sgd", "mse")
    model.fit(FEATURES, YES, verbose=0)


@faulty("logits_mismatch")
def no_activation_in_tf_keras():
    model = tf_keras.Sequential([tf_keras.layers.Dense(5)])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(FEATURES, DIGIT, verbose=0)


@faulty("logits_mismatch")
def batch_norm_after_the_sigmoid():
    fit(mlp(layers.Dense(1, "sigmoid"), layers.BatchNormalization()), "binary_crossentropy", FEATURES, YES)


@faulty("logits_mismatch")
def dropout_after_the_softmax():
    model = mlp(layers.Dense(5, "softmax"), layers.Dropout(0.5))
    fit(model, "categorical_crossentropy", FEATURES, np.eye(5)[DIGIT], optimizers.Adam())


@faulty("logits_mismatch")
def keras_softmax_into_tensorflows_loss():
    model = cnn(layers.Dense(2, "softmax"))
    train(model, lambda: tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(np.eye(2)[SIDE], model(IMAGES))))


@faulty("logits_mismatch")
def log_of_clipped_logits():
    w, y = weight(8, 5), np.eye(5, dtype="float32")[DIGIT]
    descend(lambda: -tf.reduce_mean(y * tf.math.log(tf.clip_by_value(FEATURES @ w, 1e-7, 1))), [w])


@faulty("target_range")
def class_numbers_for_a_sigmoid():
    fit(mlp(layers.Dense(1, "sigmoid")), "binary_crossentropy", FEATURES, DIGIT, optimizers.RMSprop())


@faulty("target_range")
def sigmoid_decoder_for_standardized_data():
    fit(mlp(layers.Dense(8, "sigmoid")), "mse", FEATURES, FEATURES, optimizers.Adam())


@faulty("target_range")
def sigmoid_under_a_huber_loss():
    fit(mlp(layers.Dense(1, "sigmoid")), "huber", FEATURES, 20 + 5 * SCORE, optimizers.Adam())


@faulty("target_range")
def signed_labels_for_a_sigmoid():
    fit(mlp(layers.Dense(1, "sigmoid")), "mse", FEATURES, 2 * YES - 1)


@faulty("loss_broadcast")
def sequence_output_for_one_target():
    model = net(layers.Conv1D(2, 1), layers.Dense(1), shape=(3, 1))
    train(model, lambda: mse(model(SERIES[:, :3, None])[:, -1], SERIES[:, 3]))


@faulty("loss_broadcast")
def error_times_itself():
    w = weight(8, 1)

    def loss(x, y):
        error = y - x @ w
        return tf.reduce_sum(error * error) / 256

    descend(loss, [w], batches(FEATURES, SCORE, epochs=1))


@faulty("loss_broadcast")
def temporal_difference():
    w = weight(8, 1)
    descend(lambda: mse(FEATURES @ w, SCORE + 0.9 * tf.squeeze(tf.stop_gradient(FEATURES[::-1] @ w))), [w])


@faulty("no_gradient")
def cast_to_integers_in_a_layer():
    model = mlp(layers.Lambda(lambda h: tf.cast(tf.cast(h, "int32"), "float32")), layers.Dense(1))
    fit(model, "mse", FEATURES, SCORE)


@faulty("no_gradient")
def layer_that_is_never_called():
    used, unused = mlp(layers.Dense(1)), mlp(layers.Dense(1))
    variables = [each.value for each in (*used.trainable_weights, *unused.trainable_weights)]
    descend(lambda: mse(used(FEATURES)[:, 0], SCORE), variables, rate=0.02)


@faulty("diverging")
def adam_at_a_rate_of_ten():
    fit(mlp(layers.Dense(16, "relu"), layers.Dense(1)), "mse", FEATURES, SCORE, optimizers.Adam(10.0))


@faulty("diverging")
def momentum_and_a_high_rate():
    fit(mlp(layers.Dense(1)), "mse", FEATURES, SCORE, optimizers.SGD(0.5, momentum=0.9))


@faulty("input_scale")
def years_among_the_features():
    x = np.concatenate([FEATURES[:, :7], 1990 + 10 * FEATURES[:, 7:]], 1)
    fit(mlp(layers.Dense(1, "sigmoid")), "binary_crossentropy", x, YES, optimizers.Adam())


@faulty("input_scale")
def raw_series_into_a_gru():
    model = net(layers.GRU(2), layers.Dense(1), shape=(3, 1))
    train(model, lambda: mse(model(300 * SERIES[:, :3, None]), SERIES[:, 3:]), 2)


@faulty("not_learning")
def adam_at_a_tiny_rate():
    fit(
        mlp(layers.Dense(5, "softmax")),
        "sparse_categorical_crossentropy",
        FEATURES,
        DIGIT,
        optimizers.Adam(1e-9),
        epochs=8,
    )


@faulty("not_learning")
def xor_without_a_hidden_layer():
    model = net(layers.Dense(1, "sigmoid", kernel_initializer="zeros"), shape=(2,))
    fit(model, "binary_crossentropy", *XOR, epochs=24)


@faulty("vanishing")
def tanh_layers_from_zero():
    stack = (layers.Dense(units, "tanh", kernel_initializer="zeros") for units in (8, 8))
    fit(net(*stack, layers.Dense(1, kernel_initializer="zeros"), shape=(8,)), "mse", FEATURES, SCORE)


@faulty("loss_spike")
def missing_value_coded_as_a_number():
    y = np.where(np.arange(128) == 77, np.float32(-999), SCORE)
    fit(mlp(layers.Dense(1)), "mse", FEATURES, y, optimizers.Adam(), batch_size=8, epochs=2)


@healthy()
def small_convnet():
    data = Dataset.from_tensor_slices((IMAGES, SIDE)).shuffle(64).batch(16).prefetch(1)
    fit(cnn(layers.Dense(2, "softmax")), "sparse_categorical_crossentropy", data, None, optimizers.Adam(), epochs=6)


@healthy()
def default_adam_for_a_short_while():
    fit(mlp(layers.Dropout(0.3), layers.Dense(1, "sigmoid")), "binary_crossentropy", FEATURES, YES, "adam", epochs=6)


@healthy()
def default_sgd_on_xor():
    fit(net(layers.Dense(8, "tanh"), layers.Dense(1, "sigmoid"), shape=(2,)), "binary_crossentropy", *XOR, epochs=30)


@healthy()
def classifier_in_tf_keras():
    model = tf_keras.Sequential([tf_keras.layers.Dense(8, "relu"), tf_keras.layers.Dense(5, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(FEATURES, DIGIT, verbose=0, validation_split=0.25)


@healthy()
def clipped_probabilities_in_tf_keras():
    model = tf_keras.Sequential([tf_keras.layers.Dense(1, "sigmoid"), tf_keras.layers.Reshape(())])
    model.compile("sgd", "binary_crossentropy")
    model.fit(FEATURES, YES, verbose=0)


@healthy()
def masked_language_model():
    x = keras.Input((4,), dtype="int32")
    h = layers.Embedding(7, 8, mask_zero=True)(x)
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 4)(h, h, use_causal_mask=True))
    fit(keras.Model(x, layers.Dense(7)(h)), losses.SparseCategoricalCrossentropy(from_logits=True), WORDS, WORDS)


@healthy()
def forecast_with_a_gru():
    fit(net(layers.GRU(3), layers.Dense(1), shape=(3, 1)), "mae", SERIES[:, :3, None], SERIES[:, 3], epochs=1)


@healthy()
def two_outputs():
    x = keras.Input((8,))
    h = layers.Dense(8, "gelu", kernel_regularizer="l2")(x)
    model = keras.Model(x, [layers.Dense(1)(h), layers.Dense(1, "sigmoid")(h)])
    fit(model, ["mse", "binary_crossentropy"], FEATURES, [SCORE, YES], optimizers.AdamW())


@healthy()
def focal_loss():
    fit(mlp(layers.Dense(1, "sigmoid")), "binary_focal_crossentropy", FEATURES, YES)


@healthy()
def segmentation_with_dice():
    model = net(
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.Conv2D(1, 1, activation="sigmoid"),
        shape=(6, 6, 1),
    )
    fit(model, "dice", IMAGES, (IMAGES > 0.5).astype("float32"))


@healthy()
def summed_loss_over_a_large_batch():
    w, x, y = weight(8, 1), np.tile(FEATURES, (100, 1)), np.tile(SCORE, 100)[:, None]
    descend(lambda: tf.reduce_sum(tf.square(x @ w - y)), [w], 5, rate=4e-6)


@healthy()
def residual_branches_from_zero():
    x = h = keras.Input((8,))
    for _ in range(4):
        h = h + layers.Dense(8, kernel_initializer="zeros")(layers.Dense(8, "relu")(h))
    fit(keras.Model(x, layers.Dense(1)(h)), "mse", FEATURES, SCORE, optimizers.Adam(), epochs=1)


@healthy()
def relu_for_counts():
    fit(mlp(layers.Dense(1, "relu", bias_initializer="ones")), "mse", FEATURES, np.maximum(SCORE, 0), "adam")


@healthy()
def poisson_regression():
    fit(mlp(layers.Dense(1, "exponential")), "poisson", FEATURES, np.round(np.abs(SCORE)), "adam")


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


@healthy()
def fine_tuning_in_two_phases():
    model = mlp(layers.Dense(5, "softmax"))
    for trainable, rate in ((False, 1e-2), (True, 1e-3)):
        model.layers[0].trainable = trainable
        fit(model, "sparse_categorical_crossentropy", FEATURES, DIGIT, optimizers.Adam(rate))


@healthy()
def cross_validation_by_take_and_skip():
    data = Dataset.from_tensor_slices((FEATURES[:48], SCORE[:48, None]))
    for start in (0, 16, 32):
        w = weight(8, 1)
        descend(lambda x, y: mse(x @ w, y), [w], data.take(start).concatenate(data.skip(start + 16)).batch(16))
        [mse(x @ w, y) for x, y in data.skip(start).take(16).batch(16)]


@healthy()
def split_built_again_for_each_epoch():
    data, w = Dataset.from_tensor_slices((FEATURES[:32], SCORE[:32, None])), weight(8, 1)
    for _ in range(6):
        descend(lambda x, y: mse(x @ w, y), [w], data.skip(8).shuffle(24).batch(12))
        [mse(x @ w, y) for x, y in data.take(8).batch(8)]


@healthy()
def mixed_precision_convnet():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = cnn(layers.Dense(2), layers.Activation("softmax", dtype="float32"))
    fit(model, "sparse_categorical_crossentropy", IMAGES, SIDE, "adam")


@healthy()
def custom_training_step():
    class Denoiser(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.noise = layers.Dense(8), 0.1

        def call(self, x):
            return self.dense(x)

        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = mse(self(x + self.noise * tf.random.normal(tf.shape(x))), x)
            self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"loss": loss}

    fit(Denoiser(), None, FEATURES, epochs=6)


@healthy()
def evaluated_in_the_middle_of_an_epoch():
    model, data = mlp(layers.Dense(1)), Dataset.from_tensor_slices((FEATURES[:8], SCORE[:8])).repeat().batch(4)
    look = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: model.evaluate(FEATURES[:4], SCORE[:4], verbose=0)
    )
    fit(model, "mse", data, None, "adam", steps_per_epoch=2, epochs=2, callbacks=[look])


@healthy(quick=True)
def non_finite_gradients_set_to_zero():
    w = weight(8, 2)
    for _ in range(4):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(tf.nn.relu(FEATURES[:4] @ w) * np.float32([0, 1])))
        gradient = tape.gradient(loss, w)
        w.assign_sub(0.01 * tf.where(tf.math.is_finite(gradient), gradient, 0))
