"""Says where in a batch the non-finite values are."""

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import DELIVERIES
from eagerdbg.analysis.why.suspects import Hop
from eagerdbg.trace import query
from eagerdbg.trace.events import ElementSeen, StageBuilt
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace

_SHOWN = 3


def _key(trace: Trace, tensor: Tensor) -> str | None:
    """An element has the line of its pipeline's last stage, on which there may be other stages."""
    op = tensor.op
    record = query.element_event(trace, op.index, ElementSeen)
    stages = query.process_of(trace, op.index).events(StageBuilt)
    feeding = {input_id for stage in stages for input_id in stage.inputs}
    last = [stage for stage in stages if record and stage.place == record.place and stage.id not in feeding]
    keys = {stage.keys[tensor.slot] for stage in last if len(stage.keys) == len(op.outputs)}
    return keys.pop() if len(keys) == 1 and not op.inputs else None


def _listed(columns: list[int]) -> str:
    return f", in column{'s' if columns[1:] else ''} {', '.join(map(str, columns))}"


def first_place(hop: Hop) -> str:
    """The end of a sentence: where in its tensor the value first stands."""
    places = hop.places()
    if places is None or places.size < 2 or not places.any():
        return ""
    return f"; the first is at {np.argwhere(places)[0].tolist()} of the {list(places.shape)} array"


def throughout(hop: Hop) -> str:
    """The end of a sentence, if an op has spoiled a few columns in every row and nothing else."""
    places = hop.places()
    if places is None or places.ndim != 2 or min(places.shape) < 2 or hop.op.phase == "backward":
        return ""
    columns = np.flatnonzero(places.any(axis=0)).tolist()
    is_few = len(columns) <= min(_SHOWN, places.shape[1] // 2)
    return f"{_listed(columns)} of every row" if is_few and places[:, columns].all() else ""


def _gathered(hop: Hop) -> str:
    """The end of a sentence, if the tensor is a whole table from which the op picks rows, as a window is picked."""
    op = hop.op
    if op.type != "GatherV2" or hop.tensor != op.inputs[0] or values.scalar(op.inputs[2]) != 0:
        return ""
    places = hop.places()
    picked = values.known(op.inputs[1])
    if places is None or picked is None or op.attrs.get("batch_dims"):
        return ""
    bad = np.argwhere(places)
    taken = bad[np.isin(bad[:, 0], picked)]
    return f", at {taken[0].tolist()} of the {list(places.shape)} array" if len(taken) else ""


def describe(trace: Trace, hop: Hop) -> str:
    """The end of a sentence; empty if there is nothing to tell."""
    tensor = hop.tensor
    if tensor.producer is None or tensor.op.type not in DELIVERIES:
        return _gathered(hop)
    key = _key(trace, tensor)
    places = hop.places()
    if places is not None and places.ndim == 2 and places.shape[1] > 1:
        columns = np.flatnonzero(places.any(axis=0)).tolist()
        if len(columns) <= _SHOWN and len(columns) < places.shape[1]:
            inside = f" of {key!r}" if key else ""
            return _listed(columns) + inside
    return f", in column {key!r}" if key else ""
