"""What works without the recorder works under it, however functions are run."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_KERAS_3_5, only, ops_of, python, recorded, write
from tensorflow.python.distribute import tpu_strategy

import eagerdbg
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.graphs.unwritten import is_unwritten
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.op_callbacks.tracker import OpTracker

layers, optimizers = keras.layers, keras.optimizers
IMAGES = np.random.default_rng(0).uniform(0.1, 0.9, (2, 4, 4, 4)).astype(np.float32)


@pytest.fixture(params=["traced", "op_by_op"])
def functions(request):
    return request.param


def trained(*hidden, optimizer="sgd", loss="mse", **options):
    model = keras.Sequential([keras.Input(IMAGES.shape[1:]), *hidden, layers.Flatten(), layers.Dense(2, "softmax")])
    model.compile(optimizer, loss, **options)
    logs = [model.train_on_batch(IMAGES, np.eye(2)) for _ in range(2)]
    return np.concatenate([np.ravel(each) for each in (*logs, *model.get_weights())])


KERAS = {
    "accumulation": lambda: trained(optimizer=optimizers.AdamW(gradient_accumulation_steps=2)),
    "scaled accumulation": lambda: trained(
        optimizer=optimizers.LossScaleOptimizer(optimizers.SGD(gradient_accumulation_steps=2))
    ),
    "averaged and clipped": lambda: trained(optimizer=optimizers.SGD(use_ema=True, global_clipnorm=0.1)),
    "groups": lambda: trained(layers.Dense(4), layers.Conv2D(4, 2, groups=2)),
    "channels first": lambda: trained(layers.Dense(4), layers.Conv2D(2, 2, data_format="channels_first")),
    "groups in 3D": lambda: trained(layers.Dense(4), layers.Reshape((2, 4, 2, 4)), layers.Conv3D(2, 2, groups=2)),
    "only under XLA": lambda: trained(
        layers.BatchNormalization(), layers.Conv2DTranspose(2, 2, data_format="channels_first"), jit_compile=True
    ),
    "CTC": lambda: tf.function(keras.losses.CTC())(tf.constant([[1, 2]] * 2), IMAGES[:, 0]),
    "critical section": lambda: tf.function(lambda x, lock: lock.execute(lambda: x + 1))(IMAGES, tf.CriticalSection()),
    "recurrent": lambda: trained(layers.Reshape((2, 32)), layers.GRU(2)),
    "loss and metric": lambda: trained(loss="categorical_focal_crossentropy", metrics=[keras.metrics.AUC(5)]),
    "float16 mean": lambda: keras.ops.mean(tf.ones([100_000], tf.float16)),
    "scan": lambda: tf.function(lambda x: keras.ops.scan(lambda a, b: (a + b, a * b), x[0], x)[1])(IMAGES),
}


@pytest.mark.parametrize("name", KERAS)
def test_keras_gives_the_same_numbers(name, functions):
    if name == "channels first" and IS_KERAS_3_5:
        pytest.skip("it cannot train that layer on a CPU")
    results = []
    for context in (contextlib.nullcontext(), eagerdbg.record(functions=functions)):
        keras.utils.set_random_seed(0)
        with context:
            results.append(KERAS[name]())
    np.testing.assert_allclose(*results, rtol=0, atol=0 if functions == "traced" else 1e-5)
    assert eagerdbg.why(eagerdbg.load()).status != "found"


def test_each_accumulated_gradient_is_a_step_and_counting_runs_no_op(functions):
    weight, optimizer = keras.Variable(1.0), optimizers.SGD(gradient_accumulation_steps=3)
    optimizer.build([weight])
    step = tf.function(lambda x: optimizer.apply([tf.tanh(x)], [weight]))
    trace = recorded(lambda: [step(tf.constant(1.0)) for _ in range(4)], functions=functions)
    assert [op.step for op in ops_of(trace, "Tanh")] == [0, 1, 2, 3]
    assert not ops_of(trace, "FloorDiv")


def test_a_function_that_tpu_strategy_refuses_to_run_eagerly_runs(functions):
    step = tf.function(lambda x: (tpu_strategy.validate_run_function(print), x + 1)[1])
    with eagerdbg.record(functions=functions):
        assert step(tf.constant(1)) == 2


def test_a_sharded_tensor_is_recorded_as_unmeasured_with_one_warning():
    script = write(
        "sharded.py",
        """
        import warnings, eagerdbg, tensorflow as tf
        from tensorflow.experimental import dtensor
        devices = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
        mesh = dtensor.create_mesh([("batch", 2)], devices=["CPU:0", "CPU:1"])
        total = tf.function(lambda x: tf.reduce_sum(tf.square(x + x)))
        x = dtensor.call_with_layout(tf.ones, dtensor.Layout(["batch"], mesh), shape=[2])
        with eagerdbg.record():
            assert float(total(dtensor.DVariable(x))) == 8
        assert any("stays compiled" in notice for notice in eagerdbg.load().notices)
        for mode, size in [("health", 2), ("health", 200), ("full", 2)]:
            x = dtensor.call_with_layout(tf.ones, dtensor.Layout(["batch"], mesh), shape=[size])
            with warnings.catch_warnings(record=True) as caught, eagerdbg.record(mode=mode, functions="op_by_op"):
                with eagerdbg.break_on("has_inf_or_nan", action=print):
                    assert float(total(dtensor.DVariable(x))) == 4 * size
            assert [each.category for each in caught].count(eagerdbg.RecordingWarning) == 1
            trace = eagerdbg.load()
            square, summed = (op.outputs[0] for op in trace.ops if op.type in ("Square", "Sum"))
            assert (square.shape, square.health, square.has_value) == ((size,), None, False)
            assert (summed.health.max, eagerdbg.why(trace).status) == (4 * size, "unknown")
        """,
    )
    done = python(script)
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def asynchronous():
    tf.config.experimental.set_synchronous_execution(False)
    try:
        yield
    finally:
        tf.experimental.async_clear_error()
        tf.config.experimental.set_synchronous_execution(True)


FAILING = {
    "GatherV2": lambda weight, index: tf.gather(weight * 2, index),
    "AssignAddVariableOp": lambda weight, index: weight.assign_add(tf.ones(index)) + 1,
}


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("op_type", FAILING)
def test_under_asynchronous_execution_the_op_that_fails_is_the_finding(op_type, in_function, functions):
    fail = tf.function(FAILING[op_type]) if in_function else FAILING[op_type]
    weight, index = tf.Variable(tf.ones(3), shape=[None]), tf.constant([7])
    with asynchronous(), pytest.raises(tf.errors.InvalidArgumentError), eagerdbg.record(functions=functions) as run:
        fail(weight, index).numpy()
    assert [op.type for op in eagerdbg.load(run.path).ops if op.error] == [op_type]
    assert eagerdbg.why(run.path).origin.type == op_type


def test_and_a_failing_node_that_nothing_uses_does_not_fail_the_others():
    careless = tf.function(lambda x, index: (tf.gather(x, index), x + 1)[1])
    with asynchronous(), eagerdbg.record(functions="traced"):
        assert careless(tf.ones(1), tf.constant([7])).numpy() == [2]
        assert not tf.config.experimental.get_synchronous_execution()


def block_lstm(x):
    zeros = {name: tf.zeros(3) for name in ("wci", "wcf", "wco")} | {"cs_prev": x, "h_prev": x, "b": tf.zeros(12)}
    return tf.raw_ops.BlockLSTMV2(seq_len_max=1, x=tf.stack([x, x]), w=tf.ones([6, 12]), **zeros)[6]


def batch_norm(x):
    return tf.compat.v1.nn.fused_batch_norm(x[None, None], x[0], x[0], x[0], x[0], is_training=False)[0]


UNWRITTEN = {
    "Svd": (lambda x: tf.linalg.svd(x, compute_uv=False), [0]),
    "SelfAdjointEigV2": (lambda x: tf.linalg.eigvalsh(x), [0]),
    "Eig": (lambda x: tf.linalg.eigvals(x), [0]),
    "BlockLSTMV2": (block_lstm, [1, 6]),
    "FusedBatchNormV3": (batch_norm, [0]),
}


@pytest.mark.parametrize("op_type", UNWRITTEN)
def test_an_output_that_no_kernel_writes_is_neither_measured_nor_compared(op_type, functions):
    function, written = UNWRITTEN[op_type]

    def run(garbage):
        x = tf.eye(3) + 1
        for size in (1, 3, 9, 18):
            np.full(size, garbage, np.float32)
        with tf.GradientTape() as tape:
            tape.watch(x)
            tf.function(function)(x)

    traces = [recorded(lambda: run(each), functions=functions, mode="full") for each in (np.nan, 1)]
    assert [each.slot for each in only(traces[0], op_type).outputs if each.health or each.has_value] == written
    assert not eagerdbg.diff(*traces)
    assert eagerdbg.why(traces[0]).status == "clean"


def test_the_same_outputs_are_measured_when_they_are_asked_for():
    trace = recorded(lambda: (tf.linalg.svd(tf.eye(2)), tf.linalg.eigh(tf.eye(2))))
    assert all(each.health for op in trace.ops for each in op.outputs)


def test_of_a_cudnn_rnn_only_an_lstm_writes_its_cell_state():
    def written(op_type, mode):
        return [slot for slot in range(4) if not is_unwritten(op_type, {"rnn_mode": mode}, slot)]

    assert [written("CudnnRNNV3", mode) for mode in ("gru", "lstm")] == [[0, 1], [0, 1, 2]]
    assert [written("CudnnRNNBackpropV3", mode) for mode in (b"gru", b"lstm")] == [[0, 1, 3], [0, 1, 2, 3]]


@pytest.mark.parametrize(("owner", "method"), [(OpTracker, "track"), (Recorder, "_append")])
def test_a_failure_of_ours_costs_the_op_and_one_warning(owner, method, functions, monkeypatch):
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda self, op, *rest: 1 / 0 if op.type == "Neg" else original(self, op, *rest))
    compute, stops = tf.function(lambda x: tf.square(tf.abs(-x) + -x)), []
    with (
        pytest.warns(eagerdbg.RecordingWarning, match="eagerdbg failed on them .ZeroDivisionError") as caught,
        eagerdbg.record(functions=functions) as run,
        eagerdbg.break_on("Square", action=stops.append),
    ):
        assert compute(tf.constant(-2.0)).numpy() == 16
    trace = eagerdbg.load(run.path)
    assert ([op.type for op in trace.ops], len(caught), len(stops)) == (["Abs", "AddV2", "Square"], 1, 1)
    assert [each.producer and each.producer.type for each in only(trace, "AddV2").inputs] == ["Abs", None]
    assert eagerdbg.why(trace).status == "unknown"


def test_a_graph_that_we_fail_to_read_stays_compiled(monkeypatch):
    monkeypatch.setattr(Schedule, "_find_uses", lambda self: 1 / 0)
    with pytest.warns(eagerdbg.RecordingWarning, match="ZeroDivisionError"), eagerdbg.record(functions="traced"):
        assert tf.function(lambda x: x * x)(tf.constant(3)).numpy() == 9
    assert [op.opaque for op in eagerdbg.load().ops] == [True]
