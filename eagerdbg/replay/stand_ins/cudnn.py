"""Computes cuDNN's LSTM and GRU with plain ops, in the form that Keras uses: one layer in one direction."""

from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import effects

_GATES = {b"lstm": 4, b"gru": 3}
_USUAL = {"input_mode": b"linear_input", "direction": b"unidirectional", "dropout": 0, "num_proj": 0}
#: The inputs that it has gradients for, and the gradients of its outputs, by their names in the op's signature.
_SOURCES = "input", "input_h", "input_c", "params"
_OF_OUTPUTS = "output_backprop", "output_h_backprop", "output_c_backprop"


def can_stand_in(node: Node) -> bool:
    if not effects.is_cudnn_rnn(node.type):
        return False
    attrs = node.named_attrs
    return attrs["rnn_mode"] in _GATES and all(attrs.get(name, usual) == usual for name, usual in _USUAL.items())


def _lstm(from_input: TfTensor, from_state: TfTensor, h: TfTensor, c: TfTensor) -> tuple[TfTensor, TfTensor]:
    input_gate, forget_gate, candidate, output_gate = tf.split(from_input + from_state, 4, axis=1)
    c = tf.sigmoid(forget_gate) * c + tf.sigmoid(input_gate) * tf.tanh(candidate)
    return tf.sigmoid(output_gate) * tf.tanh(c), c


def _gru(from_input: TfTensor, from_state: TfTensor, h: TfTensor, c: TfTensor) -> tuple[TfTensor, TfTensor]:
    input_reset, input_update, input_candidate = tf.split(from_input, 3, axis=1)
    state_reset, state_update, state_candidate = tf.split(from_state, 3, axis=1)
    update = tf.sigmoid(input_update + state_update)
    candidate = tf.tanh(input_candidate + tf.sigmoid(input_reset + state_reset) * state_candidate)
    return update * h + (1 - update) * candidate, c


def _forward(node: Node, given: dict[str, TfTensor]) -> list[TfTensor]:
    """The output of each step, and the last h and c. Past the end of a sequence, the output is zero."""
    mode = node.named_attrs["rnn_mode"]
    cell = _lstm if mode == b"lstm" else _gru
    order = [0, 1, 2] if node.named_attrs.get("time_major", True) else [1, 0, 2]

    def by_time(tensor: TfTensor) -> TfTensor:
        return tf.transpose(tf.ensure_shape(tensor, [None] * 3), order)

    x = by_time(given["input"])
    first_h = tf.squeeze(by_time(given["input_h"]), 0)
    first_c = tf.squeeze(by_time(given["input_c"]), 0) if mode == b"lstm" else tf.zeros_like(first_h)
    steps, rows, features = tf.unstack(tf.shape(x))
    units = tf.shape(first_h)[1]
    width = _GATES[mode] * units
    sizes = tf.stack([width * features, width * units, width, width])
    of_input, of_state, input_bias, state_bias = tf.split(tf.reshape(given["params"], [-1]), sizes)
    of_input = tf.reshape(of_input, [width, features])
    of_state = tf.reshape(of_state, [width, units])
    lengths = tf.reshape(given.get("sequence_lengths", tf.fill([rows], steps)), [-1, 1])

    def one_step(time: TfTensor, h: TfTensor, c: TfTensor, done: tf.TensorArray) -> tuple[TfTensor, ...]:
        is_on = time < lengths
        from_input = tf.matmul(tf.where(is_on, x[time], tf.zeros([], x.dtype)), of_input, transpose_b=True)
        new_h, new_c = cell(from_input + input_bias, tf.matmul(h, of_state, transpose_b=True) + state_bias, h, c)
        done = done.write(time, tf.where(is_on, new_h, tf.zeros_like(h)))
        return time + 1, tf.where(is_on, new_h, h), tf.where(is_on, new_c, c), done

    start = 0, first_h, first_c, tf.TensorArray(x.dtype, steps)
    _, h, c, done = tf.while_loop(lambda time, *_: time < steps, one_step, start)
    return [by_time(done.stack()), by_time(h[None]), by_time(c[None])]


def outputs(node: Node, inputs: Sequence[TfTensor]) -> list[TfTensor]:
    given = dict(zip(function_defs.input_names(node.type), inputs, strict=True))
    if _OF_OUTPUTS[0] not in given:
        results = _forward(node, given)
        scratch = [tf.zeros([0], dtype) for _, dtype in function_defs.outputs_of(node.definition)]
        return results + scratch[len(results) :]
    count = 3 if node.named_attrs["rnn_mode"] == b"lstm" else 2  # A GRU has no c.
    results = _forward(node, given)[:count]
    of_results = [given[name] for name in _OF_OUTPUTS[:count]]
    sources = [given[name] for name in _SOURCES]
    return list(tf.gradients(results, sources, of_results, unconnected_gradients=tf.UnconnectedGradients.ZERO))
