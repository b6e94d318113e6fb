"""Records the golden files of a new format: `python record.py step_format_N`, and the same for `element_format_N`.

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
    import tensorflow as tf

    import eagerdbg

    linecache.cache["<golden.py>"] = len(PROGRAM), None, PROGRAM.splitlines(keepends=True), "<golden.py>"
    os.chdir(tempfile.mkdtemp())
    last = "0,0" if folder.name.startswith("step") else "0,none"
    Path("rows.csv").write_text(f"1,2\n3,4\n5,6\n7,8\n9,1\n{last}\n")
    eagerdbg.enable_guard()
    try:
        execute()
    except (eagerdbg.NonFiniteError, tf.errors.InvalidArgumentError):
        folder.mkdir()
        saved = eagerdbg.load().path / "step.zip"
        with zipfile.ZipFile(saved) as old, zipfile.ZipFile(folder / "step.zip", "w") as new:
            for name in old.namelist():
                data = old.read(name)
                if name == "step.json":
                    data = re.sub(rb'"/[^"]*?(?=/site-packages/)|"/[^"]*?(?=/lib/python3[^/]*/)', b'"', data)
                new.writestr(name, data)


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
