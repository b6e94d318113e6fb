"""Notices the labels and ids out of range that a kernel has let pass, as those of a GPU and of XLA do."""

from collections.abc import Sequence

import numpy as np

from eagerdbg._tf.ops import tensors
from eagerdbg.graphs import indexing
from eagerdbg.graphs.indexing import Indexing
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.sites import FilteredSite
from eagerdbg.trace import events

_VALUES_KEPT = 3
_MAX_ROWS = 10_000


def are_watched(site: FilteredSite) -> bool:
    """Only the first such op of a site is told of. A gradient has the indices of its forward op."""
    if site.has_index_out_of_range or site.mode == "ops" or site.site.phase != "forward":
        return False
    return indexing.of(site.site.type) is not None and site.site.attrs.get("bad_indices_policy") != "IGNORE"


def _limits(op: ExecutedOp, site: FilteredSite, depth: int) -> Sequence[int] | None:
    """The sizes of the axes that it indexes. `depth` is the length of the last axis of its indices."""
    kind = indexing.of(op.type)
    if kind is Indexing.SEGMENTS:
        return [op.inputs[2].numpy().item()]
    shape = tensors.source_shape(op.outputs[0] if op.type == "ScatterNd" else op.inputs[0])
    if shape is None or 0 in shape:
        return None
    if kind in (Indexing.GATHER_ND, Indexing.SCATTER_ND):
        return shape[:depth]
    if kind is Indexing.LABELS:
        return shape[-1:]
    if op.type == "GatherV2":
        # The kernel takes an axis of 0 for one that was not given.
        return [shape[op.inputs[2].numpy().item() or _batch_dims(op, site)]]
    return [shape[_batch_dims(op, site)]]


def _batch_dims(op: ExecutedOp, site: FilteredSite) -> int:
    count: int = site.site.attrs.get("batch_dims") or 0
    return count if count >= 0 else count + len(tensors.shape_of(op.inputs[1]))


def look(op: ExecutedOp, site: FilteredSite, serial: int) -> events.IndexOutOfRange | None:
    """For an op of a site that is watched."""
    is_empty = any(0 in (kind.shape or ()) for kind in (*site.site.inputs, *site.site.outputs))
    if op.error is not None or is_empty:  # With nothing to do, the CPU's kernels check nothing either.
        return None
    indices = np.atleast_1d(op.inputs[indexing.position(op.type)].numpy())
    if indexing.of(op.type) is Indexing.SCATTER_ND and indices.ndim == 1:
        indices = indices[:, None]
    limits = _limits(op, site, indices.shape[-1])
    if limits is None:
        return None
    outside = indices >= np.array(limits)
    if indexing.of(op.type) is not Indexing.SEGMENTS:
        outside |= indices < 0
    if not outside.any():
        return None
    site.has_index_out_of_range = True
    limit_of_each = np.broadcast_to(limits, indices.shape)
    limit = int(limit_of_each[outside][0])
    values = np.unique(indices[outside & (limit_of_each == limit)])
    rows = np.flatnonzero(outside.reshape(len(outside), -1).any(axis=1))
    return events.IndexOutOfRange(
        op=serial,
        limit=limit,
        values=values[:_VALUES_KEPT].tolist(),
        count=int(outside.sum()),
        rows=rows.tolist() if len(rows) <= _MAX_ROWS else [],
    )
