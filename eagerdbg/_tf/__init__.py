"""The only place that touches TensorFlow's or Keras's private parts.

Importing this package imports no TensorFlow, as reading a trace needs `names` and `error_text`.
"""
