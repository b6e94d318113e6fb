"""When a trial of an edited script gives an answer, and when it could not tell."""

from support import command, python, write

SCRIPT = """
import numpy as np, tensorflow as tf
x = np.ones((8, 2), "float32")
x[5] = -1
{prepare}
kernel = tf.Variable(tf.ones((2, 1)), name="kernel")

@tf.function
def step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.sqrt({hidden}) @ kernel)
    kernel.assign_sub(0.01 * tape.gradient(loss, kernel))
    return loss

for start in 0, 4:
    step(x[start : start + 4])
"""


def script(name, prepare="", hidden="batch"):
    return write(name, SCRIPT.format(prepare=prepare, hidden=hidden))


def test_with_no_pipeline_only_an_edit_inside_the_step_is_tried():
    def tried(**edit):
        result = command("replay", "--json", "--with", script("fixed.py", **edit))
        return result.status, result.json["status"]

    assert python("-m", "eagerdbg", "run", "--guard", script("train.py")).returncode == 1
    assert tried(hidden="tf.abs(batch)") == (0, "clean")
    assert tried(prepare="x = np.abs(x)") == (3, "unknown")
