"""Tells whether Keras computes with TensorFlow. It does not import either."""

import sys

from eagerdbg._python import notices


def say_if_foreign() -> bool:
    """True, after a notice, if Keras runs on something that the guard cannot see."""
    keras = sys.modules.get("keras")
    backend = "tensorflow" if keras is None else keras.backend.backend()
    if backend != "tensorflow":
        notices.notice(f"Keras's training is not guarded, as its backend is {backend}; the guard needs TensorFlow's")
    return backend != "tensorflow"
