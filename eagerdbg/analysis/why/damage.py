"""Finds the non-finite values that mattered."""

from collections.abc import Iterator

import numpy as np

from eagerdbg.trace import layout, lineage, tags
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace

#: Taking a tensor for one of these does not use its values.
VALUE_FREE = frozenset("Shape ShapeN Size Rank ZerosLike OnesLike".split())
_PASS_ON = frozenset("AssignVariableOp Cast Fill Identity Max Maximum Min Minimum Neg ReadVariableOp".split())
_TESTS = frozenset("IsNan IsInf IsFinite".split())
#: In a session, this hands a fetched tensor to the program.
_FETCH = "_Retval"
_MAX_OPS_IN_CHECK = 100


def is_bad(tensor: Tensor) -> bool:
    return tensor.health is not None and not tensor.health.is_finite


def is_total(tensor: Tensor) -> bool:
    """Whether it is one number computed from others, as a loss is, rather than one picked or passed on."""
    return tensor.shape == () and tensor.op.type not in _PASS_ON


def in_variables(trace: Trace) -> Iterator[Tensor]:
    updates = trace._select(
        lambda site: site.type.startswith(("Assign", "Apply")) or any(kind.variable for kind in site.outputs),
        lambda rows: rows["flags"] & layout.NON_FINITE != 0,
    )
    for op in map(trace.ops.__getitem__, updates):
        yield from (t for t in op.outputs if is_bad(t) and (t.variable or op.type.startswith(("Assign", "Apply"))))


def _went_on_in_pipeline(trace: Trace, tensor: Tensor) -> bool:
    """A function's result passes through tf.data's kernels, which are not ops of the trace."""
    part, row = trace.ops._locate(tensor.op.index)
    serial, element = (int(part.store.rows[field][row]) for field in ("serial", "element"))
    returned = part.store.event("returned", element) if element != layout.ABSENT else None
    return returned is not None and [serial, tensor.slot] in returned.get("bad", ())


def on_their_way(trace: Trace) -> Iterator[Tensor]:
    """In a run that has not ended: results of tf.data functions that nothing has taken yet."""
    for part in trace.ops._parts:
        store = part.store
        if store.events("end") or not store.events("returned"):
            continue
        taken = {call for element in store.events("element") for call in tags.calls(element["tag"])}
        rows = np.flatnonzero((store.rows["flags"] & layout.NON_FINITE != 0) & (store.rows["element"] != layout.ABSENT))
        for row in rows[~np.isin(store.rows["element"][rows], list(taken))].tolist():
            outputs = trace.ops[int(part.indices(row))].outputs
            yield from (tensor for tensor in outputs if is_bad(tensor) and _went_on_in_pipeline(trace, tensor))


def in_failed_check(trace: Trace, file: str | None, line: int | None) -> Iterator[Tensor]:
    """What the last ops compared or tested, before an exception at this line: `assert loss < 1`, for one."""
    for op in reversed(trace.ops[-_MAX_OPS_IN_CHECK:]):
        if (op.file, op.line) != (file, line) and not all(tensor.dtype == "bool" for tensor in op.outputs):
            return
        yield from filter(is_bad, op.inputs)


def _is_scaled_loss(tensor: Tensor) -> bool:
    """Loss scaling lets a finite loss overflow, and then skips the step."""
    factors = tensor.op.inputs
    return tensor.op.type == "Mul" and tensor.dtype == "float16" and not any(map(is_bad, factors))


def in_results(trace: Trace) -> Iterator[Tensor]:
    """Outputs that the program was left with: no recorded op used them, except to differentiate them."""
    bad = trace._select(rows=lambda rows: rows["flags"] & layout.NON_FINITE != 0)
    if not len(bad):
        return
    passes, stock = trace._passes, trace._stores[0].run.get("writer") is not None
    losses = {place for each in passes for place in each.targets}
    gradients = {source.gradient for each in passes for source in each.sources}
    tests_gradients = bool(len(trace._select(lambda site: site.type == "IsFinite")))
    for index in bad.tolist():
        site = trace.ops._site(index)
        for slot in range(len(site.outputs)):
            # A tape also computes gradients that nobody asked for.
            if site.phase == "backward" and not stock and (index, slot) not in gradients:
                continue
            ignored = {_FETCH, *VALUE_FREE, *(_TESTS if (index, slot) in losses else ())}
            users = map(trace.ops._site, lineage.consumers(trace.ops, index, slot))
            if any(
                user.type not in ignored and (user.phase == "forward" or (stock and site.phase == "backward"))
                for user in users
            ):
                continue
            tensor = trace.ops[index].outputs[slot]
            if (index, slot) in losses and tests_gradients and _is_scaled_loss(tensor):
                continue
            if is_bad(tensor) and not tensor.variable and not _went_on_in_pipeline(trace, tensor):
                yield tensor
