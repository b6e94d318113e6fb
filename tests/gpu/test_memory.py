"""A device whose memory holds the run, and not the copies that a search would like to have."""

import support_gpu

SCRIPT = """
import numpy as np, tensorflow as tf
import eagerdbg

table = tf.Variable(tf.ones([6 << 20]))  # 24 MB
x = np.ones((12, 2), "float32")
x[7] = -1

@tf.function
def step(row):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(table) * tf.reduce_sum(tf.sqrt(row))
    table.assign_sub(tape.gradient(loss, table) * (6 << 20) / 200)
    return loss

eagerdbg.enable_guard(on_fault="skip")
for row in tf.data.Dataset.from_tensor_slices(x):
    step(row)
eagerdbg.disable_guard()
print(round(float(table[0]), 3))
"""


def test_a_search_that_runs_out_of_memory_says_so_and_the_step_is_skipped_all_the_same():
    result = support_gpu.on_gpu(SCRIPT, memory_mb=120)
    assert (result.returncode, result.stdout) == (0, "0.89\n"), result.stderr
    assert "memory ran out" in result.stderr and "skipped step 7" in result.stderr
