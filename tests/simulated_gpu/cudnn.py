"""cuDNN's LSTM and GRU as Keras calls them: one layer, one direction and no dropout."""

import numpy as np

from simulated_gpu import c_api

_GATES = {"lstm": 4, "gru": 3}


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _parts(params, gates, features, units):
    """Views of the input's and the state's matrix, and of their biases."""
    ends = np.cumsum([features, units, 1]) * gates * units
    of_input, of_state, input_bias, state_bias = np.split(params, ends)
    return of_input.reshape(-1, features), of_state.reshape(-1, units), input_bias, state_bias


def _lstm(from_input, from_state, h, c):
    """The new h and c, and a function from their gradients to those of the four arguments."""
    raw = np.split(from_input + from_state, 4, 1)
    admit, keep, emit = _sigmoid(raw[0]), _sigmoid(raw[1]), _sigmoid(raw[3])
    fresh = np.tanh(raw[2])
    new_c = keep * c + admit * fresh
    squashed = np.tanh(new_c)

    def backward(d_h, d_c):
        d_c = d_c + d_h * emit * (1 - squashed**2)
        d_admit = d_c * fresh * admit * (1 - admit)
        d_keep = d_c * c * keep * (1 - keep)
        d_emit = d_h * squashed * emit * (1 - emit)
        d_raw = np.hstack([d_admit, d_keep, d_c * admit * (1 - fresh**2), d_emit])
        return d_raw, d_raw, 0, d_c * keep

    return emit * squashed, new_c, backward


def _gru(from_input, from_state, h, c):
    inputs = np.split(from_input, 3, 1)
    states = np.split(from_state, 3, 1)
    reset = _sigmoid(inputs[0] + states[0])
    keep = _sigmoid(inputs[1] + states[1])
    fresh = np.tanh(inputs[2] + reset * states[2])

    def backward(d_h, d_c):
        d_fresh = d_h * (1 - keep) * (1 - fresh**2)
        d_gates = [d_fresh * states[2] * reset * (1 - reset), d_h * (h - fresh) * keep * (1 - keep)]
        return np.hstack([*d_gates, d_fresh]), np.hstack([*d_gates, d_fresh * reset]), d_h * keep, d_c

    return (1 - keep) * fresh + keep * h, c, backward


class _Pass:
    def __init__(self, node, x, h, c, params, lengths):
        self._node = node
        self._is_lstm = node["rnn_mode"] == "lstm"
        self._x = self._by_time(x)
        self._params = params.astype(np.float64)
        self._sizes = _GATES[node["rnn_mode"]], x.shape[-1], h.shape[-1]
        of_input, of_state, input_bias, state_bias = _parts(self._params, *self._sizes)
        (self.h,) = self._by_time(h)
        (self.c,) = self._by_time(c) if self._is_lstm else [np.zeros_like(self.h)]
        self._steps = []
        outputs = []
        cell = _lstm if self._is_lstm else _gru
        for time, row in enumerate(self._x):
            is_on = (time < lengths)[:, None]
            h, c, backward = cell(row @ of_input.T + input_bias, self.h @ of_state.T + state_bias, self.h, self.c)
            self._steps.append((self.h, is_on, backward))
            outputs.append(np.where(is_on, h, 0))
            self.h = np.where(is_on, h, self.h)
            self.c = np.where(is_on, c, self.c)
        self.output = self._by_time(np.array(outputs))

    def _by_time(self, array):
        """From the op's layout to the one with time first, or back."""
        return (array if self._node["time_major"] else array.swapaxes(0, 1)).astype(np.float64)

    def as_states(self, h, c):
        return self._by_time(h[None]), self._by_time(c[None]) if self._is_lstm else 0

    def gradients(self, d_output, d_h, d_c):
        of_input, of_state, _, _ = _parts(self._params, *self._sizes)
        d_output = self._by_time(d_output)
        (d_h,) = self._by_time(d_h)
        (d_c,) = self._by_time(d_c) if self._is_lstm else [np.zeros_like(d_h)]
        d_x = np.zeros_like(self._x)
        d_params = np.zeros_like(self._params)
        d_of_input, d_of_state, d_input_bias, d_state_bias = _parts(d_params, *self._sizes)
        for time, (h, is_on, backward) in reversed(list(enumerate(self._steps))):
            d_input, d_state, d_h_before, d_c_before = backward((d_h + d_output[time]) * is_on, d_c * is_on)
            d_x[time] = d_input @ of_input
            d_of_input += d_input.T @ self._x[time]
            d_of_state += d_state.T @ h
            d_input_bias += d_input.sum(0)
            d_state_bias += d_state.sum(0)
            d_h = np.where(is_on, d_h_before + d_state @ of_state, d_h)
            d_c = np.where(is_on, d_c_before, d_c)
        return [self._by_time(d_x), *self.as_states(d_h, d_c), d_params]


def _forward(node, *inputs):
    done = _Pass(node, *inputs)
    # The last two are scratch memory, which can hold anything.
    return [done.output, *done.as_states(done.h, done.c), np.full(8, np.nan), np.zeros(0)]


def _backward(node, *inputs):
    return _Pass(node, *inputs[:5]).gradients(*inputs[8:11])


def register():
    c_api.register("CudnnRNNV3", _forward)
    c_api.register("CudnnRNNBackpropV3", _backward)
