"""Programs whose targets do not fit the model's output."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers, optimizers
from support_noisy_data import DIGIT, FEATURES, SCORE, SERIES, YES, batches, dnn
from support_programs import (
    BINARY,
    CLASS,
    COLUMN,
    PIXELS,
    VALUE,
    Dataset,
    X,
    descend,
    faulty,
    fit,
    mlp,
    mse,
    net,
    train,
    update,
    weight,
)

old = tf_keras.layers


@faulty("target_range")
def lstm_as_the_last_layer_for_temperatures():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.LSTM(1)])
    model.compile("adam", "mse")
    model.fit(x, 15 + 8 * y, epochs=3, verbose=0)


@faulty("target_range")
def masks_of_0_and_255():
    x, _ = samples.digits(32)
    model = keras.Sequential(
        [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.Conv2D(1, 1, activation="sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit(x / 255, (x > 127) * 255.0, epochs=2, batch_size=8, verbose=0)


@faulty("target_range", quick=True)
def class_numbers_into_a_binary_loss():
    x, y = samples.blobs()
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(5):
        with tf.GradientTape() as tape:
            p = tf.clip_by_value(tf.sigmoid(x @ w)[:, 0], 1e-7, 1 - 1e-7)
            labels = tf.cast(y, "float32")
            loss = -tf.reduce_mean(labels * tf.math.log(p) + (1 - labels) * tf.math.log(1 - p))
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("target_range")
def tanh_generator_matched_to_unit_range_and_more():
    x = samples.digits()[0].reshape(64, -1) / 64
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(64, "tanh"), old.Reshape((8, 8))])
    model.compile("adam", "log_cosh")
    model.fit(x, x.reshape(64, 8, 8), epochs=3, verbose=0)


@faulty("target_range")
def softmax_for_box_corners():
    x = samples.table()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(4, "softmax")])
    model.compile("adam", "mse")
    model.fit(x, 1 / (1 + np.exp(-x[:, :4])), epochs=3, verbose=0)


@faulty("target_range")
def class_numbers_for_a_sigmoid():
    fit(dnn(layers.Dense(1, "sigmoid")), "binary_crossentropy", FEATURES, DIGIT, optimizers.RMSprop())


@faulty("target_range")
def sigmoid_decoder_for_standardized_data():
    fit(dnn(layers.Dense(8, "sigmoid")), "mse", FEATURES, FEATURES, optimizers.Adam())


@faulty("target_range")
def sigmoid_under_a_huber_loss():
    fit(dnn(layers.Dense(1, "sigmoid")), "huber", FEATURES, 20 + 5 * SCORE, optimizers.Adam())


@faulty("target_range")
def signed_labels_for_a_sigmoid():
    fit(dnn(layers.Dense(1, "sigmoid")), "mse", FEATURES, 2 * YES - 1)


@faulty("target_range", quick=True)
def sigmoid_for_a_regression():
    last = layers.Dense(1, "sigmoid")  # here
    fit(net(last), "mse", X, COLUMN)


@faulty("target_range")
def relu_for_signed_targets():
    last = layers.Dense(1, "relu")  # here
    fit(net(last), "mae", X, COLUMN)


@faulty("target_range", quick=True)
def tanh_for_wide_targets():
    w = weight(4, 1)
    descend(lambda: mse(tf.tanh(X @ w), 5 * COLUMN), [w])  # here


@faulty("target_range")
def labels_one_and_two():
    fit(net(layers.Dense(1, "sigmoid")), "binary_crossentropy", X, BINARY + 1)


@faulty("target_range", quick=True)
def labels_minus_one_and_one():
    w = weight(4, 1)
    descend(lambda: tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(2 * BINARY - 1, X @ w)), [w])  # here


@faulty("target_range")
def several_labels_for_a_softmax():
    fit(net(layers.Dense(3, "softmax")), "categorical_crossentropy", X, (X[:, :3] > -0.5).astype("float32"))


@faulty("target_range", quick=True)
def one_hot_of_labels_from_one():
    w = weight(4, 3)
    descend(lambda: tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(CLASS + 1, 3), X @ w)), [w])


@faulty("target_range")
def masks_up_to_255():
    model = net(layers.Conv2D(1, 1, activation="sigmoid"), shape=(4, 4, 1))
    fit(model, "binary_crossentropy", PIXELS / 255, 255.0 * (PIXELS > 127), optimizers.SGD(0.001))


@faulty("target_range")
def labels_of_minus_one_for_a_sigmoid():
    x, y = samples.two_classes()
    model = mlp(keras, 8, 1, last="sigmoid")
    model.compile("sgd", "mse")
    model.fit(x, 2 * y - 1, epochs=4, verbose=0)


@faulty("target_range")
def squares_learned_through_a_tanh():
    x = np.linspace(-2, 2, 64, dtype="float32")[:, None]
    model = mlp(tf_keras, 16, 1, hidden="tanh", last="tanh")
    model.compile("adam", "mse")
    model.fit(x, x**2, epochs=8, verbose=0)


@faulty("target_range")
def class_numbers_as_a_column_for_a_dense_loss():
    x, y = samples.blobs()
    w = tf.Variable(tf.zeros([8, 3]))
    for _ in range(5):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(y + 1, 3), x @ w))
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("target_range")
def bytes_as_targets_of_a_scaled_autoencoder():
    x = samples.digits()[0].reshape(64, -1).astype("float32")
    model = mlp(keras, 16, 64, last="sigmoid")
    model.compile("adam", "binary_crossentropy")
    model.fit(x / 255, x, epochs=3, verbose=0)


@faulty("target_range")
def sigmoid_output_for_grades():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1, "sigmoid")])
    model.compile("rmsprop", "mean_absolute_error")
    model.fit(x, 5 + y, epochs=3, batch_size=16, verbose=0)


@faulty("target_range")
def labels_one_and_two_for_binary():
    x, y = samples.two_classes()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    model.fit(Dataset.from_tensor_slices((x, y + 1)).batch(16), epochs=2, verbose=0)


@faulty("target_range")
def relu_output_for_a_sine():
    x, y = samples.waves()
    model = keras.Sequential([layers.SimpleRNN(8), layers.Dense(1, activation="relu")])
    model.compile("adam", keras.losses.Huber())
    model.fit(x, y, epochs=3, verbose=0)


@faulty("target_range")
def tags_through_a_softmax():
    x = samples.table()
    model = tf_keras.Sequential([old.Dense(16, "relu"), old.Dense(5, "softmax")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, (x[:, :5] > 0).astype("float32"), epochs=3, verbose=0)


@faulty("target_range")
def autoencoder_of_standard_scores_ending_in_sigmoid():
    x = samples.table()
    model = keras.Sequential([layers.Dense(4, "relu"), layers.Dense(8, "sigmoid")])
    optimizer = keras.optimizers.Adam()

    @tf.function
    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((batch - model(batch)) ** 2)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
        )

    for batch in Dataset.from_tensor_slices(x).batch(32).repeat(2):
        step(batch)


@faulty("target_range")
def second_head_is_tanh_for_ages():
    x, y = samples.two_classes()
    inputs = keras.Input((8,))
    shared = layers.Dense(8, "relu")(inputs)
    model = keras.Model(
        inputs, [layers.Dense(1, "sigmoid", name="sex")(shared), layers.Dense(1, "tanh", name="age")(shared)]
    )
    model.compile("adam", ["binary_crossentropy", "mse"])
    model.fit(x, [y, 4 + x[:, 0]], epochs=2, verbose=0)


@faulty("target_range")
def percentages_for_a_sigmoid():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.abs(tf.squeeze(tf.sigmoid(x @ w)) - (50 + 15 * y)))
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("target_range")
def images_from_minus_one_for_a_sigmoid_decoder():
    x = samples.digits(32)[0] / 127.5 - 1
    stack = [
        layers.Conv2D(4, 3, 2, "same", activation="relu"),
        layers.Conv2DTranspose(1, 3, 2, "same", activation="sigmoid"),
    ]
    model = keras.Sequential(stack)
    model.compile("adam", "mse")
    model.fit(x, x, epochs=4, batch_size=8, verbose=0)


@faulty("target_range")
def several_genres_for_a_categorical_loss():
    x = samples.table()
    model = mlp(tf_keras, 16, 6, last="softmax")
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, (x[:, :6] > 0.3).astype("float32"), epochs=4, verbose=0)


@faulty("loss_broadcast")
def written_out_cross_entropy_of_flat_labels():
    x, y = samples.two_classes(32)
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(5):
        with tf.GradientTape() as tape:
            p = tf.sigmoid(x @ w)
            loss = -tf.reduce_mean(y * tf.math.log(p + 1e-7) + (1 - y) * tf.math.log(1 - p + 1e-7))
        w.assign_sub(0.5 * tape.gradient(loss, w))


@faulty("loss_broadcast", quick=True)
def quantile_loss_of_flat_targets():
    x, y = samples.regression()

    def pinball(truth, guess):
        error = truth - guess  # here
        return tf.reduce_mean(tf.maximum(0.9 * error, -0.1 * error))

    model = keras.Sequential([layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.01)
    for batch, truth in Dataset.from_tensor_slices((x, y)).batch(32):
        with tf.GradientTape() as tape:
            loss = pinball(truth, model(batch))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("loss_broadcast")
def huber_written_out_in_a_train_step():
    class Regressor(keras.Sequential):
        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                error = tf.abs(self(x) - y)  # here
                loss = tf.reduce_mean(tf.where(error < 1, 0.5 * error**2, error - 0.5))
            update(self.optimizer, tape, loss, self.trainable_weights)
            return {"loss": loss}

    model = Regressor([keras.Input((8,)), layers.Dense(1)])
    model.compile("adam")
    model.fit(*samples.regression(), epochs=2, verbose=0)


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


@faulty("loss_broadcast", quick=True)
def column_minus_vector():
    w = weight(4, 1)
    descend(lambda: tf.reduce_mean(tf.square(X @ w - VALUE)), [w], 25)  # here


@faulty("loss_broadcast")
def squeezed_guess_minus_column():
    def loss(y, guess):
        return tf.reduce_mean(tf.abs(y - guess[:, 0]))  # here

    fit(net(layers.Dense(1)), loss, X, COLUMN)


@faulty("loss_broadcast", quick=True)
def weights_of_another_rank():
    w, importance = weight(4, 1), np.linspace(0.5, 1, 32, dtype="float32")
    descend(lambda: tf.reduce_mean(importance * tf.square(X @ w - COLUMN)), [w])  # here


@faulty("loss_broadcast")
def cross_entropy_written_out():
    w, y = weight(4, 1), BINARY[:, 0]

    def loss():
        p = tf.sigmoid(X @ w)
        return -tf.reduce_mean(y * tf.math.log(p) + (1 - y) * tf.math.log(1 - p))  # here

    descend(loss, [w])


@faulty("loss_broadcast")
def three_outputs_for_one_target():
    fit(net(layers.Dense(3)), "mse", X, COLUMN)


@faulty("loss_broadcast")
def squared_difference_in_a_function():
    model, optimizer = net(layers.Dense(1)), optimizers.SGD(0.1)

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.math.squared_difference(model(x), y))  # here
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    for _ in range(3):
        step(X, VALUE)


@faulty("loss_broadcast")
def root_mean_square_of_a_squeezed_output():
    x, y = samples.regression()
    model = mlp(keras, 8, 1)
    model.compile("adam", lambda truth, guess: tf.sqrt(tf.reduce_mean(tf.square(tf.squeeze(guess) - truth))))
    model.fit(x, y[:, None], epochs=2, verbose=0)


@faulty("loss_broadcast")
def row_weights_as_a_column():
    x, y = samples.blobs(32)
    weights = np.where(y == 0, 5, 1).astype("float32")[:, None]
    model, optimizer = mlp(tf_keras, 8, 3), tf_keras.optimizers.Adam()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)) * weights)  # here
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(4):
        step()


@faulty("loss_broadcast")
def critic_values_against_returns():
    x, returns = samples.regression(32)
    critic = tf_keras.Sequential([old.Dense(8, "tanh"), old.Dense(1)])
    optimizer = tf_keras.optimizers.Adam(0.01)
    for _ in range(5):
        with tf.GradientTape() as tape:
            advantage = returns - critic(x)  # here
            loss = 0.5 * tf.reduce_mean(advantage**2)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, critic.trainable_weights), critic.trainable_weights, strict=True)
        )


@faulty("loss_broadcast")
def log_probabilities_times_a_column_of_rewards():
    x, actions = samples.blobs(24)
    rewards = samples.table(24, 1)
    policy = keras.Sequential([layers.Dense(8, "tanh"), layers.Dense(3)])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(4):
        with tf.GradientTape() as tape:
            chosen = tf.gather(tf.nn.log_softmax(policy(x)), actions, batch_dims=1)
            loss = -tf.reduce_mean(chosen * rewards)  # here
        optimizer.apply(tape.gradient(loss, policy.trainable_weights), policy.trainable_weights)


@faulty("loss_broadcast")
def sequence_output_against_one_target():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.GRU(4, return_sequences=True), old.Dense(1)])
    model.compile("adam", lambda truth, guess: tf.reduce_mean(tf.abs(tf.reshape(truth, [-1]) - guess[:, -1])))
    model.fit(x, y, epochs=2, verbose=0)


@faulty("loss_broadcast")
def q_targets_with_a_column_of_rewards():
    states, actions = samples.blobs(32, 4, 2)
    rewards, model, optimizer = samples.table(32, 1), mlp(keras, 8, 2), keras.optimizers.Adam()
    for _ in range(4):
        wanted = rewards + 0.9 * tf.reduce_max(model(states[::-1]), 1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(wanted - tf.reduce_sum(model(states) * tf.one_hot(actions, 2), 1)))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("loss_broadcast")
def relative_error_of_flat_targets():
    x, y = samples.regression(32)
    model, optimizer = mlp(tf_keras, 1), tf_keras.optimizers.SGD(0.1)
    for _ in range(5):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.abs((y + 5 - model(x)) / (y + 5)))  # here
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("loss_broadcast", quick=True)
def advantage_that_also_weighs_the_policy():
    critic, actor = weight(4, 1), weight(4, 1)

    def loss():
        advantage = VALUE - X @ critic  # here
        return tf.reduce_mean(advantage**2) + tf.reduce_mean(tf.square(X @ actor) * tf.stop_gradient(advantage))

    descend(loss, [critic, actor], rate=0.01)


@faulty("loss_broadcast", quick=True)
def residual_with_a_flat_source_term():
    w = weight(4, 1)
    descend(lambda: tf.reduce_mean(tf.square(X @ w + VALUE)), [w])  # here
