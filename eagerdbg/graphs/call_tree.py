"""Reads from a traced function, and from each that it calls, what it does to the variables that it is given."""

import collections
import functools
from collections.abc import Iterator, Sequence

from eagerdbg._tf.ops.tracing import TracedPass
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Path, PlannedNode, Schedule

LOOPS = Effect.LOOP, Effect.DATASET_LOOP
#: What a write in a loop counts as.
MANY = 1000


def _adds_one(planned: PlannedNode, constants: dict[int, PlannedNode]) -> bool:
    added = constants.get(planned.node.inputs[-1]) if planned.node.type == "AssignAddVariableOp" else None
    if added is None:
        return False
    value = added.node.definition.attr["value"].tensor
    return not value.tensor_shape.dim and [*value.int_val, *value.int64_val] == [1]


class CalledFunction:
    """A function at one place from which it is called. A variable is known by its position in the outermost call."""

    def __init__(
        self,
        schedule: Schedule,
        given: Sequence[int | None],
        path: Path = (),
        caller: PlannedNode | None = None,
        takes_gradients: bool = False,
    ) -> None:
        """`given` has such a position, or None, for each of its last arguments."""
        self.schedule = schedule
        self.path = path
        self.caller = caller
        self.children: list[CalledFunction] = []
        #: The types of its own ops that write to each variable.
        self.own_writes: dict[int, list[str]] = collections.defaultdict(list)
        self._own_reads: set[int] = set()
        self._own_counts: set[int] = set()
        arguments = range(len(schedule.function.definition.signature.input_arg))
        positions = dict(zip(reversed(arguments), reversed(given), strict=False))
        constants = {
            planned.node.outputs.start: planned for planned in schedule.nodes if planned.effect is Effect.CONSTANT
        }
        #: The variables that it, or what it calls, writes something to that is computed from a gradient.
        self.written_from_gradients: set[int] = set()
        from_gradients = set(arguments if takes_gradients else ())
        for planned in schedule.nodes:
            has_gradient = planned.note.backward or any(
                slot in from_gradients for slot in planned.node.inputs if positions.get(slot) is None
            )
            inputs = [positions.get(slot) for slot in planned.node.inputs]
            variables = [position for position in inputs if position is not None]
            if planned.effect in (Effect.PASSES_ON, Effect.LOOP):
                positions.update(zip(planned.node.outputs, inputs, strict=False))
            elif planned.effect is Effect.READS_VARIABLE:
                self._own_reads.update(variables)
            elif planned.effect is Effect.WRITES_VARIABLE:
                for position in variables:
                    self.own_writes[position].append(planned.node.type)
                self._own_counts.update(variables if _adds_one(planned, constants) else ())
                self.written_from_gradients.update(variables if has_gradient else ())
            called = [
                CalledFunction(each, inputs, (*path, planned.node.name, each.name), planned, has_gradient)
                for each in planned.called
            ]
            self.children += called
            self.written_from_gradients.update(*(each.written_from_gradients for each in called))
            from_gradients.update(planned.node.outputs if has_gradient or any(each.backward for each in called) else ())
        self.own_backward = any(planned.note.backward for planned in schedule.nodes)

    def walk(self) -> Iterator["CalledFunction"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def is_looped(self) -> bool:
        return self.caller is not None and self.caller.effect in LOOPS

    @functools.cached_property
    def backward(self) -> bool:
        return any(part.own_backward for part in self.walk())

    @property
    def has_seeded_ops(self) -> bool:
        return any(node.is_seeded for nodes in self.schedule.random_ops.values() for node in nodes)

    def has_under_xla(self, effect: Effect) -> bool:
        return any(part.schedule.function.xla and effect in part.schedule.effects for part in self.walk())

    @functools.cached_property
    def writes(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = collections.defaultdict(list)
        for part in self.walk():
            for position, op_types in part.own_writes.items():
                found[position] += op_types
        return dict(found)

    @functools.cached_property
    def reads(self) -> set[int]:
        return {position for part in self.walk() for position in part._own_reads}

    @functools.cached_property
    def counts(self) -> set[int]:
        """The integers that it adds 1 to."""
        return {position for part in self.walk() for position in part._own_counts}

    @property
    def passes(self) -> list[TracedPass]:
        return [backward_pass for part in self.walk() for backward_pass in part.schedule.notes.passes]

    def times_written(self, position: int) -> int:
        """At most, in one run."""
        by_caller: dict[PlannedNode | None, list[int]] = collections.defaultdict(list)
        for child in self.children:
            by_caller[child.caller].append(child.times_written(position) * (MANY if child.is_looped else 1))
        return len(self.own_writes.get(position, ())) + sum(map(max, by_caller.values()))

    def steps_inside(self, updated: set[int], needs_backward: bool) -> list["CalledFunction"]:
        """The innermost parts that each make a whole update of these variables. At worst, that is this one."""

        def updates(part: CalledFunction) -> bool:
            return not updated.isdisjoint(part.writes)

        inner = [child for child in self.children if updates(child)]
        does_own_work = self.own_backward or not updated.isdisjoint(self.own_writes)
        is_shared_out = any(needs_backward and not child.backward for child in inner)
        if not inner or does_own_work or is_shared_out or self.schedule.function.xla:
            return [self]
        return [step for child in inner for step in child.steps_inside(updated, needs_backward)]
