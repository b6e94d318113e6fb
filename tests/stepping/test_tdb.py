import base64
import signal
import threading
from pathlib import Path

import keras
import nbformat
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, in_kernel, python

import eagerdbg
from eagerdbg import tdb
from eagerdbg.errors import UnknownNameError, UsageError
from eagerdbg.op_callbacks import stream

v1 = tf.compat.v1
PAUSED = "PAUSED", None


@pytest.fixture(autouse=True)
def afresh():
    yield
    tdb.reset()


@pytest.fixture
def graph():
    with tf.Graph().as_default() as made:
        yield made


def step_to_end():
    while (outcome := tdb.s())[0] == "PAUSED":
        pass
    return outcome[1]


def test_a_graph_pauses_before_its_breakpoint_and_the_last_node_finishes(graph):
    c = tf.add(2, 3, name="c")
    d, _unneeded = tf.negative(c, name="d"), v1.placeholder(tf.int32) + c
    assert tdb.debug([d], breakpoints=[c]) == PAUSED
    assert (tdb.get_exe_queue(), tdb.get_value(c), tdb.get_value("c/x")) == (["c", "d"], None, 2)
    assert tdb.c() == ("FINISHED", [-5]) and tdb.get_value("c:0") == 5
    assert tdb.debug(d, break_immediately=True) == PAUSED
    assert [tdb.s() for _ in range(4)] == [("PAUSED", 2), ("PAUSED", 3), ("PAUSED", 5), ("FINISHED", [-5])]
    with pytest.raises(UsageError, match="nothing left to run"):
        tdb.s()


def test_feeds_cut_the_graph_and_errors_reach_the_caller(graph):
    x = v1.placeholder(tf.float32, [2], "x")
    doubled = x * 2
    total = tf.reduce_sum(doubled)
    assert tdb.debug([total], {"x:0": [1, 2]}) == ("FINISHED", [6])
    assert tdb.debug([total, doubled], {doubled: [1, 2]})[1][0] == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="must feed"):
        tdb.debug([total])
    with pytest.raises(UsageError, match="shape"):
        tdb.debug([total], {x: [1, 2, 3]})
    with pytest.raises(UnknownNameError):
        tdb.debug([total], breakpoints=["nowhere"])


def test_a_variable_has_its_present_value_by_name_too(graph):
    weight = v1.Variable(1.0, name="weight")
    with v1.Session() as session:
        session.run(weight.initializer)
        tdb.debug([weight.assign_add(2.0)], session=session)
        assert tdb.get_value("weight") == tdb.get_value("weight:0") == tdb.get_value(weight) == 3


def counted(calls, x):
    result = tf.numpy_function(lambda x: calls.append(1) or x, [x], x.dtype)
    return tf.ensure_shape(result, x.shape)


def training(calls, resource=True):
    weight = v1.Variable([1.0, 2.0], use_resource=resource)
    loss = tf.reduce_sum(tf.square(weight * counted(calls, tf.constant(3.0))))
    return [v1.train.AdamOptimizer(0.1).minimize(loss, v1.train.create_global_step()), loss]


def control_edges(calls):
    count = tf.Variable(0)
    with tf.control_dependencies([count.assign_add(1), counted(calls, tf.constant(1))]):
        first, second = count.read_value() + 1, tf.constant(5) * 2
    return [first, tf.group(first, second)]


def control_flow(calls, while_loop=tf.while_loop, cond=tf.cond):
    def body(i, array):
        return i + 1, array.write(i, counted(calls, i) * 2)

    count, array = while_loop(lambda i, _: i < 3, body, [0, tf.TensorArray(tf.int32, 3)])
    return [cond(count > 2, lambda: counted(calls, count), lambda: -count), array.stack()]


def old_control_flow(calls):
    v1.disable_control_flow_v2()
    try:
        return control_flow(calls)
    finally:
        v1.enable_control_flow_v2()


def dataset(calls):
    element = v1.data.make_one_shot_iterator(tf.data.Dataset.range(5, 9)).get_next()
    return [element + counted(calls, element), tf.reshape(tf.zeros([4]), tf.shape(tf.ones([2, 2])))]


def inviting_rewrites(calls):
    """Grappler finds ways around the values that are fed to these gradients and updates."""
    x = v1.placeholder_with_default(counted(calls, tf.constant([[1.0, -2.0], [3.0, 4.0]])), [None, 2])
    table, weight = tf.Variable(tf.ones([4, 2])), tf.Variable(tf.eye(2))
    dropped = tf.nn.dropout(x @ weight, 0.2, seed=1)
    loss = tf.reduce_sum(tf.gather(table, tf.argmax(x, 1)) ** 2) + tf.reduce_mean(dropped**2)
    return [v1.train.AdamOptimizer(0.5).minimize(loss), loss]


def functions_and_their_gradients(calls):
    x, weight = counted(calls, tf.constant([[1.0, -2.0], [3.0, 4.0]])), tf.Variable(tf.eye(2))
    rows = tf.scan(lambda total, row: tf.linalg.matvec(weight, total) + row, tf.function(lambda x: x * 2)(x) + 1)
    return tf.gradients(tf.cond(x[0, 0] > 0, lambda: tf.reduce_sum(rows), lambda: 0.0), weight)


def gradient_of_an_old_cond(calls):
    x = counted(calls, tf.constant(3.0))
    v1.disable_control_flow_v2()
    try:
        return tf.gradients(tf.cond(x > 0, lambda: x * x, lambda: -x), x)
    finally:
        v1.enable_control_flow_v2()


GRAPHS = control_edges, control_flow, old_control_flow, dataset
GRAPHS += inviting_rewrites, functions_and_their_gradients, gradient_of_an_old_cond


@pytest.mark.parametrize("build", [training, lambda calls: training(calls, False), *GRAPHS])
def test_stepping_a_graph_twice_does_what_running_it_twice_does(build):
    def outcome(run):
        with tf.Graph().as_default() as graph, v1.Session() as session:
            calls = []
            evals, variables = build(calls), v1.global_variables()
            session.run(v1.variables_initializer(variables))
            graph.finalize()
            return [run(session, evals) for _ in range(2)], session.run(variables), len(calls)

    def stepped(session, evals):
        tdb.debug(evals, session=session, break_immediately=True)
        return step_to_end()

    np.testing.assert_equal(outcome(stepped), outcome(v1.Session.run))


def test_the_nodes_after_a_cond_are_steps_of_their_own(graph):
    x = v1.placeholder(tf.float32, [])
    chosen = tf.cond(x > 0, lambda: x * 2, lambda: x)
    last = tf.negative(chosen + 1)
    assert tdb.debug([last], {x: 3}, breakpoints=[last]) == PAUSED
    assert (tdb.get_value(chosen), tdb.get_exe_queue(), tdb.c()) == (6, ["Neg"], ("FINISHED", [-7]))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), min_size=1, max_size=7))
def test_each_dependency_of_any_graph_runs_once_and_in_order(edges):
    with tf.Graph().as_default(), v1.Session() as session:
        nodes, ran = [tf.constant(1, tf.int64)], []
        for number, (a, b, control) in enumerate(edges):
            a, b = nodes[a % len(nodes)], nodes[b % len(nodes)]
            with tf.control_dependencies([b] if control else []):
                add = lambda x, y, number=number: ran.append(number) or x + y  # noqa: E731
                nodes.append(tf.numpy_function(add, [a, a if control else b], tf.int64))
        expected, needed = session.run(nodes[-1]), sorted(ran)
        ran.clear()
        assert tdb.debug([nodes[-1]]) == ("FINISHED", [expected]) and ran == needed


def arithmetic(x):
    return -(x + 3)


def test_a_function_pauses_after_each_op_and_then_finishes():
    assert tdb.debug(arithmetic, args=(tf.constant(2),), break_immediately=True) == PAUSED
    with pytest.raises(UsageError, match="only from an earlier run"):
        tdb.get_exe_queue()
    assert [tdb.s(), tdb.s(), tdb.s()] == [("PAUSED", 5), ("PAUSED", -5), ("FINISHED", [-5])]
    with pytest.raises(UsageError, match="it is done"):
        tdb.c()
    assert tdb.debug(arithmetic, args=[tf.constant(7)], breakpoints=["AddV2"]) == PAUSED
    tf.abs(tf.constant(1) + 1)  # The caller's own ops are no part of it.
    assert (tdb.get_exe_queue(), tdb.get_value("AddV2_0"), tdb.get_value("AddV2_0:0")) == (["Neg_0"], 10, 10)
    with pytest.raises(UnknownNameError, match="has run so far"):
        tdb.get_value("Neg_0")
    assert tdb.c() == ("FINISHED", [-10])


def test_what_break_on_gives_can_be_a_breakpoint_with_its_limits():
    assert tdb.debug(fit, breakpoints=[eagerdbg.break_on("Mul", element=2)]) == PAUSED
    assert tdb.get_value("map/Mul_0") == 4 and tdb.c()[0] == "FINISHED"


def test_a_run_that_takes_another_path_has_no_queue():
    def branch(x):
        return tf.abs(x) + 1 if x > 0 else tf.negative(x) + 1

    tdb.debug(branch, args=[1])
    tdb.debug(branch, args=[-1], breakpoints="Neg")
    with pytest.raises(UsageError, match="left the path"):
        tdb.get_exe_queue()


def fit():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, name="dense")])
    model.compile("sgd", "mse")
    with eagerdbg.debug_mode():
        model.fit(tf.data.Dataset.range(4).map(lambda n: ([n * 2], n)).batch(2), shuffle=False, verbose=0)
    return model.get_weights()[0]


def test_every_op_of_a_fit_can_be_stepped_and_the_weights_are_the_same():
    tdb.debug(fit, break_immediately=True)
    np.testing.assert_allclose(step_to_end()[0], fit(), rtol=1e-6)


@pytest.mark.parametrize("place", ["map/Mul_0", "dense/MatMul_0", lambda op: op.phase == "backward"])
def test_an_abandoned_session_unwinds_and_leaves_nothing(place):
    threads = set(threading.enumerate())
    assert tdb.debug(fit, breakpoints=[place]) == PAUSED and not stream.listeners
    assert tdb.debug(lambda: 1) == ("FINISHED", [1])
    assert not eagerdbg.is_debug_mode_enabled() and not stream.listeners
    assert not [each for each in set(threading.enumerate()) - threads if each.name.startswith("eagerdbg")]


def test_an_exception_reaches_the_caller_and_ends_the_session():
    def fails():
        return tf.matmul(tf.negative([[1.0, 2.0]]), [[1.0, 2.0]])

    assert tdb.debug(fails, breakpoints="Neg") == PAUSED
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        tdb.s()
    assert "fails" in [entry.name for entry in caught.traceback]
    with pytest.raises(UsageError, match="raised InvalidArgumentError"):
        tdb.s()


def test_a_breakpoint_that_matched_nothing_is_pointed_out(capsys):
    tdb.debug(arithmetic, args=[tf.constant(1)], breakpoints=["Negg"])
    assert "no op matched the breakpoint on Negg; ops that did run include Neg" in capsys.readouterr().err
    tdb.debug(lambda: list(tf.data.Dataset.range(2).map(tf.negative)), breakpoints="Neg")
    assert "seen only in debug mode" in capsys.readouterr().err


def test_after_ctrl_c_the_program_has_unwound_and_its_values_remain():
    def for_ever():
        tf.negative(4)
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while True:
                tf.abs(1)
        finally:
            unwound.append(True)

    unwound = []
    with pytest.raises(KeyboardInterrupt):
        tdb.debug(for_ever)
    assert unwound and tdb.get_value("Neg_0") == -4


def test_what_cannot_work_says_why():
    with pytest.raises(UsageError, match="cannot itself call debug"):
        tdb.debug(lambda: tdb.debug(lambda: 1))
    with pytest.raises(UsageError, match="RaggedTensor has no NumPy array"):
        tdb.python_op(print, [tf.ragged.constant([[1], []])])


def running_total(ctx, x):
    ctx.total = getattr(ctx, "total", 0) + x
    return ctx.total


def test_python_op_keeps_its_state_in_eager_code_and_in_a_tf_function():
    assert [int(tdb.python_op(running_total, [tf.constant(n)], tf.int32)) for n in (1, 2)] == [1, 3]
    compiled = tf.function(lambda x: tdb.python_op(running_total, [x], [tf.TensorSpec([], tf.int32)])[0] * 2)
    assert [int(compiled(tf.constant(n))) for n in (3, 4)] == [12, 20]
    assert int(tdb.python_op(running_total, [5], tf.int32, name="another")) == 5
    for _ in range(3):
        calls = tdb.python_op(lambda ctx, x: running_total(ctx, x), [1], tf.int32)
    assert int(calls) == 3
    with pytest.raises(UsageError, match="returned 1 values for 2 outputs"):
        tdb.python_op(running_total, [1], [tf.int32, tf.int32])


def test_python_op_in_a_graph_can_fill_a_placeholder(graph):
    out, seen = v1.placeholder(tf.int32), []
    (total,) = tdb.python_op(running_total, inputs=[tf.constant(2)], outputs=[out])
    look = tdb.python_op(lambda ctx, value: seen.append(value), [out])
    assert tdb.debug([-out, look], breakpoints=[total]) == PAUSED
    assert tdb.c() == ("FINISHED", [-2, None]) and seen == [2]
    with v1.Session() as session:
        assert session.run(total) == 4


def test_a_plot_is_called_every_time_but_written_only_now_and_then(capsys):
    from matplotlib import pyplot

    def squares(ctx, x):
        ctx.seen = [*getattr(ctx, "seen", []), x]
        pyplot.plot(ctx.seen)
        pyplot.show()
        lengths.append(len(ctx.seen))

    own, lengths, path = pyplot.figure(), [], Path("eagerdbg_plots/squares.png")
    tdb.plot_op(squares, [0])
    first = path.read_bytes()
    tdb.plot_op(squares, [4])
    assert first.startswith(b"\x89PNG") and path.read_bytes() == first and lengths == [1, 2]
    tdb.reset()
    assert path.read_bytes() != first and capsys.readouterr().err.count(str(path)) == 1
    assert pyplot.get_fignums() == [own.number] and not own.axes
    pyplot.close(own)


def test_after_a_reset_a_plot_has_the_same_file():
    kept = []
    for _ in range(2):
        tdb.plot_op(lambda ctx, x: kept.append(ctx) or tdb.loss_curve(ctx, x), [1.0], name="loss")
        tdb.reset()
    assert [path.name for path in Path("eagerdbg_plots").iterdir()] == ["loss.png"]


@pytest.mark.parametrize("plot", [tdb.loss_curve, tdb.gradient_sizes, tdb.weight_histograms, tdb.activation_histograms])
def test_the_ready_made_plots_take_awkward_values(plot):
    values = {"$a\\b$/kernel": tf.constant([np.nan, np.inf, 1]), "zero": tf.zeros([3], tf.bfloat16), "none": None}
    tdb.plot_op(plot, [{**values, "empty": tf.zeros([0]), "huge": tf.constant([-3e38, 3e38])}], name="../a name")
    assert [path.name[:6] for path in Path("eagerdbg_plots").iterdir()] == ["a_name"]


def test_gradient_sizes_are_norms_per_layer():
    from types import SimpleNamespace

    from matplotlib.figure import Figure

    ctx, figure = SimpleNamespace(), Figure()
    for scale in (1, 2):
        draw = tdb.gradient_sizes(ctx, {"a/kernel": np.array([3 * scale]), "a/bias": 4 * scale, "b/kernel": 1})
    draw(figure)
    assert {line.get_label().strip(): line.get_ydata().tolist() for line in figure.axes[0].lines} == {
        "a": [5, 10],
        "b": [1, 1],
    }


def test_a_script_that_ends_while_paused_exits_and_writes_its_last_figure():
    source = """if True:
        import tensorflow as tf
        from eagerdbg import tdb
        for loss in 3.0, 2.0:
            tdb.plot_op(tdb.loss_curve, [loss])
        open("before.png", "wb").write(open("eagerdbg_plots/loss_curve.png", "rb").read())
        print(tdb.debug(lambda: tf.negative(1), breakpoints="Neg"))
        """
    result = python("-c", source)
    assert result.returncode == 0 and "PAUSED" in result.stdout and "Traceback" not in result.stderr
    assert Path("eagerdbg_plots/loss_curve.png").read_bytes() != Path("before.png").read_bytes()


def test_the_example_notebook_in_a_real_kernel():
    notebook = nbformat.read(ROOT / "examples/step_and_plot.ipynb", 4)
    more = (
        "tdb.debug(lambda: (print('before'), tf.negative(1), print('after')), breakpoints='Neg');",
        "tdb.c();",
        "from matplotlib import pyplot\n"
        "for x in range(3): tdb.plot_op(lambda ctx, x: (pyplot.plot([0, x]), pyplot.show()), [x])",
    )
    notebook.cells += map(nbformat.v4.new_code_cell, more)
    *cells, started, resumed, shown = in_kernel(notebook)
    assert [output.text for output in started + resumed] == ["before\n", "after\n"] and len(resumed) == len(shown) == 1
    texts = [outputs[-1]["data"]["text/plain"] for outputs in cells[1:6]]
    assert texts[0] == "('PAUSED', None)" and "-inf" in texts[1] and "nan" in texts[2] and "FINISHED" in texts[3]
    assert "['c', 'd']" in texts[4] and "-5" in texts[4]
    figures = [base64.b64decode(output["data"]["image/png"]) for output in cells[-1] if "data" in output]
    assert len(figures) == 4 and not Path("eagerdbg_plots").exists()
