"""Sums that come out a rounding unit apart from run to run, as those do whose terms are added by atomics."""

import contextlib

import numpy as np

from simulated_gpu import c_api

_random = np.random.default_rng()
_is_noisy = False


def set_noise(is_on):
    global _is_noisy
    _is_noisy = is_on


@contextlib.contextmanager
def noise():
    before = _is_noisy
    set_noise(True)
    try:
        yield
    finally:
        set_noise(before)


def rounded(total, dtype):
    """With noise on, each number is the nearest of this dtype or one of its two neighbours."""
    nearest = np.asarray(total).astype(dtype)
    if not _is_noisy:
        return nearest
    direction = _random.integers(-1, 2, nearest.shape)
    neighbour = np.nextafter(nearest, np.where(direction < 0, -np.inf, np.inf).astype(dtype))
    moves = (direction != 0) & (nearest != 0) & np.isfinite(nearest) & np.isfinite(neighbour)
    return np.where(moves, neighbour, nearest)


def _bias_gradient(node, gradient):
    channels = 1 if node["data_format"] == "NCHW" else gradient.ndim - 1
    others = tuple(axis for axis in range(gradient.ndim) if axis != channels)
    return [rounded(gradient.sum(others, np.float64), gradient.dtype)]


def _sum(node, terms, axes):
    """Older releases of Keras add a bias by broadcasting, which makes its gradient a Sum."""
    distinct = {int(axis) % terms.ndim for axis in axes.flat} if terms.ndim else set()
    total = terms.sum(tuple(distinct), np.float64, keepdims=bool(node["keep_dims"]))
    is_gradient = "gradient_tape/" in node["name"] and total.size < terms.size
    return [rounded(total, terms.dtype) if is_gradient else total]


def register():
    c_api.register("BiasAddGrad", _bias_gradient)
    c_api.register("Sum", _sum)
