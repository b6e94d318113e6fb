"""Programs with a known fault, and healthy ones that look as if they had one.

In a faulty program, the line to blame ends in `# <- TYPE`, with the type of the op at the origin.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

FAULTY, HEALTHY = {}, {}
Dataset = tf.data.Dataset
RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 4)).astype(np.float32)
MASK = np.float32([0, 0, -np.inf, -np.inf])


def faulty(function):
    return FAULTY.setdefault(function.__name__, function)


def healthy(function):
    return HEALTHY.setdefault(function.__name__, function)


def gradient(loss_of, values):
    variable = tf.Variable(values, name="x")
    with tf.GradientTape() as tape:
        loss = loss_of(variable)
    return tape.gradient(loss, variable)


def train(model, x, y, loss="mse", optimizer="adam"):
    model.compile(optimizer, loss)
    model.fit(Dataset.from_tensor_slices((x, y)).batch(4), verbose=0, shuffle=False)


def cnn(*extra):
    layers = keras.layers
    body = [layers.Conv2D(3, 2), layers.BatchNormalization(), layers.ReLU(), *extra, layers.Flatten(), layers.Dense(1)]
    return keras.Sequential([keras.Input((4, 4, 1)), *body])


def transformer(after=lambda x: x):
    tokens = keras.Input((4,), dtype="int32")
    x = keras.layers.Embedding(5, 4, mask_zero=True)(tokens)
    x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))
    return keras.Model(
        tokens, keras.layers.Dense(1)(keras.layers.Lambda(after)(keras.layers.GlobalAveragePooling1D()(x)))
    )


def half_precision(*extra):
    hidden = keras.layers.Dense(8, dtype="mixed_float16")
    return keras.Sequential([keras.Input((4,)), *extra, hidden, keras.layers.Dense(1, dtype="mixed_float16")])


IMAGES, TOKENS = RNG.normal(size=(8, 4, 4, 1)).astype(np.float32), np.int32([[1, 2, 0, 0], [3, 4, 1, 0]] * 4)


@faulty
def log_of_zero():
    tf.reduce_mean(tf.math.log([1.0, 0.0]) * 2)  # <- Log


@faulty
def log_of_negative_with_finite_gradient():
    gradient(lambda x: tf.reduce_sum(tf.math.log(x)), [-1.0])  # <- Log


@faulty
def loss_that_the_program_tests():
    x = tf.Variable(-1.0)
    with tf.GradientTape() as tape:
        loss = tf.math.log(x)  # <- Log
    tape.gradient(loss, x)
    tf.math.is_nan(loss)


@faulty
def zero_by_zero():
    x = tf.zeros(3)
    x = x / tf.reduce_sum(x)  # <- RealDiv
    tf.reduce_sum(x)


@faulty
def exp_overflow_in_softmax():
    x = tf.exp([1000.0, 1.0])  # <- Exp
    x / tf.reduce_sum(x)


@faulty
def float16_cast():
    x = tf.cast([1e5], tf.float16)  # <- Cast
    tf.cast(x, tf.float32) + 1


@faulty
def root_of_negative():
    tf.sqrt(tf.constant([1.0]) - 2) + 1  # <- Sqrt


@faulty
def fractional_power():
    tf.reduce_sum(tf.pow([-2.0], 0.5))  # <- Pow


@faulty
def mean_of_nothing():
    tf.reduce_mean(tf.boolean_mask(X[0], [False] * 4)) * 2  # <- Mean


@faulty
def acos_out_of_range():
    tf.reduce_sum(tf.acos([1.0001]))  # <- Acos


@faulty
def distance_at_zero():
    def loss(a):
        distance = tf.sqrt(tf.reduce_sum(tf.square(a - X[0])))  # <- SqrtGrad
        return distance * 2

    gradient(loss, X[0])


@faulty
def deviation_of_constants():
    gradient(lambda x: tf.math.reduce_std(x), [2.0, 2.0])  # <- SqrtGrad


@faulty
def root_as_a_power():
    gradient(lambda x: tf.reduce_sum(x**0.5), [0.0, 1.0])  # <- Pow


@faulty
def log_under_where():
    def loss(x):
        logs = tf.math.log(x)  # <- Reciprocal
        return tf.reduce_sum(tf.where(x > 0, logs, 0.0))

    gradient(loss, [0.0, 1.0])


@faulty
def assign_add_overflow():
    total = tf.Variable(3e38)
    total.assign_add(3e38)  # <- AssignAddVariableOp


@faulty
def optimizer_overflow():
    weight = keras.Variable([1.0])
    keras.optimizers.SGD(1e30).apply([tf.constant([1e30])], [weight])  # <- Mul


@faulty
def fused_optimizer_overflow():
    weight = tf.Variable([1.0])
    tf.raw_ops.ResourceApplyGradientDescent(
        var=weight.handle, alpha=1e30, delta=[1e30]
    )  # <- ResourceApplyGradientDescent


@faulty
def divergence_over_many_steps():
    weight = tf.Variable(2.0)
    for _ in range(12):
        squared = tf.square(weight)  # <- Square
        weight.assign(squared)


@faulty
def fully_masked_row():
    tf.reduce_sum(tf.nn.softmax(X + np.float32(-np.inf)))  # <- Softmax


@faulty
def mask_by_multiplying():
    tf.nn.softmax(X + tf.constant([0.0, 0, 1, 1]) * -np.inf)  # <- Mul


@faulty
def fault_after_a_harmless_mask():
    weights = tf.nn.softmax(X + MASK)
    tf.reduce_sum(tf.math.log(weights))  # <- Log


@faulty
def overflow_beside_a_mask():
    masked = X * 1000 + MASK
    tf.reduce_sum(tf.exp(masked))  # <- Exp


@faulty
def fault_after_a_discarded_infinity():
    x = tf.constant([0.0, 0.5])
    safe = tf.where(x > 0, tf.math.log(x), 0.0)
    tf.reduce_sum(tf.sqrt(safe))  # <- Sqrt


@faulty
def nan_in_a_numpy_argument():
    tf.reduce_sum(tf.square(np.float32([1, np.nan])))  # <- Square


@faulty
def inside_a_compiled_function():
    @tf.function(jit_compile=True)
    def step(x):
        return tf.math.rsqrt(x) + 1  # <- Rsqrt

    step(tf.zeros(2))


@faulty
def in_a_map_function():
    def scale(x):
        return x / tf.reduce_max(x)  # <- RealDiv

    dataset = Dataset.from_tensor_slices(np.abs(X) * (np.arange(8) != 5)[:, None]).map(scale).shuffle(8)
    for batch in dataset.map(lambda x: x + 1).batch(4):
        tf.reduce_sum(batch)


@faulty
def in_a_text_file():
    Path("numbers.txt").write_text("1\n2\nnan\n4\n")
    dataset = tf.data.TextLineDataset("numbers.txt").map(lambda s: tf.strings.to_number(s))  # <- StringToNumber
    for batch in dataset.shuffle(4).batch(2):
        tf.reduce_sum(batch)


@faulty
def in_a_cnn():
    train(cnn(keras.layers.Lambda(lambda x: tf.math.log(x))), IMAGES, X[:, :1])  # <- Log


@faulty
def in_a_cnns_gradient():
    train(cnn(keras.layers.Lambda(lambda x: tf.sqrt(x * x))), IMAGES, X[:, :1])  # <- SqrtGrad


@faulty
def in_a_transformer():
    train(transformer(lambda x: tf.sqrt(x)), TOKENS, X[:, :1])  # <- Sqrt


@faulty
def in_a_loss():
    train(cnn(), IMAGES, X[:, :1], lambda y, p: -y * tf.math.log(tf.nn.relu(p)))  # <- Log


@faulty
def in_mixed_precision():
    model = half_precision()
    model.compile("sgd", "mse")
    model.fit(Dataset.from_tensors((X * 1e6, X[:, :1])), verbose=0, shuffle=False)  # <- Cast


@faulty
def under_check_numerics():
    x = tf.math.log(0.0)  # <- Log
    tf.debugging.check_numerics(x * 2, "loss")


@faulty
def shapes_that_do_not_fit():
    tf.matmul(tf.abs(X), tf.square(X))  # <- MatMul


@faulty
def minus_infinity_in_a_loss():
    scaled = tf.constant([1.0, -np.inf]) * 2  # <- Mul
    tf.reduce_sum(scaled)


@healthy
def masked_logits_as_a_result():
    tf.abs(X) + MASK


@healthy
def scaled_loss_that_overflows_float16():
    scaled = gradient(lambda x: tf.reduce_sum(tf.cast(x, tf.float16) ** 2) * 2.0**15, [3.0, 2.0])
    assert not tf.reduce_all(tf.math.is_finite(scaled))


@healthy
def attention_mask():
    gradient(lambda x: tf.reduce_sum(tf.nn.softmax(x + MASK) * X), X)


@healthy
def mask_by_where():
    gradient(lambda x: tf.reduce_sum(tf.nn.softmax(tf.where(MASK < 0, -np.inf, x)) * X), X)


@healthy
def mask_by_log():
    tf.nn.softmax(X + tf.math.log([1.0, 1, 0, 0]))


@healthy
def mask_in_float16():
    tf.nn.softmax(tf.cast(X - 1e9 * (MASK < 0), tf.float16))


@healthy
def logsumexp_with_minus_infinity():
    gradient(lambda x: tf.reduce_logsumexp(x + MASK), X)


@healthy
def logsumexp_of_nothing_but_minus_infinity():
    tf.reduce_logsumexp(tf.fill([2, 2], -np.inf), axis=1)


@healthy
def discarded_infinity():
    x = tf.constant([0.0, 2.0])
    tf.reduce_sum(tf.where(x > 0, 1 / x, 0.0))


@healthy
def replaced_nan():
    x = tf.zeros(2) / tf.constant([0.0, 1.0])
    tf.reduce_sum(tf.where(tf.math.is_nan(x), 0.0, x))


@healthy
def clipped_infinity():
    tf.clip_by_value(tf.exp([1000.0]), 0, 1)


@healthy
def clipping_zero_gradients():
    tf.clip_by_global_norm([tf.zeros(3)], 1.0)


@healthy
def running_minimum():
    best = tf.Variable(np.inf)
    best.assign(tf.minimum(best, 3.0))


@healthy
def gradient_that_nobody_asked_for():
    gradient(lambda x: tf.reduce_sum(x * tf.sqrt(tf.stop_gradient(x * 0)) + tf.pow(x, 2.0)), [0.0, -1.0])


@healthy
def nan_that_a_filter_drops():
    logs = Dataset.from_tensor_slices([1.0, -1.0]).map(tf.math.log)
    list(logs.shuffle(2).filter(lambda x: tf.math.is_finite(x)).batch(2))


@healthy
def fused_batch_norm():
    def loss(x):
        return tf.reduce_sum(tf.compat.v1.nn.fused_batch_norm(x, [1.0], [0.0])[0] ** 3)

    gradient(loss, IMAGES)


@healthy
def an_error_that_the_program_handles():
    try:
        tf.strings.to_number("x")
    except tf.errors.InvalidArgumentError:
        tf.exp(0.0)


@healthy
def a_cnn():
    train(cnn(keras.layers.Dropout(0.5)), IMAGES, X[:, :1])


@healthy
def a_transformer():
    train(transformer(), TOKENS, X[:, :1])


@healthy
def loss_scaling():
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=2.0**15)
    train(half_precision(), np.tile(X, (4, 1)), np.full((32, 1), 5, np.float32), optimizer=optimizer)
    assert optimizer.dynamic_scale < 2.0**15 and optimizer.inner_optimizer.iterations > 0
