"""Lays a problem to the line that the user has to change."""

import itertools
import re
from collections.abc import Sequence

from eagerdbg._python import frames
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.trace import query
from eagerdbg.trace.events import LayerCreated, Place
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Frame, Op, Source
from eagerdbg.trace.sites import BACKWARD_SCOPE
from eagerdbg.trace.trace import Trace

_KERAS_LAYER = re.compile(r"keras[/\\]src[/\\]layers")


def library_frames(op: Op) -> list[Frame]:
    """Those between the user's innermost line and the op, outermost first."""
    inner = itertools.takewhile(lambda frame: frames.owner_of(frame.file) is not frames.Owner.USER, op.stack[::-1])
    return list(inner)[::-1]


def scope_of(op: Op) -> str:
    return op.name.removeprefix(BACKWARD_SCOPE).rpartition("/")[0]


def built_at(trace: Trace, op: Op) -> Place | None:
    """The line that created the op's Keras layer."""
    layers = query.process_of(trace, op.index).events(LayerCreated)
    # A later model can have the same names.
    known = [each for each in layers if each.scope == f"{scope_of(op)}/" and each.step <= op.step]
    return known[-1].place if known else None


def is_in_keras_layer(op: Op) -> bool:
    return any(_KERAS_LAYER.search(frame.file) for frame in library_frames(op.forward or op))


def line_of(trace: Trace, op: Op) -> Place:
    """For an op of one of Keras's own layers that is the line that created it, and not the one that ran the model."""
    return (is_in_keras_layer(op) and built_at(trace, op)) or (op.file or "<unknown>", op.line or 0)


def problem(
    kind: Kind,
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
