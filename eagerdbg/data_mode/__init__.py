"""tf.data pipelines: what each stage is, and the three ways to run them."""

# The runners know no stage by name, so the families have to be there before any of them runs.
from eagerdbg.data_mode import stages as stages
