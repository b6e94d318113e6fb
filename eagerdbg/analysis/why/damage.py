"""Finds the non-finite values that reached a variable or a loss."""

import heapq
from collections.abc import Callable, Iterator

from eagerdbg._tf import names
from eagerdbg.analysis.values import is_bad
from eagerdbg.trace import layout, lineage, query
from eagerdbg.trace.backward import BackwardPass
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_PASS_ON = frozenset("AssignVariableOp Cast Fill Identity Max Maximum Min Minimum Neg ReadVariableOp".split())
_UPDATES = "Assign", "Apply"
_MAX_OPS_IN_CHECK = 100
_MAX_OPS_TO_GRADIENT = 200


def is_total(tensor: Tensor) -> bool:
    """Whether it is one number computed from others, as a loss is, rather than one picked or passed on."""
    return tensor.shape == () and tensor.op.type not in _PASS_ON


def in_variables(trace: Trace, wanted: Callable[[str | None], bool] = lambda name: True) -> Iterator[Tensor]:
    def updates(site: Site) -> bool:
        return any(wanted(kind.variable) for kind in site.outputs if kind.variable or site.type.startswith(_UPDATES))

    for op in map(trace.ops.__getitem__, query.select(trace, updates, layout.NON_FINITE)):
        updated = (output for output in op.outputs if output.variable or op.type.startswith(_UPDATES))
        yield from (tensor for tensor in updated if is_bad(tensor) and wanted(tensor.variable))


def _follows_a_gradient(trace: Trace, update: Tensor) -> bool:
    """Whether it was computed from an op of a backward pass, other than through a variable."""

    def earlier(index: int) -> list[int]:
        if any(output.variable for output in query.site_of(trace, index).outputs):
            return []
        return lineage.producers(trace.ops, index)

    nearest = walk(lineage.producers(trace.ops, update.op.index), earlier, limit=_MAX_OPS_TO_GRADIENT)
    return any(query.site_of(trace, index).phase == "backward" for index in nearest)


def in_weights(trace: Trace, trained: set[str]) -> Iterator[Tensor]:
    """The trained variables, and the others of their layers, such as a moving mean."""
    layers = {name.rpartition("/")[0] for name in trained} - {""}

    def is_weight(name: str | None) -> bool:
        return name is not None and (name in trained or name.rpartition("/")[0] in layers)

    # A sum that the program keeps may have no name, just as a weight may.
    unnamed: dict[tuple[str | None, int | None, str], bool] = {}
    for tensor in in_variables(trace, is_weight):
        key = tensor.op.file, tensor.op.line, tensor.op.type
        if tensor.variable == names.UNNAMED_VARIABLE and not unnamed.get(key):
            unnamed[key] = key not in unnamed and _follows_a_gradient(trace, tensor)
        if tensor.variable != names.UNNAMED_VARIABLE or unnamed[key]:
            yield tensor


def trains(backward: BackwardPass) -> bool:
    """A sampler or an attack differentiates too, but not by variables."""
    return any(source.variable for source in backward.sources)


def is_scaled_loss(trace: Trace, tensor: Tensor) -> bool:
    """Loss scaling lets a finite loss overflow, and then skips the step."""
    if tensor.op.type != "Mul" or tensor.dtype != "float16" or any(map(is_bad, tensor.op.inputs)):
        return False
    return any(site.type == "IsFinite" for site in query.sites(trace))


def in_targets(trace: Trace) -> Iterator[Tensor]:
    """The losses that a tape differentiated."""
    flags = query.column(trace, "flags")
    if not (flags & layout.NON_FINITE).any():
        return
    for backward in filter(trains, query.all_backward_passes(trace)):
        targets = (query.tensor_at(trace, *place) for place in backward.targets if flags[place[0]] & layout.NON_FINITE)
        yield from (loss for loss in targets if loss and is_bad(loss) and not is_scaled_loss(trace, loss))


def _is_keras_loss(variable: str | None) -> bool:
    return names.LOSS_TOTAL.search(variable or "") is not None


def in_losses(trace: Trace) -> Iterator[Tensor]:
    in_keras = in_variables(trace, _is_keras_loss)
    return heapq.merge(in_keras, in_targets(trace), key=lambda tensor: tensor.op.step)


def is_metric(tensor: Tensor) -> bool:
    return not _is_keras_loss(tensor.variable) and names.METRIC_UPDATE.is_in(tensor.op.stack)


def in_failed_check(trace: Trace, file: str | None, line: int | None) -> Iterator[Tensor]:
    """What the last ops compared or tested, before an exception at this line: `assert loss < 1`, for one."""
    for op in reversed(trace.ops[-_MAX_OPS_IN_CHECK:]):
        if (op.file, op.line) != (file, line) and not all(tensor.dtype == "bool" for tensor in op.outputs):
            return
        yield from filter(is_bad, op.inputs)
