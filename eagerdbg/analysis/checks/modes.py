"""Checks that each dropout and batch norm is in training mode while it is trained, and only then."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator

from eagerdbg._tf import names
from eagerdbg.analysis.checks import model_inputs, needs, places, statements, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.trace import query
from eagerdbg.trace.events import LayerMode, ModeChooser
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_MONTE_CARLO = re.compile(r"monte.?carlo|\bmc.?drop", re.IGNORECASE)
_SAMPLES = 3


def evidence(trace: Trace) -> str | None:
    """As those in `needs`."""
    return None if query.run(trace).notes_modes else needs.RECORD_AGAIN


def _is_kept_still(trace: Trace, call: LayerMode) -> bool:
    """Whether the user has put a part of what is trained in inference mode, as a pretrained base."""
    if call.chooser is ModeChooser.PART:
        return True
    if call.chooser is ModeChooser.LAYER:
        # Some releases of Keras 3 hand the mode that a base was given on to the layers after it.
        own = statements.at(trace, call.place)
        return not (own and own.says("training", False))
    for statement in filter(None, (statements.at(trace, line) for line in call.stack)):
        is_in_model = getattr(statement.function, "name", None) == "call"
        if statement.says("training", False) and (is_in_model or not call.is_whole):
            return True
    return False


def _never_in_training_mode(trace: Trace, calls: list[LayerMode]) -> Iterator[Problem]:
    right = {call.layer for call in calls if call.is_trained and call.is_training}
    for call in calls:
        if not call.is_trained or call.layer in right:
            continue
        direct = statements.at(trace, call.called_at) if call.called_at else None
        fixed_at = call.called_at if direct and direct.says("training", False) else None
        if fixed_at or not _is_kept_still(trace, call):
            effect = "never learns the statistics of its inputs" if call.is_batch_norm else "drops nothing"
            message = f"{call.name} is in inference mode while it is trained, so it {effect}"
            fix = "call the model with training=True, and let each `call` take `training` and hand it on"
            yield problem(ProblemKind.WRONG_MODE, "likely", fixed_at or call.place, message, fix)


def _has_run(call: LayerMode, ops: Iterable[Op]) -> bool:
    code = names.BATCH_NORMALIZATION if call.is_batch_norm else names.KERAS_LAYER
    lines = set(call.stack)
    return any(lines <= set(places.users_lines(op)) and ran_inside(op, code) for op in ops)


def _is_sampled(trace: Trace, call: LayerMode) -> bool:
    """Monte Carlo dropout predicts several times for the same inputs."""
    if any(_MONTE_CARLO.search(line) for line in trace.source(call.place[0])):
        return True
    for feed in model_inputs.feeds(trace):
        repeats = itertools.groupby((op.step, given.health) for op, given in feed.batches)
        if not feed.is_training and any(len(list(same)) >= _SAMPLES for _, same in repeats):
            return True
    return False


def _is_for_its_statistics(trace: Trace, call: LayerMode) -> bool:
    """A call whose result is dropped is there to update the batch norms."""
    statement = statements.at(trace, call.place)
    node = statement and statement.node
    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "_":
        return True
    is_bare = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    return is_bare and any(keyword.arg == "training" for keyword in node.value.keywords)  # type: ignore[union-attr]


def _in_training_mode_outside(trace: Trace, calls: list[LayerMode]) -> Iterator[Problem]:
    losses = training.losses(trace)
    # A GAN's generator is often sampled in training mode.
    if len({frozenset(loss.variables) for loss in losses if loss.takes_turns}) > 1:
        return
    of_training = {(call.layer, tuple(call.stack), call.is_in_validation) for call in calls if call.is_trained}
    trained = set()
    for call in calls:
        if call.is_trained:
            trained.add(call.layer)
        is_outside = (call.layer, tuple(call.stack), call.is_in_validation) not in of_training
        if not (call.is_training and is_outside and call.layer in trained):
            continue
        feeds_a_loss = _has_run(call, (op for graph in training.graphs(trace) for op in graph.ops))
        if (feeds_a_loss and not call.is_in_validation) or _is_for_its_statistics(trace, call):
            continue
        # Saving a model traces it in both modes.
        every_site = (trace.ops[indices[0]] for _, indices in query.by_site(trace))
        if _has_run(call, every_site) and not _is_sampled(trace, call):
            effect = "uses and learns the statistics of these inputs" if call.is_batch_norm else "drops values"
            message = f"{call.name} is in training mode outside training, so it {effect}"
            fix = "pass training=False here; in a `call`, hand on its own `training`"
            yield problem(ProblemKind.WRONG_MODE, "likely", call.place, message, fix)


def wrong_mode(trace: Trace) -> Iterator[Problem]:
    for process in query.processes(trace):
        calls = process.events(LayerMode)
        yield from _never_in_training_mode(trace, calls)
        yield from _in_training_mode_outside(trace, calls)
