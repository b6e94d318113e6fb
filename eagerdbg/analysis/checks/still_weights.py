"""Checks for weights that are meant to be trained, and never change."""

import collections
import itertools
from collections.abc import Iterator

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.analysis.checks import learning_rates, needs, places, statements, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.step_graph import StepGraph
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.op_types import PRODUCTS
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.trace import lineage, query
from eagerdbg.trace.backward import LOOKUPS, BackwardPass
from eagerdbg.trace.events import NoGradients, Place, UnaskedWeights
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

FEWEST_STEPS = 3
#: Gradients that are added up may be applied only after so many passes.
_LONGEST_ACCUMULATION = 32
_OPS_TO_SUM = 8
_COMPARISONS = frozenset("Mul RealDiv SoftmaxCrossEntropyWithLogits SquaredDifference Sub".split())
_SUMS = frozenset("AddN AddV2 AssignAddVariableOp".split())


def _written(trace: Trace, backward: BackwardPass, position: int) -> Tensor | None:
    """One of the sources of a pass, as the last op to write it left it."""
    place = backward.last_update(position)
    return query.tensor_at(trace, *place) if place and place[1] >= 0 and backward.sources[position].variable else None


def _is_last(trace: Trace, written: Tensor) -> bool:
    """Whether no later op writes this variable."""
    users = (query.site_of(trace, index) for index in lineage.consumers(trace.ops, written.op.index, written.slot))
    return not any(output.variable == written.variable for site in users for output in site.outputs)


def _is_first(written: Tensor) -> bool:
    """Whether it is the value that the variable was created with."""
    handle = written.op.inputs[0].producer if written.producer and written.op.inputs else None
    return written.op.type == "AssignVariableOp" and handle is not None and handle.type == "VarHandleOp"


def _gradient(trace: Trace, backward: BackwardPass, position: int) -> Tensor | None:
    place = backward.gradient_of(position)
    return query.tensor_at(trace, *place) if place else None


def _is_summed(trace: Trace, gradient: Tensor) -> bool:
    later = walk(trace.consumers(gradient), trace.consumers, limit=_OPS_TO_SUM)
    return any(op.type in _SUMS for op in later)


def _is_by_inputs(loss: Loss) -> bool:
    """Whether it differentiates a model by plain variables alone, as saliency and style transfer do."""
    read = {given.variable for op in loss.graphs[0].ops for given in op.inputs if given.variable}
    return loss.variables == {names.UNNAMED_VARIABLE} and read != loss.variables


def _never_applied(trace: Trace, loss: Loss) -> Problem | None:
    if _is_by_inputs(loss):
        return None
    first = loss.passes[0]
    # A physics-informed network differentiates by its inputs, and puts the result into a loss.
    in_losses = {op.index for graph in training.graphs(trace) for op in graph.ops}
    still = []
    for position, source in enumerate(first.sources):
        written = _written(trace, first, position)
        gradient = _gradient(trace, first, position)
        is_same = written and loss.passes[-1].last_update(position) == first.last_update(position)
        if not (written and gradient and is_same and _is_last(trace, written)) or gradient.op.index in in_losses:
            continue
        if len(loss.passes) > _LONGEST_ACCUMULATION or not _is_summed(trace, gradient):
            still.append(str(source.variable))
    if not still or first.last_op is None:
        return None
    message = f"the gradients of {places.listed(still)} are taken in {len(loss.passes):,} steps, and never applied"
    fix = "apply them to these variables, as optimizer.apply_gradients(zip(gradients, variables)) does"
    place, *_ = *places.users_lines(trace.ops[first.last_op]), loss.place
    return problem(ProblemKind.WEIGHTS_UNCHANGED, "likely", place, message, fix)


def _updates_are_zero(trace: Trace, loss: Loss) -> Problem | None:
    """Two neighbouring steps are among those compared, as meta-learning goes back to the same weights."""
    passes = [loss.passes[at] for at in (0, 1, 2, len(loss.passes) // 2, -1)]
    positions = [at for at, source in enumerate(passes[0].sources) if source.variable and source.connected]
    for position in positions:
        seen = {written and written.health for written in (_written(trace, each, position) for each in passes)}
        if len(seen) > 1 or None in seen:
            return None
    gradients = filter(None, (_gradient(trace, passes[-1], position) for position in positions))
    are_written = any(passes[0].last_update(at) != passes[-1].last_update(at) for at in positions)
    if not are_written or not any(values.magnitude(gradient) > 1e-6 for gradient in gradients):
        return None
    message = f"the weights are the same after {len(loss.passes):,} steps, though they get gradients"
    fix = "raise the learning rate, and look for code that sets the weights back"
    place = learning_rates.set_at(trace, loss) or loss.place
    return problem(ProblemKind.WEIGHTS_UNCHANGED, "likely", place, message + learning_rates.described(trace, loss), fix)


def _is_in_inference_mode(trace: Trace, op: Op) -> bool:
    found = (statements.at(trace, line) for line in places.users_lines(op))
    return any(statement and statement.says("training", False) for statement in found)


def _makes_targets(graph: StepGraph, read: Op) -> bool:
    """Whether the weights are a teacher's, whose result is only compared with that of what is trained."""
    path = sorted((read, *graph.after(read)), key=lambda op: op.index)
    # `is_learned` goes by names, which plain variables share.
    sources = {graph.backward.last_update(at) for at in range(len(graph.backward.sources))}
    reads = [op for op in graph.ops if any((given.op.index, given.slot) in sources for given in op.inputs)]
    trained = {op.index for op in walk(reads, graph.users)}
    own = list(itertools.takewhile(lambda op: op.index not in trained, path))
    meeting = path[len(own) :][:1]
    is_compared = any(op.type in _COMPARISONS and not graph.is_hidden(op) for op in meeting)
    return is_compared and any(op.type in PRODUCTS for op in own) and not any(op.type in LOOKUPS for op in own[:2])


def _created_at(trace: Trace, read: Op, written: Tensor) -> Place:
    return places.built_at(trace, read) or places.users_line(written.op)


def _left_out(trace: Trace, loss: Loss) -> Problem | None:
    """A network that is meant to stand still has been loaded, trained or frozen, or is kept from the gradients."""
    unasked = {name for event in query.events(trace, UnaskedWeights) for name in event.variables}
    if not unasked or _is_by_inputs(loss):
        return None
    graph = loss.graphs[0]
    asked = {each.last_update(at) for each in query.all_backward_passes(trace) for at in range(len(each.sources))}
    reached = graph.reached_by_gradients()
    found: dict[int, tuple[Op, Tensor]] = {}
    for op in (op for op in graph.ops if op.index in reached):
        for given in op.inputs:
            if given.variable not in unasked or (given.op.index, given.slot) in asked or given.op.index in found:
                continue
            if _is_first(given) and _is_last(trace, given) and not _is_in_inference_mode(trace, op):
                found[given.op.index] = op, given
    if not found or _makes_targets(graph, next(iter(found.values()))[0]):
        return None
    still = places.listed([str(given.variable) for _, given in found.values()])
    message = f"the loss depends on {still}, whose gradients no tape is asked for, so the first values stay"
    fix = "make each layer once, as an attribute of the model, and train all variables; or set trainable=False"
    return problem(
        ProblemKind.WEIGHTS_UNCHANGED, "likely", _created_at(trace, *next(iter(found.values()))), message, fix
    )


def _built_in_each_step(trace: Trace) -> Iterator[Problem]:
    passes = query.all_backward_passes(trace)
    uses = collections.Counter((each.worker, source.id) for each in passes for source in each.sources)
    by_line: dict[tuple[Place, ...], list[Tensor]] = collections.defaultdict(list)
    for backward in passes:
        once = [at for at, source in enumerate(backward.sources) if uses[backward.worker, source.id] == 1]
        written = _written(trace, backward, once[0]) if once else None
        if written and _is_first(written) and ran_inside(written.op, names.KERAS):
            by_line[places.users_lines(written.op)].append(written)
    for made in by_line.values():
        if len(made) >= FEWEST_STEPS and 2 * len(made) >= len(passes):
            message = f"{made[0].variable} is made anew for each of {len(made):,} steps, so what a step learns is lost"
            read = next(iter(trace.consumers(made[0])), made[0].op)
            place = _created_at(trace, read, made[0])
            yield problem(
                ProblemKind.WEIGHTS_UNCHANGED, "likely", place, message, "build the model once, before the loop"
            )


def _idle_fit(trace: Trace) -> Op | None:
    """An op of Keras's own training step, in a run that asks for no gradient."""
    if training.losses(trace) or query.events(trace, NoGradients):
        return None
    ops = (trace.ops[indices[0]] for _, indices in query.by_site(trace) if len(indices) >= FEWEST_STEPS)
    return next((op for op in ops if names.KERAS_STEP.is_in(op.stack) and not names.VALIDATION.is_in(op.stack)), None)


def evidence(trace: Trace) -> str | None:
    """As those in `needs`."""
    return needs.all_ops(trace) or needs.all_steps(trace) or (None if _idle_fit(trace) else needs.a_loss(trace))


def weights_unchanged(trace: Trace) -> Iterator[Problem]:
    if op := _idle_fit(trace):
        outside = itertools.takewhile(lambda frame: not names.KERAS_STEP.has(frame), op.stack)
        callers = {frame[:2] for frame in outside}
        place = next((line for line in places.users_lines(op) if line in callers), places.users_line(op))
        fix = "freeze only the base, or set trainable=True before compiling"
        yield problem(ProblemKind.WEIGHTS_UNCHANGED, "likely", place, "the model has no trainable weights", fix)
    yield from _built_in_each_step(trace)
    for loss in training.losses(trace):
        if len(loss.curve) >= FEWEST_STEPS:
            found = _never_applied(trace, loss) or _updates_are_zero(trace, loss) or _left_out(trace, loss)
            yield from filter(None, [found])
