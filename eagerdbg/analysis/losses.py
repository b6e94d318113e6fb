"""The losses of a run: what its tapes differentiated with respect to variables."""

from eagerdbg.trace import query
from eagerdbg.trace.backward import unscaled
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace


def losses(trace: Trace) -> list[Tensor]:
    """In order of execution, as they were before loss scaling."""
    passes = [
        backward for backward in query.backward_passes(trace) if any(source.variable for source in backward.sources)
    ]
    places = dict.fromkeys(place for backward in passes for place in backward.targets)
    return [unscaled(tensor)[0] for place in places if (tensor := query.tensor_at(trace, *place))]
