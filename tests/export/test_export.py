"""Exports, read back by the tools that they are for."""

import csv
import json
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from support import ENVIRONMENT, command, python, recorded
from tensorflow.python.debug.lib import debug_data, debug_service_pb2_grpc, grpc_debug_server

import eagerdbg


def training(mode="full"):
    w = tf.Variable([1.0, 0.0], name="w")
    with eagerdbg.record(mode=mode) as run:
        for _ in range(2):
            with tf.name_scope("outer"), tf.name_scope("inner"), tf.device("CPU:1"):
                top = tf.math.top_k(tf.math.log(w * 2.0), 2)
            w.assign_add(tf.cast(top.indices, tf.float32))
            tf.strings.as_string(w)
            run.next_step()
    return eagerdbg.load(run.path)


@pytest.mark.parametrize("mode", ["full", "health"])
def test_tfdbg1_folders_pass_tensorflows_validation(mode):
    trace = training(mode)
    assert command("export", "--to", "tfdbg1", "-o", "out").status == 0
    runs = [debug_data.DebugDumpDir(str(path), validate=True) for path in sorted(Path("out").iterdir())]
    assert len(runs) == 2
    assert runs[1].node_inputs("Cast_0") == ["outer/inner/TopKV2_0:1"]
    for run, op in zip(runs, trace.get_ops("Log_0"), strict=True):
        (value,) = run.get_tensors(op.name, 0, "DebugIdentity" if op.outputs[0].has_value else "DebugNumericSummary")
        expected = op.outputs[0].value() if op.outputs[0].has_value else [*op.outputs[0].numeric_summary(), 2]
        np.testing.assert_array_equal(value, expected)
    assert eagerdbg.load("out").get_ops("Log_0")[0].outputs[0].health.neg_inf_count == 1
    assert "in the way" in command("export", "--to", "tfdbg1", "-o", "out").err


def test_the_stock_analyzer_opens_an_export():
    training()
    command("export", "--to", "tfdbg1", "-o", "out")
    analyzer = "tensorflow.python.debug.cli.offline_analyzer"
    environment = {**ENVIRONMENT, "HOME": str(Path.cwd())}
    result = python(
        "-m", analyzer, f"--dump_dir={max(Path('out').iterdir())}", input="pt Cast_0:0\nexit\n", env=environment
    )
    assert "array([0., 1.], dtype=float32)" in result.stdout


def hostile():
    def function(x):
        return tf.exp(x)

    from tensorflow.python.eager import context

    with eagerdbg.record(mode="full"):
        for scope in ("../../../evil/", "/abs/", "=cmd()/", "\x1b[2J/", "_tfdbg_graph_/", "x" * 400 + "/"):
            context.context().scope_name = scope
            function(0.0)
        context.context().scope_name = ""


def test_names_stay_text_and_stay_inside_the_export():
    hostile()
    Path("a/b/c").mkdir(parents=True)
    for kind in ("tfdbg1", "npz", "csv"):
        assert command("export", "--to", kind, "-o", f"a/b/c/{kind}").status == 0
    assert not [path for path in Path("a").rglob("*") if path.is_file() and "a/b/c/" not in str(path)]
    assert debug_data.DebugDumpDir(str(next(Path("a/b/c/tfdbg1").iterdir()))).size == 12
    assert not any(re.search(r"(^|/)\.\.?/|^/", name) for name in zipfile.ZipFile("a/b/c/npz").namelist())
    assert "'=cmd()/Exp_0" in [row["name"] for row in csv.DictReader(Path("a/b/c/csv").read_text().splitlines())]
    assert r"\x1b[2J/Exp_0" in command("lt").out


def test_npz_csv_and_perfetto():
    trace = training()
    for kind in ("npz", "csv", "perfetto"):
        assert command("export", "--to", kind, "-o", kind).status == 0
    with np.load("npz", allow_pickle=False) as arrays:
        assert arrays["step_1/outer/inner/TopKV2_0_1"].tolist() == [0, 1]
        assert arrays["step_0/AsString_0_0"].tolist() == [b"1.000000", b"1.000000"]
    rows = list(csv.DictReader(Path("csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == [op.name for op in trace.ops]
    assert [row["inf_count"] for row in rows if row["type"] == "Log"] == ["1", "0"]
    slices = [event for event in json.loads(Path("perfetto").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["dur"] for event in slices] == pytest.approx([op.duration * 1e6 for op in trace.ops], abs=0.1)


def test_control_characters_in_a_csv_file_are_written_as_escapes():
    with eagerdbg.debug_mode(), eagerdbg.record():
        Path(name := "=a\x1b[2J\r\n\u202e.txt").write_text("1\n")
        list(tf.data.TextLineDataset(name).map(tf.strings.to_number))
    command("export", "--to", "csv", "-o", "csv")
    lines = Path("csv").read_text().splitlines()
    assert all(map(str.isprintable, lines))
    assert {row["sources"] for row in csv.DictReader(lines)} - {""} == {r"'=a\x1b[2J\r\n\u202e.txt, line 1"}


@pytest.mark.parametrize("folder", ["dumps", "dumps[1]"])
def test_tensorboard_is_given_the_run_where_no_symlink_can_be_made(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError("A required privilege is not held by the client")

    def start(words, **_):
        logdir = words[words.index("--logdir") + 1]
        assert len(tf.io.gfile.glob(f"{logdir}/*.metadata")) == 1
        shown.extend(op.type for op in eagerdbg.load(logdir).ops)
        raise KeyboardInterrupt

    shown = []
    recorded(lambda: tf.exp(1.0), dump_dir=folder)
    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr("eagerdbg.cli.tensorboard.subprocess.Popen", start)
    assert (command("tensorboard", folder, "--port", "0").status, shown) == (0, ["Exp"])


def test_a_failed_export_leaves_the_old_file():
    Path("old.npz").write_text("precious")
    recorded(lambda: tf.exp(1.0))
    assert "--mode full" in command("export", "--to", "npz", "-o", "old.npz").err
    assert Path("old.npz").read_text() == "precious"


@pytest.fixture
def listener():
    """TensorFlow's own servicer, on loopback."""
    values, graphs = {}, []

    class Handler(grpc_debug_server.EventListenerBaseStreamHandler):
        def __init__(self):
            self.step = None

        def on_core_metadata_event(self, event):
            self.step = json.loads(event.log_message.message)["global_step"]

        def on_graph_def(self, graph_def, device_name, wall_time):
            graphs.append([node.name for node in graph_def.node])

        def on_value_event(self, event):
            values[self.step, event.summary.value[0].node_name] = debug_data.load_tensor_from_event(event)

    server = grpc.server(ThreadPoolExecutor(2))
    debug_service_pb2_grpc.add_EventListenerServicer_to_server(
        grpc_debug_server.EventListenerBaseServicer(0, Handler), server
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"grpc://127.0.0.1:{port}", values, graphs
    server.stop(0)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def test_a_running_program_streams_to_a_listener(listener):
    address, values, graphs = listener
    exporter = subprocess.Popen(
        [sys.executable, "-m", "eagerdbg", "export", "--to", "tfdbg1", "-o", address, "--follow"], env=ENVIRONMENT
    )
    try:
        with eagerdbg.record(mode="full") as run:
            tf.exp(0.0)
            eventually(lambda: (0, "Exp_0:0:DebugIdentity") in values)
            run.next_step()
            tf.range(2_000_000)
        assert exporter.wait(60) == 0
    finally:
        exporter.kill()
    assert values[0, "Exp_0:0:DebugIdentity"] == 1
    np.testing.assert_array_equal(values[1, "Range_0:0:DebugIdentity"], np.arange(2_000_000))
    assert "Range_0" in graphs[-1]


def test_no_listener_is_one_line(monkeypatch):
    monkeypatch.setattr("eagerdbg.export.listener._CONNECT_SECONDS", 0.2)
    recorded(lambda: tf.exp(1.0))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = command("export", "--to", "tfdbg1", "-o", f"grpc://127.0.0.1:{closed.getsockname()[1]}")
    assert result.status == 2 and "no tfdbg listener" in result.err


@pytest.mark.parametrize("mode", ["full", "health"])
def test_tensorboard_shows_a_growing_run(mode):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with eagerdbg.record(mode=mode):
        tf.math.log([0.0, 1.0])
        words = [sys.executable, "-m", "eagerdbg", "tensorboard", "--port", "0"]
        with subprocess.Popen(words, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as server:
            watchdog = threading.Timer(120, server.terminate)
            watchdog.start()
            try:
                root = re.search(r"http://127.0.0.1:\d+", server.stdout.readline())[0]

                def get(path):
                    return json.load(opener.open(f"{root}/data/plugin/debugger-v2/{path}", timeout=30))

                run = next(iter(eventually(lambda: get("runs"))))
                assert eventually(lambda: get(f"alerts?run={run}")["alerts"])[0]["op_type"] == "Log"
                tf.exp(1.0)
                eventually(lambda: get(f"execution/digests?run={run}")["num_digests"] == 2)
                assert get(f"execution/data?run={run}&begin=0&end=1")["executions"][0]["debug_tensor_values"][0][5] == 1
            finally:
                watchdog.cancel()
                server.terminate()
    assert server.returncode == 0
