"""Kernels that check no label and no id. Each names the file of tensorflow/core/kernels whose behaviour it has."""

import numpy as np

from simulated_gpu import c_api, sums


def _within(ids, limit):
    return (ids >= 0) & (ids < limit)


def _take(table, ids, axis, batch_dims):
    if batch_dims:
        return np.stack([_take(*pair, axis - 1, batch_dims - 1) for pair in zip(table, ids, strict=True)])
    zeros = np.zeros((*table.shape[:axis], 1, *table.shape[axis + 1 :]), table.dtype)
    size = table.shape[axis]
    if _within(ids, size).all():
        return table.take(ids, axis)
    return np.concatenate([table, zeros], axis).take(np.where(_within(ids, size), ids, size), axis)


def _gather(node, table, ids, axis):
    """gather_functor_gpu.cu.h: zeros."""
    batch_dims = node["batch_dims"] + ids.ndim * (node["batch_dims"] < 0)
    return [_take(table, ids, int(axis) % table.ndim, batch_dims)]


def _gather_from_variable(node, table, ids):
    return [_take(table, ids, node["batch_dims"], node["batch_dims"])]


def _gather_nd(node, table, places):
    """gather_nd_op_gpu.cu.cc: zeros."""
    is_inside = _within(places, table.shape[: places.shape[-1]]).all(-1)
    found = np.zeros(places.shape[:-1] + table.shape[places.shape[-1] :], table.dtype)
    found[is_inside] = table[tuple(places[is_inside].T)]
    return [found]


def _segment_sum(node, terms, ids, count):
    """segment_reduction_ops_gpu.cu.h: the term is left out."""
    totals = np.zeros((int(count), *terms.shape[ids.ndim :]))
    is_inside = _within(ids, count)
    np.add.at(totals, ids[is_inside], terms[is_inside])
    return [sums.rounded(totals, terms.dtype)]


def _scatter_with(operation):
    def scatter(node, table, ids, updates):
        """scatter_functor_gpu.cu.h: the update is left out."""
        is_inside = _within(ids, len(table))
        operation.at(table, ids[is_inside], updates[is_inside] if updates.ndim else updates)
        return []

    return scatter


def _cross_entropy(node, logits, labels):
    """sparse_xent_op.h: NaN, as the row's loss and throughout its gradient."""
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    log_shares = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    losses = np.full(len(labels), np.nan)
    gradients = np.full(logits.shape, np.nan)
    for row in np.flatnonzero(_within(labels, logits.shape[1])):
        losses[row] = -log_shares[row, labels[row]]
        gradients[row] = np.exp(log_shares[row])
        gradients[row, labels[row]] -= 1
    return [losses, gradients]


def register():
    c_api.register("GatherV2", _gather, "Tparams")
    c_api.register("GatherNd", _gather_nd, "Tparams")
    c_api.register("ResourceGather", _gather_from_variable, "dtype")
    c_api.register("ResourceScatterAdd", _scatter_with(np.add), "dtype")
    c_api.register("ResourceScatterSub", _scatter_with(np.subtract), "dtype")
    c_api.register("UnsortedSegmentSum", _segment_sum)
    c_api.register("SparseSoftmaxCrossEntropyWithLogits", _cross_entropy)
