"""`diagnose`: runs every check that a trace has the evidence for."""

import os
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from eagerdbg._python.display import Displayed
from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import (
    activations,
    broadcasts,
    curves,
    cut_gradients,
    decoders,
    functions,
    gradient_sizes,
    learning,
    needs,
    orders,
    outputs,
    precision,
    readings,
    scales,
    splits,
    supplies,
    targets,
    training,
)  # fmt: skip
from eagerdbg.analysis.checks.kinds import SYMPTOMS, Kind
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.trace import Trace

Check = Callable[[Trace], Iterable[Problem]]

#: For each kind: its check, then what that needs of a trace.
CHECKS: dict[Kind, tuple[Check, *tuple[needs.Need, ...]]] = {
    Kind.CONSTANT_OUTPUT: (outputs.constant_output, needs.all_ops),
    Kind.TARGET_RANGE: (targets.target_range, needs.a_loss),
    Kind.LOGITS_MISMATCH: (outputs.logits_mismatch, needs.a_loss),
    Kind.LOSS_BROADCAST: (broadcasts.loss_broadcast, needs.a_loss),
    Kind.NO_GRADIENT: (cut_gradients.no_gradient, cut_gradients.evidence),
    Kind.UPDATES_SKIPPED: (precision.updates_skipped, needs.a_loss, needs.all_steps),
    Kind.OVERFLOW: (precision.overflow, needs.all_ops),
    Kind.RETRACING: (functions.retracing, needs.new_events, needs.tracing),
    Kind.FROZEN_VALUE: (functions.frozen_value, needs.new_events),
    Kind.DIVERGING: (curves.diverging, needs.a_loss, needs.steps(curves.STEPS_TO_DIVERGE)),
    Kind.LOSS_SPIKE: (curves.loss_spike, needs.a_loss, needs.steps(curves.STEPS_TO_SPIKE)),
    Kind.NOT_LEARNING: (learning.not_learning, needs.a_loss, needs.steps(learning.FEWEST_STEPS), learning.evidence),
    Kind.INPUT_SCALE: (scales.input_scale, needs.a_loss),
    Kind.VANISHING: (gradient_sizes.vanishing, needs.a_loss, needs.steps(2)),
    Kind.EXPLODING: (gradient_sizes.exploding, needs.a_loss),
    Kind.SATURATED: (activations.saturated, needs.a_loss, needs.new_events),
    Kind.DEAD_UNITS: (activations.dead_units, needs.a_loss),
    Kind.SPLIT_LEAK: (splits.split_leak, splits.evidence),
    Kind.ZIP_OUT_OF_STEP: (orders.zip_out_of_step, needs.a_pipeline),
    Kind.ORDER_CHANGES: (orders.order_changes, needs.a_pipeline, needs.all_ops, needs.all_steps),
    Kind.FROZEN_SHUFFLE: (orders.frozen_shuffle, needs.a_pipeline, needs.all_ops, needs.all_steps),
    Kind.ENDLESS_CACHE: (supplies.endless_cache, needs.a_pipeline),
    Kind.RAN_OUT_OF_DATA: (supplies.ran_out_of_data, needs.new_events),
    Kind.STARVED: (supplies.starved, needs.a_pipeline),
    Kind.DECODER_WARNING: (decoders.decoder_warning, needs.new_events, needs.an_image),
}


@dataclass(frozen=True)
class NotChecked:
    kind: str
    reason: str


@dataclass(frozen=True)
class Diagnosis(Displayed):
    problems: tuple[Problem, ...]
    #: The kinds that were looked for.
    checked: tuple[str, ...]
    not_checked: tuple[NotChecked, ...]
    #: Why finding no problem proves nothing; None if the whole run was looked at.
    incomplete: str | None = None


class _Failure(str):
    """Why a check that has all that it needs gave no result."""


def _run(trace: Trace, kind: Kind) -> list[Problem] | str:
    """The problems, or why they cannot be looked for."""
    check, *wanted = CHECKS[kind]
    try:
        return next(filter(None, (need(trace) for need in wanted)), None) or list(check(trace))
    except Exception as error:  # The other checks, and `why`, still have something to say.
        if trace.damage:
            return _Failure(f"the trace is damaged: {trace.damage[0]}")
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(last.filename)}:{last.lineno}"
        return _Failure(f"a bug in eagerdbg: {error!r} at {place}. Please report it")


def _incomplete(trace: Trace, results: Iterable[list[Problem] | str]) -> str | None:
    """A kind that does not apply, as `split_leak` does not without a pipeline, leaves the answer complete."""
    if gap := overview.unobserved(trace):
        return f"not observed: {gap}"
    failures = (str(result) for result in results if isinstance(result, _Failure))
    return needs.all_ops(trace) or needs.new_events(trace) or next(failures, None)


def _distinct(problems: list[Problem]) -> list[Problem]:
    """One for each line, the surest first."""
    found: dict[tuple[str, int], Problem] = {}
    for each in sorted(problems, key=lambda each: each.certainty != "certain"):
        found.setdefault((each.file, each.line), each)
    return list(found.values())


def _run_all(trace: Trace, kinds: Iterable[Kind]) -> dict[Kind, list[Problem] | str]:
    try:
        return {kind: _run(trace, kind) for kind in kinds}
    finally:
        training.losses.cache_clear()
        readings.readings.cache_clear()


def problems_of(trace: Trace, kind: Kind) -> list[Problem]:
    result = _run_all(trace, [kind])[kind]
    return [] if isinstance(result, str) else result


def diagnose(trace: Trace) -> Diagnosis:
    results = _run_all(trace, Kind)
    found = {kind: _distinct(result) for kind, result in results.items() if not isinstance(result, str)}
    symptoms = {symptom for kind in found if found[kind] for symptom in SYMPTOMS.get(kind, ())}
    problems = [each for kind in found if kind not in symptoms for each in found[kind]]
    not_checked = [NotChecked(kind.value, str(result)) for kind, result in results.items() if isinstance(result, str)]
    problems.sort(key=lambda each: each.certainty != "certain")
    checked = tuple(kind.value for kind in found)
    return Diagnosis(tuple(problems), checked, tuple(not_checked), _incomplete(trace, results.values()))
