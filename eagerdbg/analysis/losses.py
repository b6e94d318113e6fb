"""The losses of a run: what its tapes differentiated with respect to variables."""

from eagerdbg._python import frames
from eagerdbg.analysis import values
from eagerdbg.trace import query
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace

#: The methods in which the optimizers of Keras 3 and tf_keras multiply a loss by its scale.
_SCALING = "scale_loss", "get_scaled_loss"


def is_loss_scale(variable: str | None) -> bool:
    """By the names that Keras 3 and tf_keras give it."""
    return (variable or "").endswith(("dynamic_scale", "loss_scale"))


def unscaled(target: Tensor) -> tuple[Tensor, float]:
    """The loss before loss scaling, and the scale."""
    op = values.source(target).producer
    if op is None or op.type != "Mul" or len(op.inputs) != 2:
        return target, 1.0
    loss, factor = op.inputs
    callers = (frame.function for frame in op.stack if frames.owner_of(frame.file) is frames.Owner.FRAMEWORK)
    if is_loss_scale(values.variable_of(values.source(factor))) or any(each in _SCALING for each in callers):
        return loss, values.scalar(values.source(factor))
    return target, 1.0


def losses(trace: Trace) -> list[Tensor]:
    """In order of execution, as they were before loss scaling."""
    passes = [each for each in query.backward_passes(trace) if any(source.variable for source in each.sources)]
    places = dict.fromkeys(place for each in passes for place in each.targets)
    return [unscaled(tensor)[0] for place in places if (tensor := query.tensor_at(trace, *place))]
