"""Lays a problem to the line that the user has to change."""

from collections.abc import Sequence

from eagerdbg._python import frames
from eagerdbg._tf import names
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.trace import query
from eagerdbg.trace.events import LayerCreated, Place
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Op, Source
from eagerdbg.trace.sites import scope_of
from eagerdbg.trace.trace import Trace

_NAMES_SHOWN = 3


def users_line(op: Op) -> Place:
    return op.file or "<unknown>", op.line or 0


def users_lines(op: Op) -> tuple[Place, ...]:
    """All that led to the op, innermost first."""
    return tuple(frame[:2] for frame in reversed(op.stack) if frames.owner_of(frame.file) is frames.Owner.USER)


def listed(variables: Sequence[str]) -> str:
    more = f" and {len(variables) - _NAMES_SHOWN} more" if variables[_NAMES_SHOWN:] else ""
    return ", ".join(variables[:_NAMES_SHOWN]) + more


def layer_of(trace: Trace, op: Op) -> LayerCreated | None:
    layers = query.process_of(trace, op.index).events(LayerCreated)
    # A later model can have the same names.
    known = [layer for layer in layers if layer.scope == f"{scope_of(op.name)}/" and layer.step <= op.step]
    return known[-1] if known else None


def built_at(trace: Trace, op: Op) -> Place | None:
    """The line that created the op's Keras layer."""
    layer = layer_of(trace, op)
    return layer.place if layer else None


def is_in_keras_layer(op: Op) -> bool:
    return ran_inside(op.forward or op, names.KERAS_LAYER)


def line_of(trace: Trace, op: Op) -> Place:
    """For an op of one of Keras's own layers that is the line that created it, and not the one that ran the model."""
    return (is_in_keras_layer(op) and built_at(trace, op)) or users_line(op)


def problem(
    kind: ProblemKind,
    certainty: Certainty,
    place: Place,
    message: str,
    fix: str,
    *,
    stage: str | None = None,
    step: int | None = None,
    sources: Sequence[Source] = (),
) -> Problem:
    return Problem(kind.value, stage, *place, message, None, tuple(sources), certainty, fix, step)
