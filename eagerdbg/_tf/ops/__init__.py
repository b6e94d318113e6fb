"""The private parts of eager execution, graphs and tf.function."""

from eagerdbg._tf import requirements

requirements.check_imports()
