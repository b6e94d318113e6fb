"""Each fix that `why` offers: a program that gets it, and is sound once it is applied."""

import contextlib
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_KERAS_3_5
from support_reports import assert_no_leak

import eagerdbg
from eagerdbg.analysis.why.causes.cause import Fix

Dataset = tf.data.Dataset
X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
LOGITS, HOT = np.float32([[0, 150, 3], [2, 1, 0]]), np.float32([[1, 0, 0], [0, 1, 0]])
CASES = {}


def case(fix, cause):
    """The program takes whether to apply the fix, and gives the values that have to be finite."""
    return lambda program: CASES.setdefault(program.__name__, (program, fix, cause))


def with_gradient(loss_of, start):
    weight = tf.Variable(start, name="weight")
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(loss_of(weight))
    return [loss, tape.gradient(loss, weight)]


def regression(x, y, **options):
    weight, optimizer = keras.Variable(np.zeros(3, np.float32), name="weight"), keras.optimizers.SGD(**options)
    for rows, targets in Dataset.from_tensor_slices((x, y)).batch(4).repeat(5):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.linalg.matvec(rows, weight) - targets))
        optimizer.apply(tape.gradient(loss, [weight]), [weight])
    return [loss, weight.value]


@case(Fix.REPAIR_INPUT, "the value is already in the input data, in column 1")
def nan_in_a_row(fixed):
    rows = Dataset.from_tensor_slices(np.float32([[1, 2], [3, np.nan]]))
    rows = rows.filter(lambda row: tf.reduce_all(tf.math.is_finite(row))) if fixed else rows
    return [tf.reduce_sum(batch) for batch in rows.batch(2)]


@case(Fix.REPAIR_INPUT, "this batch holds values up to 1e+12, where others reach about 1.96")
def outlier(fixed):
    x = X.copy()
    x[9, 0] = 1 if fixed else 1e12
    return regression(x, X[:, 0])


@case(Fix.SCALE_INPUTS, "on batches with values up to")
def unscaled_inputs(fixed):
    return regression(X * (1 if fixed else 1000), X[:, 0])


@case(Fix.LOWER_RATE, "weight grew from 0 to")
def high_rate(fixed):
    return regression(X, X[:, 0], learning_rate=0.1 if fixed else 500.0)


@case(Fix.LOWER_RATE, "weight grew from 0 to")
def unclipped_gradients(fixed):
    return regression(X, X[:, 0], learning_rate=500.0, global_clipnorm=1.0 if fixed else None)


@case(Fix.FLOAT32, "Sum overflowed float16")
def sum_in_float16(fixed):
    return [tf.reduce_sum(tf.cast(tf.fill([2000], 50.0), tf.float32 if fixed else tf.float16))]


@case(Fix.FLOAT32, "Cast_0 rounded a small value to 0 in float16")
def small_value_in_float16(fixed):
    return [tf.math.log(tf.cast([1e-9, 1], tf.float32 if fixed else tf.float16))]


@case(Fix.LOG_SOFTMAX, "the log of 0: the softmax Softmax_0 underflowed to 0, with logits between 0 and 150")
def log_of_softmax(fixed):
    return with_gradient(lambda z: HOT * (tf.nn.log_softmax(z) if fixed else tf.math.log(tf.nn.softmax(z))), LOGITS)


@case(Fix.LOG_SOFTMAX, "the softmax Softmax_0 underflowed to 0")
def log_of_the_picked_probability(fixed):
    def loss(z):
        if fixed:
            return tf.reduce_sum(HOT * tf.nn.log_softmax(z), 1)
        return tf.math.log(tf.reduce_sum(HOT * tf.nn.softmax(z), 1))

    return with_gradient(loss, LOGITS)


@case(Fix.LOG_SIGMOID, "the log of 0: Sigmoid_0 rounded to 1 in float32, with inputs between 1 and 30")
def log_of_one_minus_sigmoid(fixed):
    return with_gradient(lambda z: tf.math.log_sigmoid(-z) if fixed else tf.math.log(1 - tf.sigmoid(z)), [1.0, 30])


@case(Fix.LOG_SUM_EXP, "exp overflowed float32 before a sum and a log: its input reaches 150, and the limit is 88.7")
def log_of_summed_exps(fixed):
    return with_gradient(lambda z: tf.reduce_logsumexp(z) if fixed else tf.math.log(tf.reduce_sum(tf.exp(z))), LOGITS)


@case(Fix.LOG_SUM_EXP, "the log of 0: Exp_0 underflowed to 0")
def mixture_of_tiny_densities(fixed):
    return with_gradient(
        lambda z: tf.reduce_logsumexp(z) if fixed else tf.math.log(tf.reduce_sum(tf.exp(z))), [-200.0, -300]
    )


@case(Fix.SOFTMAX, "exp overflowed float32 before a division by its sum")
def softmax_by_hand(fixed):
    def weights(z):
        return tf.nn.softmax(z) if fixed else tf.exp(z) / tf.reduce_sum(tf.exp(z), 1, keepdims=True)

    return with_gradient(lambda z: weights(z) * HOT, LOGITS)


@case(Fix.SIGMOID, "exp overflowed float32 before a division")
def sigmoid_by_hand(fixed):
    return with_gradient(lambda z: tf.sigmoid(z) if fixed else 1 / (1 + tf.exp(-z)), [-100.0, 1])


@case(Fix.SOFTPLUS, "exp overflowed float32 in log(1 + exp(x))")
def softplus_by_hand(fixed):
    return with_gradient(lambda z: tf.nn.softplus(z) if fixed else tf.math.log(1 + tf.exp(z)), [100.0, 1])


@case(Fix.BOUND_EXPONENT, "exp overflowed float32: its input reaches 95")
def ratio_of_policies(fixed):
    return with_gradient(lambda z: tf.exp(tf.minimum(z, 20) if fixed else z) * 2, [95.0, 1])


@case(Fix.STAY_IN_LOGS, "the log of 0: Prod_0 underflowed to 0 in float32")
def product_of_likelihoods(fixed):
    return with_gradient(lambda p: tf.math.log(p if fixed else tf.reduce_prod(p)), [0.01] * 40)


@case(Fix.XLOGY, "the log of 0, then times 0")
def entropy(fixed):
    p = tf.constant(HOT)
    return [tf.reduce_sum(tf.math.xlogy(p, p) if fixed else p * tf.math.log(p))]


@case(Fix.BOUND_LOG, "the log of 0: the 0 is in the input")
def log_whose_nan_is_multiplied_only_later(fixed):
    logs = tf.math.log(tf.maximum(HOT, 1e-7) if fixed else HOT)
    return [tf.reduce_sum(logs @ np.float32([[1, -1]] * 3), 1) * 2]


@case(Fix.L2_NORMALIZE, "0 divided by 0: a vector is all zeros, so its length is 0")
def division_by_the_norm(fixed):
    vectors = tf.nn.relu(np.float32([[1, 2], [-1, -2]]))
    return [tf.math.l2_normalize(vectors, 1) if fixed else vectors / tf.norm(vectors, axis=1, keepdims=True)]


@case(Fix.BOUND_LOG, "the log of 0: SelectV2_0 selects the constant 0")
def log_of_what_a_where_zeroed(fixed):
    kept = tf.where(tf.constant(X) > 0, tf.exp(X), 0.0)
    return [tf.math.log(tf.maximum(kept, 1e-7) if fixed else kept)]


@case(Fix.LARGER_EPSILON, "the upper bound 1 - 1e-09 rounds to 1 in float32")
def clipped_probability(fixed):
    epsilon = 1e-7 if fixed else 1e-9
    return with_gradient(lambda z: tf.math.log(1 - tf.clip_by_value(tf.sigmoid(z), epsilon, 1 - epsilon)), [30.0, 1])


@case(Fix.LARGER_EPSILON, "the epsilon 1e-10 is lost beside 1 in float32")
def epsilon_beside_one(fixed):
    return [tf.math.log(1 - (tf.constant([1.0, 0.5]) - (1e-7 if fixed else 1e-10)))]


@case(Fix.LARGER_EPSILON, "the constant of AddV2_0 is 0 in float16")
def epsilon_in_float16(fixed):
    return with_gradient(lambda p: tf.math.log(p + (1e-3 if fixed else 1e-8)), np.float16([0, 1]))


@case(Fix.BOUND_LOG, "the log of 0: Relu_0 turns negative values into 0")
def log_of_relu(fixed):
    return with_gradient(lambda z: tf.math.log(tf.maximum(tf.nn.relu(z), 1e-7) if fixed else tf.nn.relu(z)), [-1.0, 1])


@case(Fix.BOUND_NOT_ADD, "can be rounded away")
def epsilon_that_compiling_moves(fixed):
    @tf.function
    def loss(p):
        rest = 1 - tf.square(p)
        return tf.reduce_sum(tf.math.log(tf.maximum(rest, 1e-7) if fixed else rest + 1e-10))

    return [loss(tf.constant([0.5, 1.0]))]


@case(Fix.SAFE_DIVISION, "0 divided by 0: Sum_1 counts a mask that selects nothing")
def masked_mean(fixed):
    divide, mask = tf.math.divide_no_nan if fixed else tf.divide, tf.cast(tf.constant([0, 0]) > 0, tf.float32)
    return with_gradient(lambda z: divide(tf.reduce_sum(z * mask), tf.reduce_sum(mask)), [1.0, 2])


@case(Fix.SAFE_DIVISION, "0 divided by 0: the values are all the same, so they have no spread")
def standardized_constants(fixed):
    x = tf.ones(4)
    return [(x - tf.reduce_mean(x)) / (tf.math.reduce_std(x) + (1e-7 if fixed else 0))]


@case(Fix.COUNT_FROM_ONE, "division by zero: the counter step is at 0")
def rate_at_step_zero(fixed):
    step = tf.cast(tf.Variable(0, name="step"), tf.float32)
    return [tf.math.rsqrt(step + 1 if fixed else step)]


@case(Fix.SAFE_DIVISION, "so they have no spread, in column 1 of every row")
def constant_feature(fixed):
    x = tf.constant([[1.0, 7], [2, 7], [3, 7]])
    low = tf.reduce_min(x, 0)
    return [(tf.math.divide_no_nan if fixed else tf.divide)(x - low, tf.reduce_max(x, 0) - low)]


@case(Fix.L2_NORMALIZE, "0 divided by 0: a vector is all zeros, so its length is 0")
def unit_vector(fixed):
    return with_gradient(
        lambda v: tf.math.l2_normalize(v) if fixed else v / tf.sqrt(tf.reduce_sum(tf.square(v))), [0.0, 0]
    )


@case(Fix.EPSILON_UNDER_ROOT, "the slope of the root is infinite at 0: Sub_0 subtracts equal values")
def distance_to_itself(fixed):
    return with_gradient(lambda v: tf.sqrt(tf.reduce_sum(tf.square(v - X[0])) + (1e-12 if fixed else 0)), X[0])


@case(Fix.ROOT_IN_FLOAT32, "the slope of the root is infinite at 0")
def root_in_float16(fixed):
    return with_gradient(lambda v: tf.sqrt(tf.cast(v * v, tf.float32) + 1e-6 if fixed else v * v), np.float16([0, 1]))


@case(Fix.BOUND_ROOT, "rounding in float32 took Sub_0 below 0")
def variance_from_moments(fixed):
    variance = tf.constant([1e6, 4]) - tf.square(tf.constant([1000.0001, 1]))
    return [tf.sqrt(tf.maximum(variance, 1e-12) if fixed else variance)]


@case(Fix.KEEP_POSITIVE, "the log of a negative number (down to -0.5): the variable weight is negative")
def negative_scale(fixed):
    return with_gradient(lambda scale: tf.math.log(tf.nn.softplus(scale) if fixed else scale), -0.5)


LAST_OF_DENSE = "MatMul" if IS_KERAS_3_5 else "BiasAdd"


@case(Fix.KEEP_POSITIVE, f"it is the output of dense/{LAST_OF_DENSE}_0, which can have any sign")
def linear_output_for_a_rate(fixed):
    layer = keras.layers.Dense(1, "softplus" if fixed else None, name="dense")
    return [keras.losses.poisson(np.ones((16, 1)), layer(X))]


@case(Fix.SAFE_BRANCH, "discards that value, but the gradient still goes through it")
def power_under_where(fixed):
    return with_gradient(
        lambda x: tf.where(x > 0, tf.pow(tf.where(x > 0, x, 1.0) if fixed else x, 1.5), 0.0), [-1.0, 4]
    )


@case(Fix.SAFE_BRANCH, "the gradient of Log divides by 0")
def log_under_where(fixed):
    return with_gradient(lambda x: tf.where(x > 0, tf.math.log(tf.where(x > 0, x, 1.0) if fixed else x), 0), [0.0, 4])


@case(Fix.SAFE_BRANCH, "the value is already in the input data; the tf.where in line")
def missing_labels_under_where(fixed):
    (labels,) = Dataset.from_tensors([1.0, np.nan])
    known = tf.math.is_finite(labels)
    labels = tf.where(known, labels, 1.0) if fixed else labels
    return with_gradient(lambda p: tf.where(known, tf.square(labels - p), 0.0), [0.0, 0])


@case(Fix.CLIP_INSIDE, "its input is between 0.5 and 1.0000001, off by no more than rounding")
def angle_from_a_cosine(fixed):
    return with_gradient(lambda c: tf.acos(tf.clip_by_value(c, -1 + 1e-6, 1 - 1e-6) if fixed else c), [1.0000001, 0.5])


@case(Fix.CLIP_INSIDE, "the slope of acos is infinite at ±1")
def angle_of_parallel_vectors(fixed):
    return with_gradient(lambda c: tf.acos(tf.clip_by_value(c, -1 + 1e-6, 1 - 1e-6) if fixed else c), [1.0, 0.5])


@case(Fix.FINITE_MASK, "a row of logits is -inf throughout")
def row_masked_as_a_whole(fixed):
    return [tf.nn.softmax(tf.where([[True], [False]], -1e9 if fixed else -np.inf, LOGITS))]


@case(Fix.FINITE_MASK, "0 times an infinity; a constant such as -1e9 is -inf in float16")
def mask_in_float16(fixed):
    return [tf.nn.softmax(tf.constant(HOT, tf.float16) * (-1e4 if fixed else -1e9))]


@case(Fix.SAFE_MEAN, "the mean of no values")
def mean_of_no_positives(fixed):
    chosen = tf.boolean_mask(X[0], [False] * 3)
    return [
        tf.math.divide_no_nan(tf.reduce_sum(chosen), tf.size(chosen, tf.float32)) if fixed else tf.reduce_mean(chosen)
    ]


@case(Fix.DROP_REMAINDER, "has only 1 row for 2 replicas, so a replica gets none")
def short_last_batch(fixed):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    batches = strategy.experimental_distribute_dataset(Dataset.from_tensor_slices(X[:5]).batch(4, drop_remainder=fixed))
    return [mean for batch in batches for mean in strategy.run(tf.reduce_mean, (batch,)).values]


@case(Fix.MORE_FRAMES, "a label of 3 symbols needs 5 frames, with the blanks between its repeats, and has 4")
def ctc_label_with_repeats(fixed):
    frames, labels = 5 if fixed else 4, tf.ragged.constant([[0, 1], [1, 1, 1]]).to_sparse()
    return [tf.nn.ctc_loss(labels, tf.zeros([frames, 2, 3]), None, [frames] * 2, blank_index=-1)]


@case(Fix.LABEL_RANGE, "a label value of 3 is out of range: the model has 3 classes, 0 to 2")
def labels_from_one(fixed):
    return [tf.nn.sparse_softmax_cross_entropy_with_logits([1, 3], tf.zeros([2, 4 if fixed else 3]))]


@case(Fix.IGNORE_CLASS, "a label value of -100 is out of range")
def padding_as_a_label(fixed):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100 if fixed else None)
    return [loss(np.array([1, -100]), LOGITS)]


@case(Fix.REPAIR_ADAPTED, "the layer's adapt computed it from data that has such a value")
def adapted_to_a_nan(fixed):
    layer = keras.layers.Normalization()
    layer.adapt(X if fixed else np.where(X.max() == X, np.nan, X))
    return [layer(X)]


@case(Fix.INDEX_RANGE, "index 5 is not in [0, 5): the table has 5 entries")
def token_past_the_table(fixed):
    return [tf.nn.embedding_lookup(tf.Variable(tf.ones([6 if fixed else 5, 2])), [1, 5])]


@case(Fix.JITTER, "the matrix is not positive definite")
def singular_kernel_matrix(fixed):
    return [tf.linalg.cholesky(tf.ones([3, 3]) + (1e-4 if fixed else 0) * tf.eye(3))]


@case(Fix.LOWER_SCALE, "the scaled gradients overflowed float16 each time")
def loss_scale_far_too_high(fixed):
    layer = keras.layers.Dense(1, dtype="mixed_float16")
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=2.0 ** (4 if fixed else 30))
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(tf.reduce_mean(tf.square(tf.cast(layer(X), tf.float32))))
        gradients = tape.gradient(loss, layer.weights)
        optimizer.apply(gradients, layer.weights)
    return gradients


def outcome(program, fixed):
    """Whether its values are finite, and what `why` says."""
    keras.utils.set_random_seed(0)
    finite = False
    with contextlib.suppress(tf.errors.InvalidArgumentError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with eagerdbg.record(functions="traced") as run:
            finite = all(np.isfinite(each).all() for each in program(fixed))
    return finite, eagerdbg.why(run.path)


@pytest.mark.parametrize("name", CASES)
def test_the_fix_that_is_offered_makes_the_fault_go(name, debugging):
    program, fix, cause = CASES[name]
    finite, finding = outcome(program, fixed=False)
    assert not finite and cause in finding.cause and finding.fix == fix, finding
    assert_no_leak(eagerdbg.load(), finding)
    finite, finding = outcome(program, fixed=True)
    assert finite and finding.status == "clean", finding


def test_every_fix_has_a_case():
    assert {fix for _, fix, _ in CASES.values()} == set(Fix)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lambda: tf.math.lgamma([0.0, 2]), "Lgamma is not finite for inputs between 0 and 2"),
        (lambda: tf.acos([3.0, 0]), "acos takes values from -1 to 1, and its input is between 0 and 3"),
        (lambda: tf.sqrt(tf.sin([4.0])), "the root of a negative number (down to -0.7568)"),
    ],
)
def test_a_pattern_that_is_not_known_gets_its_facts_and_no_fix(program, cause):
    finding = outcome(lambda fixed: [program()], fixed=False)[1]
    assert (finding.cause, finding.fix) == (cause, None)


def test_tf_where_is_not_spoken_of_where_the_program_has_none():
    finding = outcome(lambda fixed: with_gradient(lambda x: tf.maximum(tf.math.log(x), -9), [0.0, 1]), fixed=False)[1]
    assert finding.cause == "the gradient of Log divides by 0: the variable weight holds a 0"
    assert finding.fix == Fix.BOUND_LOG
