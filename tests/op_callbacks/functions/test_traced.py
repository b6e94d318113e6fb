"""What a trace says of a function whose graph ran op by op."""

import bdb
import gc
import sys
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import (
    PDB,
    ask,
    command,
    ending,
    in_terminal,
    mirrored,
    ops_of,
    plain_text,
    recorded,
    this_line,
    write,
)

import eagerdbg
from eagerdbg import tdb

X = np.random.default_rng(0).uniform(1, 2, (12, 3)).astype(np.float32)


def traced(program, **options):
    return recorded(program, functions="traced", **options)


def fit(**options):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    body = [layers.Dense(4, "tanh", name="hidden"), layers.BatchNormalization(name="norm"), layers.Dense(1, name="out")]
    model = keras.Sequential([keras.Input((3,)), *body], name="model")
    model.compile("adam", "mse", **options)
    model.fit(tf.data.Dataset.from_tensor_slices((X, X[:, 0])).batch(3), verbose=0, shuffle=False)


@pytest.mark.parametrize("options", [{}, {"jit_compile": True}, {"steps_per_execution": 3}], ids=str)
def test_a_layers_ops_have_the_names_lines_and_steps_that_its_python_body_gives_them(options):
    def facts(trace):
        ops = [op for op in trace.ops if op.name.startswith("model/") and op.type != "ReadVariableOp"]
        return [(op.name, op.step, op.file, op.line) for op in ops if op.outputs and "float" in op.outputs[0].dtype]

    with eagerdbg.debug_mode():
        by_body, by_graph = recorded(lambda: fit(**options)), traced(lambda: fit(**options))
    assert facts(by_graph) == facts(by_body) and {fact[1] for fact in facts(by_graph)} == {0, 1, 2, 3}
    slope = by_graph.get_ops("gradient_tape/model/hidden/TanhGrad_0")[2]
    assert (slope.forward.name, slope.forward.step) == ("model/hidden/Tanh_0", 2)
    pulled = [op.element for op in by_graph.transitive_inputs(slope) if op.element and op.step >= 1]
    assert [source.index for source in pulled[-1].sources] == [6, 7, 8]


def test_scopes_nest_through_calls_and_a_module_keeps_its_own():
    class Block(tf.Module):
        @tf.Module.with_name_scope
        def __call__(self, x):
            return tf.exp(x)

    block, inner = Block(name="block"), tf.function(lambda x: tf.sin(x[0]))

    @tf.function
    def outer(x):
        for _ in range(2):
            with tf.name_scope("part"):
                inner(x), block(x)
        return tf.cos(x)

    def program():
        with tf.name_scope("caller"):
            outer(tf.constant([1.0]))

    assert [op.name for op in traced(program).ops] == [op.name for op in recorded(program).ops]


def distance(weight):
    return tf.sqrt(tf.reduce_sum(tf.square(weight)))


ROOT_LINE = this_line() - 3


@pytest.mark.parametrize("way", ["inside", "around", "nested", "branch", "traced earlier"])
def test_why_follows_a_gradient_to_its_forward_line(way):
    weight = tf.Variable([0.0, 0.0], name="weight")
    forward = {
        "around": tf.function(distance),
        "nested": tf.function(distance),
        "branch": lambda w: tf.cond(w[0] < 1, lambda: distance(w), lambda: w[0]),
    }.get(way, distance)

    def step():
        with tf.GradientTape() as tape:
            loss = forward(weight) + tf.sqrt(weight[0] + 1)
        weight.assign_sub(tape.gradient(loss, weight))

    step = step if way == "around" else tf.function(step)
    if way == "traced earlier":
        step.get_concrete_function()
    finding = eagerdbg.why(traced(step))
    assert (finding.status, finding.origin.type, finding.origin.forward.name) == ("found", "SqrtGrad", "Sqrt_0")
    assert (finding.file, finding.line, finding.damage.variable) == (__file__, ROOT_LINE, "weight")


def test_gradients_are_found_by_name_and_a_missing_one_is_noted():
    weight, unused = tf.Variable(3.0, name="weight"), tf.Variable(1.0, name="unused")

    @tf.function
    def slopes():
        with tf.GradientTape() as tape:
            loss = tf.square(tf.exp(weight * 0)) * weight + tf.round(unused)
        return tape.gradient(loss, [weight, unused])[0]

    trace = traced(slopes, mode="full")
    assert (trace.gradients("weight"), trace.gradients("Exp_0")) == ([1.0], [6.0])
    assert [note.message for note in eagerdbg.why(trace).notes] == [
        "unused got no gradient: Round_0 has none, and cuts the path"
    ]


def test_an_op_that_raises_is_the_finding_and_the_error_is_the_compiled_functions():
    pick = tf.function(lambda index: tf.gather(X, index))
    with pytest.raises(tf.errors.InvalidArgumentError) as plain:
        pick(tf.constant([99]))
    with pytest.raises(tf.errors.InvalidArgumentError) as caught, eagerdbg.record(functions="traced") as run:
        pick(tf.constant([99]))
    finding = eagerdbg.why(run.path)
    assert (finding.summary, finding.line) == ("GatherV2_0 raised InvalidArgumentError in step 0", this_line() - 6)
    assert caught.value.message == plain.value.message


@pytest.mark.parametrize("nested", [False, True])
def test_a_nan_that_only_constant_folding_makes_is_found_at_its_op(nested):
    def loss(p):
        rest = (1 - tf.square(p)) + 1e-10
        return tf.reduce_sum(tf.math.log(rest) * 2)

    compiled = tf.function(tf.function(loss) if nested else loss)
    warning = pytest.warns(eagerdbg.DivergenceWarning, match="Log is NaN or infinite when loss is compiled")
    with warning, eagerdbg.record(functions="traced") as run:
        assert float(compiled(tf.constant([0.5, 1.0]))) == -np.inf
    finding = eagerdbg.why(run.path)
    assert (finding.status, finding.origin.name, finding.line) == ("found", "Log_0", this_line() - 7)
    assert (
        finding.summary
        == "in step 0, Log_0 is NaN or infinite when loss is compiled, and finite when it is run op by op"
    )


def test_a_nan_that_xla_drops_is_still_found_and_the_program_gets_xlas_result():
    @tf.function(jit_compile=True)
    def largest_root(x):
        return tf.reduce_max(tf.sqrt(x))

    x = tf.constant([4.0, -1.0, 9.0])
    expected = float(largest_root(x))
    if np.isnan(expected):
        pytest.skip("this XLA keeps the NaN")
    warning = pytest.warns(eagerdbg.DivergenceWarning, match="Max is finite when largest_root is compiled by XLA")
    with warning, eagerdbg.record(functions="traced") as run:
        assert float(largest_root(x)) == expected
    finding = eagerdbg.why(run.path)
    assert (finding.status, finding.origin.name) == ("found", "Sqrt_0")
    assert finding.notes[0].message.startswith("Max_0 is finite when largest_root is compiled by XLA")


def test_a_label_that_xla_takes_for_nan_is_named():
    loss = tf.function(tf.nn.sparse_softmax_cross_entropy_with_logits, jit_compile=True)
    finding = eagerdbg.why(traced(lambda: loss(tf.constant([0, 3]), X[:2])))
    assert (finding.status, finding.origin.type) == ("found", "SparseSoftmaxCrossEntropyWithLogits")
    assert "label value of 3" in finding.cause


def test_a_check_that_xla_leaves_out_is_told_of():
    checked = tf.function(lambda x: tf.debugging.check_numerics(x, "bad"), jit_compile=True)
    with pytest.warns(eagerdbg.DivergenceWarning, match="CheckNumerics raises when it is run by itself"):
        traced(lambda: checked(tf.constant(np.nan)))


@pytest.mark.parametrize("functions", ["traced", "op_by_op"])
def test_what_keras_leaves_to_xla_stays_there_and_the_trace_says_so(functions):
    with eagerdbg.record(functions=functions) as run:
        assert float(keras.ops.mean(tf.ones([100_000], tf.float16))) == pytest.approx(1, abs=0.01)
    opaque = [op.attrs["function"] for op in eagerdbg.load(run.path).ops if op.opaque]
    if not opaque:
        pytest.skip("this Keras has no such workaround")
    assert opaque == ["xla_reduce_mean"]
    assert "the inside of compiled functions: xla_reduce_mean" in command("info", run.path).out


@pytest.mark.parametrize("functions", ["traced", "op_by_op"])
def test_dropout_under_xla_is_recorded_with_the_masks_of_the_compiled_function(functions):
    def masks():
        dropout = keras.layers.Dropout(0.5, seed=1)
        dropped = tf.function(lambda x: dropout(x, training=True), jit_compile=True)
        return [dropped(X) for _ in range(2)]

    trace = recorded(masks, functions=functions, mode="full")
    np.testing.assert_array_equal([op.outputs[0].value() for op in ops_of(trace, "SelectV2")], masks())
    assert len(ops_of(trace, "StatelessRandomUniformV2")) == 2


def draw():
    return tf.random.normal([3]), tf.random.shuffle(tf.range(7))


@pytest.mark.parametrize("seed", [1, None])
def test_the_recorded_draws_are_the_programs_also_after_steps_that_ran_compiled(seed):
    tf.random.set_seed(seed)
    compiled, got = tf.function(draw), []
    with eagerdbg.record(functions="traced", mode="full", steps=[3, 5]) as run:
        for _ in range(7):
            got.append([part.numpy().tolist() for part in compiled()])
            run.next_step()
    trace = eagerdbg.load(run.path)
    pairs = zip(trace.get_tensors("RandomStandardNormal_0"), trace.get_tensors("RandomShuffle_0"), strict=True)
    assert [[part.tolist() for part in pair] for pair in pairs] == [got[3], got[5]]
    assert len({str(each) for each in got}) == 7


def test_draws_that_cannot_be_known_are_said_to_be_others():
    tf.random.set_seed(1)
    compiled = tf.function(draw)
    expected = [compiled()[0].numpy().tolist() for _ in range(2)]
    tf.random.set_seed(1)
    compiled()
    warning = pytest.warns(eagerdbg.DivergenceWarning, match="draw other numbers")
    with warning, eagerdbg.record(functions="traced") as run:
        assert compiled()[0].numpy().tolist() == expected[1]
    assert eagerdbg.why(run.path).status == "unknown"


def test_a_function_with_effects_goes_on_drawing_after_the_recording():
    def draws(recording):
        tf.random.set_seed(1)
        compiled = tf.function(lambda: tf.numpy_function(np.square, [tf.random.uniform([])], tf.float32))
        with recording:
            first = float(compiled())
        return first, float(compiled()), float(compiled())

    assert draws(eagerdbg.record(functions="traced")) == draws(tf.name_scope("plain"))


class Stopping(keras.layers.Layer):
    def call(self, x, training=False):
        if training:
            breakpoint()
        return x


def test_a_function_with_a_breakpoint_stops_on_real_values_only_and_warns_once(monkeypatch):
    seen = []

    def stop():
        frame = sys._getframe(1)
        while "x" not in frame.f_locals:
            frame = frame.f_back
        seen.append(frame.f_locals["x"].numpy().shape)

    monkeypatch.setattr(sys, "breakpointhook", stop)
    model = keras.Sequential([keras.Input((3,)), Stopping(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.warns(eagerdbg.DivergenceWarning, match="runs its Python body.*holds a breakpoint") as said:
        traced(lambda: model.fit(X, X[:, 0], batch_size=6, verbose=0))
    assert seen == [(6, 3), (6, 3)] and [each.category for each in said].count(eagerdbg.DivergenceWarning) == 1


def test_so_does_one_with_a_debuggers_line_breakpoint_from_when_it_is_set():
    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if self.break_here(frame):
                seen.append(float(frame.f_locals["x"]))
            self.set_continue()

    @tf.function(autograph=False)
    def double(x):
        return x * 2

    seen, debugger, line = [], Debugger(), this_line() - 2
    with eagerdbg.record(functions="traced"):
        double(tf.constant(1.0))
        debugger.set_break(__file__, line)
        try:
            with pytest.warns(eagerdbg.DivergenceWarning, match="holds a breakpoint"):
                debugger.runcall(lambda: double(tf.constant(2.0)))
        finally:
            debugger.clear_all_breaks()
        double(tf.constant(3.0))
    assert seen == [2.0] and double.experimental_get_tracing_count() == 1


def test_a_graph_that_cannot_run_op_by_op_stays_compiled(capsys):
    @tf.function
    def old_fashioned(x):
        array = tf.raw_ops.TensorArrayV3(size=1, dtype=tf.float32) if not tf.executing_eagerly() else None
        return tf.sqrt(x) + (0.0 if array is None else array.flow * 0)

    (call,) = traced(lambda: old_fashioned(tf.constant(4.0))).ops
    assert call.opaque and call.outputs[0].health.max == 2
    assert "its TensorArrayV3 op works only inside a graph" in capsys.readouterr().err


def test_at_a_stop_in_a_function_a_variable_has_the_value_that_the_function_has_given_it():
    count, seen = tf.Variable(1.0), []
    step = tf.function(lambda: tf.sqrt(count.assign_add(3.0)) + count.assign_add(1.0))
    with eagerdbg.break_on("Sqrt", lambda op: seen.append(float(count))):
        assert step() == 7
    assert seen == [4] and float(count) == 5
    tdb.debug(step, breakpoints="Sqrt")
    assert tdb.get_value(count) == 8 and float(count) == 5
    assert tdb.c()[0] == tdb.FINISHED and float(count) == 9
    tdb.reset()


def test_an_op_breakpoint_stops_at_the_line_in_the_graph_with_its_variables():
    script = write(
        "train.py",
        """
        import tensorflow as tf

        @tf.function
        def root(x, power):
            shifted = x - 2
            return tf.sqrt(shifted) ** power

        print("got", root(tf.constant([1.0, 6.0]), 2).numpy(), root.experimental_get_tracing_count())
        """,
    )
    session = in_terminal("-m", "eagerdbg", "run", "--break", "has_inf_or_nan", script)
    session.expect(PDB)
    assert "train.py(6)" in plain_text(session.before)
    assert "([-1.0, 4.0], 2, 'Sqrt_0')" in ask(session, "p shifted.numpy().tolist(), power, op.name")
    ask(session, "breakoff")
    session.sendline("c")
    status, _, rest = ending(session)
    assert status == 0 and "got [nan  4.] 1" in rest


def test_a_function_and_its_variables_are_freed_with_the_programs_last_reference():
    def program():
        weight = tf.Variable(1.0)

        @tf.function
        def step():
            if weight > 0:
                weight.assign_add(tf.random.normal([]))

        step()
        references.extend(map(weakref.ref, [weight, step.get_concrete_function().graph]))

    references = []
    with eagerdbg.record(functions="traced"):
        program()
        gc.collect()
        gc.collect()
        assert [each() for each in references] == [None, None]


def test_a_function_that_cannot_be_run_twice_is_said_not_to_have_run_compiled():
    def logged(x):
        return tf.numpy_function(np.square, [tf.tanh(x)], tf.float32)

    effect, bare = tf.function(logged), tf.function(lambda x: tf.numpy_function(np.square, [x], tf.float32))
    (notice,) = traced(lambda: [each(X) for each in (effect, effect, bare)]).notices
    assert notice.startswith("logged ran op by op and not compiled, as its PyFunc op cannot be repeated")


@pytest.mark.parametrize("way", ["legacy optimizer", "collectives"])
def test_tf_keras_keeps_its_names_steps_and_weights(way):
    tf_keras = pytest.importorskip("tf_keras")
    strategy, options = tf.distribute.get_strategy(), {"steps_per_execution": 2}
    if way == "collectives":
        strategy, options = mirrored(), {}

    def train():
        tf_keras.utils.set_random_seed(0)
        with strategy.scope():
            norm = tf_keras.layers.BatchNormalization(synchronized=way == "collectives")
            body = [tf_keras.Input((3,)), tf_keras.layers.Dense(2, "tanh", name="hidden"), norm]
            model = tf_keras.Sequential(body, name="model")
            model.compile(tf_keras.optimizers.legacy.SGD(), "mse", **options)
        model.fit(tf.data.Dataset.from_tensor_slices((X[:8], X[:8, :2])).batch(4), verbose=0)
        weights.append(np.concatenate([each.ravel() for each in model.get_weights()]))

    weights = []
    train()
    trace = traced(train)
    names = [f"model/hidden/Tanh_{replica}" for replica in range(strategy.num_replicas_in_sync)]
    assert [(op.step, op.name) for op in ops_of(trace, "Tanh")] == [(step, name) for step in (0, 1) for name in names]
    assert bool(ops_of(trace, "CollectiveReduceV2")) == (way == "collectives")
    np.testing.assert_allclose(*weights, rtol=0, atol=1e-6 if options else 0)
