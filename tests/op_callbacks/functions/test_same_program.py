"""A program whose traced graphs run op by op does what it does without us. The oracle is that same program."""

import contextlib
import logging
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import IS_KERAS_3_5, mirrored

import eagerdbg

X = np.random.default_rng(0).uniform(1, 2, (12, 4)).astype(np.float32)
#: Each program, with the type of an op that has to be seen inside its functions.
PROGRAMS = {}


def program(op_type):
    return lambda function: PROGRAMS.setdefault(function.__name__, (function, op_type)) and function


@program("Mul")
def retraces_for_each_python_number():
    traced = []

    @tf.function
    def scale(x, factor):
        traced.append(factor)
        return x * factor

    results = [scale(X, factor) for factor in (1, 2, 2, 3)]
    return results, traced, scale.experimental_get_tracing_count()


@program("AssignAddVariableOp")
def keeps_the_first_value_of_an_attribute():
    class Warmup:
        rate, weight = 0.0, tf.Variable(1.0)

        @tf.function
        def step(self):
            self.weight.assign_add(self.rate * self.weight)

    warmup = Warmup()
    for warmup.rate in (0.0, 0.5, 1.0):
        warmup.step()
    return warmup.weight


@program(None)
def makes_a_variable_in_every_call():
    return tf.function(lambda: tf.Variable(1.0) + 1)()


@program("RandomStandardNormal")
def makes_its_variable_in_the_first_call():
    made = []

    @tf.function
    def accumulate():
        if not made:
            made.append(tf.Variable(tf.random.normal([3])))
        return made[0].assign_add(tf.random.normal([3]))

    return [accumulate() for _ in range(3)]


@program("Sqrt")
def branches():
    @tf.function
    def choose(x, number):
        if x[0] > 0:
            x = tf.sqrt(x)
        return tf.switch_case(number, [lambda: x + 1, lambda: -x, lambda: x * x])

    return [choose(tf.constant([value]), tf.constant(number)) for value in (4.0, -4.0) for number in (0, 1, 7)]


@program("TensorListSetItem")
def loops_over_a_tensor_array_with_a_gradient():
    weight = tf.Variable(0.5)

    @tf.function
    def unrolled(rows):
        with tf.GradientTape() as tape:
            state, states = tf.zeros([4]), tf.TensorArray(tf.float32, len(rows))
            for index in tf.range(len(rows)):
                state = tf.tanh(state * weight + rows[index])
                states = states.write(index, state)
            loss = tf.reduce_sum(states.stack())
        return loss, tape.gradient(loss, weight)

    return unrolled(X)


@program("TanhGrad")
def has_a_tape_around_the_call():
    weight = tf.Variable(X[0])
    inner = tf.function(lambda x: tf.tanh(x * weight))
    outer = tf.function(lambda x: tf.reduce_sum(inner(x) * inner(x + 1)))
    with tf.GradientTape() as second:
        with tf.GradientTape() as first:
            loss = outer(X)
        slope = first.gradient(loss, weight)
    return loss, slope, second.gradient(slope, weight)


@program("Sign")
def has_a_custom_gradient():
    @tf.custom_gradient
    def rounded(x):
        return tf.round(x), lambda gradient: gradient * tf.sign(x)

    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = rounded(x) ** 2
        return tape.gradient(y, x)

    return slope(tf.constant([-2.2, 3.1]))


@program("Cos")
def calls_tf_gradients():
    return tf.function(lambda x: tf.gradients(tf.sin(x), x))(tf.constant(X))


@program("Sin")
def differentiates_forwards():
    x, sine = tf.constant(X[0]), tf.function(tf.sin)
    with tf.autodiff.ForwardAccumulator(x, tf.ones(4)) as accumulator:
        y = sine(x)
    return accumulator.jvp(y)


@program("AssignAddVariableOp")
def takes_the_iterator_up_to_its_end():
    total = tf.Variable(0.0)
    step = tf.function(lambda rows: total.assign_add(tf.reduce_sum(next(rows) * next(rows))))
    rows, seen = iter(tf.data.Dataset.from_tensor_slices(X[:5]).map(tf.square)), []
    with pytest.raises(tf.errors.OutOfRangeError):
        while True:
            seen.append(step(rows))
    return seen, total


@program("Sqrt")
def loops_over_an_iterator():
    @tf.function
    def total(rows):
        found = 0.0
        for row in rows:
            found += tf.sqrt(row[0])
        return found

    return total(iter(tf.data.Dataset.from_tensor_slices(X)))


@program("Sqrt")
def loops_over_a_dataset_and_breaks():
    count = tf.Variable(0)

    @tf.function
    def total(rows):
        found = 0.0
        for row in rows.batch(2):
            count.assign_add(1)
            found += tf.sqrt(row[0, 0])
            if found > 3:
                break
        return found

    return total(tf.data.Dataset.from_tensor_slices(X).shuffle(12, seed=1)), count


@program("Mul")
def builds_a_pipeline_inside():
    @tf.function
    def first_two(x):
        rows = iter(tf.data.Dataset.from_tensor_slices(x).map(lambda row: row + 1).repeat())
        return next(rows) * next(rows)

    return first_two(X)


@program("RandomUniform")
def draws_call_after_call():
    @tf.function
    def draw(count):
        shape = [count, 3]
        return (
            tf.random.uniform(shape),
            tf.random.normal(shape, dtype=tf.float64),
            tf.random.truncated_normal(shape),
            tf.random.uniform(shape, 0, 1000, tf.int64),
            tf.random.uniform(shape, dtype=tf.float16),
            tf.random.shuffle(tf.range(9)),
            tf.random.gamma(shape, 2.0),
            tf.random.categorical(tf.ones([2, 5]), count),
        )

    first = [draw(tf.constant(count)) for count in (2, 5, 2)]
    tf.random.set_seed(3)
    return first, draw(tf.constant(2))


@program("RngReadAndSkip")
def draws_from_a_generator():
    generator = tf.random.Generator.from_seed(1)
    draw = tf.function(lambda: generator.normal([3]))
    return draw(), draw(), generator.state


@program("EagerPyFunc")
def calls_python_once_per_call_and_draws():
    calls = []

    def double(x):
        calls.append(len(calls))
        return x * 2

    draw = tf.function(lambda: tf.py_function(double, [tf.random.uniform([2])], tf.float32))
    return [draw() for _ in range(3)], calls


@program("LookupTableInsertV2")
def fills_a_table():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    @tf.function
    def count(word):
        table.insert(word, table.lookup(word) + 1)
        return table.lookup(word)

    return [count(tf.constant(word)) for word in "aba"]


@program("PrintV2")
def prints_and_writes_summaries():
    writer = tf.summary.create_file_writer("logs")

    @tf.function
    def report(x):
        tf.print("the sum is", tf.reduce_sum(x))
        with writer.as_default(1):
            return tf.summary.write("sum", tf.reduce_sum(x))

    return report(X)


@program("StringUpper")
def takes_ragged_sparse_and_text():
    @tf.function
    def mixed(ragged, sparse, words):
        return (ragged * 2).to_tensor(), tf.sparse.reduce_sum(sparse, 1), tf.strings.upper(words)

    return mixed(tf.ragged.constant([[1], [2, 3]]), tf.sparse.from_dense(X), tf.constant(["a", "b"]))


@program("GatherV2")
def indexes_out_of_range():
    return tf.function(lambda x, index: tf.gather(x, index))(X, tf.constant([99]))


@program("Assert")
def fails_an_assertion_after_an_update():
    count = tf.Variable(0)

    @tf.function
    def step(x):
        with tf.control_dependencies([count.assign_add(1)]):
            tf.debugging.assert_negative(x, "too large")

    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        step(X)
    return count


@program("AddV2")
def has_a_failing_op_that_nothing_uses():
    @tf.function
    def careless(x, index):
        tf.gather(x, index) * 2
        return x + 1

    return careless(X, tf.constant([99]))


@program("Exp")
def calls_a_concrete_function_and_a_saved_model():
    module = tf.Module()
    module.weight = tf.Variable(2.0)
    module.grow = tf.function(lambda x: module.weight.assign(tf.exp(x) + module.weight), [tf.TensorSpec([])])
    tf.saved_model.save(module, "saved")
    loaded = tf.saved_model.load("saved")
    return module.grow.get_concrete_function()(tf.constant(1.0)), loaded.grow(0.0), loaded.weight


@program("Square")
def is_called_by_several_threads():
    total = tf.Variable(0.0)
    add = tf.function(lambda: total.assign_add(tf.square(1.0), use_locking=True)).get_concrete_function()
    threads = [threading.Thread(target=lambda: [add() for _ in range(20)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return total


def fitted(*layers, optimizer="adam", x=X, dataset=True, size=5, **options):
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *layers, keras.layers.Dense(1)])
    model.compile(optimizer, "mse", metrics=["mae"], **options)
    data = [tf.data.Dataset.from_tensor_slices((x, X[:, 0])).batch(size)] if dataset else [x, X[:, 0], size]
    return model.fit(*data, epochs=2, verbose=0, shuffle=not dataset).history, model.get_weights()


def dropping():
    return keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)


@program("MatMul")
def fits():
    return fitted(*dropping(), dataset=False)


@program("StatelessRandomUniformV2")
def fits_under_xla():
    return fitted(*dropping(), jit_compile=True)


@program("MatMul")
def fits_several_steps_per_execution():
    return fitted(*dropping(), steps_per_execution=2)


@program("MatMul")
def accumulates_gradients():
    return fitted(optimizer=keras.optimizers.AdamW(gradient_accumulation_steps=2))


@program("IsFinite")
def scales_its_loss():
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    return fitted(keras.layers.Dense(4, dtype="mixed_float16"), optimizer=optimizer)


@program("SigmoidGrad")
def fits_an_embedding_and_an_lstm():
    return fitted(keras.layers.Embedding(20, 3), keras.layers.LSTM(2), x=(X * 9).astype(np.int32), optimizer="sgd")


@program("MatMul")
def needs_xla_for_its_convolutions():
    layers = keras.layers
    convolutions = [layers.Conv1D(4, 1, groups=2)]
    if not IS_KERAS_3_5:  # It cannot train this layer on a CPU.
        convolutions.append(layers.Conv1D(2, 1, data_format="channels_first"))
    return fitted(layers.Reshape((2, 2)), layers.Dense(4), *convolutions, layers.Flatten(), optimizer="sgd")


@program("MatMul")
def fits_on_two_replicas():
    with mirrored().scope():
        return fitted(keras.layers.Dense(3), optimizer="sgd", size=4)


def exactly(value):
    def part(leaf):
        if not (tf.is_tensor(leaf) or isinstance(leaf, np.ndarray)):
            return leaf
        array = np.asarray(leaf.numpy() if tf.is_tensor(leaf) else leaf)
        return array.dtype.name, array.shape, array.tolist() if array.dtype == object else array.tobytes()

    return tf.nest.map_structure(part, value)


def outcome(function):
    keras.utils.set_random_seed(1)
    try:
        return exactly(function())
    except (ValueError, tf.errors.OpError) as error:
        if function not in (makes_a_variable_in_every_call, indexes_out_of_range):
            raise
        return type(error), getattr(error, "message", str(error)).strip().splitlines()[-1].partition("[Op:")[0]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_the_same_results_traces_errors_and_output(name, capfd):
    function, op_type = PROGRAMS[name]
    expected = outcome(function), capfd.readouterr().err.count("the sum is")
    with eagerdbg.record(functions="traced") as run:
        assert (outcome(function), capfd.readouterr().err.count("the sum is")) == expected
    trace = eagerdbg.load(run.path)
    assert op_type is None or op_type in {op.type for op in trace.ops}
    opaque = {op.attrs["function"] for op in trace.ops if op.opaque}
    assert all("conv_xla" in each for each in opaque) and bool(opaque) == (name == "needs_xla_for_its_convolutions")


@pytest.mark.parametrize(
    "function",
    [takes_the_iterator_up_to_its_end, loops_over_an_iterator, loops_over_a_dataset_and_breaks,
     builds_a_pipeline_inside, fits_several_steps_per_execution, fits_on_two_replicas],
)  # fmt: skip
def test_so_it_has_in_debug_mode(function):
    expected = outcome(function)
    with eagerdbg.debug_mode(), eagerdbg.record(functions="traced") as run:
        assert outcome(function) == expected
    assert any(op.type == "IteratorGetNext" and op.element for op in eagerdbg.load(run.path).ops)


def test_tensorflow_still_warns_of_retracing(caplog):
    scale = tf.function(lambda factor: tf.constant(1) * factor)
    logger = logging.getLogger("tensorflow")
    with contextlib.ExitStack() as stack:
        logger.addHandler(caplog.handler)
        stack.callback(logger.removeHandler, caplog.handler)
        stack.enter_context(eagerdbg.record(functions="traced"))
        for factor in range(6):
            scale(factor)
    assert "triggered tf.function retracing" in caplog.text


LEAVES = st.sampled_from(["x", "weight", "noise", "update"])
GRAPHS = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(st.sampled_from(["tanh", "call", "loop"]), inner)
        | st.tuples(st.sampled_from(["add", "mul", "cond"]), inner, inner)
    ),
    max_leaves=6,
)


def evaluate(graph, x, weight, count):
    def of(part, x=x):
        return evaluate(part, x, weight, count)

    match graph:
        case "x":
            return x
        case "weight":
            return x * weight
        case "noise":
            return x + tf.random.normal([2])
        case "update":
            count.assign_add(1.0)
            return x / count
        case "tanh", a:
            return tf.tanh(of(a))
        case "add", a, b:
            return of(a) + of(b)
        case "mul", a, b:
            return tf.sin(of(a) * of(b))
        case "call", a:
            return tf.function(lambda x: of(a, x), autograph=False)(x)
        case "cond", a, b:
            return tf.cond(x[0] > 0, lambda: of(a), lambda: of(b))
        case "loop", a:
            turn = lambda n, x: (n + 1, tf.cos(of(a, x)))  # noqa: E731
            return tf.while_loop(lambda n, _: n < 2, turn, (0, x), parallel_iterations=1)[1]


@settings(max_examples=25)
@given(GRAPHS, st.booleans())
def test_in_a_random_graph_the_recorded_ops_give_what_the_compiled_function_does(graph, tape_inside):
    def run():
        tf.random.set_seed(0)
        weight, count = tf.Variable([0.5, -1.5]), tf.Variable(1.0, trainable=False)

        def forward(x):
            return tf.math.softsign(evaluate(graph, x, weight, count) * weight)

        def both(x, forward):
            with tf.GradientTape() as tape:
                y = forward(x)
            return tf.math.asinh(tf.concat([y, tape.gradient(y, weight)], 0))

        compiled = tf.function(forward, autograph=False)
        step = tf.function(lambda x: both(x, forward), autograph=False) if tape_inside else lambda x: both(x, compiled)
        return [step(tf.constant([sign, 2.0])).numpy() for sign in (1.0, -1.0, 1.0)], float(count)

    expected, count = run()
    with eagerdbg.record(functions="traced", mode="full") as recording:
        assert exactly(run()) == exactly((expected, count))
    trace = eagerdbg.load(recording.path)
    recorded = [op.outputs[0].value() for op in trace.ops if op.type == "Asinh"]
    np.testing.assert_allclose(recorded, expected, rtol=1e-3, atol=1e-5)
    slopes = [op for op in trace.ops if op.type == "TanhGrad"]
    assert all(np.array_equal(op.forward.outputs[0].value(), op.inputs[0].value()) for op in slopes)
