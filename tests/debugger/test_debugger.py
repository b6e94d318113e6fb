"""Sessions at the debugger's prompt. Each is one process, as importing TensorFlow is slow."""

import functools
import io
import json
import pdb
import re
import signal
import subprocess
import sys
import threading

import jupyter_client
import pytest
import support
import tensorflow as tf
from support import ENVIRONMENT, PDB, ROOT, ask, ending, in_terminal, ops_of, plain_text, python, write

import eagerdbg

PIPELINE = """
import tensorflow as tf

def scale(x):
    inputs = "the program's own"
    y = tf.sqrt(x) * 2
    return y + 1

weight = tf.Variable(3.0)
for batch in tf.data.Dataset.from_tensor_slices([4.0, 9.0, -1.0, 16.0]).map(scale).batch(2):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(batch * weight)
    tape.gradient(loss, weight)
print("the end")
"""


@pytest.mark.parametrize(("environment", "prompt"), [({}, PDB), ({"PDBPP_HIJACK_PDB": "0"}, r"\(Pdb\) ")])
def test_from_an_op_breakpoint_to_the_cause(environment, prompt):
    ask = functools.partial(support.ask, prompt=prompt)
    arguments = "run", "--break", "Sqrt", "--mode", "full", write("train.py", PIPELINE)
    session = in_terminal("-m", "eagerdbg", *arguments, **environment)
    session.expect(prompt)
    opening = plain_text(session.before)
    assert "stopped after scale/Sqrt_0 in step 0" in opening and "train.py(5)scale()" in opening
    assert "element 0 of map(scale): row 0 of from_tensor_slices" in opening
    assert "(4.0, 2.0, 'Sqrt')" in ask(session, "p float(_inputs[0]), float(outputs[0]), op.type")
    assert "the program's own" in ask(session, "p inputs")
    stack = ask(session, "where")
    assert "train.py(9)<module>()" in stack and "runpy" not in stack and f"{ROOT}/eagerdbg/" not in stack
    assert ask(session, "nextmatch max >").count("eagerdbg:") == 1
    assert "stopped" not in ask(session, "p tf.sqrt(tf.exp(x))")
    listed = ask(session, "help")
    assert all(name in listed for name in ("nextop", "nextmatch", "nextelement", "summarize", "why", "lt", "until"))
    assert "stopped after scale/Mul_0" in ask(session, "nextop")
    assert "stopped after scale/AddV2_0" in ask(session, "")
    assert re.search(r"y  float32\[\]  4", ask(session, "summarize"))
    assert "scale/Mul_0:0" in ask(session, "lt -t Mul")
    assert "element 1 of map(scale)" in ask(session, "nextelement")
    assert "row 1 of from_tensor_slices" in ask(session, "element")
    assert "train.py(6)scale()" in ask(session, "next")
    assert "--Return--" in ask(session, "next")
    assert "train.py(10)<module>()" in ask(session, "next")
    assert "row 1: row 1 of from_tensor_slices" in ask(session, "element")
    assert "in the gradient of Sum_0" in ask(session, "nextmatch gradient_tape/Tile")
    assert "stopped after scale/Sqrt_2" in ask(session, "nextmatch")
    assert "found: scale/Sqrt_2 made NaN" in ask(session, "why")
    assert "element 3 of map(scale)" in ask(session, "nextelement")
    assert "found: scale/Sqrt_2 made NaN" in ask(session, "why")
    assert "did you mean" in ask(session, "pt Sqrt_9")
    ask(session, "breakoff")
    session.sendline("nextmatch Mull")
    status, _, rest = ending(session)
    assert status == 0 and "the end" in rest and "stopped after" not in rest
    assert "no op matched the breakpoint on Mull; ops that did run include Mul" in rest
    trace = eagerdbg.load()
    assert len(ops_of(trace, "Sqrt")) == 4 and not ops_of(trace, "Exp")


def test_a_plain_breakpoint_in_debug_mode_has_the_commands():
    session = in_terminal(ROOT / "examples/breakpoint_in_map.py")
    session.expect(PDB)
    assert "row 0 of from_tensor_slices" in ask(session, "element")
    assert "centered  float32[3]  min -1  max 1" in ask(session, "summarize centered")
    assert "needs a recording" in ask(session, "why")
    assert "stopped after normalize/Mean_0" in ask(session, "nextop")
    assert "element 1 of map(normalize)" in ask(session, "nextelement")
    assert "all 5" in ask(session, "summarize x")
    session.sendline("q")
    status, _, rest = ending(session)
    assert status == 1 and "BdbQuit" in rest


THREADS = """
import threading, time
import tensorflow as tf

def work(number):
    tf.negative(number)

threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
for thread in threads:
    thread.start()
time.sleep(600)
"""


def test_threads_take_turns_at_the_prompt_and_q_ends_the_program():
    session = in_terminal("-m", "eagerdbg", "run", "--no-record", "--break", "Neg", write("threads.py", THREADS))
    session.expect(PDB)
    assert session.before.count("stopped after") == 1
    assert "stopped after" not in ask(session, "!time.sleep(0.5)")
    first = ask(session, "p number").split()[-1]
    assert ask(session, "c").count("stopped after") == 1
    assert {first} < {first, ask(session, "p number").split()[-1]} <= set("012")
    session.sendline("q")
    _, killed_by, rest = ending(session)
    assert killed_by == signal.SIGINT and "stopped after" not in rest


def test_nextop_moves_to_another_thread_when_its_own_has_ended(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("nextop\ncontinue\n"))
    monkeypatch.setattr(sys, "breakpointhook", sys.__breakpointhook__)
    # pytest's own set_trace would take its capturing, and this input, away.
    monkeypatch.setattr(pdb, "set_trace", lambda: pdb.Pdb(readrc=False).set_trace(sys._getframe(1)))
    with eagerdbg.break_on("Neg"):
        thread = threading.Thread(target=lambda: tf.negative(1))
        thread.start(), thread.join()
        tf.abs(1)
    assert re.findall(r"stopped after (\w+)", capsys.readouterr().err) == ["Neg_0", "Abs_0"]


def test_commands_can_be_piped_in_and_when_they_run_out_the_program_goes_on():
    result = python(ROOT / "examples/breakpoint_in_map.py", input="p float(x[2])\n")
    assert result.returncode == 0 and "3.0" in result.stdout and "[nan nan nan]" in result.stdout
    assert "in normalize, element 1 of map(normalize)" in result.stderr


class Ide:
    """The client side of the Debug Adapter Protocol, as an editor speaks it."""

    def __init__(self, adapter):
        self.adapter, self.count, self.unread = adapter, 0, []

    def send(self, command, **arguments):
        self.count += 1
        body = json.dumps({"seq": self.count, "type": "request", "command": command, "arguments": arguments}).encode()
        self.adapter.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.adapter.stdin.flush()
        return self.count

    def wait(self, test):
        while (found := next(filter(test, self.unread), None)) is None:
            length = int(self.adapter.stdout.readline().split()[1])
            self.unread.append(json.loads(self.adapter.stdout.read(2 + length)))
        self.unread.remove(found)
        return found

    def ask(self, command, **arguments):
        number = self.send(command, **arguments)
        return self.wait(lambda message: message.get("request_seq") == number).get("body")

    def event(self, *names):
        return self.wait(lambda message: message.get("event") in names)


IN_AN_IDE = """
import tensorflow as tf
import eagerdbg

def double(x):
    return x * 2

def is_small(x):
    return x < 100

with eagerdbg.debug_mode():
    list(tf.data.Dataset.range(3).map(double))
    list(tf.data.Dataset.range(2).filter(is_small))
with eagerdbg.break_on("Neg"):
    tf.negative(7)
"""


def test_in_an_ide_a_line_breakpoint_in_map_stops_once_per_element(tmp_path):
    script = write(tmp_path / "script.py", IN_AN_IDE)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "debugpy.adapter"], env=ENVIRONMENT, **pipes) as adapter:
        ide, stops = Ide(adapter), []
        ide.ask("initialize", adapterID="debugpy")
        rules = [{"path": f"{ROOT}/eagerdbg/**", "include": False}]  # As if it were installed.
        ide.send("launch", program=script, console="internalConsole", rules=rules)
        ide.event("initialized")
        ide.ask("setBreakpoints", source={"path": script}, breakpoints=[{"line": 5}, {"line": 8}])
        ide.ask("configurationDone")
        while (event := ide.event("stopped", "terminated"))["event"] == "stopped":
            thread = event["body"]["threadId"]
            frame = ide.ask("stackTrace", threadId=thread)["stackFrames"][0]
            expression = "int(x)" if frame["line"] < 14 else "int(outputs[0])"
            value = ide.ask("evaluate", expression=expression, frameId=frame["id"], context="watch")["result"]
            stops.append((frame["name"], value))
            ide.ask("continue", threadId=thread)
        ide.ask("disconnect")
    assert stops[:5] == [("double", "0"), ("double", "1"), ("double", "2"), ("is_small", "0"), ("is_small", "1")]
    assert stops[5:] == [("<after the op>", "-7")] and frame["line"] == 14


def test_in_a_notebook_a_stop_asks_in_the_cell():
    manager, client = jupyter_client.manager.start_new_kernel(env=ENVIRONMENT)
    answers, printed = ["element", "nextop", "p op.type", "c", "summarize x", "c"], []
    try:
        for allowed in (True, False):
            reply = client.execute_interactive(
                (ROOT / "examples/breakpoint_in_map.py").read_text(),
                allow_stdin=allowed,
                stdin_hook=lambda _: client.input(answers.pop(0)),
                output_hook=lambda message: printed.append(message["content"].get("text", "")),
                timeout=120,
            )
            assert reply["content"]["status"] == "ok"
    finally:
        manager.shutdown_kernel(now=True)
    text = "".join(printed)
    assert not answers and "row 0 of from_tensor_slices" in text and "'Mean'" in text and "float32[3]  all 5" in text
    assert text.count("eagerdbg: stopped at") == 2


UNTRACEABLE = """
import warnings
import tensorflow as tf, eagerdbg
warnings.simplefilter("ignore")
eagerdbg.enable_debug_mode()
def double(x):
    y = x.numpy() * 2
    return y
breakpoint()
list(tf.data.Dataset.range(2).map(double))
"""


def test_a_line_breakpoint_does_not_stop_in_the_call_on_a_sample():
    """From Python 3.14, breakpoint() starts pdb on sys.monitoring."""
    look = "!import os; os.write(1, b'saw %d ' % y)\nc\n"
    result = python(write("train.py", UNTRACEABLE), input="b 7\nc\n" + look * 4)
    assert (result.returncode, re.findall(r"saw (\d+)", result.stdout)) == (0, ["0", "2"])
