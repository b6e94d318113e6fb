"""The private parts of tf.data."""
