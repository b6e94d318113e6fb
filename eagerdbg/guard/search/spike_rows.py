"""Finds the rows of a batch that carry a spike of the loss."""

import numpy as np

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.guard.capture.journal import Journal
from eagerdbg.guard.step import scores
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.training import variables


def _per_row(journal: Journal, loss: TfTensor, rows: int) -> tuple[ExecutedOp, TfTensor] | None:
    """Goes back from the loss, along its largest terms, to the last tensor with a value for each row."""
    pending = [loss]
    seen = set[int]()
    while pending:
        tensor = pending.pop()
        if (op := journal.producer(tensor)) is None or id(op) in seen:
            continue
        seen.add(id(op))
        if tensors.shape_of(tensor)[:1] == (rows,):
            return op, tensor
        terms = [given for given in op.inputs if variables.is_float(tensors.dtype_number(given))]
        pending += sorted(terms, key=lambda each: abs(scores.total(each)))
    return None


def rows_carrying(journal: Journal, loss: TfTensor, rows: int, factor: float) -> tuple[ExecutedOp | None, list[int]]:
    """The op that gives each row's loss, and the rows that stand out of the others and have most of the sum."""
    found = _per_row(journal, loss, rows)
    if found is None:
        return journal.producer(loss), []
    op, tensor = found
    losses = np.abs(np.asarray(tensor.numpy(), np.float64).reshape(rows, -1).sum(axis=1))
    usual = np.sort(losses)[(rows - 1) // 2]
    high = (losses > factor * usual) & (losses > losses.sum() / (4 * rows)) if rows > 1 else np.array([True])
    return op, np.flatnonzero(high).tolist() if losses[high].sum() > losses.sum() / 2 else []
