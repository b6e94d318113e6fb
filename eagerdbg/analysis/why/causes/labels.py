"""Finds the label, the index or the text in a batch that an op could not take."""

import numpy as np

from eagerdbg._tf import error_text
from eagerdbg.analysis import values
from eagerdbg.analysis.why.causes.cause import Cause, CauseKind, Fix
from eagerdbg.graphs import indexing
from eagerdbg.graphs.indexing import Indexing
from eagerdbg.trace.backward import LOOKUPS
from eagerdbg.trace.records import Op, Tensor

_SHOWN = 3


def _outside(tensor: Tensor, limit: int, text: str, fix: Fix, kind: CauseKind) -> Cause | None:
    """`text` has a place for the values."""
    given = values.known(tensor)
    if given is None:
        wrong = [
            extreme for extreme in (values.lowest(tensor), values.highest(tensor)) if extreme < 0 or extreme >= limit
        ]
        return Cause(text.format(int(wrong[0])), fix, kind=kind) if wrong else None
    places = (given < 0) | (given >= limit)
    shown = " and ".join(map(str, np.unique(given[places])[:_SHOWN].tolist()))
    return Cause(text.format(shown), fix, at=(tensor, places), kind=kind) if shown else None


def out_of_range(op: Op) -> Cause | None:
    """The CPU's sparse cross-entropy raises on such a label. That of a GPU or of XLA gives NaN."""
    if indexing.of(op.type) is not Indexing.LABELS or len(op.inputs) != 2 or not op.inputs[0].shape:
        return None
    classes = op.inputs[0].shape[-1]
    text = f"a label value of {{}} is out of range: the model has {classes} classes, 0 to {classes - 1}"
    fix = Fix.IGNORE_CLASS if values.highest(op.inputs[1]) < classes else Fix.LABEL_RANGE
    return _outside(op.inputs[1], classes, text, fix, CauseKind.LABEL_RANGE)


def ctc(op: Op) -> Cause | None:
    """A label needs a frame for each symbol, and a blank between equal neighbours."""
    places, symbols, frames = map(values.known, op.inputs[1:4])
    if places is None or symbols is None or frames is None:
        return None
    labels = [symbols[places[:, 0] == row] for row in range(len(frames))]
    repeats = op.attrs.get("ctc_merge_repeated", True) is not False
    collapses = bool(op.attrs.get("preprocess_collapse_repeated"))
    doubled = np.array([np.count_nonzero(label[1:] == label[:-1]) for label in labels])
    needed = np.array([len(label) for label in labels]) + doubled * (-1 if collapses else repeats)
    if not (too_long := needed > frames).any():
        return None
    row = int(too_long.argmax())
    text = f"CTC has no valid path: a label of {len(labels[row])} symbols needs {needed[row]} frames"
    if needed[row] > len(labels[row]):
        text += ", with the blanks between its repeats,"
    return Cause(
        f"{text} and has {int(frames[row])}",
        Fix.MORE_FRAMES,
        at=(op.inputs[3], too_long),
        kind=CauseKind.TOO_FEW_FRAMES,
    )


def _not_a_number(op: Op, message: str) -> Cause | None:
    texts = values.known(op.inputs[0])
    if texts is None:
        return None
    places = np.array([error_text.quotes_as_no_number(message, text) for text in texts.flat])
    return Cause(message, at=(op.inputs[0], places.reshape(texts.shape)), kind=CauseKind.NOT_A_NUMBER)


def cause_of(op: Op, message: str) -> Cause:
    """For an op that raised with this message."""
    found = None
    if error_text.is_about_label_range(message):
        found = out_of_range(op)
    elif op.type in LOOKUPS and len(op.inputs) > 1 and (size := error_text.table_size(message)) is not None:
        # The trace does not have the shape of a variable, but the kernel's message does.
        text = f"index {{}} is not in [0, {size}): the table has {size} entries"
        found = _outside(op.inputs[1], size, text, Fix.INDEX_RANGE, CauseKind.INDEX_RANGE)
    elif op.type.startswith("CTCLoss") and len(op.inputs) == 4 and error_text.is_about_too_few_frames(message):
        found = ctc(op)
    elif op.type == "StringToNumber" and op.inputs:
        found = _not_a_number(op, message)
    return found or Cause(message)
