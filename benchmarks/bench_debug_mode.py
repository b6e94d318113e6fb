"""Time per element of three light map stages: our debug mode, with sources, against TensorFlow's."""

import contextlib

import tensorflow as tf
from tensorflow.python.data.ops import debug_mode as stock
from timing import in_turns, seconds

import eagerdbg

ELEMENTS = 2000


def pipeline():
    return tf.data.Dataset.range(ELEMENTS).map(lambda a: a + 1).map(lambda b: b * 2).map(lambda c: c - 3)


@contextlib.contextmanager
def stock_debug_mode():
    stock.toggle_debug_mode(True)
    try:
        yield
    finally:
        stock.toggle_debug_mode(False)


def per_element(mode):
    with mode():
        dataset = pipeline()
        return seconds(lambda: list(dataset)) / ELEMENTS


def python_loop():
    elements = list(tf.data.Dataset.range(ELEMENTS))
    return seconds(lambda: [(x + 1) * 2 - 3 for x in elements]) / ELEMENTS


times = in_turns(
    {
        "TensorFlow's debug mode": lambda: per_element(stock_debug_mode),
        "eagerdbg": lambda: per_element(eagerdbg.debug_mode),
        "the three ops alone": python_loop,
    },
    rounds=7,
)
for name, time in times.items():
    print(f"{name:<26}{time * 1e6:6.0f} µs per element  {time / next(iter(times.values())):.2f}x")
