"""The private parts of eager execution, graphs and tf.function."""
