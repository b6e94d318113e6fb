"""Checks for what low precision breaks in silence."""

from collections.abc import Iterator

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import made_by
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.values import is_bad
from eagerdbg.trace import layout, query
from eagerdbg.trace.backward import BackwardPass, may_scale_its_loss
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import chain

#: For each op that turns an infinity into 0, the position of the input that it divides by.
_DIVISORS = {"RealDiv": 1, "Div": 1, "DivNoNan": 1, "Reciprocal": 0, "Rsqrt": 0}
#: Their infinity is the true limit, or comes from a zero. In 1 / (1 + exp(x)) it gives the right result.
_NO_OVERFLOW = frozenset({"Exp", "Log", "Log1p", *_DIVISORS})
_MAX_OPS_BACK = 5000
#: Keras starts at 2**15 and halves the scale at each skip.
_SETTLING = 16
_FEWEST = 3


def _bad_input(tensor: Tensor) -> Tensor | None:
    op = made_by(tensor)
    return None if op is None else next(filter(is_bad, op.inputs), None)


def _first_bad(tensor: Tensor) -> Op | None:
    """The op that made the non-finite values in this tensor, from finite inputs."""
    first = chain(tensor, _bad_input, _MAX_OPS_BACK)[-1]
    return None if _bad_input(first) else made_by(first)


def overflow(trace: Trace) -> Iterator[Problem]:
    infinite = query.select(trace, lambda site: site.phase == "forward", flags=layout.HAS_INF)
    first_at_site = {id(query.site_of(trace, index)): index for index in infinite[::-1].tolist()}
    for op in (trace.ops[index] for index in sorted(first_at_site.values())):
        for user in trace.consumers(op):
            position = _DIVISORS.get(user.type)
            if position is None or user.phase != "forward" or not user.outputs or is_bad(user.outputs[0]):
                continue
            origin = _first_bad(user.inputs[position]) if is_bad(user.inputs[position]) else None
            if origin and origin.type not in _NO_OVERFLOW and origin.outputs[0].dtype == "float16" and origin.inputs:
                if origin.type == "Cast" and origin.inputs[0].producer is None:  # A constant, as in a mask.
                    continue
                message = f"{origin.name} overflows float16, which ends at 65504, and {user.name} turns that into 0"
                fix = "cast to float32 before this line"
                yield problem(ProblemKind.OVERFLOW, "certain", line_of(trace, origin), message, fix, step=origin.step)


def _spoiled_by(trace: Trace, backward: BackwardPass) -> Op | None:
    for _, place in backward.source_gradients:
        if (gradient := query.tensor_at(trace, *place)) and is_bad(gradient):
            given = next(filter(is_bad, gradient.op.inputs), None)
            return gradient.op if given is None else _first_bad(given)
    return None


def _divides_by_zero(op: Op) -> bool:
    position = 0 if op.type == "SqrtGrad" else _DIVISORS.get(op.type)
    return position is not None and op.type != "DivNoNan" and values.has_zeros(op.inputs[position])


def _skipped(trace: Trace, loss: Loss) -> Problem | None:
    flags = query.column(trace, "flags")
    spoiled = [
        backward
        for backward in loss.passes
        if any(flags[at] & layout.NON_FINITE for _, (at, _) in backward.source_gradients)
    ]
    count = len(spoiled)
    total = len(loss.passes)
    if count < _FEWEST or 2 * count <= total:
        return None
    names = loss.variables
    if len(query.select(trace, lambda site: any(kind.variable in names for kind in site.outputs), layout.NON_FINITE)):
        return None
    start = f"loss scaling skipped {'all' if count == total else f'{count:,} of'} {total:,} updates"
    # The last one had the lowest scale.
    origin = _spoiled_by(trace, spoiled[-1])
    if origin and _divides_by_zero(origin):
        message = f"{start}: {(origin.forward or origin).name} divides by zero, at any scale"
        fix = "keep its input away from 0, as by adding a small number"
        return problem(ProblemKind.UPDATES_SKIPPED, "certain", line_of(trace, origin), message, fix)
    if count < total and count <= _SETTLING:
        return None
    message = f"{start}, as the gradients were not finite" + (f", first in {origin.name}" if origin else "")
    place = line_of(trace, origin) if origin else loss.place
    return problem(
        ProblemKind.UPDATES_SKIPPED, "likely", place, message, "lower the initial scale, or compute this in float32"
    )


def updates_skipped(trace: Trace) -> Iterator[Problem]:
    if any(map(may_scale_its_loss, query.sites(trace))):
        yield from filter(None, (_skipped(trace, loss) for loss in training.losses(trace)))
