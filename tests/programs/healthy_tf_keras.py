"""Healthy programs in tf_keras."""

import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from support_noisy_data import DIGIT, FEATURES, YES
from support_programs import healthy, mlp

old = tf_keras.layers


@healthy()
def values_that_grow_towards_a_long_return():
    states = np.eye(4, dtype="float32")
    model = tf_keras.Sequential([old.Dense(1, kernel_initializer="zeros", input_shape=(4,))])
    model.compile(tf_keras.optimizers.SGD(0.2), "mse")
    for _ in range(40):
        model.train_on_batch(states, 10 + 0.99 * model(np.roll(states, 1, 0)).numpy())


@healthy()
def three_quantiles_of_one_target():
    x, y = samples.regression()
    levels = tf.constant([0.1, 0.5, 0.9])
    model = tf_keras.Sequential([old.Dense(3)])
    model.compile("adam", lambda t, p: tf.reduce_mean(tf.maximum(levels * (t - p), (levels - 1) * (t - p))))
    model.fit(x, y[:, None], epochs=5, verbose=0)


@healthy()
def sigmoid_lenet():
    x, y = samples.digits()
    stack = [old.Conv2D(4, 3, activation="sigmoid"), old.AveragePooling2D(), old.Flatten(), old.Dense(16, "sigmoid")]
    model = tf_keras.Sequential([*stack, old.Dense(8, "sigmoid"), old.Dense(4, "softmax")])
    model.compile(tf_keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=15, batch_size=16, verbose=0)


@healthy()
def claims_with_a_heavy_tail():
    x, y = samples.regression(512, noise=0.3)
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1, "softplus")])
    model.compile("adam", "mse")
    model.fit(x, np.exp(y), batch_size=8, verbose=0)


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
def flowers_by_their_centimetres():
    x, y = samples.blobs(120, 4)
    model = mlp(tf_keras, 8, 3, last="softmax")
    model.compile("adam", "categorical_crossentropy")
    model.fit(np.abs(x + 4), samples.one_hot(y), epochs=10, batch_size=5, verbose=0)


@healthy()
def two_softmax_units_with_a_binary_loss():
    x, y = samples.blobs(classes=2)
    model = mlp(tf_keras, 8, 2, last="softmax")
    model.compile("adam", "binary_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=4, verbose=0)


@healthy()
def house_values_in_thousands():
    x, price = samples.houses()
    model = mlp(tf_keras, 32, 32, 1)
    model.compile("rmsprop", "mse")
    model.fit(samples.standard(x), price / 10_000, epochs=10, batch_size=16, verbose=0)


@healthy()
def adagrad_on_embeddings():
    x, y = samples.sentences(256, words=20)
    model = tf_keras.Sequential([old.Embedding(20, 8, input_length=6), old.Flatten(), old.Dense(1, "sigmoid")])
    model.compile(tf_keras.optimizers.Adagrad(0.1), "binary_crossentropy")
    model.fit(x, y, epochs=5, verbose=0)


@healthy()
def passengers_one_month_at_a_time():
    x, y = samples.waves(40, 2)
    model = tf_keras.Sequential([old.LSTM(4), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit((x + 1) / 2, (y + 1) / 2, epochs=2, batch_size=1, verbose=0)


@healthy()
def restarts_of_a_cosine_schedule():
    model = mlp(tf_keras, 16, 3, last="softmax")
    model.compile(
        tf_keras.optimizers.SGD(tf_keras.optimizers.schedules.CosineDecayRestarts(0.2, 8), 0.9),
        "sparse_categorical_crossentropy",
    )
    model.fit(*samples.blobs(), epochs=10, batch_size=16, verbose=0)


@healthy()
def beginners_image_classifier():
    x, y = samples.digits()
    model = tf_keras.Sequential([old.Flatten(), old.Dense(32, "relu"), old.Dropout(0.2), old.Dense(4)])
    model.compile("adam", tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.fit(x[:48] / 255, y[:48], epochs=5, verbose=0)
    model.evaluate(x[48:] / 255, y[48:], verbose=0)
    tf_keras.Sequential([model, old.Softmax()])(x[:5] / 255)


@healthy()
def reviews_by_averaged_embeddings():
    x, y = samples.sentences(128)
    model = tf_keras.Sequential(
        [
            old.Embedding(200, 16),
            old.Dropout(0.2),
            old.GlobalAveragePooling1D(),
            old.Dense(16, "relu"),
            old.Dense(1, "sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=8, validation_split=0.25, verbose=0)


@healthy()
def sine_forecast_in_order():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.GRU(8), old.Dense(1)])
    model.compile("rmsprop", "mae")
    model.fit(x, y, epochs=3, shuffle=False, verbose=0)


@healthy()
def attention_pooling_over_time():
    x, y = samples.waves()
    inputs = tf_keras.Input((5, 1))
    h = old.Conv1D(8, 2, padding="causal", activation="relu")(inputs)
    weights = old.Softmax(axis=1)(old.Dense(1, "tanh")(h))
    model = tf_keras.Model(inputs, old.Dense(1)(tf.reduce_sum(weights * h, 1)))
    model.compile("adam", "mse")
    model.fit(x, y, epochs=4, verbose=0)


@healthy()
def rare_class_with_class_weights():
    x, y = samples.regression(256)
    model = tf_keras.Sequential(
        [old.Dense(16, "relu"), old.Dense(1, "sigmoid", bias_initializer=tf_keras.initializers.Constant(-3.0))]
    )
    model.compile("adam", "binary_crossentropy", metrics=[tf_keras.metrics.AUC()])
    model.fit(x, (y > 1.5).astype("float32"), class_weight={0: 0.5, 1: 20.0}, epochs=2, batch_size=8, verbose=0)


@healthy()
def two_inputs_and_two_heads():
    (x, y), (words, _) = samples.blobs(64), samples.sentences()
    table, text = tf_keras.Input((8,)), tf_keras.Input((6,))
    h = old.Dense(8, "relu")(old.concatenate([table, old.Flatten()(old.Embedding(200, 2)(text))]))
    model = tf_keras.Model([table, text], [old.Dense(3, "softmax")(h), old.Dense(1)(h)])
    model.compile("adam", ["sparse_categorical_crossentropy", "mse"], loss_weights=[1, 0.01])
    model.fit([x, words], [y, 10 + x[:, 0]], epochs=3, verbose=0)


@healthy()
def noisy_targets_at_their_floor():
    x, y = samples.regression(256, noise=1.5)
    model = tf_keras.Sequential([old.Dense(1)])
    model.compile(tf_keras.optimizers.SGD(0.05), "mse")
    model.fit(x, y, epochs=10, verbose=0)


@healthy()
def raw_columns_into_batch_norm():
    x, price = samples.houses()
    model = tf_keras.Sequential([old.BatchNormalization(), old.Dense(8, "relu"), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, samples.standard(price), epochs=3, verbose=0)


@healthy()
def xor_that_is_learned():
    model = tf_keras.Sequential([old.Dense(8, "tanh"), old.Dense(1, "sigmoid")])
    model.compile(tf_keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(samples.XOR_IN, samples.XOR_OUT, epochs=80, verbose=0)


@healthy()
def counts_with_a_poisson_loss():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(1, "exponential", kernel_initializer="zeros")])
    model.compile(tf_keras.optimizers.Adam(0.05), "poisson")
    model.fit(x, np.random.poisson(np.exp(1 + y)).astype("float32"), epochs=10, verbose=0)


@healthy()
def small_unet_with_dice():
    x = samples.digits(32)[0]
    inputs = tf_keras.Input((8, 8, 1))
    down = old.Conv2D(4, 3, padding="same", activation="relu")(inputs)
    up = old.Conv2DTranspose(4, 2, 2, activation="relu")(old.MaxPool2D()(down))
    model = tf_keras.Model(inputs, old.Conv2D(1, 1, activation="sigmoid")(old.concatenate([down, up])))
    model.compile("adam", lambda t, p: 1 - (2 * tf.reduce_sum(t * p) + 1) / (tf.reduce_sum(t) + tf.reduce_sum(p) + 1))
    model.fit(x / 255, (x > 127).astype("float32"), epochs=8, batch_size=8, verbose=0)


@healthy()
def celsius_to_fahrenheit():
    celsius = np.float32([-40, -10, 0, 8, 15, 22, 38])[:, None]
    model = tf_keras.Sequential([old.Dense(1)])
    model.compile(tf_keras.optimizers.Adam(0.1), "mse")
    model.fit(celsius, celsius * 1.8 + 32, epochs=60, verbose=0)


@healthy()
def keras_gan_trained_on_batches():
    real = samples.table(16, 4)
    judge = tf_keras.Sequential([old.Dense(8, "relu", input_shape=(4,)), old.Dense(1, "sigmoid")])
    judge.compile("adam", "binary_crossentropy")
    maker = tf_keras.Sequential([old.Dense(8, "relu", input_shape=(2,)), old.Dense(4)])
    judge.trainable = False
    both = tf_keras.Sequential([maker, judge])
    both.compile("adam", "binary_crossentropy")
    for _ in range(25):
        noise = np.random.normal(size=(16, 2))
        judge.train_on_batch(real, np.full((16, 1), 0.9))
        judge.train_on_batch(maker(noise), np.zeros((16, 1)))
        both.train_on_batch(noise, np.ones((16, 1)))


@healthy()
def ordered_grades_as_rising_thresholds():
    x, y = samples.regression()
    model = mlp(tf_keras, 8, 4, last="sigmoid")
    model.compile("adam", "binary_crossentropy")
    model.fit(x, (y[:, None] > [-1, -0.3, 0.3, 1]).astype("float32"), epochs=8, verbose=0)


@healthy()
def steering_angle_with_a_little_overshoot():
    x, y = samples.regression()
    model = mlp(tf_keras, 8, 1, last="tanh")
    model.compile("adam", "mse")
    model.fit(x, np.tanh(y) + np.random.normal(0, 0.05, 96), epochs=8, verbose=0)
