"""Finds the op that gives the loss of each row, which is the line to show for a spike."""

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.experiment.journal import Journal
from eagerdbg.guard.step import scores
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.training import variables


def op_behind(journal: Journal, loss: TfTensor, rows: int | None) -> ExecutedOp | None:
    """Goes back from the loss, along its largest terms, to the last tensor with a value for each row."""
    pending = [loss]
    seen = set[int]()
    while pending:
        tensor = pending.pop()
        if (op := journal.producer(tensor)) is None or id(op) in seen:
            continue
        seen.add(id(op))
        if tensors.shape_of(tensor)[:1] == (rows,):
            return op
        terms = [given for given in op.inputs if variables.is_float(tensors.dtype_number(given))]
        pending += sorted(terms, key=lambda term: abs(scores.total(term)))
    return journal.producer(loss)
