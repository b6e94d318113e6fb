"""Programs whose gradients are missing, too small or too large."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_noisy_data import FEATURES, SCORE, dnn
from support_programs import BINARY, CLASS, COLUMN, X, descend, faulty, fit, mlp, mse, net, train, update, weight

old = tf_keras.layers


@faulty("no_gradient")
def codebook_without_a_straight_through_path():
    x = samples.table(32)
    encoder, decoder = (tf_keras.Sequential([old.Dense(size)]) for size in (4, 8))
    codes = tf.Variable(samples.table(6, 4))
    optimizer = tf_keras.optimizers.Adam()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            nearest = tf.argmin(tf.reduce_sum((encoder(x)[:, None] - codes) ** 2, -1), 1)  # here
            loss = tf.reduce_mean((decoder(tf.gather(codes, nearest)) - x) ** 2)
        update(optimizer, tape, loss, [codes, *encoder.trainable_weights, *decoder.trainable_weights])

    for _ in range(3):
        step()


@faulty("no_gradient")
def variable_replaced_by_a_tensor():
    x, y = samples.regression()
    w, b = tf.Variable(tf.zeros([8]), name="w"), tf.Variable(0.0, name="b")
    shift = b + 0.0
    for _ in range(5):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) + shift - y) ** 2)
        gradients = tape.gradient(loss, [w, b])
        w.assign_sub(0.1 * gradients[0])


@faulty("no_gradient")
def cast_to_integers_in_a_layer():
    model = dnn(layers.Lambda(lambda h: tf.cast(tf.cast(h, "int32"), "float32")), layers.Dense(1))
    fit(model, "mse", FEATURES, SCORE)


@faulty("no_gradient")
def layer_that_is_never_called():
    used, unused = dnn(layers.Dense(1)), dnn(layers.Dense(1))
    variables = [each.value for each in (*used.trainable_weights, *unused.trainable_weights)]
    descend(lambda: mse(used(FEATURES)[:, 0], SCORE), variables, rate=0.02)


@faulty("no_gradient", quick=True)
def argmax_in_the_loss():
    def loss(y, scores):
        best = tf.argmax(scores, 1)  # here
        return tf.square(tf.cast(best, "float32") - tf.reshape(y, [-1]))

    fit(net(layers.Dense(3)), loss, X, CLASS.astype("float32"))


@faulty("no_gradient", quick=True)
def rounding_between_layers():
    first, second = weight(4, 4), weight(4, 1)

    def loss():
        hidden = tf.round(X @ first)  # here
        return mse(hidden @ second, COLUMN)

    descend(loss, [first, second], rate=0.02)


@faulty("no_gradient", quick=True)
def through_numpy():
    w, b = weight(4, 1, name="w"), weight(1, name="b")

    def loss():
        hidden = (X @ w).numpy()  # here
        return mse(hidden + b, COLUMN)

    descend(loss, [w, b])


@faulty("no_gradient", quick=True)
def forward_pass_outside_the_tape():
    model = net(layers.Dense(1))
    guess = model(X)
    train(model, lambda: mse(guess, COLUMN))


@faulty("no_gradient")
def threshold_in_the_loss():
    w = weight(4, 1, name="w")
    descend(lambda: mse(tf.cast(X @ w > 0, "float32"), BINARY), [w])  # here


@faulty("no_gradient")
def accuracy_as_the_loss():
    x, y = samples.two_classes()
    model = mlp(tf_keras, 8, 1, last="sigmoid")
    model.compile("adam", lambda truth, guess: tf.reduce_mean(tf.abs(truth - tf.round(guess[:, 0]))))
    model.fit(x, y, verbose=0)


@faulty("no_gradient")
def hidden_layer_cast_to_whole_numbers():
    x, y = samples.regression()
    whole = layers.Lambda(lambda h: tf.cast(tf.cast(4 * h, "int32"), "float32") / 4)  # here
    model = keras.Sequential([layers.Dense(8, "relu"), whole, layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("no_gradient")
def layer_that_call_forgets():
    x, y = samples.regression()
    first, second, last = (layers.Dense(size) for size in (8, 8, 1))
    optimizer = keras.optimizers.Adam()
    for _ in range(4):
        with tf.GradientTape() as tape:
            h = tf.nn.relu(first(x))
            tf.nn.relu(second(h))
            loss = tf.reduce_mean((last(h)[:, 0] - y) ** 2)
        update(optimizer, tape, loss, [*first.weights, *second.weights, *last.weights])


@faulty("no_gradient")
def rounded_dice_beside_weight_decay():
    x, y = samples.two_classes()

    def dice(truth, guess):
        guess = tf.cast(guess[:, 0] > 0.5, "float32")
        return 1 - 2 * tf.reduce_sum(truth * guess) / (tf.reduce_sum(truth) + tf.reduce_sum(guess) + 1)

    model = keras.Sequential([layers.Dense(8, "relu", kernel_regularizer="l2"), layers.Dense(1, "sigmoid")])
    model.compile("adam", dice)
    model.fit(x, y, epochs=2, verbose=0)


@faulty("no_gradient")
def encoder_output_goes_through_numpy():
    x = samples.table()
    encoder, decoder = keras.Sequential([layers.Dense(3)]), keras.Sequential([layers.Dense(8)])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(4):
        with tf.GradientTape() as tape:
            code = np.tanh(encoder(x).numpy())
            loss = tf.reduce_mean(tf.square(decoder(code) - x))
        weights = encoder.trainable_weights + decoder.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


@faulty("no_gradient")
def forward_pass_before_the_tape():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(3)])
    logits = model(x)
    with tf.GradientTape() as tape:
        loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, logits)
    tf_keras.optimizers.Adam().apply_gradients(
        zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
    )


@faulty("no_gradient")
def generator_trained_on_sampled_words():
    logits, scores = tf.Variable(tf.zeros([4, 6]), name="logits"), tf.constant(samples.table(6, 1))
    with tf.GradientTape() as tape:
        loss = -tf.reduce_mean(tf.gather(scores, tf.random.categorical(logits, 1)))  # here
    update(keras.optimizers.Adam(), tape, loss, [logits])


@faulty("no_gradient")
def loss_computed_by_a_numpy_function():
    def error(truth, guess):
        found = tf.numpy_function(lambda a, b: np.abs(a - b[:, 0]).mean(), [truth, guess], "float32")
        return tf.reshape(found, [])

    model = mlp(keras, 8, 1)
    model.compile("adam", error)
    model.fit(*samples.regression(), verbose=0)


@faulty("vanishing")
def tiny_weights_in_six_layers():
    x, y = samples.blobs()
    weights = [tf.Variable(tf.random.normal(shape, stddev=0.005)) for shape in [[8, 8]] * 5 + [[8, 3]]]
    for _ in range(6):
        with tf.GradientTape() as tape:
            h = x
            for each in weights[:-1]:
                h = tf.tanh(h @ each)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, h @ weights[-1]))
        for each, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            each.assign_sub(0.1 * gradient)


@faulty("vanishing")
def seven_sigmoid_convolutions():
    x, y = samples.digits(32)
    stack = [layers.Conv2D(4, 3, padding="same", activation="sigmoid") for _ in range(7)]
    model = keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(4, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=4, verbose=0)


@faulty("vanishing")
def tanh_layers_from_zero():
    stack = (layers.Dense(units, "tanh", kernel_initializer="zeros") for units in (8, 8))
    fit(net(*stack, layers.Dense(1, kernel_initializer="zeros"), shape=(8,)), "mse", FEATURES, SCORE)


@faulty("vanishing")
def ten_sigmoid_layers():
    fit(net(*(layers.Dense(4, "sigmoid") for _ in range(10)), layers.Dense(1)), "mse", X, COLUMN)


@faulty("vanishing", quick=True)
def tiny_initial_weights():
    ws = [weight(4, 4, scale=1e-4, name=f"w{number}") for number in range(3)]
    descend(lambda: mse(tf.tanh(tf.tanh(X @ ws[0]) @ ws[1]) @ ws[2], X), ws)


@faulty("vanishing")
def eight_wide_sigmoid_layers():
    model = mlp(keras, *[32] * 8, 3, hidden="sigmoid", last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=5, verbose=0)


@faulty("vanishing")
def deep_sigmoid_classifier():
    x, y = samples.two_classes()
    model = tf_keras.Sequential([*(old.Dense(8, "sigmoid") for _ in range(10)), old.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("vanishing")
def twelve_sigmoid_layers_by_hand():
    x, y = samples.regression()
    weights = [tf.Variable(tf.random.normal([8, 8], stddev=0.3)) for _ in range(12)]
    optimizer = keras.optimizers.SGD(0.05)
    for _ in range(10):
        with tf.GradientTape() as tape:
            h = x
            for each in weights[:-1]:
                h = tf.sigmoid(h @ each)
            loss = tf.reduce_mean(((h @ weights[-1])[:, 0] - y) ** 2)
        update(optimizer, tape, loss, weights)


@faulty("exploding")
def relu_recurrence_with_a_gain():
    x, y = samples.waves(length=30)
    cell = layers.SimpleRNN(8, "relu", recurrent_initializer=keras.initializers.Identity(1.5))
    model = keras.Sequential([cell, layers.Dense(1)])
    model.compile("adam", "mae")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("exploding", quick=True)
def large_initial_weights():
    ws = [weight(4, 4, scale=10, name=f"w{number}") for number in range(3)]
    descend(lambda: mse(X @ ws[0] @ ws[1] @ ws[2], X), ws, rate=1e-9)


@faulty("exploding")
def long_recurrence():
    w = tf.Variable(1.5 * np.eye(4, dtype="float32"), name="recurrent")

    def loss():
        state = X
        for _ in range(16):
            state = state @ w
        return mse(state, X)

    descend(loss, [w], rate=1e-10)


@faulty("exploding")
def ten_linear_layers_of_wide_weights():
    model = mlp(tf_keras, *[16] * 10, 1, hidden=None, kernel_initializer=tf_keras.initializers.RandomNormal(0, 0.7))
    model.compile(tf_keras.optimizers.Adam(1e-4), "mse")
    model.fit(*samples.regression(), epochs=4, verbose=0)


@faulty("exploding")
def unit_normal_weights_in_a_deep_stack():
    x, y = samples.blobs()
    wide = [layers.Dense(64, "relu", kernel_initializer=keras.initializers.RandomNormal(stddev=1.0)) for _ in range(7)]
    model = keras.Sequential([*wide, layers.Dense(3)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x, y, epochs=2, verbose=0)


@faulty("exploding")
def residual_stack_without_a_norm():
    inputs = keras.Input((8,))
    h = inputs
    for _ in range(24):
        h = h + layers.Dense(8, kernel_initializer="he_normal")(h)
    model = keras.Model(inputs, layers.Dense(3, "softmax")(h))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=2, verbose=0)
