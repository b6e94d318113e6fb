"""Traces that released versions wrote have to open, whole, for ever."""

import json
import re
import runpy
import socket
from pathlib import Path

import pytest
from support import command
from tensorflow.python.debug.lib import debug_events_reader

import eagerdbg
from eagerdbg.analysis import pipelines
from eagerdbg.trace import layout

GOLDEN = Path(__file__).parent / "golden"
RUNS = sorted(path.parent for path in GOLDEN.glob("*/*/contents.json"))
every_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
contents = runpy.run_path(str(GOLDEN / "record.py"))["contents"]


def test_every_format_has_a_trace_in_each_mode():
    for version in range(1, layout.FORMAT_VERSION + 1):
        assert {run.name for run in RUNS if run.parent.name == f"format_{version}"} == {"ops", "health", "full"}


@every_run
def test_it_opens_whole(run):
    trace = eagerdbg.load(run)
    assert contents(trace) == json.loads((run / "contents.json").read_text())
    assert (trace.mode, trace.damage) == (run.name, [])
    assert trace.source("<golden.py>")[10] == "        loss = tf.reduce_sum(tf.sqrt(x * weight))"
    info = command("info", run, "--json").json
    assert (info["state"], info["dropped_elements"], info["failed_ops"]) == ("finished", 1, 1)
    with debug_events_reader.DebugDataReader(str(run)) as reader:
        reader.update()
        assert [each.op_type for each in reader.executions(digest=True)] == [op.type for op in trace.ops]
    assert command("report", run).status == 0


@every_run
def test_it_still_tells_what_happened(run):
    trace, finding = eagerdbg.load(run), eagerdbg.why(run)
    if run.name == "ops":
        assert finding.status == "unknown"
    else:
        assert (finding.origin.type, finding.origin.step, finding.line) == ("SqrtGrad", 1, 11)
        assert [str(source) for source in finding.batch] == ["numbers.txt, line 4", "numbers.txt, line 5"]
    if run.name == "full":
        assert trace.get_tensors("model/Sqrt_0")[0].tolist() == [2, 4]
        assert trace.gradients("weight")[0].tolist() == [1, 1]


def test_the_stages_of_a_pipeline_are_read_back():
    stages = {stage.name: stage for stage in pipelines.stages(eagerdbg.load(GOLDEN / "format_1_stages/health"))}
    assert (stages["map(parse)"].calls, stages["batch"].delivered) == (5, 2)
    assert [str(failure.sources[0]) for failure in stages["map(parse)"].failures] == ["numbers.txt, line 2"]


@every_run
def test_it_names_no_machine(run):
    data = b"".join(path.read_bytes() for path in run.iterdir())
    assert not re.search(rb"/(home|root|tmp|work|Users|opt|usr)/", data)
    assert f'"{socket.gethostname()}"'.encode() not in data
