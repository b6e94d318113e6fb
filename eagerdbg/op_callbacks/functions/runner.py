"""Runs the nodes of a traced function one by one, and shows each to the stream as an op."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
import tensorflow as tf

from eagerdbg._python.patches import Patches, unwrapped
from eagerdbg._tf import messages
from eagerdbg._tf.ops import c_api, function_defs, kernels, op_hook, tensors, xla_kernels, xla_random
from eagerdbg._tf.ops.function_defs import CollectiveGroup
from eagerdbg._tf.types import Attrs, Handle, TfTensor
from eagerdbg.graphs import copies, effects, indexing
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import PlannedNode
from eagerdbg.op_callbacks import cores, origins, stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.functions import collectives, pulls, rehearsal, scalars, walking
from eagerdbg.op_callbacks.functions.invocation import Freed, Invocation
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams
from eagerdbg.op_callbacks.functions.rehearsal import ASSIGNED_BY, CopiedVariables, HeldElements, Variables
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.training import function_adapter

__tracebackhide__ = True

Tensors = list[TfTensor]
Updated = Sequence[tuple[Handle, TfTensor]] | None
# XLA adds up half-precision numbers in float32, where the CPU's kernels overflow.
_SUMS, _HALVES = ("Sum", "Mean"), (tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum)


class OpFailed(Exception):
    """Carries an op that raised, of which the stream has not been told."""

    def __init__(self, op: ExecutedOp, error: Exception) -> None:
        self.op = op
        self.error = error


def is_true(condition: TfTensor) -> bool:
    """As `If` and `While` take it: a scalar by its value, anything else by whether it is empty."""
    value = condition.numpy()
    return bool(np.size(value) if np.ndim(value) else value)


def chosen_branch(planned: PlannedNode, choice: TfTensor) -> int:
    if planned.node.type.endswith("If"):
        return int(is_true(choice))
    number = int(choice.numpy())
    return number if 0 <= number < len(planned.called) else len(planned.called) - 1


def _alone(planned: PlannedNode, inputs: Tensors, device: str, xla: bool) -> Tensors:
    node = planned.node
    if node.attrs is not None and not xla:
        return kernels.run(node.type, inputs, node.attrs, len(node.outputs), device)
    if xla not in planned.alone:
        planned.alone[xla] = copies.alone(node, inputs, xla)
    return planned.alone[xla](inputs, device)


def _differs_under_xla(planned: PlannedNode, inputs: Tensors) -> bool:
    """Whether the node's own kernel is not worth trying."""
    op_type = planned.node.type
    if planned.needs_xla or planned.effect is Effect.GRAPH_ONLY or xla_random.OP_TYPES.fullmatch(op_type):
        return True
    if planned.effect is Effect.WRITES_VARIABLE:  # By the time that a scatter raises, it has written a part.
        return indexing.of(op_type) is not None
    return op_type in _SUMS and tensors.dtype_number(inputs[0]) in _HALVES


def _as_xla_would(planned: PlannedNode, inputs: Tensors, device: str) -> Tensors:
    """For a node of a function that XLA compiles, which checks no index and knows more layouts than a CPU's kernels."""
    if _differs_under_xla(planned, inputs):
        return _alone(planned, inputs, device, xla=True)
    try:
        return _alone(planned, inputs, device, xla=False)
    except tf.errors.OpError:
        op_type = planned.node.type
        if not planned.needed or not (indexing.of(op_type) or xla_kernels.OP_TYPES.fullmatch(op_type)):
            raise
    outputs = _alone(planned, inputs, device, xla=True)
    planned.needs_xla = True
    return outputs


@dataclass
class Runner:
    variables: Variables
    random: RandomStreams
    #: Runs a function that a node calls. It gets this runner, and may leave the work to `run`.
    nested: Callable[["Runner", Invocation, Tensors], Tensors]
    #: Set in a rehearsal, which leaves prints and summaries to the compiled call.
    held: HeldElements | None = None
    observed: bool = True
    arithmetic: scalars.Results = field(default_factory=scalars.Results)

    def run(self, call: Invocation, inputs: Sequence[TfTensor]) -> Tensors:
        values = self.values(call, inputs)
        return [values[slot] for slot in call.schedule.body.results]

    def values(self, call: Invocation, inputs: Sequence[TfTensor], keep_all: bool = False) -> Tensors:
        """The tensor in each slot. Unless `keep_all`, only the results are still there."""
        schedule = call.schedule
        collective_groups = call.schedule.body.collective_groups
        values: Tensors = [*inputs, *[None] * (schedule.body.slot_count - len(inputs))]
        # At a stop, the user can look at all that the function has computed.
        may_stop = self.observed and any(listener.stops for listener in stream.listeners)
        call.values = values if may_stop else None
        if isinstance(self.variables, CopiedVariables):
            self.variables.read_ahead([(inputs[slot], dtype) for slot, dtype in schedule.variables_read.items()])
        for planned in schedule.nodes if keep_all or may_stop else self._left_by_core(call, values):
            node = planned.node
            if planned.constant is not None and not planned.passes:
                values[node.outputs.start] = planned.constant
                continue
            given = [values[slot] for slot in node.inputs]
            if node in collective_groups and node not in call.met:
                self._run_collectives(call, collective_groups[node], values)
            if planned.needed:
                values[node.outputs.start : node.outputs.stop] = _RUN[planned.effect](self, call, planned, given)
            elif planned.wanted and not any(tensor is None for tensor in given):
                with contextlib.suppress(OpFailed):  # The runtime would not have run it.
                    values[node.outputs.start : node.outputs.stop] = _RUN[planned.effect](self, call, planned, given)
            for traced in planned.passes if self.observed else ():
                call.report(traced, values)
            for slot in () if keep_all or may_stop else planned.last_uses:
                reported = slot in schedule.reported and values[slot] is not None
                values[slot] = Freed(values[slot]) if reported else None
        call.values = None
        return values

    def _left_by_core(self, call: Invocation, values: Tensors) -> Iterable[PlannedNode]:
        """The core knows only the plain way to run a node, which a subclass or a wrapper of kernels would change."""
        schedule = call.schedule
        is_plain = type(self) is Runner and unwrapped(kernels.run) is kernels.run
        if not (is_plain and self.observed and cores.current().walks) or call.xla or schedule.body.collective_groups:
            return schedule.nodes

        def show(planned: PlannedNode, inputs: Tensors, outputs: Tensors, duration: float, updated: Updated) -> None:
            op = self._op(call, planned, inputs, outputs, duration)
            op.updated = updated or ()
            stream.publish(op)

        walk = walking.Walk(
            nodes=walking.nodes_of(schedule),
            values=values,
            call=call,
            ops=call.ops,
            locations=call.locations,
            device=call.device,
            requested_device=op_hook.requested_device(),
            runtime=c_api.runtime(),
            shortcut=stream.shortcut,
            stage_call=this_thread.stage_call,
            scalars=self.arithmetic.known,
            variables=self.variables if type(self.variables) is CopiedVariables else None,
            empty=Freed,
            show=show,
            written=function_adapter.variable_written,
        )
        return walking.declined_nodes(walk)

    def _run_collectives(self, call: Invocation, group: CollectiveGroup, values: Tensors) -> None:
        call.met = collectives.run_together(group.nodes, values)

    def _op(
        self, call: Invocation, planned: PlannedNode, inputs: Tensors, outputs: Tensors, duration: float
    ) -> ExecutedOp:
        node = planned.node
        location = call.locations[planned]
        tracked = call.ops[node.name] = {}
        stage_call = this_thread.stage_call
        forward = call.forward_op(planned)
        return ExecutedOp(
            node.type, inputs, node.attrs, outputs, (), None, duration, location, stage_call, forward, tracked
        )

    def _failed(self, call: Invocation, planned: PlannedNode, inputs: Tensors, error: Exception) -> OpFailed:
        op = self._op(call, planned, inputs, [], math.nan)
        op.error = error
        return OpFailed(op, error)

    def _kernel(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        node = planned.node
        device = node.device or call.device
        if planned.is_arithmetic and (result := self.arithmetic.of(node, inputs, device)) is not None:
            return [result]
        if planned.effect is Effect.RANDOM:
            return self.random.draw((*call.path, node.name), node, inputs, device)
        if node in call.met:
            return call.met.pop(node).result()
        if call.xla:
            return _as_xla_would(planned, inputs, device)
        if planned.stand_in is not None:
            return kernels.call_function(function_defs.name_of(planned.stand_in), inputs, len(node.outputs), device)
        return _alone(planned, inputs, device, xla=False)

    def _execute(
        self,
        call: Invocation,
        planned: PlannedNode,
        inputs: Tensors,
        given: Tensors | None = None,
        written: int | None = None,
    ) -> Tensors:
        """The kernel is `given` other handles in a rehearsal. `written` is the dtype of the variables it updates."""
        started = perf_counter()
        try:
            outputs = self._kernel(call, planned, given or inputs)
        except messages.OP_ERRORS as error:
            raise self._failed(call, planned, inputs, error) from None
        if not self.observed:
            return outputs
        if planned.node.type in stream.INSTRUMENTS:
            origins.carry_over(inputs[0], outputs[0])
            return outputs
        op = self._op(call, planned, inputs, outputs, perf_counter() - started)
        if written is not None and not outputs:
            pairs = zip(inputs, given or inputs, strict=True)
            values = [(handle, kernels.read(used, written)) for handle, used in pairs if kernels.is_handle(handle)]
            op.updated = [(handle, value) for handle, value in values if value is not None]
        self._show(call, planned, op)
        return outputs

    def _show(self, call: Invocation, planned: PlannedNode, op: ExecutedOp) -> None:
        if call.values is None:
            stream.publish(op)
        else:
            names = functools.partial(call.names_at, planned)
            with Patches().set(this_thread, "graph_names", names), rehearsal.showing(self.variables):
                stream.publish(op)

    def _constant(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        if planned.constant is None:
            planned.constant = kernels.constant(planned.node.definition.attr["value"].tensor)
        return [planned.constant]

    def _pass_on(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        return inputs

    def _check(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        # Eager code tests the condition in Python, and runs no op.
        if call.xla or (not tensors.shape_of(inputs[0]) and is_true(inputs[0])):
            return []
        return self._execute(call, planned, inputs)

    def _graph_only(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        """Only XLA's own arithmetic can be compiled by itself. Any other such op needs the nodes around it."""
        op_type = planned.node.type
        if call.xla and op_type.startswith("Xla") and not planned.node.stateful:
            return self._execute(call, planned, inputs)
        error = tf.errors.UnimplementedError(None, None, f"{op_type} works only inside a graph")
        raise self._failed(call, planned, inputs, error)

    def _copied_value(self, planned: PlannedNode, handle: Handle) -> TfTensor | None:
        """For a node of a rehearsal that takes a variable as a whole: its value, if that can stand for it."""
        if planned.whole_dtype is None or not isinstance(self.variables, CopiedVariables):
            return None
        return self.variables.read(handle, planned.whole_dtype)

    def _read(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        started = perf_counter()
        if (value := self._copied_value(planned, inputs[0])) is None:
            return self._execute(call, planned, inputs, [self.variables.to_read(inputs[0]), *inputs[1:]])
        outputs = [kernels.alias(value)]
        if self.observed:
            self._show(call, planned, self._op(call, planned, inputs, outputs, perf_counter() - started))
        return outputs

    def _assign_to_copy(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> bool:
        """False if it takes the node's own kernel, which may have an error to raise."""
        started = perf_counter()
        handle = inputs[0]
        value = inputs[-1]
        before = self._copied_value(planned, handle)
        if before is None or tensors.shape_of(before) != tensors.shape_of(value) or value.device != handle.device:
            return False
        if planned.node.type in ASSIGNED_BY:
            (value,) = kernels.run(
                ASSIGNED_BY[planned.node.type], [before, value], ("T", planned.whole_dtype), 1, value.device
            )
        assert isinstance(self.variables, CopiedVariables)
        self.variables.assign(handle, before, value)
        if self.observed:
            op = self._op(call, planned, inputs, [], perf_counter() - started)
            op.updated = [(handle, value)]
            self._show(call, planned, op)
            self._written(handle)
        return True

    def _write(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        if self._assign_to_copy(call, planned, inputs):
            return []
        attrs = planned.node.definition.attr
        if effects.advances_generator(planned.node.type):
            dtype = tf.int64.as_datatype_enum
        else:
            dtype = attrs["dtype" if "dtype" in attrs else "T"].type
        first = inputs[1] if planned.node.type == "AssignVariableOp" else None
        given = [self.variables.to_write(each, dtype, first) if kernels.is_handle(each) else each for each in inputs]
        outputs = self._execute(call, planned, inputs, given, dtype)
        if self.observed:
            self._written(inputs[0])
        return outputs

    def _written(self, handle: Handle) -> None:
        function_adapter.variable_written(handle)

    def _report(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        if self.held is None:
            return self._execute(call, planned, inputs)
        if self.observed:
            stream.publish(self._op(call, planned, inputs, [], math.nan))
        return []

    def _next_element(self, call: Invocation, planned: PlannedNode, iterator: Handle, spec: Attrs) -> Tensors:
        element = pulls.next_element(iterator, spec, call.locations[planned], self.observed)
        if isinstance(self.variables, CopiedVariables):
            self.variables.look_again()
        if self.held is not None:
            self.held.hold(iterator, spec, element)
        return element

    def _pull(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        optional = planned.node.type.endswith("Optional")
        try:
            element = self._next_element(call, planned, inputs[0], planned.node.attrs)
        except tf.errors.OutOfRangeError as end:
            if not optional:
                raise self._failed(call, planned, inputs, end) from None
            return kernels.run("OptionalNone", [], (), 1, inputs[0].device)
        if not optional:
            return element
        attrs = "Toutput_types", list(map(tensors.dtype_number, element))
        outputs = kernels.run("OptionalFromValue", element, attrs, 1, inputs[0].device)
        if self.observed:
            op = self._op(call, planned, element, outputs, math.nan)
            op.type, op.attrs = "OptionalFromValue", attrs
            stream.publish(op)
        return outputs

    def _call(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        inner = call.call(planned, planned.called[0], next(call.forward_calls(planned), None))
        with function_adapter.part_of_function():
            return self.nested(self, inner, inputs)

    def _branch(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        branch = planned.called[chosen_branch(planned, inputs[0])]
        return self.run(call.call(planned, branch, next(call.forward_calls(planned), None)), inputs[1:])

    def _loop(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        condition, body = planned.called
        forward_calls = call.forward_calls(planned)
        # A loop may be a whole training run, so its turns are remembered only for a gradient's sake.
        keep = planned.node.name in call.schedule.notes.differentiated
        while is_true(self.run(call.call(planned, condition, keep=False), inputs)[0]):
            with function_adapter.part_of_function():
                inputs = self.run(call.call(planned, body, next(forward_calls, None), keep), inputs)
        return inputs

    def _open(self, dataset: TfTensor, spec: Attrs) -> Handle:
        return kernels.new_iterator(dataset, spec)

    def _dataset_loop(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        """Between the stages of such a loop goes a Python iterator, in place of a dataset."""
        source, *rest = inputs
        # Each run of the loop has an iterator of its own, which makes new kernels for the body.
        self.random.restart((*call.path, planned.node.name))
        state_count = len(planned.node.definition.attr["Tstate"].list.type) if planned.node.has("Tstate") else 0
        state = rest[:state_count]
        captured = rest[state_count:]

        def apply(arguments: Tensors) -> Tensors:
            return self.run(call.call(planned, planned.called[0], keep=False), [*arguments, *captured])

        def scanned(state: Tensors) -> Iterator[Tensors]:
            spec = pulls.spec_of_arguments(planned.called[0].function, state_count, len(captured))
            iterator = self._open(source, spec)
            while True:
                try:
                    element = self._next_element(call, planned, iterator, spec)
                except tf.errors.OutOfRangeError:
                    return
                with function_adapter.part_of_function():
                    results = apply([*state, *element])
                state = results[:state_count]
                yield results[state_count:]

        if planned.node.type == "ScanDataset":
            return [scanned(state)]
        if planned.node.type == "TakeWhileDataset":
            return [itertools.takewhile(lambda element: is_true(apply(element)[0]), source)]
        for element in source:
            state = apply([*state, *element])
        return state


_RUN: dict[Effect, Callable[[Runner, Invocation, PlannedNode, Tensors], Tensors]] = {
    Effect.PURE: Runner._execute,
    Effect.CONSTANT: Runner._constant,
    Effect.PASSES_ON: Runner._pass_on,
    Effect.CHECK: Runner._check,
    Effect.READS_VARIABLE: Runner._read,
    Effect.WRITES_VARIABLE: Runner._write,
    Effect.RANDOM: Runner._execute,
    Effect.REPORTS: Runner._report,
    Effect.PULLS: Runner._pull,
    Effect.CALL: Runner._call,
    Effect.BRANCH: Runner._branch,
    Effect.LOOP: Runner._loop,
    Effect.DATASET_LOOP: Runner._dataset_loop,
    Effect.LOCAL_COLLECTIVE: Runner._execute,
    Effect.OTHER: Runner._execute,
    Effect.GRAPH_ONLY: Runner._graph_only,
}
