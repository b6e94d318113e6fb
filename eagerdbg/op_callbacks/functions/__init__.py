"""Runs a tf.function op by op."""
