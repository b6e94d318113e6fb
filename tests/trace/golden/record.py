"""Records the golden traces of a new trace format: `python record.py format_N`.

Those of a released format are never recorded again. Each folder gets a `contents.json` with all that was read from it.
"""

import json
import linecache
import os
import re
import socket
import sys
import tempfile
from pathlib import Path
from unittest import mock

PROGRAM = """\
import numpy as np
import tensorflow as tf

def parse(line):
    return tf.strings.to_number(line)

weight = tf.Variable([1.0, 2.0], name="weight")
tf.cast(tf.constant([2**62 + 1, -3]), tf.bfloat16)
for x in tf.data.TextLineDataset("numbers.txt").map(parse).ignore_errors().batch(2):
    with tf.GradientTape() as tape, tf.name_scope("model"):
        loss = tf.reduce_sum(tf.sqrt(x * weight))
    weight.assign_sub(tape.gradient(loss, weight))
    run.next_step()
"""


def contents(trace):
    """All that a trace holds, through names that every release has."""

    def tensor(each):
        health = each.health and [getattr(each.health, name) for name in HEALTH]
        return repr(
            [each.name, str(each.dtype), each.shape, each.variable, health, each.has_value and each.value().tolist()]
        )

    return [
        {
            **{
                name: getattr(op, name) for name in "name type step file line phase thread device time duration".split()
            },
            "attrs": dict(op.attrs),
            "stack": " ".join(f"{os.path.basename(frame.file)}:{frame.line}" for frame in op.stack),
            "forward": op.forward and op.forward.index,
            "element": op.element and [op.element.stage, op.element.index, *map(str, op.element.sources)],
            "error": op.error and str(op.error),
            "inputs": list(map(tensor, op.inputs)),
            "outputs": list(map(tensor, op.outputs)),
        }
        for op in trace.ops
    ]


HEALTH = "size nan_count neg_inf_count pos_inf_count zero_count negative_count min max mean".split()


def record(folder):
    import eagerdbg
    from eagerdbg.op_callbacks import locations

    def anonymous(file, *rest, frame=locations.Frame):
        return frame(re.sub(r"^.*(?=/site-packages/)|^.*(?=/lib/python3[^/]*/(?!site-packages))", "", file), *rest)

    def execute(run):
        _eagerdbg_stack_root = True
        exec(compile(PROGRAM, "<golden.py>", "exec"), {"run": run})

    linecache.cache["<golden.py>"] = len(PROGRAM), None, PROGRAM.splitlines(keepends=True), "<golden.py>"
    os.chdir(tempfile.mkdtemp())
    Path("numbers.txt").write_text("4\nn/a\n8\n9\n0\n")
    with (
        mock.patch.object(locations, "Frame", anonymous),
        mock.patch.object(socket, "gethostname", lambda: "golden"),
        mock.patch.object(sys, "argv", ["golden.py"]),
    ):
        for mode in ("ops", "health", "full"):
            with eagerdbg.debug_mode(), eagerdbg.record(folder, mode) as run:
                execute(run)
            kept = run.path.rename(folder / mode)
            ops = ",\n".join(map(json.dumps, contents(eagerdbg.load(kept))))
            (kept / "contents.json").write_text(f"[\n{ops}\n]\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
