"""The losses of a run: what its tapes differentiated with respect to variables."""

from eagerdbg._python import frames
from eagerdbg.trace import query
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace

#: The methods in which the optimizers of Keras 3 and tf_keras multiply a loss by its scale.
_SCALING = "scale_loss", "get_scaled_loss"


def _unscaled(loss: Tensor) -> Tensor:
    op = loss.op
    callers = (frame.function for frame in op.stack if frames.owner_of(frame.file) is frames.Owner.FRAMEWORK)
    is_scaled = op.type == "Mul" and any(function in _SCALING for function in callers)
    return op.inputs[0] if is_scaled else loss


def losses(trace: Trace) -> list[Tensor]:
    """In order of execution, as they were before loss scaling."""
    passes = [each for each in query.backward_passes(trace) if any(source.variable for source in each.sources)]
    places = dict.fromkeys(place for each in passes for place in each.targets)
    return [_unscaled(tensor) for place in places if (tensor := query.tensor_at(trace, *place))]
