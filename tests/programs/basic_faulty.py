"""Programs with one fault each. `# here` marks the line that `diagnose` has to name."""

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
    VALUE,
    Dataset,
    X,
    descend,
    faulty,
    fit,
    mse,
    net,
    regress,
    rows,
    train,
    weight,
)  # fmt: skip


@faulty("constant_output", quick=True)
def softmax_over_one_unit():
    last = layers.Dense(1, activation="softmax")  # here
    fit(net(layers.Dense(4, "tanh"), last), "mse", X, BINARY)


@faulty("constant_output")
def softmax_over_one_unit_with_cross_entropy():
    last = layers.Dense(1, activation="softmax")  # here
    fit(net(last), "binary_crossentropy", X, BINARY)


@faulty("constant_output", quick=True)
def softmax_over_one_unit_by_hand():
    w = weight(4, 1)
    descend(lambda: mse(tf.nn.softmax(X @ w), BINARY), [w])  # here


@faulty("constant_output")
def categorical_loss_on_one_unit():
    fit(net(layers.Dense(1, "sigmoid")), "categorical_crossentropy", X, BINARY)


@faulty("constant_output")
def layer_norm_over_one_unit():
    norm = layers.LayerNormalization()  # here
    model = net(layers.Dense(1), norm)
    train(model, lambda: mse(model(X), COLUMN))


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


@faulty("logits_mismatch", quick=True)
def logits_for_probabilities():
    last = layers.Dense(3)  # here
    fit(net(last), "sparse_categorical_crossentropy", X, CLASS)


@faulty("logits_mismatch")
def tanh_for_probabilities():
    last = layers.Dense(1, "tanh")  # here
    fit(net(last), "binary_crossentropy", X, BINARY)


@faulty("logits_mismatch")
def relu_for_a_distribution():
    last = layers.Dense(3, "relu")  # here
    fit(net(last), "categorical_crossentropy", X, ONE_HOT)


@faulty("logits_mismatch", quick=True)
def softmax_for_logits():
    w = weight(4, 3)

    def loss():
        guess = tf.nn.softmax(X @ w)  # here
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(CLASS, guess))

    descend(loss, [w])


@faulty("logits_mismatch", quick=True)
def sigmoid_for_logits():
    w = weight(4, 1)
    descend(lambda: tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(BINARY, tf.sigmoid(X @ w))), [w])  # here


@faulty("logits_mismatch")
def softmax_twice():
    first = layers.Dense(3, "softmax")  # here
    fit(net(first, layers.Activation("softmax")), "categorical_crossentropy", X, ONE_HOT)


@faulty("logits_mismatch", quick=True)
def logits_for_probabilities_by_hand():
    w = weight(4, 1)
    descend(lambda: losses.BinaryCrossentropy()(BINARY, X @ w), [w])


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


@faulty("updates_skipped", quick=True)
def root_of_zero_under_loss_scaling():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = net(layers.Dense(2))

    def loss():
        h = tf.cast(model(X[:4]), "float32")
        return tf.reduce_mean(tf.sqrt(tf.reduce_sum(tf.square(h[:, None] - h[None]), -1)))  # here

    train(model, loss, 4, optimizers.LossScaleOptimizer(optimizers.SGD(0.1)))


@faulty("updates_skipped")
def loss_scale_far_too_high():
    keras.mixed_precision.set_global_policy("mixed_float16")
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.1), initial_scale=2.0**60)
    fit(net(layers.Dense(1)), "mse", X, COLUMN, optimizer, epochs=6)


@faulty("overflow", quick=True)
def half_precision_sum():
    w, mask = tf.Variable(np.float16([0.5])), np.ones((300, 300), "float16")

    def loss():
        guess = tf.sigmoid(mask * w)
        total = tf.reduce_sum(mask)  # here
        return 1 - tf.reduce_sum(guess[:10]) / (total + 1)

    descend(loss, [w])


@faulty("overflow")
def half_precision_norm():
    w, x = tf.Variable(np.float16([1, 1, 1, 1])), np.float16(200 * X)

    def loss():
        h = x * w
        size = tf.reduce_sum(tf.square(h), 1, keepdims=True)  # here
        return tf.reduce_mean(h * tf.math.rsqrt(size))

    descend(loss, [w], 1)


@faulty("retracing", quick=True)
def python_number_as_argument():
    scale = tf.function(lambda x, step: x * step)
    for step in range(6):
        scale(tf.ones(2), step)  # here


@faulty("retracing")
def ever_new_shapes():
    class Model(tf.Module):
        @tf.function
        def total(self, tokens):
            return tf.reduce_sum(tokens)

    model = Model()
    for length in range(1, 8):
        model.total(tf.ones(length))  # here


@faulty("retracing", quick=True)
def function_made_in_the_loop():
    for _ in range(6):
        tf.function(lambda x: x + 1)(tf.ones(2))


@faulty("frozen_value", quick=True)
def rate_in_a_closure():
    w, rate = weight(2), 1.0

    @tf.function
    def shrink():
        w.assign_sub(rate * w)  # here

    for _ in range(3):
        shrink()
        rate /= 2


@faulty("frozen_value", quick=True)
def attribute_of_an_agent():
    class Agent:
        def __init__(self):
            self.settings = {"noise": 1.0}

        def noise(self):
            return self.settings["noise"]  # here

        @tf.function
        def act(self, x):
            return x + self.noise()

    agent = Agent()
    for _ in range(3):
        agent.act(tf.ones(2))
        agent.settings["noise"] *= 0.9


@faulty("frozen_value", quick=True)
def annealed_by_a_callback():
    class Penalty(layers.Layer):
        beta = 0.0

        def call(self, x):
            self.add_loss(self.beta * tf.reduce_mean(tf.square(x)))  # here
            return x

    penalty = Penalty()
    anneal = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: setattr(penalty, "beta", 0.1))
    fit(net(layers.Dense(1), penalty), "mse", X, COLUMN, callbacks=[anneal])


@faulty("frozen_value")
def batch_read_from_outside():
    w = weight(4, 1)
    loss = tf.function(lambda: tf.reduce_mean(batch @ w))
    for batch in np.split(X, 4):  # noqa: B007
        loss()


@faulty("diverging", quick=True)
def rate_too_high():
    regress([(X, COLUMN)] * 8, rate=2.0)


@faulty("diverging")
def rate_too_high_in_fit():
    fit(net(layers.Dense(1)), "mse", X, COLUMN, optimizers.SGD(1.5), batch_size=16, epochs=5)


@faulty("diverging", quick=True)
def diverges_to_nan():
    first, second = weight(4, 4), weight(4, 1)
    descend(lambda: mse(X @ first @ second, COLUMN), [first, second], 10, rate=1.0)


@faulty("diverging")
def ascent():
    regress([(X, COLUMN)] * 25, rate=-0.1)


@faulty("diverging")
def sign_of_the_loss():
    w = weight(4, 1)
    descend(lambda: -mse(X @ w, COLUMN), [w], 25, rate=0.2)


@faulty("loss_spike", quick=True)
def one_huge_target():
    y = COLUMN.copy()
    y[21] = 4e6
    regress(Dataset.from_tensor_slices((X, y)).batch(4))


@faulty("loss_spike")
def one_huge_feature():
    x = X.copy()
    x[17, 2] = -9999
    fit(net(layers.Dense(1)), "mae", x, COLUMN, optimizers.Adam(0.01), batch_size=4, epochs=1, shuffle=False)


@faulty("loss_spike", quick=True)
def one_bad_batch_of_arrays():
    regress([(X, COLUMN)] * 6 + [(X, 100 * COLUMN)] + [(X, COLUMN)] * 3, rate=0.001)


@faulty("not_learning", quick=True)
def rate_far_too_low():
    regress([(X, COLUMN)] * 24, rate=1e-8)


@faulty("not_learning")
def rate_of_zero_in_fit():
    fit(net(layers.Dense(3, "softmax")), "categorical_crossentropy", X, ONE_HOT, optimizers.Adam(0.0), epochs=24)


@faulty("not_learning", quick=True)
def gradients_never_applied():
    w = weight(4, 1, name="w")
    for _ in range(24):
        with tf.GradientTape() as tape:
            loss = mse(X @ w, COLUMN)
        tape.gradient(loss, [w])


@faulty("not_learning")
def labels_shuffled_by_numpy():
    w = weight(4, 3, scale=0.01)

    def loss():
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(np.random.permutation(CLASS), X @ w))

    descend(loss, [w], 40)


@faulty("input_scale")
def pixels_left_unscaled():
    def prepare(image, label):
        image = tf.image.resize(image, [2, 2])
        return tf.image.convert_image_dtype(image, tf.float32), label  # here

    data = Dataset.from_tensor_slices((PIXELS[:8].astype("uint8"), BRIGHT[:8])).map(prepare).batch(4)
    fit(net(layers.Flatten(), layers.Dense(1, "sigmoid"), shape=(2, 2, 1)), "binary_crossentropy", data, epochs=2)


@faulty("input_scale")
def raw_pixels_into_a_convolution():
    model = net(layers.Conv2D(2, 2, activation="tanh"), layers.Flatten(), layers.Dense(1, "sigmoid"), shape=(4, 4, 1))
    fit(model, "binary_crossentropy", PIXELS, BRIGHT)


@faulty("input_scale", quick=True)
def one_column_in_other_units():
    regress([(X * np.float32([1, 1, 5000, 1]), COLUMN)] * 4)


@faulty("input_scale")
def prices_as_targets():
    fit(net(layers.Dense(1)), "mse", X, 3e5 + 5e4 * COLUMN, optimizers.Adam())


@faulty("input_scale", quick=True)
def pixels_scaled_twice():
    w = weight(16, 1)
    descend(lambda: mse(PIXELS.reshape(32, 16) / 255 / 255 @ w, BRIGHT), [w])


@faulty("vanishing")
def ten_sigmoid_layers():
    fit(net(*(layers.Dense(4, "sigmoid") for _ in range(10)), layers.Dense(1)), "mse", X, COLUMN)


@faulty("vanishing", quick=True)
def tiny_initial_weights():
    ws = [weight(4, 4, scale=1e-4, name=f"w{number}") for number in range(3)]
    descend(lambda: mse(tf.tanh(tf.tanh(X @ ws[0]) @ ws[1]) @ ws[2], X), ws)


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


@faulty("saturated", quick=True)
def tanh_after_large_weights():
    first, second = weight(4, 8, scale=50), weight(8, 1)
    descend(lambda: mse(tf.tanh(X @ first) @ second, COLUMN), [first, second], rate=0.02)  # here


@faulty("saturated")
def sigmoid_after_a_large_bias():
    hidden = layers.Dense(4, "sigmoid", bias_initializer=keras.initializers.Constant(12))  # here
    fit(net(hidden, layers.Dense(1)), "mse", X, COLUMN)


@faulty("dead_units")
def relu_after_a_negative_bias():
    hidden = layers.Dense(8, "relu", bias_initializer=keras.initializers.Constant(-10))  # here
    fit(net(hidden, layers.Dense(1)), "mse", X, COLUMN)


@faulty("dead_units", quick=True)
def all_weights_zero():
    first, second = weight(4, 8, scale=0), weight(8, 1, scale=0)
    descend(lambda: mse(tf.nn.relu(X @ first) @ second, COLUMN), [first, second])  # here


@faulty("split_leak", quick=True)
def shuffle_before_the_split():
    data = rows().shuffle(32)  # here
    fit(net(layers.Dense(1)), "mse", data.take(24).batch(24), validation_data=data.skip(24).batch(8), epochs=2)


@faulty("split_leak", quick=True)
def shuffle_before_the_split_by_hand():
    data = rows().shuffle(32)  # here
    w = regress(data.skip(8).batch(12))
    for x, y in data.take(8).batch(8):
        mse(x @ w, y)


@faulty("split_leak", quick=True)
def overlapping_split():
    data = rows()
    w = regress(data.take(24).batch(12))
    for x, y in data.skip(16).batch(8):  # here
        mse(x @ w, y)


@faulty("zip_out_of_step", quick=True)
def features_and_labels_shuffled_apart():
    x, y = Dataset.from_tensor_slices(X).shuffle(32), Dataset.from_tensor_slices(COLUMN).shuffle(32)
    pairs = Dataset.zip(x, y)  # here
    regress(pairs.batch(16))


@faulty("zip_out_of_step")
def one_shuffle_read_twice():
    data = rows().take(12).shuffle(12)
    pairs = Dataset.zip(data.map(lambda x, y: x), data.map(lambda x, y: y))  # here
    regress(pairs.batch(6))


@faulty("order_changes")
def predictions_then_labels():
    data = rows().shuffle(32).batch(16)  # here
    net(layers.Dense(1)).predict(data, verbose=0)
    np.concatenate([y for _, y in data])


@faulty("order_changes", quick=True)
def labels_then_predictions_by_hand():
    data, w = rows().take(12).shuffle(12), weight(4, 1)  # here
    list(data.map(lambda x, y: y))
    [x @ w for x, _ in data.batch(6)]


@faulty("frozen_shuffle", quick=True)
def cache_after_shuffle():
    data = rows().shuffle(32).batch(16)
    data = data.cache()  # here
    regress(data.repeat(2))


@faulty("frozen_shuffle")
def no_reshuffling():
    data = rows().shuffle(32, reshuffle_each_iteration=False)  # here
    fit(net(layers.Dense(1)), "mse", data.batch(16))


@faulty("endless_cache", quick=True)
def cache_after_repeat():
    data = rows().repeat()
    data = data.cache()  # here
    regress(data.batch(16).take(3))


@faulty("starved", quick=True)
def filter_that_passes_nothing():
    data = Dataset.range(8).repeat().take(1100)  # In place of a user who gives up.
    list(data.filter(lambda number: False))  # here


@faulty("ran_out_of_data", quick=True)
def more_steps_than_batches():
    fit(net(layers.Dense(1)), "mse", rows().batch(16), steps_per_epoch=5, epochs=1)


@faulty("ran_out_of_data", quick=True)
def next_past_the_end():
    batches = iter(rows().batch(16))
    for _ in range(3):
        regress([next(batches)])  # here
