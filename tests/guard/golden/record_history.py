"""Records the golden folder of a new format of the history: `python record_history.py history_format_N`."""

import linecache
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

PROGRAM = """\
import tensorflow as tf

weight = tf.Variable(3.0, name="weight")
rate = tf.Variable(0.01, trainable=False, name="learning_rate")

@tf.function(autograph=False)
def step():
    with tf.GradientTape() as tape:
        loss = tf.square(weight)
    weight.assign_sub(rate * tape.gradient(loss, weight))
    return loss

for number in range(30):
    if number == 15:
        rate.assign(1.5)
    step()
"""


def execute():
    _eagerdbg_stack_root = True
    exec(compile(PROGRAM, "<golden.py>", "exec"), {})


def record(folder):
    import eagerdbg

    linecache.cache["<golden.py>"] = len(PROGRAM), None, PROGRAM.splitlines(keepends=True), "<golden.py>"
    os.chdir(tempfile.mkdtemp())
    sys.argv = ["golden.py"]
    socket.gethostname = lambda: "golden"
    eagerdbg.enable_guard()
    execute()
    eagerdbg.disable_guard()
    shutil.copytree(next(Path("eagerdbg_dumps").iterdir()), folder)


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
