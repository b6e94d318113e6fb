"""Explains a value that a layer has kept from `adapt`."""

import os

from eagerdbg._tf import names
from eagerdbg.analysis.checks import places
from eagerdbg.analysis.why.causes.cause import Cause, CauseKind, Fix
from eagerdbg.analysis.why.origins import FaultOrigin
from eagerdbg.trace.events import BadStatistics
from eagerdbg.trace.trace import Trace


def _listed(word: str, numbers: tuple[int, ...]) -> str:
    return f"{word}{'s' if numbers[1:] else ''} {', '.join(map(str, numbers))}"


def _of_call(adapted: BadStatistics) -> str:
    file, line = adapted.place
    where = f", in {_listed('row', tuple(adapted.rows))}" if adapted.rows else ""
    return (
        f"the layer's mean and variance are not finite for {_listed('column', tuple(adapted.columns))}: "
        f"adapt at {os.path.basename(file)}:{line} computed them from data that has such a value{where}"
    )


def cause_of(trace: Trace, origin: FaultOrigin) -> Cause | None:
    """For a value that no recorded op has made, if it is such a layer's."""
    for hop in origin.hop.onward():
        layer = places.layer_of(trace, hop.op)
        if layer is not None and layer.adapted is not None and names.NORMALIZATION.is_in(hop.op.stack):
            return Cause(_of_call(layer.adapted), Fix.REPAIR_ADAPTED, kind=CauseKind.ADAPTED)
    if names.ADAPT.is_in(origin.hop.op.stack):
        text = "the layer's adapt computed it from data that has such a value, and keeps it for every batch"
        return Cause(text, Fix.REPAIR_ADAPTED, kind=CauseKind.ADAPTED)
    return None
