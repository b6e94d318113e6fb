"""Dumps that TensorFlow writes, with its own readers as the oracles."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import assert_command_agrees, command, only, ops_of, recorded, status_of_why, this_line
from tensorflow.python.debug.lib.debug_data import DebugDumpDir
from tensorflow.python.debug.lib.debug_events_reader import DebugDataReader
from tensorflow.python.debug.wrappers.dumping_wrapper import DumpingDebugWrapperSession

import eagerdbg
from eagerdbg.errors import ValueNotKeptError

v1 = tf.compat.v1
MODES = ["NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR"]


def tfdbg_v2(mode, **options):
    @tf.function
    def inner(x):
        with tf.name_scope("scope"):
            return tf.exp(tf.math.log(x))

    tf.debugging.experimental.enable_dump_debug_info(os.path.abspath("tfdbg"), mode, -1, **options)
    try:
        for shift in (1.0, -1.0):
            tf.math.top_k(inner(tf.add([0.5, 2.0], shift))), (line := this_line())
    finally:
        tf.debugging.experimental.disable_dump_debug_info()
    reader = DebugDataReader("tfdbg")
    reader.update()
    return eagerdbg.load("tfdbg"), reader, line


@pytest.mark.parametrize("mode", MODES)
def test_a_v2_dump_has_the_ops_and_edges_that_tensorflow_reads(mode):
    trace, reader, line = tfdbg_v2(mode)
    in_graph = [op for op in trace.ops if not op.name[-1].isdigit()]
    assert trace.mode == mode
    assert [op.name for op in in_graph] == [each.op_name for each in reader.graph_execution_traces(digest=True)]
    assert [op.type for op in trace.ops if op not in in_graph] == ["AddV2", "FunctionCall", "TopKV2"] * 2
    assert [op.inputs[0].producer for op in ops_of(trace, "Exp")] == ops_of(trace, "Log")
    top = ops_of(trace, "TopKV2")[1]
    assert (top.name, top.file, top.line) == ("TopKV2_1", __file__, line)
    assert [op.name for op in trace.find_path("AddV2_1", top)] == ["AddV2_1", "inner/FunctionCall_1", "TopKV2_1"]
    assert top.stack == tuple(
        frame[1:] if len(frame) == 4 else frame
        for frame in reader.read_execution_stack_trace(reader.executions()[-1])[1]
    )
    assert "tf.math.log" in trace.source(__file__)[ops_of(trace, "Log")[0].line - 1]
    for name in ("info", "lt", "ls"):
        assert command(name, "tfdbg").status == 0


@pytest.mark.parametrize("mode", ["CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "FULL_TENSOR"])
def test_a_v2_dumps_health_finds_the_nan(mode):
    trace, *_ = tfdbg_v2(mode)
    assert [op.outputs[0].health.is_finite for op in ops_of(trace, "Log")] == [True, False]
    first = command("lt", "tfdbg", "-f", "has_inf_or_nan", "--json").json[0]
    assert first["health"]["nan_count"] == (None if mode == "CURT_HEALTH" else 1)


def test_a_v2_dumps_values_and_shapes():
    trace, reader, _ = tfdbg_v2("FULL_TENSOR")
    logs = [each for each in reader.graph_execution_traces(digest=True) if each.op_name == "scope/Log"]
    np.testing.assert_array_equal(
        trace.get_tensors("scope/Log"), list(map(reader.graph_execution_trace_to_tensor_value, logs))
    )
    np.testing.assert_array_equal(trace.get_tensors("TopKV2_0", 1), [[1]])


def test_outputs_that_tfdbgs_filter_shifted_are_not_put_in_the_wrong_slot():
    trace, *_ = tfdbg_v2("FULL_TENSOR", tensor_dtypes=[tf.int32])
    with pytest.raises(ValueNotKeptError, match="without saying which"):
        trace.get_tensors("TopKV2_0", 0)


@pytest.fixture
def v1_dump():
    """Two runs on two devices: an initializer, then a loop over a fed value."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default():
            variable = v1.Variable([1.0, 0.0], name="outer/inner/v", use_resource=False)
            fed = v1.placeholder(tf.float32, [], name="fed")
            with tf.device("CPU:1"):
                scaled = tf.multiply(variable, fed, name="outer/scaled")
            with tf.device("CPU:0"), tf.control_dependencies([tf.square(fed, name="first")]):
                log = tf.math.log(scaled, name="log")
            count = v1.while_loop(lambda i: i < fed, lambda i: tf.add(i, 1, name="step"), [0.0], name="loop")
            watch = lambda *_: (["DebugIdentity", "DebugNumericSummary"], ".*", ".*")  # noqa: E731
            config = v1.ConfigProto(device_count={"CPU": 2})
            config.graph_options.rewrite_options.disable_meta_optimizer = True
            session = DumpingDebugWrapperSession(v1.Session(config=config), "v1", watch_fn=watch)
            session.run(variable.initializer)
            session.run([log, count], {fed: 3.0})
    finally:
        v1.enable_control_flow_v2()
    return sorted(Path("v1").iterdir())


def test_a_v1_run_has_the_tensors_and_edges_that_tensorflow_reads(v1_dump):
    trace, tfdbg = eagerdbg.load(v1_dump[1]), DebugDumpDir(str(v1_dump[1]), validate=False)
    assert trace.devices == sorted(tfdbg.devices())
    for name, slot in {(each.node_name, each.output_slot) for each in tfdbg.dumped_tensor_data}:
        ours = [t.value() for op in trace.get_ops(name) for t in op.outputs if t.slot == slot and t.has_value]
        np.testing.assert_array_equal(ours, tfdbg.get_tensors(name, slot, "DebugIdentity"))
        assert trace.get_ops(name)[0].type == tfdbg.node_op_type(name)
    assert trace.get_tensors("loop/step") == [1, 2, 3]
    assert [op.inputs[0].value() for op in trace.get_ops("loop/step")] == [0, 1, 2]
    assert [op.name for op in trace.producers("log")] == tfdbg.node_inputs("log")
    assert trace.find_path("outer/inner/v", "log")[-1].name == "log"
    assert "first" in command("li", "-c", "log", v1_dump[1]).out
    assert "first" not in command("li", "log", v1_dump[1]).out
    assert "log" in command("lo", "-c", "first", v1_dump[1]).out
    summary = tfdbg.get_tensors("log", 0, "DebugNumericSummary")[0][:14]
    np.testing.assert_allclose(trace.get_ops("log")[0].outputs[0].numeric_summary(), summary, rtol=1e-6)


def test_the_parent_of_v1_runs_has_one_step_per_run(v1_dump):
    trace = eagerdbg.load("v1")
    before, after = (op.outputs[0] for op in trace.get_ops("outer/inner/v"))
    assert (before.op.step, after.op.step, after.value().tolist()) == (0, 1, [1, 0])
    with pytest.raises(ValueNotKeptError, match="not initialized"):
        before.value()
    assert (trace.session_runs[1]["input_names"], trace.damage) == (["fed:0"], [])
    assert "log:0" in trace.session_runs[1]["fetches"]


def test_a_v1_run_survives_cut_and_stray_files(v1_dump):
    files = sorted(path for path in v1_dump[1].rglob("*") if path.is_file())
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        assert eagerdbg.load("v1").damage
        path.write_bytes(whole)
    (files[-2].parent / "notes.txt").touch()
    assert command("lt", "v1").status == 0


@pytest.mark.parametrize("value", [[1.0, -2.0, 0.0, np.nan, np.inf], [np.nan], np.int32([[3, 0]]), np.float32([])])
def test_the_numeric_summary_is_tensorflows(value):
    x = tf.constant(value)
    summary = only(recorded(lambda: tf.identity(x), mode="full"), "Identity").outputs[0].numeric_summary()
    np.testing.assert_allclose(summary, tf.raw_ops.DebugNumericSummary(input=x, tensor_name="x:0")[:14])


def test_changed_bytes_in_a_v1_run_end_each_command_as_they_end_python(v1_dump):
    files, rng = sorted(path for path in v1_dump[1].rglob("*") if path.is_file()), random.Random(0)
    graphs = [path for path in files if "graph" in path.name]
    for path in [*rng.sample(files, 25), *graphs * 8]:
        whole = path.read_bytes()
        data = bytearray(whole)
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        assert_command_agrees(["lt"], v1_dump[1], lambda trace: 0)
        assert_command_agrees(["why"], v1_dump[1], status_of_why)
        assert_command_agrees(["li", "-r", "-c", "log"], v1_dump[1], lambda trace: 0 if trace.get_ops("log") else None)
        path.write_bytes(whole)
