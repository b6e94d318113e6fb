"""Each name of TensorFlow's and Keras's that we match is found where the real library has it."""

import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import recorded
from tensorflow.python.framework import op_def_registry

from eagerdbg._tf import error_text, names
from eagerdbg._tf.keras import attributes
from eagerdbg.analysis import stacks
from eagerdbg.trace import query, sites

X = np.float32([[0.2, 0.8], [0.6, 0.4]])
LABELS = np.int32([0, 1])
both = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


def scale_a_loss(library):
    optimizer = library.mixed_precision.LossScaleOptimizer(library.optimizers.SGD())
    scale = optimizer.scale_loss if library is keras else optimizer.get_scaled_loss
    scale(tf.constant(1.0))


def follow_a_schedule(library):
    optimizers = keras.optimizers if library is keras else tf_keras.optimizers.legacy
    optimizer = optimizers.SGD(library.optimizers.schedules.ExponentialDecay(0.1, 10, 0.5))
    optimizer.apply_gradients([(tf.constant(1.0), tf.Variable(1.0))])


def adapt(library):
    library.layers.Normalization().adapt(X)


def fit(library):
    model = library.Sequential([library.layers.BatchNormalization(), library.layers.Dense(1)])
    model.compile(library.mixed_precision.LossScaleOptimizer(library.optimizers.SGD()), "mse")
    model.fit(X, LABELS, verbose=0)
    return model


def evaluate(library):
    model = library.Sequential([library.layers.ReLU()])
    model.compile(loss="mse", run_eagerly=True)
    model.evaluate(X, X, verbose=0)


def differentiate():
    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)


#: For a name, programs that have to run an op inside that code.
IN_KERAS = {
    "KERAS": [lambda k: k.activations.relu(tf.constant(X))],
    "KERAS_LAYER": [lambda k: k.layers.ReLU()(X)],
    "LAYER_CALL": [lambda k: k.layers.Lambda(tf.abs)(X)],
    "KERAS_LOSS": [lambda k: k.losses.mean_squared_error(X, X)],
    "KERAS_LAYER_LOSS_OR_METRIC": [
        lambda k: k.layers.ReLU()(X),
        lambda k: k.losses.mean_squared_error(X, X),
        lambda k: k.metrics.Sum()(X),
    ],
    "NORMALIZATION": [lambda k: k.layers.UnitNormalization()(X)],
    "LAYER_NORMALIZATION": [lambda k: k.layers.LayerNormalization()(X)],
    "BATCH_NORMALIZATION": [lambda k: k.layers.BatchNormalization()(X)],
    "DROPOUT": [lambda k: k.layers.Dropout(0.5)(X, training=True)],
    "ADAPT": [adapt],
    "BUILDING": [lambda k: k.layers.Dense(1)(X)],
    "KERAS_STEP": [evaluate],
    "VALIDATION": [evaluate],
    "METRIC_UPDATE": [lambda k: k.metrics.Sum()(X)],
    "LOSS_SCALING": [scale_a_loss],
    "LEARNING_RATE_SCHEDULE": [follow_a_schedule],
    "LOG_COSH": [lambda k: k.losses.LogCosh()(X, X)],
    "BINARY_CROSS_ENTROPY": [lambda k: k.losses.binary_crossentropy(X, X)],
    "CATEGORICAL_CROSS_ENTROPY": [lambda k: k.losses.categorical_crossentropy(X, X)],
    "SPARSE_CROSS_ENTROPY": [lambda k: k.losses.sparse_categorical_crossentropy(LABELS, X)],
}
IN_TENSORFLOW = {
    "BACKWARD_PASS": [differentiate],
    "LOG_SUM_EXP": [lambda: tf.reduce_logsumexp(X)],
    "HIDDEN_ROOT": [lambda: tf.norm(X), lambda: tf.math.reduce_std(X)],
    "WHERE": [lambda: tf.where(X > 0, X, X), lambda: tf.compat.v1.where(X > 0, X, X)],
    "WRAPPER": [lambda: tf.where(X > 0, X, X)],
    "BINARY_CROSS_ENTROPY": [
        lambda: tf.nn.sigmoid_cross_entropy_with_logits(X, X),
        lambda: tf.compat.v1.nn.weighted_cross_entropy_with_logits(X, X, 2.0),
    ],
    "CATEGORICAL_CROSS_ENTROPY": [lambda: tf.nn.softmax_cross_entropy_with_logits(X, X)],
    "SPARSE_CROSS_ENTROPY": [lambda: tf.nn.sparse_softmax_cross_entropy_with_logits(LABELS, X)],
}


def runs_inside(name, program):
    return any(stacks.ran_inside(op, getattr(names, name)) for op in recorded(program).ops)


@both
@pytest.mark.parametrize("name", IN_KERAS)
def test_keras_runs_ops_in_the_code_of_this_name(library, name):
    for program in IN_KERAS[name]:
        assert runs_inside(name, lambda: program(library))


@pytest.mark.parametrize("name", IN_TENSORFLOW)
def test_tensorflow_runs_ops_in_the_code_of_this_name(name):
    for program in IN_TENSORFLOW[name]:
        assert runs_inside(name, program)


@both
def test_a_fit_has_the_variables_and_attributes_that_we_know(library):
    models = []
    trace = recorded(lambda: models.append(fit(library)))
    variables = {given.variable for site in query.sites(trace) for given in site.inputs if given.variable}
    for name in ("LOSS_SCALE", "LEARNING_RATE", "STEP_COUNTER"):
        assert any(map(getattr(names, name).search, variables)), (name, variables)
    assert len(list(filter(names.LAYER_STATISTIC.search, variables))) == 2
    assert any(stacks.ran_inside(op, names.FIT) for op in trace.ops)

    (model,) = models
    norm, dense = attributes.inner_layers(model)
    assert names.NORM_SCOPE.search(norm.name) and not names.NORM_SCOPE.search(dense.name)
    assert isinstance(attributes.history_of(model), library.callbacks.History)
    if library is keras:
        assert any(map(names.LOSS_TOTAL.search, variables))
        assert attributes.path_of(norm) == f"{model.name}/{norm.name}"
        assert isinstance(attributes.wrapped_variable(dense.kernel), tf.Variable)
        assert [variable.name for variable in attributes.metric_variables(model)] == ["total", "count"]


@both
def test_attention_has_a_query_and_a_key(library):
    trace = recorded(lambda: library.layers.MultiHeadAttention(1, 2, name="attention")(X[None], X[None]))
    layers = {sites.layer_of(op.name) for op in trace.ops if op.phase == "forward" and op.type in ("AddV2", "BiasAdd")}
    assert set(filter(names.QUERY_OR_KEY.search, layers)) == {"attention/query", "attention/key"}


@both
def test_what_keras_wraps_is_found_in_it(library):
    assert attributes.function_of_lambda(library.layers.Lambda(abs)) is abs
    assert attributes.function_of_loss(library.losses.MeanSquaredError()).__name__ == "mean_squared_error"
    assert attributes.is_py_dataset(type("Batches", (library.utils.Sequence,), {})())


@both
def test_fit_takes_the_arguments_that_we_read(library):
    read = {names.CALLBACKS, *names.INPUTS_AND_TARGETS, names.SAMPLE_WEIGHT, names.VALIDATION_DATA}
    read |= {names.STEPS_PER_EPOCH, names.VALIDATION_STEPS, names.VALIDATION_SPLIT}
    assert read <= set(inspect.signature(library.Model.fit).parameters)


def test_the_private_ops_exist():
    assert op_def_registry.get(names.ARGUMENT_OP) and op_def_registry.get(names.RESULT_OP)


def test_a_distributed_variable_has_its_copies():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        variable = tf.Variable(1.0)
    (copy,) = attributes.replica_copies(variable)
    assert copy is not variable and copy.numpy() == 1


def test_tensorflows_own_names_of_variables_and_scopes():
    trace = recorded(lambda: tf.Variable(X)[0])
    assert {given.variable for op in trace.ops for given in op.inputs} == {names.UNNAMED_VARIABLE, None}
    assert sites.scope_of(trace.ops[-1].name) == names.SLICE_SCOPE
    with tf.Graph().as_default():
        x = tf.constant(1.0)
        assert tf.gradients(x * x, x)[0].name.startswith(names.GRADIENT_SCOPE)


def test_the_files_of_the_frameworks_are_known():
    for function in (tf.where, keras.Model.fit, tf_keras.Model.fit):
        assert names.FRAMEWORK_FILE.search(inspect.unwrap(function).__code__.co_filename)
    assert names.AUTOGRAPH_FILE in tf.autograph.to_graph(differentiate).__code__.co_filename


def test_no_name_is_left_without_a_test():
    here = Path(__file__).read_text()
    defined = re.findall(r"^([A-Z_]+) =", inspect.getsource(names), re.MULTILINE)
    assert [name for name in defined if name[0] != "_" and not re.search(rf"\b{name}\b", here)] == []


def where_in_two_lines(x):
    choose = tf.where
    return choose(
        x > 0,
        x,
        0.0,
    )


@pytest.mark.parametrize("compile", [lambda function: function, tf.function], ids=["eager", "traced"])
@pytest.mark.parametrize(
    ("program", "is_users"),
    [
        (where_in_two_lines, True),
        (lambda x: keras.ops.where(x > 0, x, 0.0), True),
        (lambda x: tf.nn.dropout(x, 0.5, name="somewhere"), False),
        (lambda x: keras.losses.huber(x, 2 * x), False),
    ],
)
def test_a_where_of_the_users_is_told_from_a_librarys_by_the_stack(program, is_users, compile):
    trace = recorded(lambda: compile(program)(tf.constant(X)))
    assert {stacks.is_users_where(op) for op in trace.ops if op.type == "SelectV2"} == {is_users}


def message_of(program):
    with pytest.raises(tf.errors.OpError) as raised:
        program()
    return error_text.kernel_message(raised.value.message)


def test_the_words_of_tensorflows_errors():
    assert message_of(lambda: tf.gather(X, [5])) == "indices[0] = 5 is not in [0, 2)"
    assert error_text.table_size(message_of(lambda: tf.gather(X, [5]))) == 2
    assert error_text.is_end_of_sequence(message_of(iter(tf.data.Dataset.range(0)).get_next))
    assert error_text.quotes_as_no_number(message_of(lambda: tf.strings.to_number(["1", "x"])), b"x")
    assert error_text.is_about_label_range(
        message_of(lambda: tf.nn.sparse_softmax_cross_entropy_with_logits([0, 2], X))
    )
    labels = tf.sparse.from_dense([[1, 1, 1]])
    too_short = message_of(lambda: tf.compat.v1.nn.ctc_loss(labels, tf.ones([2, 1, 3]), [2]))
    assert error_text.is_about_too_few_frames(too_short)
