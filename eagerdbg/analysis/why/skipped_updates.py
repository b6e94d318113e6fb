"""Explains a training run whose updates are skipped for their gradients, as loss scaling does."""

import dataclasses
import itertools

from eagerdbg.analysis.values import is_bad
from eagerdbg.analysis.why import causes, damage, explanation
from eagerdbg.analysis.why.causes.cause import Fix
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.analysis.why.origins import OriginKind, OriginSearch
from eagerdbg.trace import layout, query
from eagerdbg.trace.backward import BackwardPass
from eagerdbg.trace.trace import Trace

#: Keras halves the scale at each skip, so by then no scale is too high.
_HOPELESS = 25
#: As many in a row are no accident, where the gradient does not merely overflow.
_STUCK = 3


def _updates_after(trace: Trace, first: BackwardPass, names: set[str | None] | None) -> bool:
    """Whether one of these variables changed after this pass; or with None, any."""
    updates = query.select(
        trace, lambda site: any(kind.variable and (names is None or kind.variable in names) for kind in site.outputs)
    )
    return bool((updates > (first.last_op or 0)).any())


def finding_for(trace: Trace, search: OriginSearch) -> Finding | None:
    """None unless the run ends in a stretch of them."""
    flags = query.column(trace, "flags")

    def is_spoiled(backward: BackwardPass) -> bool:
        return any(flags[place[0]] & layout.NON_FINITE for _, place in backward.source_gradients)

    if not any(map(is_spoiled, query.backward_passes(trace, last=_STUCK))):
        return None
    passes = list(filter(damage.trains, query.all_backward_passes(trace)))
    # Each replica has a pass of its own, and one is enough to skip the update. Where no steps are counted, all are 0.
    counted = bool(trace.ops[-1].step)
    updates = [
        list(group)
        for _, group in itertools.groupby(passes, lambda backward: backward.step if counted else id(backward))
    ]
    skipped = list(itertools.takewhile(lambda group: any(map(is_spoiled, group)), reversed(updates)))
    if not skipped or _updates_after(trace, skipped[-1][-1], {source.variable for source in passes[-1].sources}):
        return None
    is_all = len(skipped) == len(updates)
    count = len(skipped)
    if count == 1 and not _updates_after(trace, skipped[0][0], None):  # That is a gradient, and no training.
        return None
    # The last one had the lowest scale.
    gradients = (query.tensor_at(trace, *place) for backward in skipped[0] for _, place in backward.source_gradients)
    gradient = next((tensor for tensor in gradients if tensor and is_bad(tensor)), None)
    origin = search.origin(gradient) if gradient else None
    if gradient is None or origin is None:
        return None
    overflows = (
        origin.kind is OriginKind.OP
        and origin.hop.op.phase == "backward"
        and causes.cause_of(trace, origin.hop).by_size
    )
    what = f"every update was skipped ({count:,})" if is_all else f"the last {count:,} updates were skipped"
    if count >= _HOPELESS or (not overflows and (is_all or count >= _STUCK)):
        finding = explanation.explain(trace, origin, gradient)
        return dataclasses.replace(finding, summary=f"{what}: {finding.summary}")
    if not is_all:
        return None
    cause = f"the scaled gradients overflowed {origin.hop.tensor.dtype} each time, last in {origin.hop.op.name}"
    return Finding("unknown", f"{what}, so the weights never changed", cause=cause, fix=Fix.LOWER_SCALE.value)
