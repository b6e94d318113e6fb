"""Finds the non-finite tensors that the program was left with."""

import functools
from collections.abc import Iterator

import numpy as np

from eagerdbg._python import frames
from eagerdbg._tf import names
from eagerdbg.analysis import overview
from eagerdbg.analysis.op_types import SELECTS
from eagerdbg.analysis.overview import GapKind, State
from eagerdbg.analysis.values import is_bad
from eagerdbg.analysis.why import damage, failures
from eagerdbg.trace import events, layout, lineage, query, tags
from eagerdbg.trace.ops import OpSlot
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_TESTS = frozenset("IsNan IsInf IsFinite".split())
#: These hand a tensor to the program or to its user.
_SHOW = frozenset({names.RESULT_OP, "StringFormat", "Print", "WriteScalarSummary", "WriteSummary"})
#: These make a NaN into an answer that looks right.
_HIDE_NAN = frozenset({"ArgMax", "ArgMin"})
_MAX_OPS_FOLLOWED = 2000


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


def _is_inside_a_package(op: Op) -> bool:
    """Whether an installed library other than TensorFlow and Keras ran it for the user's line."""
    owners = [frames.owner_of(frame.file) for frame in reversed(op.stack)]
    return frames.Owner.USER in owners and frames.Owner.PACKAGE in owners[: owners.index(frames.Owner.USER)]


class Results:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._by_tfdbg = query.run(trace).tfdbg is not None
        self._gaps = {gap.kind for gap in overview.gaps(trace)}
        self._flags = query.column(trace, "flags")
        self._error = overview.ending(trace)
        self._state = overview.state(trace)

    @functools.cached_property
    def _tapes(self) -> tuple[set[OpSlot], set[OpSlot], set[OpSlot]]:
        """The gradients that were asked for; what they are gradients of; and of those, the ones that were a means."""
        passes = query.all_backward_passes(self._trace)
        gradients = {place for backward in passes for _, place in backward.source_gradients}
        means = {
            target
            for backward in passes
            if not damage.trains(backward) and any(self._users(place) for _, place in backward.source_gradients)
            for target in backward.targets
        }
        return gradients, {place for backward in passes for place in backward.targets}, means

    @functools.cached_property
    def _kept_inside(self) -> set[OpSlot]:
        """The outputs of the ops in a tf.function that it did not return."""
        trace = self._trace
        found = set[OpSlot]()
        for process in query.processes(trace):
            bad = query.select(trace, flags=layout.NON_FINITE, among=[process])
            # After a mismatch, a function's results are those of its compiled call.
            replaced = [mismatch.call for mismatch in process.events(events.Mismatch) if mismatch.call is not None]
            for call in process.events(events.FunctionReturned):
                first = process.index_of_serial(call.first)
                last = process.index_of_serial(call.after - 1)
                if (
                    first is None
                    or last is None
                    or None in call.bad
                    or any(call.first <= n < call.after for n in replaced)
                ):
                    continue
                inside = bad[np.searchsorted(bad, first) : np.searchsorted(bad, last, "right")].tolist()
                outputs = {
                    (index, slot) for index in inside for slot in range(len(query.site_of(trace, index).outputs))
                }
                found |= outputs - set(map(process.place, call.bad))
        return found

    def _users(self, place: OpSlot) -> list[int]:
        return lineage.consumers(self._trace.ops, *place)

    def _is_left(self, place: OpSlot) -> bool:
        """Whether no recorded op used it, except to differentiate it or to show it."""
        trace = self._trace
        gradients, targets, means = self._tapes
        backward = query.site_of(trace, place[0]).phase == "backward"
        # A tape also computes gradients that nobody asked for.
        if (backward and not self._by_tfdbg and place not in gradients) or place in means:
            return False
        shown = _SHOW | (_HIDE_NAN if self._flags[place[0]] & layout.HAS_NAN else set())
        ignored = shown | lineage.VALUE_FREE | (_TESTS if place in targets else set())
        users = [query.site_of(trace, user) for user in self._users(place)]
        if any(
            user.type not in ignored and (user.phase == "forward" or (backward and self._by_tfdbg)) for user in users
        ):
            return False
        return any(user.type in shown for user in users) or place not in self._kept_inside

    def __iter__(self) -> Iterator[Tensor]:
        trace = self._trace
        for index in query.select(trace, flags=layout.NON_FINITE).tolist():
            for slot in range(len(query.site_of(trace, index).outputs)):
                if not self._is_left((index, slot)):
                    continue
                tensor = trace.ops[index].outputs[slot]
                scaled = (index, slot) in self._tapes[1] and damage.is_scaled_loss(trace, tensor)
                if is_bad(tensor) and not (tensor.variable or scaled or _went_on_in_pipeline(trace, tensor)):
                    yield tensor

    def is_by_design(self, result: Tensor, origin: Op) -> bool:
        """Whether it is a by-product of a library that has tested for the origin's values, or has dropped them."""
        if not _is_inside_a_package(result.op):
            return False
        trace = self._trace

        def is_finite(index: int) -> bool:
            return not self._flags[index] & layout.NON_FINITE

        def later(index: int) -> list[int]:
            return [] if is_finite(index) else lineage.consumers(trace.ops, index)

        for user in walk(lineage.consumers(trace.ops, origin.index), later, limit=_MAX_OPS_FOLLOWED):
            if is_finite(user) and query.site_of(trace, user).type in SELECTS | _TESTS:
                return True
        return False

    @functools.cached_property
    def _is_cut_short(self) -> bool:
        interrupted = self._error is not None and self._error.type in overview.INTERRUPTS
        unended = self._state in (State.KILLED, State.UNENDED) and not overview.is_paused_here(self._trace)
        return interrupted or unended or GapKind.STOPPED in self._gaps

    def is_certain(self, result: Tensor) -> bool:
        """False if an op that the trace lacks may have used it."""
        trace = self._trace
        op = result.op
        error = self._error
        if self._gaps & {GapKind.FILTER, GapKind.DAMAGE}:
            return False
        if self._is_cut_short or (
            error and error.place == (op.file, op.line) and error.type not in failures.ASSERTIONS
        ):
            return op.step < trace.ops[-1].step or (result.shape == () and self._came_round_again(op))
        return True

    def _came_round_again(self, op: Op) -> bool:
        """Whether a loop has run this op once more, as one does that counts no steps."""
        site = query.site_of(self._trace, op.index)
        return bool(query.select(self._trace, lambda other: other is site)[-1] > op.index)
