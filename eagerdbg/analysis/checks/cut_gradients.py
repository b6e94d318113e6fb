"""Checks for variables that never get a gradient."""

import collections
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg._tf.names import UNNAMED_VARIABLE
from eagerdbg.analysis import overview, values
from eagerdbg.analysis.checks import cut_lines, needs, places, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import StepGraph, cuts_gradient
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.trace import lineage, query
from eagerdbg.trace.backward import BackwardPass
from eagerdbg.trace.events import NoGradients
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_NAMES_SHOWN = 3
_MAX_NOTES = 20
_MAX_OPS_FOLLOWED = 5000
_INSIDE_THE_TAPE = "compute the loss from the variables with TensorFlow's ops, inside the tape"


class _BreakKind(enum.Enum):
    """Why no gradient reaches a variable. Its value says so, with a place for the name of the op."""

    CUT = "{} has none, and cuts the path"
    UNTAPED = "{} leads to the loss, but the tape did not see it or an op after it"
    ASSIGNED = "{} copies the values into a variable, and no tape follows an assignment"
    DEAD_END = "the path ends at {}, whose result no op takes to the loss (.numpy() cuts it, for one)"


@dataclass(frozen=True)
class _Break:
    kind: _BreakKind
    op: Op
    #: False if the path may be that of another variable of the same name.
    is_sure: bool = True

    def __str__(self) -> str:
        return self.kind.value.format(self.op.name)


def _never_connected(loss: Loss, losses: list[Loss]) -> list[int]:
    """Positions among the loss's variables."""
    names = [source.variable for source in loss.passes[0].sources]
    found = [at for at, name in enumerate(names) if name and not any(p.sources[at].connected for p in loss.passes)]
    # Another loss may train some of them, but a tape that gives nothing at all is there in vain.
    if not found or len(found) == len(names):
        return found
    others = (backward for other in losses if other is not loss for backward in other.passes)
    elsewhere = {source.variable for backward in others for source in backward.sources if source.connected} - {
        UNNAMED_VARIABLE
    }
    return [at for at in found if names[at] not in elsewhere]


def _first_cut(graph: StepGraph, read: Op) -> Op | None:
    return min(filter(cuts_gradient, (read, *graph.after(read))), key=lambda op: op.index, default=None)


def _reads(graph: StepGraph, positions: list[int]) -> tuple[list[Op], bool]:
    """The ops that read these variables, and whether it is sure that they read no others of the same names."""
    backward = graph.backward
    if all(updates := {backward.last_update(at) for at in positions}):
        return [op for op in graph.ops if any((given.op.index, given.slot) in updates for given in op.inputs)], True
    names = {backward.sources[at].variable for at in positions}
    is_known = not names & {source.variable for source in backward.sources if source.connected}
    return [op for op in graph.ops if any(given.variable in names for given in op.inputs)], is_known


def _listed(loss: Loss, positions: list[int]) -> str:
    sources = loss.passes[0].sources
    if len(positions) == len(sources) > 1:
        return "no variable gets a gradient"
    names = [str(sources[at].variable).replace(UNNAMED_VARIABLE, f"variable {at} of the list") for at in positions]
    return f"{places.listed(names)} {'get' if names[1:] else 'gets'} no gradient"


def _path_end(trace: Trace, backward: BackwardPass, variable: str) -> Op | None:
    """The last op before a backward pass that the variable's values went through."""
    last = -1 if backward.last_op is None else backward.last_op

    def reads_it(site: Site) -> bool:
        is_read = any(given.variable == variable for given in site.inputs)
        return is_read and site.phase == "forward" and bool(site.outputs) and not site.outputs[0].variable

    def uses_values(index: int) -> bool:
        site = query.site_of(trace, index)
        return index <= last and site.phase == "forward" and site.type not in lineage.VALUE_FREE

    def later(index: int) -> Iterator[int]:
        return filter(uses_values, lineage.consumers(trace.ops, index))

    reads = query.select(trace, reads_it, steps=backward.step)
    starts = reads[reads <= last].tolist()
    end = max(walk(starts, later, limit=max(_MAX_OPS_FOLLOWED, len(starts))), default=None)
    return None if end is None else trace.ops[end]


def _find_break(trace: Trace, graph: StepGraph, positions: list[int]) -> _Break | None:
    """Takes the positions of variables that got no gradient. Gives where the path from them to the loss breaks."""
    reads, is_sure = _reads(graph, positions)
    reached = graph.reached_by_gradients()
    cut_off = [op for op in reads if op.index not in reached or cuts_gradient(op)]
    for read in cut_off[:_NAMES_SHOWN]:
        if cut := _first_cut(graph, read):
            return _Break(_BreakKind.CUT, cut, is_sure)
    if is_sure and reads:
        return _Break(_BreakKind.UNTAPED, cut_lines.outside_the_tape(trace, graph, reads[0]))
    if assignment := cut_lines.assignment(trace, graph, positions):
        return _Break(_BreakKind.ASSIGNED, assignment)
    sources = graph.backward.sources
    variable = str(sources[positions[0]].variable)
    if any(source.variable == variable and at not in positions for at, source in enumerate(sources)):
        return None
    end = _path_end(trace, graph.backward, variable)
    return None if end is None else _Break(_BreakKind.DEAD_END, end)


def _explain(trace: Trace, loss: Loss, positions: list[int], is_alone: bool) -> Problem:
    sources = loss.passes[0].sources
    is_all = len(positions) == len(sources)
    found = _find_break(trace, loss.graphs[0], positions)
    message = f"{_listed(loss, positions)}: {found or 'no taped op leads from there to the loss'}"
    is_certain = is_all and (is_alone or bool(found and found.kind is _BreakKind.ASSIGNED))
    fix = _INSIDE_THE_TAPE if is_all else f"{_INSIDE_THE_TAPE}, or leave them out of training"
    if found is None:
        place = loss.place
    elif found.kind is _BreakKind.DEAD_END:
        place = cut_lines.conversion(trace, found.op) or line_of(trace, found.op)
    elif found.kind is _BreakKind.CUT:
        place = line_of(trace, found.op)
    else:
        place = places.users_line(found.op)
    if found and found.kind is _BreakKind.CUT:
        is_named = all(sources[at].variable != UNNAMED_VARIABLE for at in positions)
        is_meant = found.op.type == "StopGradient" and not is_all
        is_certain = found.is_sure and (is_alone or is_named) and not is_meant
        fix = f"compute the loss from the values before this {found.op.type}, or leave these variables out of training"
    return problem(ProblemKind.NO_GRADIENT, "certain" if is_certain else "likely", place, message, fix)


def _only_zeros(trace: Trace, loss: Loss) -> Iterator[Problem]:
    """TensorFlow gives `sign` a gradient of zeros, where it gives `round` none."""
    graph = loss.graphs[0]
    flat = next((op for op in graph.ops if op.type == "Sign" and graph.is_learned(op.outputs[0])), None)
    if flat is None:
        return
    sizes: dict[str, float] = collections.defaultdict(float)
    for variable, place in (named for graph in loss.graphs for named in graph.backward.source_gradients):
        if variable and (gradient := query.tensor_at(trace, *place)):
            sizes[variable] += math.inf if values.is_bad(gradient) else values.magnitude(gradient)
    reads = (op for op in graph.ops if op.outputs and sizes.get(values.variable_of(op.outputs[0]) or "") == 0)
    if read := next((op for op in reads if flat in graph.after(op)), None):
        message = (
            f"the gradient of {values.variable_of(read.outputs[0])} is always 0: {flat.name} is flat, and cuts the path"
        )
        fix = "use a smooth function such as tanh, or pass the gradient straight through"
        yield problem(ProblemKind.NO_GRADIENT, "likely", line_of(trace, flat), message, fix)


def _while_traced(trace: Trace) -> Iterator[Problem]:
    """The optimizer has refused the gradients, so the step never ran."""
    for event in query.events(trace, NoGradients)[-1:]:
        message = "no variable gets a gradient: no taped op leads from them to the loss"
        fix = _INSIDE_THE_TAPE
        if event.op_type:
            message = f"no variable gets a gradient: {event.op_type} has none, and cuts the path"
            fix = f"compute the loss from the values before this {event.op_type}"
        yield problem(ProblemKind.NO_GRADIENT, "certain", event.place, message, fix)


def evidence(trace: Trace) -> str | None:
    """As those in `needs`."""
    return None if query.events(trace, NoGradients) else needs.a_loss(trace) or needs.all_steps(trace)


def no_gradient(trace: Trace) -> Iterator[Problem]:
    losses = training.losses(trace)
    if not losses or overview.ending(trace):
        yield from _while_traced(trace)
    for loss in losses:
        if positions := _never_connected(loss, losses):
            yield _explain(trace, loss, positions, is_alone=len(losses) == 1)
        else:
            yield from _only_zeros(trace, loss)


def notes(trace: Trace, passes: list[BackwardPass]) -> Iterator[Note]:
    """Each variable that got a gradient in none of these passes, as the last one that asked for it shows."""
    connected = {source.variable for backward in passes for source in backward.sources if source.connected}
    last_pass = {}
    for backward in passes:
        for source in backward.sources:
            if source.variable and source.variable not in connected:
                last_pass[source.variable] = backward
    graphs: dict[BackwardPass, StepGraph] = {}
    for variable, backward in list(last_pass.items())[:_MAX_NOTES]:
        if backward not in graphs:
            graphs[backward] = StepGraph(trace, backward)
        positions = [at for at, source in enumerate(backward.sources) if source.variable == variable]
        start = f"{variable} got no gradient"
        if found := _find_break(trace, graphs[backward], positions):
            yield Note(NoteKind.NO_GRADIENT, variable, f"{start}: {found}", found.op.file, found.op.line)
        else:
            yield Note(NoteKind.NO_GRADIENT, variable, f"{start}: nothing read it in step {backward.step}")
