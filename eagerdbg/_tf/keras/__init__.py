"""The private parts of Keras."""
