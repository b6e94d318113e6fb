"""Checks for variables that never get a gradient."""

import collections
import math
from collections.abc import Iterator

from eagerdbg.analysis import overview, values
from eagerdbg.analysis.checks import gradient_health, needs, training
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import StepGraph, cuts_gradient, made_by
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.trace import query
from eagerdbg.trace.events import NoGradients
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_UNNAMED, _NAMES_SHOWN = "Variable", 3
_INSIDE_THE_TAPE = "compute the loss from the variables with TensorFlow's ops, inside the tape"


def _never_connected(loss: Loss, losses: list[Loss]) -> list[int]:
    """Positions among the loss's variables."""
    names = [source.variable for source in loss.passes[0].sources]
    found = [at for at, name in enumerate(names) if name and not any(p.sources[at].connected for p in loss.passes)]
    if not found:
        return []
    others = (each for other in losses if other is not loss for each in other.passes)
    elsewhere = {source.variable for each in others for source in each.sources if source.connected} - {_UNNAMED}
    return [at for at in found if names[at] not in elsewhere]


def _reached_by_gradients(graph: StepGraph) -> set[int]:
    found = {op.index for op in map(made_by, graph.targets) if op}
    for op in reversed(graph.ops):
        if op.index in found and not cuts_gradient(op):
            found.update(earlier.index for earlier in map(made_by, op.inputs) if earlier)
    return found


def _first_cut(graph: StepGraph, read: Op) -> Op | None:
    return min(filter(cuts_gradient, (read, *graph.after(read))), key=lambda op: op.index, default=None)


def _reads(graph: StepGraph, positions: list[int]) -> tuple[list[Op], bool]:
    """The ops that read these variables, and whether it is sure that they read no others of the same names."""
    backward = graph.backward
    if all(updates := {backward.last_update(at) for at in positions}):
        return [op for op in graph.ops if any((each.op.index, each.slot) in updates for each in op.inputs)], True
    names = {backward.sources[at].variable for at in positions}
    is_known = not names & {source.variable for source in backward.sources if source.connected}
    return [op for op in graph.ops if any(each.variable in names for each in op.inputs)], is_known


def _listed(loss: Loss, positions: list[int]) -> str:
    sources = loss.passes[0].sources
    if len(positions) == len(sources) > 1:
        return "no variable gets a gradient"
    names = [str(sources[at].variable).replace(_UNNAMED, f"variable {at} of the list") for at in positions]
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return f"{', '.join(names[:_NAMES_SHOWN])}{more} {'get' if names[1:] else 'gets'} no gradient"


def _explain(trace: Trace, loss: Loss, positions: list[int], is_alone: bool) -> Problem:
    graph, sources = loss.graphs[0], loss.passes[0].sources
    is_all = len(positions) == len(sources)
    reads, is_known = _reads(graph, positions)
    reached, start = _reached_by_gradients(graph), _listed(loss, positions)
    cut_off = [op for op in reads if (op.index not in reached or cuts_gradient(op))]
    if cuts := [cut for op in cut_off[:_NAMES_SHOWN] if (cut := _first_cut(graph, op))]:
        cut, is_named = cuts[0], all(sources[at].variable != _UNNAMED for at in positions)
        is_meant = cut.type == "StopGradient" and not is_all
        certainty: Certainty = "certain" if is_known and (is_alone or is_named) and not is_meant else "likely"
        fix = f"compute the loss from the values before this {cut.type}, or leave these variables out of training"
        message = f"{start}: {cut.name} has none, and cuts the path"
        return problem(Kind.NO_GRADIENT, certainty, line_of(trace, cut), message, fix)
    certainty = "certain" if is_all and is_alone else "likely"
    fix = _INSIDE_THE_TAPE + ("" if is_all else ", or leave them out of training")
    if is_known and reads:
        message = f"{start}: {reads[0].name} leads to the loss, but the tape did not see it or an op after it"
        return problem(Kind.NO_GRADIENT, certainty, (reads[0].file or "", reads[0].line or 0), message, fix)
    names = [source.variable for source in sources]
    is_unique = is_all or names.count(names[positions[0]]) == 1
    if is_unique and (end := gradient_health.path_end(trace, loss.passes[0], str(sources[positions[0]].variable))):
        message = (
            f"{start}: the path ends at {end.name}, whose result no op takes to the loss (.numpy() cuts it, for one)"
        )
        return problem(Kind.NO_GRADIENT, certainty, line_of(trace, end), message, fix)
    return problem(Kind.NO_GRADIENT, certainty, loss.place, f"{start}: no taped op leads from there to the loss", fix)


def _only_zeros(trace: Trace, loss: Loss) -> Iterator[Problem]:
    """TensorFlow gives `sign` a gradient of zeros, where it gives `round` none."""
    graph = loss.graphs[0]
    flat = next((op for op in graph.ops if op.type == "Sign" and graph.is_learned(op.outputs[0])), None)
    if flat is None:
        return
    sizes: dict[str, float] = collections.defaultdict(float)
    for variable, place in (each for graph in loss.graphs for each in graph.backward.source_gradients):
        if variable and (gradient := query.tensor_at(trace, *place)):
            sizes[variable] += math.inf if values.is_bad(gradient) else values.magnitude(gradient)
    reads = (op for op in graph.ops if op.outputs and sizes.get(values.variable_of(op.outputs[0]) or "") == 0)
    if read := next((op for op in reads if flat in graph.after(op)), None):
        message = (
            f"the gradient of {values.variable_of(read.outputs[0])} is always 0: {flat.name} is flat, and cuts the path"
        )
        fix = "use a smooth function such as tanh, or pass the gradient straight through"
        yield problem(Kind.NO_GRADIENT, "likely", line_of(trace, flat), message, fix)


def _while_traced(trace: Trace) -> Iterator[Problem]:
    """The optimizer has refused the gradients, so the step never ran."""
    for each in query.events(trace, NoGradients)[-1:]:
        message, fix = "no variable gets a gradient: no taped op leads from them to the loss", _INSIDE_THE_TAPE
        if each.op_type:
            message = f"no variable gets a gradient: {each.op_type} has none, and cuts the path"
            fix = f"compute the loss from the values before this {each.op_type}"
        yield problem(Kind.NO_GRADIENT, "certain", each.place, message, fix)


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
