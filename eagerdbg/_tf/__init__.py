"""The only place that touches TensorFlow's or Keras's private parts."""
