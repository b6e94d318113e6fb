"""Finds the line that cuts a variable off from the loss, where no op on the way does."""

import ast
import re

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import places, statements
from eagerdbg.analysis.checks.step_graph import StepGraph, computed_from, made_by
from eagerdbg.trace import query
from eagerdbg.trace.events import Place
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import chain, walk

_WRITES_FOLLOWED = 6
_MAX_OPS_FOLLOWED = 500
_TO_PYTHON = re.compile(r"\.(numpy|predict\w*)\(|\b(np|numpy)\.[\w.]+\(|\bfloat\(")


def _write_before(write: Op) -> Op | None:
    handle = write.inputs[0] if write.inputs else None
    return handle.producer if handle and handle.variable else None


def assignment(trace: Trace, graph: StepGraph, positions: list[int]) -> Op | None:
    """The op that puts values which come from these sources into a variable that the loss reads."""
    wanted = set(filter(None, map(graph.backward.last_update, positions)))
    # `set_weights` takes them by way of NumPy.
    sources = filter(None, (query.tensor_at(trace, *place) for place in wanted))
    healths = {source.health for source in sources if values.lowest(source) < values.highest(source)}
    last_writes = {given.op.index: given.op for op in graph.ops for given in op.inputs if given.variable}
    for write in (write for last in last_writes.values() for write in chain(last, _write_before, _WRITES_FOLLOWED)):
        if write.type != "AssignVariableOp" or (write.index, 0) in wanted:
            continue
        value = write.inputs[1]
        behind = walk(filter(None, [made_by(value)]), computed_from, limit=_MAX_OPS_FOLLOWED)
        if value.health in healths or any(
            (given.op.index, given.slot) in wanted for op in behind for given in op.inputs
        ):
            return write
    return None


def _is_under_a_tape(trace: Trace, op: Op) -> bool:
    """As far as the user's code shows."""
    for statement in filter(None, (statements.at(trace, line) for line in places.users_lines(op))):
        for block in reversed(statement.around):
            opened = " ".join(map(ast.unparse, block.items)).lower() if isinstance(block, ast.With) else ""
            if "tape" in opened:
                return "stop_recording" not in opened
    return False


def outside_the_tape(trace: Trace, graph: StepGraph, read: Op) -> Op:
    """The first op between the read of a variable and the loss that is in no `with` of a tape; or else that read."""
    path = sorted((read, *graph.after(read)), key=lambda op: op.index)
    by_lines = {places.users_lines(op): op for op in reversed(path)}
    outside = [op for op in by_lines.values() if not _is_under_a_tape(trace, op)]
    return min(outside, key=lambda op: op.index, default=read)


def conversion(trace: Trace, end: Op) -> Place | None:
    """The line that takes the result of this op out of TensorFlow."""
    for file, line in places.users_lines(end):
        if (statement := statements.at(trace, (file, line))) is None:
            continue
        if _TO_PYTHON.search(query.code(trace, file, line)):
            return file, line
        if not isinstance(statement.node, ast.Assign):
            continue
        results = statements.names_in(*statement.node.targets)
        later = [call for _, call in statements.calls(statement.function) if call.lineno > line]
        for call in sorted(later, key=lambda call: call.lineno):
            if results & statements.names_in(call) and _TO_PYTHON.search(f"{ast.unparse(call.func)}("):
                return file, call.lineno
    return None
