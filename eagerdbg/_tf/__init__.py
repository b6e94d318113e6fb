"""The only place that touches TensorFlow's or Keras's private parts."""

from eagerdbg._tf import requirements

requirements.check(requirements.IMPORTED)
