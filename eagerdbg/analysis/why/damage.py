"""Finds the non-finite values that mattered."""

from collections.abc import Iterator

import numpy as np

from eagerdbg.trace import events, layout, lineage, query, tags
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace

_PASS_ON = frozenset("AssignVariableOp Cast Fill Identity Max Maximum Min Minimum Neg ReadVariableOp".split())
_UPDATES = "Assign", "Apply"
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
    def updates(site: Site) -> bool:
        return site.type.startswith(_UPDATES) or any(kind.variable for kind in site.outputs)

    for op in map(trace.ops.__getitem__, query.select(trace, updates, layout.NON_FINITE)):
        yield from (t for t in op.outputs if is_bad(t) and (t.variable or op.type.startswith(_UPDATES)))


def _went_on_in_pipeline(trace: Trace, tensor: Tensor) -> bool:
    """A function's result passes through tf.data's kernels, which are not ops of the trace."""
    index = tensor.op.index
    returned = query.element_event(trace, index, events.ElementReturned)
    return returned is not None and (index, tensor.slot) in map(query.process_of(trace, index).place, returned.bad)


def on_their_way(trace: Trace) -> Iterator[Tensor]:
    """In a run that has not ended: results of tf.data functions that nothing has taken yet."""
    for process in query.processes(trace):
        if process.events(events.End) or not process.events(events.ElementReturned):
            continue
        taken = [call for seen in process.events(events.ElementSeen) for call in tags.calls(seen.tag)]
        bad = query.select(trace, flags=layout.NON_FINITE, among=[process])
        for index in bad[~np.isin(query.column(trace, "element")[bad], [layout.ABSENT, *taken])]:
            yield from (t for t in trace.ops[index].outputs if is_bad(t) and _went_on_in_pipeline(trace, t))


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
    bad = query.select(trace, flags=layout.NON_FINITE)
    if not len(bad):
        return
    passes, by_tfdbg = query.backward_passes(trace), query.run(trace).tfdbg is not None
    losses = {place for each in passes for place in each.targets}
    gradients = {place for each in passes for _, place in each.source_gradients}
    tests_gradients = bool(len(query.select(trace, lambda site: site.type == "IsFinite")))
    for index in bad.tolist():
        site = query.site_of(trace, index)
        for slot in range(len(site.outputs)):
            # A tape also computes gradients that nobody asked for.
            if site.phase == "backward" and not by_tfdbg and (index, slot) not in gradients:
                continue
            ignored = {_FETCH, *lineage.VALUE_FREE, *(_TESTS if (index, slot) in losses else ())}
            users = (query.site_of(trace, user) for user in lineage.consumers(trace.ops, index, slot))
            any_phase = by_tfdbg and site.phase == "backward"
            if any(user.type not in ignored and (any_phase or user.phase == "forward") for user in users):
                continue
            tensor = trace.ops[index].outputs[slot]
            if (index, slot) in losses and tests_gradients and _is_scaled_loss(tensor):
                continue
            if is_bad(tensor) and not tensor.variable and not _went_on_in_pipeline(trace, tensor):
                yield tensor
