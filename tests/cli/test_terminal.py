"""Debugger sessions in a real terminal."""

import re
import signal

import pytest
from support import PDB, ROOT, ask, ending, in_terminal, plain_text, write


@pytest.mark.parametrize(("hijack", "prompt"), [("1", PDB), ("0", r"\(Pdb\) ")])
def test_a_breakpoint_in_map_stops_once_per_element_on_real_values(hijack, prompt):
    session = in_terminal(ROOT / "examples/breakpoint_in_map.py", PDBPP_HIJACK_PDB=hijack)
    session.expect(prompt)
    assert re.search(r"breakpoint_in_map.py\(1[01]\)normalize", plain_text(session.before))
    assert "[1. 2. 3.]" in ask(session, "!print(x.numpy())", prompt)
    assert "for row in rows.map(normalize)" in ask(session, "where", prompt)
    assert "[-1.22" in ask(session, "continue", prompt)
    assert "[5. 5. 5.]" in ask(session, "!print(x.numpy())", prompt)
    session.sendline("continue")
    status, _, rest = ending(session)
    assert status == 0 and "[nan nan nan]" in rest and "normalize()" not in rest


SCRIPT = """
import pdb, time
import tensorflow as tf

def keep(n):
    return n >= 0

def inner(n):
    return tf.data.Dataset.from_tensors(n)

pdb.set_trace()
for n in tf.data.Dataset.counter().filter(keep).flat_map(inner).ignore_errors():
    print("got", int(n))
"""


def test_line_breakpoints_fire_in_every_kind_of_function_and_q_ends_the_program():
    session = in_terminal("-m", "eagerdbg", "run", write("lines.py", SCRIPT))
    session.expect(PDB)
    ask(session, "b lines.py:5"), ask(session, "b lines.py:8")
    stops = [(re.search(r"\)(\w+)\(\)", ask(session, "c"))[1], ask(session, "p int(n)").split()[-1]) for _ in range(4)]
    assert stops == [("keep", "0"), ("inner", "0"), ("keep", "1"), ("inner", "1")]
    assert "for n in tf.data.Dataset.counter()" in ask(session, "where")
    session.sendline("q")
    status, _, rest = ending(session)
    assert status == 1 and "Traceback" not in rest and "got" not in rest


@pytest.mark.parametrize("ending_stage", ["", ".ignore_errors()"])
def test_ctrl_c_ends_the_program_as_in_plain_python(ending_stage):
    source = f"""
        import tensorflow as tf
        for n in tf.data.Dataset.counter().map(lambda n: n + 1){ending_stage}.batch(300):
            print("running", flush=True)
        """
    session = in_terminal("-m", "eagerdbg", "run", write("endless.py", source))
    session.expect("running")
    session.sendintr()
    _, killed_by, rest = ending(session)
    assert killed_by == signal.SIGINT and "KeyboardInterrupt" in rest and "recorded" in rest


def test_post_mortem_lands_in_the_map_function():
    source = """
        import tensorflow as tf
        def parse(text):
            return tf.strings.to_number(text)
        list(tf.data.Dataset.from_tensor_slices(["1", "oops"]).map(parse))
        """
    session = in_terminal("-m", "eagerdbg", "run", "--pdb", write("fails.py", source))
    session.expect(PDB)
    assert "row 1 of from_tensor_slices" in plain_text(session.before)
    assert "fails.py(3)parse()" in plain_text(session.before)
    assert "b'oops'" in ask(session, "p text.numpy()")
    assert "found: parse/StringToNumber_1 raised" in ask(session, "why")
    session.sendline("q")
    assert ending(session)[0] == 1
