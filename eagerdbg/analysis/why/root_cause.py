"""`why`: from the worst damage to the op, the line and the input that caused it."""

import dataclasses
import itertools
import os
import traceback
from collections.abc import Iterable

from eagerdbg.analysis import growth, overview
from eagerdbg.analysis.checks import diagnosis, indices, long_runs, places
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.analysis.overview import Gap, GapKind
from eagerdbg.analysis.values import is_bad
from eagerdbg.analysis.why import damage, failures, guard_faults, mismatches, results, skipped_updates, through_loss
from eagerdbg.analysis.why.explanation import explain
from eagerdbg.analysis.why.finding import (
    Finding,
    Place,
    batch_role,
    has_diverged,
    mismatch_of,
    not_all_observed,
    origin_only_saw_it,
    with_note,
    with_path,
)
from eagerdbg.analysis.why.origins import FaultOrigin, OriginKind, OriginSearch
from eagerdbg.errors import EagerdbgError, TraceError, UsageError
from eagerdbg.trace import history, layout, query
from eagerdbg.trace.events import MismatchKind
from eagerdbg.trace.records import Op, Source, Tensor
from eagerdbg.trace.sites import scope_of
from eagerdbg.trace.trace import Trace

#: A non-finite tensor that mattered, and where its value began.
Harm = tuple[Tensor, FaultOrigin]


def _clean_if_whole(trace: Trace, summary: str) -> Finding:
    """A name stands for all its occurrences, of which the trace may lack some."""
    gap = overview.unobserved(trace)
    return Finding("clean", summary) if gap is None else not_all_observed(gap, summary)


def _from_tensor(trace: Trace, tensor: Tensor | str) -> Finding:
    name = None
    if isinstance(tensor, str):
        name = tensor
        variable = query.variable_named(trace, tensor)
        updates = damage.in_variables(trace, lambda updated: updated == variable)
        candidates = updates if variable else query.tensors(trace, *query.occurrences(trace, name))
        found = next(filter(is_bad, candidates), None)
        if found is None and variable:
            return _clean_if_whole(trace, f"no recorded update made {variable} non-finite")
        tensor = found or next(query.tensors(trace, *query.occurrences(trace, name)))
    if not isinstance(tensor, Tensor):
        raise UsageError(f"tensor must be a tensor of the trace or its name, not {tensor!r}")
    if origin := OriginSearch(trace).origin(tensor, any_will_do=True):
        return through_loss.rerouted(trace, explain(trace, origin, tensor))
    if tensor.health is None:
        return Finding("unknown", f"the trace has no statistics for {tensor.name}", fix="record with --mode health")
    if name is None:
        return Finding("clean", f"{tensor.name} is finite")
    return _clean_if_whole(trace, f"{tensor.name} is finite")


def _layer_and_line(op: Op) -> tuple[str, str | None, int | None]:
    return scope_of(op.name), op.file, op.line


class _Inquiry:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._search = OriginSearch(trace)
        #: The first loss or the like that holds nothing but a deliberate infinity.
        self._total: Tensor | None = None
        #: The first result that an op which the trace lacks may have used.
        self._in_doubt: Harm | None = None

    def _harms(self, tensors: Iterable[Tensor]) -> Iterable[Harm]:
        for tensor in tensors:
            if origin := self._search.origin(tensor):
                yield tensor, origin
            elif self._total is None and damage.is_total(tensor):
                self._total = tensor

    def _first(self, tensors: Iterable[Tensor]) -> Harm | None:
        return next(iter(self._harms(tensors)), None)

    def _of_weights(self, weight: Tensor, origin: FaultOrigin) -> Finding:
        """Where a gradient fails only because its forward op has, the loss shows the better origin."""
        op = origin.hop.op
        loss = through_loss.loss_before(self._trace, op) if op.phase == "backward" else None
        for reached, earlier in self._harms([loss] if loss else []):
            if any(
                passed == op.forward or (passed.file, passed.line) == (op.file, op.line) for passed in earlier.path()
            ):
                finding = explain(self._trace, earlier, weight)
                return with_path(finding, (*finding.path, *origin.path()), reached.op)
        return through_loss.rerouted(self._trace, explain(self._trace, origin, weight))

    def _with_lesser(self, finding: Finding, lesser: Iterable[Harm | None]) -> Finding:
        """Notes damage that came first, from elsewhere."""
        if has_diverged(finding) or finding.origin is None:
            return finding
        named = {_layer_and_line(finding.origin)}
        for tensor, origin in filter(None, lesser):
            op = origin.hop.op
            if op.index < finding.origin.index and _layer_and_line(op) not in named:
                named.add(_layer_and_line(op))
                reached = f"the variable {tensor.variable}" if tensor.variable else "the loss"
                if tensor.variable and damage.is_metric(tensor):
                    reached = "a metric"
                text = f"before that, {origin.hop.value} from {op.name} reached {reached} in step {tensor.op.step}"
                finding = with_note(finding, Note(NoteKind.LESSER, op.name, text, op.file, op.line))
        return finding

    def _in_state(self) -> Finding | None:
        """The weights come first, then the loss, then other variables, and last the metrics."""
        trace = self._trace
        if (other := self._first(damage.in_variables(trace))) is None:
            loss = self._first(damage.in_losses(trace))
            return loss and explain(trace, loss[1], loss[0])
        loss = self._first(damage.in_losses(trace))
        trained = growth.trained(trace)
        if weight := self._first(damage.in_weights(trace, trained)):
            return self._with_lesser(self._of_weights(*weight), [loss, other])
        worse = loss or self._first(itertools.filterfalse(damage.is_metric, damage.in_variables(trace)))
        if worse:
            return self._with_lesser(explain(trace, worse[1], worse[0]), [other])
        note = Note(
            NoteKind.LESSER, other[0].variable or "", "it reached only a metric, and neither a loss nor a weight"
        )
        return with_note(explain(trace, other[1], other[0]), note)

    def _in_results(self) -> Finding | None:
        trace = self._trace
        left = results.Results(self._trace)
        for tensor, origin in self._harms(left):
            if left.is_by_design(tensor, origin.hop.op):
                continue
            if left.is_certain(tensor):
                return explain(trace, origin, tensor)
            self._in_doubt = self._in_doubt or (tensor, origin)
        for tensor, origin in self._harms(results.on_their_way(trace)):
            if overview.is_paused_here(trace):
                return explain(trace, origin, tensor)
            self._in_doubt = self._in_doubt or (tensor, origin)
            break
        # An infinity may have been put in on purpose, but not to end up in a loss.
        if (total := self._total) and left.is_certain(total):
            deliberate = OriginSearch(trace).origin(total, any_will_do=True)
            if deliberate and deliberate.kind is OriginKind.INPUT:
                return explain(trace, deliberate, total)
        return None

    def _nothing_found(self, notes: tuple[Note, ...]) -> Finding:
        if self._in_doubt:
            tensor = self._in_doubt[0]
            op = self._in_doubt[1].hop.op
            name = tensor.name
            text = f"{name} is not finite, and no recorded op used it; `why --tensor {name}` follows it"
            notes = (Note(NoteKind.UNDECIDED, name, text, op.file, op.line), *notes)
        gap = overview.unobserved(self._trace)
        if gap is None and self._in_doubt:
            gap = Gap(GapKind.ENDING, "what would have come after the run was stopped", "let the run go on for longer")
        if gap is not None:
            return dataclasses.replace(not_all_observed(gap), notes=notes)
        harmless = len(query.select(self._trace, flags=layout.NON_FINITE))
        aside = f" ({harmless:,} {'ops' if harmless > 1 else 'op'} had ones that did not)" if harmless else ""
        return Finding("clean", f"no NaN or infinity reached a variable or a result{aside}", notes=notes)

    def verdict(self, with_notes: bool) -> Finding:
        trace = self._trace
        failure = failures.finding_for(trace, self._search)
        if failure is not None and failure.origin is not None:
            return failure
        finding = self._in_state() or self._in_results()
        if failure is not None and (error := overview.ending(trace)):
            if finding is None and (checked := self._first(damage.in_failed_check(trace, failure.file, failure.line))):
                finding = explain(trace, checked[1], checked[0])
            ending = Note(NoteKind.ENDING, "run", failures.what_ended(trace, error), failure.file, failure.line)
            return failure if finding is None else with_note(finding, ending)
        if query.run(trace).guarded:
            return guard_faults.of_guarded_run(trace)
        if finding := finding or skipped_updates.finding_for(trace, self._search):
            return finding
        for mismatch in sorted(
            mismatches.in_trace(trace), key=lambda mismatch: mismatch.event.how is MismatchKind.OTHER_DRAWS
        ):
            return mismatches.finding_for(mismatch)
        return self._nothing_found(diagnosis.gradient_notes(trace) if with_notes else ())


def _built_at(trace: Trace, finding: Finding) -> Place | None:
    if finding.origin is None or origin_only_saw_it(finding):
        return None
    place = places.built_at(trace, finding.origin)
    return place and Place(*place)


def _with_problems(trace: Trace, finding: Finding) -> Finding:
    problems = diagnosis.diagnose(trace).problems
    summary = finding.summary
    if problems and finding.status == "clean":
        summary += f", but the run has {'a problem' if len(problems) == 1 else f'{len(problems)} problems'}"
    return dataclasses.replace(finding, summary=summary, problems=problems)


def _suspects(finding: Finding) -> tuple[Source, ...]:
    """Where nothing narrows them down, they are the whole batch."""
    if finding.sources or finding.suspects or batch_role(finding) != "one_of":
        return finding.suspects
    return tuple(source for source in dict.fromkeys(finding.batch) if source.kind != "unknown")


def _answer(trace: Trace, tensor: Tensor | str | None, with_notes: bool) -> Finding:
    if tensor is None:
        finding = guard_faults.amended(trace, _Inquiry(trace).verdict(with_notes))
        if with_notes and finding.origin is None:
            finding = _with_problems(trace, finding)
        elif with_notes and (whole := history.of_run(trace.path)) is not None:
            finding = dataclasses.replace(finding, problems=tuple(long_runs.problems(whole)))
    else:
        finding = _from_tensor(trace, tensor)
    unsaid = mismatches.notes(trace, told=mismatch_of(finding))
    if not any(problem.kind == ProblemKind.INDEX_OUT_OF_RANGE for problem in finding.problems):
        unsaid += indices.notes(trace, told=finding.origin)
    built_at = _built_at(trace, finding)
    return dataclasses.replace(
        finding,
        code=query.code(trace, finding.file, finding.line),
        built_at=built_at,
        _built_at_code=query.code(trace, *built_at) if built_at else "",
        notes=(*unsaid, *finding.notes),
        suspects=_suspects(finding),
    )


def why(trace: Trace, tensor: Tensor | str | None = None, with_notes: bool = True) -> Finding:
    try:
        return _answer(trace, tensor, with_notes)
    except EagerdbgError:
        raise
    except Exception as error:
        if trace.damage:
            raise TraceError(f"{trace.path} is damaged, and cannot be explained: {trace.damage[0]}") from error
        last = traceback.extract_tb(error.__traceback__)[-1]
        raise EagerdbgError(
            f"this is a bug in eagerdbg, not in your program: `why` raised {error!r} "
            f"at {os.path.basename(last.filename)}:{last.lineno}. Please report it"
        ) from error
