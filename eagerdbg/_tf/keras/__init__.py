"""The private parts of Keras."""

from eagerdbg._tf import requirements

requirements.check_imports()
