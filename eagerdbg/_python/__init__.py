"""Interpreter-level tools that know nothing of TensorFlow or of traces."""
