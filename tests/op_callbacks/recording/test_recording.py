"""What a recording holds. TensorFlow's reader and NumPy are the oracles."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from support import only, ops_of, recorded, this_line
from tensorflow.python.debug.lib.debug_events_reader import DebugDataReader

import eagerdbg
from eagerdbg.errors import UsageError, ValueNotKeptError
from eagerdbg.op_callbacks.recording import op_record

ODD = [1.5, -2.0, 0.0, np.nan, np.inf, -np.inf, np.inf]


def stock_executions(path, op_type):
    reader = DebugDataReader(str(path))
    reader.update()
    return reader, [reader.read_execution(d) for d in reader.executions(digest=True) if d.op_type == op_type]


def test_tensorflows_reader_returns_the_values_and_stacks_of_a_map_function(debugging):
    def triple(x):
        return x * 3

    line = this_line() - 2
    trace = recorded(lambda: list(tf.data.Dataset.range(3).map(triple)), mode="full")
    reader, executions = stock_executions(trace.path, "Mul")
    assert [reader.execution_to_tensor_values(execution) for execution in executions] == [[0], [3], [6]]
    host, stack = reader.read_execution_stack_trace(executions[0])
    assert (__file__, line, "triple") in stack
    assert reader.source_lines(host, __file__)[line - 1].strip() == "return x * 3"
    assert "CPU:0" in reader.device_name_by_id(executions[0].output_tensor_device_ids[0])
    assert len(reader.executions(digest=True)) == len(trace.ops)


def test_health_vectors_and_tensor_ids_are_those_of_tensorflows_own_dump():
    x = tf.constant([ODD])
    tf.debugging.experimental.enable_dump_debug_info(os.path.abspath("stock"), "FULL_HEALTH", -1)
    tf.negative(x)
    tf.debugging.experimental.disable_dump_debug_info()
    with eagerdbg.record() as run:
        y = tf.negative(x)
    (stock,), (ours,) = stock_executions("stock", "Neg")[1], stock_executions(run.path, "Neg")[1]
    assert (ours.debug_tensor_values, ours.tensor_debug_mode) == (stock.debug_tensor_values, stock.tensor_debug_mode)
    assert (ours.input_tensor_ids, ours.output_tensor_ids) == (stock.input_tensor_ids, (y._id,))


def test_an_op_has_all_its_fields():
    with eagerdbg.record() as run, tf.name_scope("block"):
        run.next_step()
        a = tf.ones([2, 3]) + 1
        with tf.device("CPU:1"):
            tf.matmul(a, a, transpose_b=True), (line := this_line())
    trace = eagerdbg.load(run.path)
    op = only(trace, "MatMul")
    assert (op.name, op.step, op.file, op.line, op.phase) == ("block/MatMul_0", 1, __file__, line, "forward")
    assert (op.thread, op.worker, op.forward, op.element, op.error) == ("MainThread", None, None, None, None)
    assert op.device.endswith("CPU:1")
    assert op.attrs.items() >= {"transpose_b": True, "T": "float32"}.items()
    assert (__file__, line) in [(frame.file, frame.line) for frame in op.stack]
    assert [tensor.producer for tensor in op.inputs] == [only(trace, "AddV2")] * 2
    (output,) = op.outputs
    assert (output.name, output.dtype, output.shape, output.health.mean) == ("block/MatMul_0:0", "float32", (2, 2), 12)
    assert output.dtype == np.float32 and output.dtype == tf.float32
    assert 0 < op.duration < 60


def test_each_run_gets_its_own_folder_however_it_is_started():
    recording = eagerdbg.record("runs")
    decorated = recording(lambda n: tf.range(n))
    decorated(1)
    decorated(2)
    recording.start().start()
    tf.range(3)
    recording.stop()
    recording.stop()
    tf.range(4)
    assert sorted(only(eagerdbg.load(p), "Range").outputs[0].shape for p in recording.path.parent.iterdir()) == [
        (1,),
        (2,),
        (3,),
    ]
    assert eagerdbg.load("runs").path.name == recording.path.name


@pytest.mark.parametrize(
    "options", [{"mode": "all"}, {"name": "("}, {"steps": 0}, {"steps": "1"}, {"functions": "x"}, {"max_bytes": -1}]
)
def test_bad_settings_are_refused_by_name(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        eagerdbg.record(**options)


def test_modes_keep_what_they_promise():
    outputs = {mode: only(recorded(lambda: tf.exp([0.0]), mode=mode), "Exp").outputs[0] for mode in ("ops", "health")}
    assert (outputs["ops"].health, outputs["ops"].shape, outputs["health"].health.max) == (None, (1,), 1)
    for tensor in outputs.values():
        with pytest.raises(ValueNotKeptError, match="--mode full"):
            tensor.value()


NUMERIC = "float16 bfloat16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
VALUES = [np.arange(6).reshape(2, 3).astype(tf.as_dtype(name).as_numpy_dtype) for name in NUMERIC.split()]
VALUES += [np.float32(2), np.zeros((0, 3), np.float32), np.zeros(0, np.int32), np.ones(2, ml_dtypes.float8_e5m2)]
VALUES += [np.array(b"a\0", object), np.array([[b"", b"\xff\0"]], object), np.zeros((2, 0), object)]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: f"{value.dtype}{value.shape}")
def test_full_mode_round_trips_in_both_readers(value):
    trace = recorded(lambda: tf.raw_ops.Identity(input=tf.constant(value, tf.as_dtype(value.dtype))), mode="full")
    reader, executions = stock_executions(trace.path, "Identity")
    op = only(trace, "Identity")
    for got in op.outputs[0].value(), op.inputs[0].value(), reader.execution_to_tensor_values(executions[0])[0]:
        assert (got.dtype, got.shape, got.tolist()) == (value.dtype, value.shape, value.tolist())


def test_quantized_values_round_trip():
    trace = recorded(lambda: tf.quantization.quantize([0.0, 1.0], 0, 1, tf.quint8), mode="full")
    output = only(trace, "QuantizeV2").outputs[0]
    assert (output.dtype, output.value().tolist(), output.health.max) == ("quint8", [0, 255], 255)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_health_of_floats(dtype):
    health = only(recorded(lambda: tf.negative(tf.constant(ODD, dtype))), "Neg").outputs[0].health
    assert (health.nan_count, health.neg_inf_count, health.pos_inf_count, health.zero_count) == (1, 2, 1, 1)
    assert (health.min, health.max, health.mean) == pytest.approx((-1.5, 2, 0.5 / 3))


def test_health_of_complex_numbers_and_extreme_integers():
    def program():
        tf.negative([3 + 4j, 0, complex(0, np.nan), complex(np.inf, 1)])
        tf.bitwise.invert(np.array([2**63 - 1, -(2**63), -1]))

    trace = recorded(program)
    health = only(trace, "Neg").outputs[0].health
    assert (health.nan_count, health.inf_count, health.zero_count, health.max) == (1, 1, 1, 5)
    health = only(trace, "Invert").outputs[0].health
    assert (health.min, health.max, health.zero_count) == (-(2**63), 2**63 - 1, 1)


def test_outputs_stay_in_their_slots_under_a_dtype_filter():
    trace = recorded(lambda: (tf.math.top_k([1.0, 3.0]), tf.exp(1.0)), mode="full", dtype="int")
    (op,) = trace.ops
    assert [tensor.has_value for tensor in op.outputs] == [False, True]
    assert trace.get_tensors(op.name, slot=1) == [[1]]
    reader, executions = stock_executions(trace.path, "TopKV2")
    assert reader.execution_to_tensor_values(executions[0]) == [None, [1]]


def test_filters_leave_names_as_they_are():
    def program():
        for _ in range(3):
            tf.exp(tf.sin(1.0))

    assert [op.name for op in recorded(program, op_type="Exp|Cos").ops] == ["Exp_0", "Exp_1", "Exp_2"]
    assert [op.name for op in recorded(program, name=".*_1").ops] == ["Sin_1", "Exp_1"]


@pytest.mark.parametrize("convert", [tf.constant, np.array])
def test_the_op_that_raised_is_recorded_with_its_inputs(convert):
    with pytest.raises(tf.errors.InvalidArgumentError), eagerdbg.record() as run:
        tf.raw_ops.MatMul(a=tf.ones([2, 3]) * 2, b=convert(np.ones((4, 5), np.float32)))
    op = eagerdbg.load(run.path).ops[-1]
    assert (op.type, op.outputs, op.error.type) == ("MatMul", (), "InvalidArgumentError")
    assert "[2,3]" in op.error.message
    assert [tensor.shape for tensor in op.inputs] == [(2, 3), (4, 5)]
    assert op.inputs[0].producer.type == "Mul"
    assert op.inputs[0].value().sum() == 12


def test_variables_are_recorded_after_updates_in_place():
    v, m = tf.Variable([1.0, 2.0], name="v"), tf.Variable([0.0, 0.0], name="m")

    def program():
        v.assign_add([1.0, 1.0])
        v.scatter_update(tf.IndexedSlices([9.0], [0]))
        tf.raw_ops.ResourceApplyMomentum(var=v.handle, accum=m.handle, lr=1.0, grad=[1.0, 1.0], momentum=0.0)
        tf.raw_ops.Square(x=v)

    trace = recorded(program, mode="full")
    updates = [(t.variable, t.value().tolist()) for op in trace.ops for t in op.outputs if t.variable]
    assert updates == [("v", [2, 3]), ("v", [9, 3]), ("v", [8, 2]), ("m", [1, 1])]
    assert only(trace, "Square").inputs[0].producer.type == "ResourceApplyMomentum"


def test_an_input_that_no_op_produced_is_recorded_once():
    x = tf.constant([1.0, np.nan])
    trace = recorded(lambda: (tf.sin(x), tf.cos(x)))
    first, second = (op.inputs[0] for op in trace.ops)
    assert (first.name, first.producer, first.health.nan_count) == ("Sin_0:in0", None, 1)
    assert second == first


def test_health_mode_keeps_the_inputs_of_an_op_that_makes_a_non_finite_value_within_a_bound():
    huge = tf.zeros(op_record.MAX_EVIDENCE_BYTES // 4 + 1)
    trace = recorded(lambda: (tf.sin(tf.math.log(tf.abs([-1.0, 0.0]))), 1 / huge))
    assert only(trace, "Log").inputs[0].value().tolist() == [1, 0]
    assert not only(trace, "Abs").outputs[0].has_value
    assert not only(trace, "RealDiv").inputs[1].has_value


def test_a_backward_op_has_its_forward_op_and_that_ops_line():
    w = tf.Variable([3.0, 4.0])
    with eagerdbg.record() as run:
        with tf.GradientTape() as tape:
            squares, line = w * np.float32([1, 2]), this_line()
            loss = tf.sqrt(tf.reduce_sum(squares))
        tape.gradient(loss, w)
    trace = eagerdbg.load(run.path)
    backward = [op for op in trace.ops if op.phase == "backward"]
    assert (backward[-1].forward, backward[-1].line) == (trace.get_ops("Mul_0")[0], line)
    gradient = only(trace, "SqrtGrad")
    assert (gradient.name, gradient.forward, gradient.line) == (
        "gradient_tape/SqrtGrad_0",
        only(trace, "Sqrt"),
        line + 1,
    )


def test_a_long_tape_keeps_every_forward_link():
    x = tf.constant(0.5)
    with eagerdbg.record(op_type="Tanh") as run:
        with tf.GradientTape() as tape:
            tape.watch(y := x)
            for _ in range(2500):
                y = tf.tanh(y)
        tape.gradient(y, x)
    assert [op.forward.index for op in ops_of(eagerdbg.load(run.path), "TanhGrad")] == list(range(2500))[::-1]


def test_threads_are_recorded_whenever_they_started():
    with ThreadPoolExecutor(1, "old") as old:
        old.submit(tf.exp, 0.0).result()
        with eagerdbg.record() as run, ThreadPoolExecutor(4, "new") as new:
            old.submit(tf.sin, 1.0).result()
            list(new.map(lambda n: tf.cos(float(n)), range(200)))
        old.submit(tf.exp, 0.0).result()
    trace = eagerdbg.load(run.path)
    assert only(trace, "Sin").thread == "old_0"
    assert sorted(op.inputs[0].health.max for op in ops_of(trace, "Cos")) == list(range(200))
    assert len(trace.ops) == 201


def test_the_replica_threads_of_a_python_body_are_recorded_with_the_users_line():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())
    with strategy.scope():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="out")], name="net")
        model.compile("sgd", "mse")
    trace = recorded(lambda: model.fit(np.ones((8, 2)), np.ones(8), batch_size=4, verbose=0), functions="op_by_op")
    forward = [op for op in ops_of(trace, "MatMul") if op.phase == "forward" and "between" not in op.name]
    assert [(op.step, op.device[-5:]) for op in forward] == [(s, d) for s in (0, 1) for d in ("CPU:0", "CPU:1")]
    assert {op.file for op in forward} == {__file__}
    assert threading.current_thread().name not in {op.thread for op in forward}


def test_a_notebook_cells_source_is_stored_and_a_small_trace_is_small(monkeypatch):
    source = "y = tf.exp(1.0)\nz = y * y\n"
    monkeypatch.setitem(
        __import__("linecache").cache, "<cell-1>", (len(source), None, source.splitlines(True), "<cell-1>")
    )
    trace = recorded(lambda: exec(compile(source, "<cell-1>", "exec"), {"tf": tf}))
    assert trace.source(trace.ops[1].file)[trace.ops[1].line - 1] == "z = y * y"
    assert sum(path.stat().st_size for path in trace.path.iterdir()) < 50_000


def test_recordings_can_overlap():
    outer = eagerdbg.record("a").start()
    x = tf.exp(1.0)
    inner = eagerdbg.record("b", mode="full").start()
    tf.sin(x)
    outer.stop()
    tf.cos(x)
    inner.stop()
    assert [op.type for op in eagerdbg.load("a").ops] == ["Exp", "Sin"]
    assert [(op.type, op.inputs[0].producer) for op in eagerdbg.load("b").ops] == [("Sin", None), ("Cos", None)]


@pytest.mark.parametrize("checker_first", [False, True])
def test_it_works_beside_check_numerics(checker_first):
    recording = eagerdbg.record()
    for start in (tf.debugging.enable_check_numerics, recording.start)[:: 1 if checker_first else -1]:
        start()
    try:
        assert tf.function(lambda x: x + 1).get_concrete_function(tf.TensorSpec([]))(tf.constant(1.0)) == 2
        with pytest.raises(tf.errors.InvalidArgumentError, match="Infinity or NaN"):
            tf.math.log(0.0)
    finally:
        recording.stop()
        tf.debugging.disable_check_numerics()
    assert [op.type for op in eagerdbg.load().ops] == ["AddV2", "Equal", "Log"]


def test_tensorflows_function_is_a_one_word_change():
    writer = eagerdbg.enable_dump_debug_info(
        "logs", "FULL_TENSOR", -1, op_regex="Exp|Range", tensor_dtypes=[tf.float32]
    )
    assert eagerdbg.enable_dump_debug_info("logs", "FULL_TENSOR", -1, "Exp|Range", [tf.float32]) is writer
    tf.exp(tf.sin(0.0)), tf.range(2)
    writer.FlushExecutionFiles()
    eagerdbg.disable_dump_debug_info()
    reader, executions = stock_executions("logs", "Exp")
    assert (len(reader.executions()), reader.execution_to_tensor_values(executions[0])) == (1, [1.0])
    eagerdbg.enable_dump_debug_info("logs", tensor_dtypes=lambda dtype: dtype.is_integer)
    tf.exp(0.0), tf.range(2)
    assert [op.type for op in eagerdbg.load("logs").ops] == ["Range"]
    with pytest.raises(ValueError, match="tensor_debug_mode"):
        eagerdbg.enable_dump_debug_info("logs", "ALL")


def test_an_op_with_more_inputs_than_a_record_can_link_is_left_out_with_a_warning():
    with pytest.warns(eagerdbg.RecordingWarning, match="65,535 inputs"), eagerdbg.record() as run:
        assert tf.abs(tf.add_n([tf.constant(1)] * 70_000)).numpy() == 70_000
    assert [op.type for op in eagerdbg.load(run.path).ops] == ["Abs"]


def test_an_op_whose_error_message_is_not_utf8_is_recorded_as_failed():
    with pytest.raises(UnicodeDecodeError), eagerdbg.record() as run:
        tf.strings.to_number(b"caf\xe9")
    origin = eagerdbg.why(run.path).origin
    assert (origin.type, origin.inputs[0].value()) == ("StringToNumber", b"caf\xe9")
