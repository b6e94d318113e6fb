"""Gives each node of a traced function its stack and scope, for one place from which the function is called."""

from eagerdbg._tf.ops.tracing import ABSOLUTE
from eagerdbg.graphs.schedule import PlannedNode, Schedule, frames_of
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.training import steps


class _Locations(dict[PlannedNode, Location]):
    def __init__(self, caller: Location) -> None:
        # The caller is the weak key to this, so it must not be held.
        self._caller = caller.stack, caller.scope, caller.thread, caller.backward
        self._stage = caller.fallback, caller.consumer_frames

    def __missing__(self, planned: PlannedNode) -> Location:
        stack, scope, thread, backward = self._caller
        note = planned.note
        if note.scope.startswith(ABSOLUTE):
            scope = steps.current_scope()
        own = frames_of(note)
        scope += note.scope.removeprefix(ABSOLUTE)
        location = self[planned] = Location((*stack, *own), scope, thread, backward or note.backward, *self._stage)
        return location


def of(schedule: Schedule, caller: Location) -> dict[PlannedNode, Location]:
    if caller not in schedule.by_caller:
        schedule.by_caller[caller] = _Locations(caller)
    return schedule.by_caller[caller]
