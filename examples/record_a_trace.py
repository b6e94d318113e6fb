"""Record the tensors of a computation, then read them back."""

import tensorflow as tf

import eagerdbg

with eagerdbg.record(mode="full") as run:
    for x in (4.0, 1.0, 0.0):
        tf.math.log(tf.constant([x, 2.0]))
        run.next_step()

trace = eagerdbg.load(run.path)
print(trace.get_tensors("Log_0"))
for tensor in trace.find(lambda tensor, value: not tensor.health.is_finite):
    print(f"{tensor.name} is not finite in step {tensor.op.step}, on line {tensor.op.line}")
