"""Records the golden file of a new format of the saved step: `python record.py step_format_N`.

That of a released format is never recorded again. `no_step` is a guard's folder from before there were saved steps.
"""

import linecache
import os
import re
import sys
import tempfile
import zipfile
from pathlib import Path

PROGRAM = """\
import numpy as np
import tensorflow as tf

kernel = tf.Variable(np.ones((2, 1), "float32"), name="kernel")
rate = tf.Variable(0.1, name="rate", dtype=tf.bfloat16)

def normalize(line):
    row = tf.stack(tf.io.decode_csv(line, [0.0, 0.0]))
    return row / tf.reduce_sum(row)

@tf.function(autograph=False)
def step(batches):
    x = next(batches)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((x + tf.random.normal(tf.shape(x))) @ kernel)
    kernel.assign_sub(tf.cast(rate, tf.float32) * tape.gradient(loss, kernel))
    return loss

batches = iter(tf.data.TextLineDataset("rows.csv").map(tf.autograph.experimental.do_not_convert(normalize)).batch(2))
for _ in range(3):
    step(batches)
"""


def execute():
    _eagerdbg_stack_root = True
    exec(compile(PROGRAM, "<golden.py>", "exec"), {})


def record(folder):
    import eagerdbg

    linecache.cache["<golden.py>"] = len(PROGRAM), None, PROGRAM.splitlines(keepends=True), "<golden.py>"
    os.chdir(tempfile.mkdtemp())
    Path("rows.csv").write_text("1,2\n3,4\n5,6\n7,8\n9,1\n0,0\n")
    eagerdbg.enable_guard()
    try:
        execute()
    except eagerdbg.NonFiniteError as error:
        folder.mkdir()
        with zipfile.ZipFile(error.trace_path / "step.zip") as old, zipfile.ZipFile(folder / "step.zip", "w") as new:
            for name in old.namelist():
                data = old.read(name)
                if name == "step.json":
                    data = re.sub(rb'"/[^"]*?(?=/site-packages/)|"/[^"]*?(?=/lib/python3[^/]*/)', b'"', data)
                new.writestr(name, data)


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
