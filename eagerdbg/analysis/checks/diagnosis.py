"""`diagnose`: runs every check that a trace has the evidence for."""

import os
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from eagerdbg._python.display import Displayed
from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import (
    activations,
    augmentation,
    broadcasts,
    curves,
    cut_gradients,
    decoders,
    functions,
    gradient_sizes,
    indices,
    learning,
    long_runs,
    model_inputs,
    modes,
    needs,
    orders,
    outputs,
    precision,
    readings,
    scales,
    shifts,
    signs,
    splits,
    still_weights,
    supplies,
    targets,
    training,
)  # fmt: skip
from eagerdbg.analysis.checks.kinds import SYMPTOMS, ProblemKind
from eagerdbg.analysis.notes import Note
from eagerdbg.trace import events, history, query
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.trace import Trace

Check = Callable[[Trace], Iterable[Problem]]

#: For each kind: its check, then what that needs of a trace.
CHECKS: dict[ProblemKind, tuple[Check, *tuple[needs.Need, ...]]] = {
    ProblemKind.INDEX_OUT_OF_RANGE: (indices.index_out_of_range, indices.evidence),
    ProblemKind.CONSTANT_OUTPUT: (outputs.constant_output, needs.all_ops),
    ProblemKind.TARGET_RANGE: (targets.target_range, needs.a_loss),
    ProblemKind.LOGITS_MISMATCH: (outputs.logits_mismatch, needs.a_loss),
    ProblemKind.LOSS_BROADCAST: (broadcasts.loss_broadcast, needs.a_loss),
    ProblemKind.NO_GRADIENT: (cut_gradients.no_gradient, cut_gradients.evidence),
    ProblemKind.WEIGHTS_UNCHANGED: (still_weights.weights_unchanged, still_weights.evidence),
    ProblemKind.UNBOUNDED_LOSS: (signs.unbounded_loss, needs.a_loss, needs.steps(2)),
    ProblemKind.WRONG_MODE: (modes.wrong_mode, needs.a_loss, modes.evidence, needs.steps(2)),
    ProblemKind.INPUT_SHIFT: (shifts.input_shift, needs.a_loss, needs.all_steps, shifts.evidence),
    ProblemKind.UPDATES_SKIPPED: (precision.updates_skipped, needs.a_loss, needs.all_steps),
    ProblemKind.OVERFLOW: (precision.overflow, needs.all_ops),
    ProblemKind.RETRACING: (functions.retracing, needs.new_events, needs.tracing),
    ProblemKind.FROZEN_VALUE: (functions.frozen_value, needs.new_events),
    ProblemKind.DIVERGING: (curves.diverging, needs.a_loss, needs.steps(curves.STEPS_TO_DIVERGE)),
    ProblemKind.LOSS_SPIKE: (curves.loss_spike, needs.a_loss, needs.steps(curves.STEPS_TO_SPIKE)),
    ProblemKind.NOT_LEARNING: (
        learning.not_learning,
        needs.a_loss,
        needs.steps(learning.FEWEST_STEPS),
        learning.evidence,
    ),
    ProblemKind.INPUT_SCALE: (scales.input_scale, needs.a_loss),
    ProblemKind.VANISHING: (gradient_sizes.vanishing, needs.a_loss, needs.steps(2)),
    ProblemKind.EXPLODING: (gradient_sizes.exploding, needs.a_loss),
    ProblemKind.SATURATED: (activations.saturated, needs.a_loss, needs.new_events),
    ProblemKind.DEAD_UNITS: (activations.dead_units, needs.a_loss),
    ProblemKind.SPLIT_LEAK: (splits.split_leak, splits.evidence),
    ProblemKind.ZIP_OUT_OF_STEP: (orders.zip_out_of_step, needs.a_pipeline),
    ProblemKind.AUGMENTED_APART: (augmentation.augmented_apart, needs.a_pipeline, augmentation.evidence),
    ProblemKind.ORDER_CHANGES: (orders.order_changes, needs.a_pipeline, needs.all_ops, needs.all_steps),
    ProblemKind.FROZEN_SHUFFLE: (orders.frozen_shuffle, needs.a_pipeline, needs.all_ops, needs.all_steps),
    ProblemKind.ENDLESS_CACHE: (supplies.endless_cache, needs.a_pipeline),
    ProblemKind.RAN_OUT_OF_DATA: (supplies.ran_out_of_data, needs.new_events),
    ProblemKind.STARVED: (supplies.starved, needs.a_pipeline),
    ProblemKind.DECODER_WARNING: (decoders.decoder_warning, needs.new_events, needs.an_image),
}
#: These take the running program.
EXPERIMENTS = ProblemKind.ROWS_MIXED, ProblemKind.TARGET_LEAK
#: The checks that also say what they measure in the last few backward passes, whether or not that is a problem.
_NOTES = cut_gradients.notes, activations.notes, gradient_sizes.notes
_PASSES_NOTED = 5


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


@dataclass(frozen=True)
class Outcome:
    problems: Sequence[Problem] = ()
    #: Why the check could not look for them.
    not_checked: str | None = None
    #: Whether it raised, though the trace has all that it needs.
    has_failed: bool = False


def _run(trace: Trace, kind: ProblemKind) -> Outcome:
    if kind in EXPERIMENTS:
        return Outcome(not_checked="it takes an experiment, which `eagerdbg check SCRIPT` makes")
    if kind not in CHECKS:
        return Outcome(not_checked="it takes the history of a run under --guard")
    check, *wanted = CHECKS[kind]
    try:
        for need in wanted:
            if missing := need(trace):
                return Outcome(not_checked=missing)
        return Outcome(list(check(trace)))
    except Exception as error:  # The other checks, and `why`, still have something to say.
        if trace.damage:
            return Outcome(not_checked=f"the trace is damaged: {trace.damage[0]}", has_failed=True)
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(last.filename)}:{last.lineno}"
        return Outcome(not_checked=f"a bug in eagerdbg: {error!r} at {place}. Please report it", has_failed=True)


def _incomplete(trace: Trace, outcomes: Iterable[Outcome]) -> str | None:
    """A kind that does not apply, as `split_leak` does not without a pipeline, leaves the answer complete."""
    has_history = query.run(trace).guarded and history.folder_of(trace.path) is not None
    if gap := overview.unobserved(trace, besides=[overview.GapKind.GUARD] if has_history else []):
        return f"not observed: {gap}"
    if faults := query.events(trace, events.GuardFault):
        return f"the guard met a fault in step {faults[0].number}, which `eagerdbg why` explains"
    if error := overview.ending(trace):
        return f"the run ended on {error.type}, which `eagerdbg why` explains"
    if has_history:  # The kinds that take ops do not apply to a guarded run.
        return None
    failures = (outcome.not_checked for outcome in outcomes if outcome.has_failed)
    return needs.all_ops(trace) or needs.new_events(trace) or next(failures, None)


def _distinct(problems: Sequence[Problem]) -> list[Problem]:
    """One for each line, the surest first."""
    found: dict[tuple[str, int], Problem] = {}
    for problem in sorted(problems, key=lambda problem: problem.certainty != "certain"):
        found.setdefault((problem.file, problem.line), problem)
    return list(found.values())


def _run_all(trace: Trace, kinds: Iterable[ProblemKind]) -> dict[ProblemKind, Outcome]:
    try:
        return {kind: _run(trace, kind) for kind in kinds}
    finally:
        training.losses.cache_clear()
        model_inputs.feeds.cache_clear()
        readings.readings.cache_clear()


def problems_of(trace: Trace, kind: ProblemKind) -> Sequence[Problem]:
    return _run_all(trace, [kind])[kind].problems


def gradient_notes(trace: Trace) -> tuple[Note, ...]:
    """Notes on gradients that are finite and may still be wrong. They need less of a trace than problems do."""
    passes = query.backward_passes(trace, last=_PASSES_NOTED)
    found: list[Note] = []
    if passes:
        for notes in _NOTES:
            found += notes(trace, passes)
    return tuple(found)


def diagnose(trace: Trace, tried: Mapping[ProblemKind, Outcome] | None = None) -> Diagnosis:
    """`tried` has the outcomes of the `EXPERIMENTS`, if they were made while the trace was recorded."""
    outcomes = _run_all(trace, ProblemKind) | dict(tried or {})
    if (whole := history.of_run(trace.path)) is not None:
        found = long_runs.problems(whole)
        outcomes |= {kind: Outcome([each for each in found if each.kind == kind]) for kind in long_runs.KINDS}
    symptoms: set[ProblemKind] = set()
    for kind, outcome in outcomes.items():
        if outcome.problems:
            symptoms.update(SYMPTOMS.get(kind, ()))
    problems = []
    checked = []
    not_checked = []
    for kind, outcome in outcomes.items():
        if outcome.not_checked:
            not_checked.append(NotChecked(kind.value, outcome.not_checked))
            continue
        checked.append(kind.value)
        if kind not in symptoms:
            problems += _distinct(outcome.problems)
    problems.sort(key=lambda problem: problem.certainty != "certain")
    return Diagnosis(tuple(problems), tuple(checked), tuple(not_checked), _incomplete(trace, outcomes.values()))
