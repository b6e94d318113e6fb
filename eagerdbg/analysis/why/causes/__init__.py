"""The cause of a non-finite value, from the values that its op was given."""

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import DIVISIONS, ELEMENTWISE, EXPONENTIALS, ROOTS, UNIT_DOMAIN
from eagerdbg.analysis.values import Value
from eagerdbg.analysis.why.causes import domains, gradients, labels, overflows
from eagerdbg.analysis.why.causes.cause import Blame, Cause, CauseKind, Fix
from eagerdbg.analysis.why.suspects import Hop
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

IN_DATA = Cause(CauseKind.IN_DATA.value, Fix.REPAIR_INPUT, kind=CauseKind.IN_DATA)
_FROM_PYTHON = Cause(CauseKind.PYTHON.value, kind=CauseKind.PYTHON)
_FROM_A_REPLICA = Cause(CauseKind.OTHER_REPLICA.value, None, Blame.NO_INPUT, kind=CauseKind.OTHER_REPLICA)
_PARSERS = frozenset(
    "StringToNumber DecodeCSV DecodeRaw DecodePaddedRaw ParseTensor ParseExampleV2 ParseSingleExample "
    "ParseSequenceExampleV2".split()
)
_WHATEVER_THE_INPUTS = {
    **dict.fromkeys(_PARSERS, IN_DATA),
    **dict.fromkeys(("EagerPyFunc", "PyFunc", "PyFuncStateless"), _FROM_PYTHON),
    **dict.fromkeys(("CollectiveReduceV2", "NcclAllReduce"), _FROM_A_REPLICA),
    "RestoreV2": Cause(CauseKind.CHECKPOINT.value, None, Blame.NO_INPUT, kind=CauseKind.CHECKPOINT),
}
_INPUTS_TOLD = 3


def _of_nothing(op: Op) -> Cause:
    what = {"Mean": "mean", "Max": "maximum", "Min": "minimum"}.get(op.type, op.type)
    text = f"the {what} of no values: its input has the shape {list(op.inputs[0].shape or ())}"
    return Cause(text, Fix.SAFE_MEAN if op.type == "Mean" else None, Blame.BATCH, kind=CauseKind.NO_VALUES)


def _not_positive_definite(op: Op) -> Cause:
    """A small addition mends only a matrix that is as good as positive definite."""
    matrix = values.known(op.inputs[0])
    if matrix is None:
        return Cause("the matrix is not positive definite", None, Blame.ODD_ROWS, kind=CauseKind.NOT_POSITIVE_DEFINITE)
    spectrum = np.linalg.eigvalsh(matrix.astype(np.complex128))
    low = float(spectrum.min())
    high = float(spectrum.max())
    text = f"the matrix is not positive definite: its eigenvalues go from {values.number(low)} to {values.number(high)}"
    return Cause(
        text, Fix.JITTER if low >= -1e-4 * high else None, Blame.ODD_ROWS, kind=CauseKind.NOT_POSITIVE_DEFINITE
    )


def _forward(trace: Trace, op: Op, hop: Hop) -> Cause | None:
    is_nan = hop.value is Value.NAN
    first = op.inputs[0]
    last = op.inputs[-1]
    # TensorFlow's own dumps do not have every input.
    may_be_zero = values.has_zeros(last) or last.health is None or last.health.zero_count is None
    if values.is_empty(first):
        return _of_nothing(op)
    if op.type in ("Log", "Log1p", "Xlogy"):
        return domains.negative(op) if is_nan else domains.log_of_zero(op, hop)
    if op.type in ROOTS and is_nan:
        return domains.negative(op)
    if op.type in DIVISIONS and may_be_zero:
        return domains.division_by_zero(op, hop.value)
    if op.type == "Pow" and values.has_zeros(first) and values.lowest(last) < 0:
        return Cause("a negative power of 0", kind=CauseKind.DIVISION_BY_ZERO)
    if op.type in UNIT_DOMAIN:
        return domains.beyond_one(op)
    if op.type in EXPONENTIALS:
        return overflows.exponential(trace, op)
    if op.type == "Cast":
        return overflows.cast(op)
    if op.type == "Cholesky":
        return _not_positive_definite(op)
    return labels.ctc(op) if op.type.startswith("CTCLoss") and len(op.inputs) == 4 else None


def _unexplained(op: Op) -> Cause:
    """The facts, with no fix."""
    told = op.forward or op
    what = f"the gradient of {told.type}" if op.forward else op.type
    spans = [values.span(tensor) for tensor in told.inputs if values.is_float(tensor)][:_INPUTS_TOLD]
    given = f" for inputs {', and '.join(spans)}" if spans else ""
    return Cause(f"{what} is not finite{given}", None, Blame.ODD_ROWS)


def cause_of(trace: Trace, hop: Hop) -> Cause:
    op = hop.op
    if op.type in _WHATEVER_THE_INPUTS:
        return _WHATEVER_THE_INPUTS[op.type]
    if not op.inputs:
        return _unexplained(op)
    if hop.value is Value.NAN and (of_label := labels.out_of_range(op)):
        return of_label
    if hop.value is Value.NAN and any(tensor.health and tensor.health.inf_count for tensor in op.inputs):
        return domains.from_infinity(op)
    if op.forward is not None:
        cause = gradients.cause_of(trace, op, op.forward)
        cause = cause or (_forward(trace, op, hop) if op.type == "Cast" else None)
    else:
        cause = _forward(trace, op, hop)
    # Of an overflow, only a sum makes a NaN: from infinities of both signs.
    may_overflow = hop.value is not Value.NAN or op.type not in ELEMENTWISE - {"AddN"}
    divides_by_zero = op.type in (*DIVISIONS, "Pow") and any(map(values.has_zeros, op.inputs))
    if cause is None and may_overflow and not (divides_by_zero and op.phase == "backward"):
        cause = overflows.arithmetic(op, hop.tensor)
    return cause or _unexplained(op)
