"""Watches one run of a script, and gathers what the trace, the experiments and the walks of its pipelines say."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.checks.diagnosis import Diagnosis
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.why import fault_ops, root_cause
from eagerdbg.checkup.experiments import Experiments
from eagerdbg.checkup.pipelines import Pipelines
from eagerdbg.checkup.short_run import Enough, ShortRun
from eagerdbg.data_mode.eager import toggle
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.run import Recording
from eagerdbg.trace import loader
from eagerdbg.trace.check_report import Fault
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.settings import Settings
from eagerdbg.trace.trace import Trace
from eagerdbg.views.summary import count_of, short_place, where_raised

#: The checks of these explain an error of the script.
_RAISING = ProblemKind.NO_GRADIENT, ProblemKind.RAN_OUT_OF_DATA


def _damage(trace: Trace, error: BaseException | None) -> Iterator[Problem]:
    """The NaN or the error that `why` finds."""
    finding = root_cause.why(trace, with_notes=False)
    if (op := finding.origin) is not None:
        kind = Fault.ERROR if op.error else Fault.NON_FINITE
        message = "; ".join(filter(None, [finding.summary, finding.cause]))
        place = finding.built_at or (finding.file or "<unknown>", finding.line or 0)
        fix = finding.fix or "`eagerdbg run` says more"
        yield Problem(kind.value, finding.stage, *place, message, None, finding.sources, "certain", fix, op.step)
    if error is not None and (op is None or not op.error):
        file, line = frames.raised_at(error) or ("<unknown>", 0)
        fix = "`eagerdbg run --pdb` stops there"
        yield Problem(Fault.ERROR.value, None, file, line, f"the script raised {messages.first_line(error)}", fix=fix)


def _merged(found: list[Problem], walked: tuple[Problem, ...]) -> tuple[Problem, ...]:
    """A walk has seen more elements than the run, so its word on a fault that both found is kept."""
    places = {(problem.kind, problem.file, problem.line) for problem in walked}
    sources = {(problem.kind, source) for problem in walked for source in problem.sources}
    own = [
        problem
        for problem in found
        if (problem.kind, problem.file, problem.line) not in places
        and sources.isdisjoint((problem.kind, source) for source in problem.sources)
    ]
    return tuple(sorted([*own, *walked], key=lambda problem: problem.certainty != "certain"))


class Checkup:
    def __init__(self, folder: Path, steps: int | None, on_cut: Callable[[], None], patches: Patches) -> None:
        """Begins at once. The trace goes into `folder`, and `on_cut` is called when the training has been ended."""
        patches.enter_context(toggle.debug_mode())
        self._pipelines = Pipelines(patches)
        self._recording = Recording(folder, Settings.of("health"), fault_ops.FINDERS).start()
        patches.on_undo(self._recording.stop)
        self._experiments = Experiments()
        patches.on_undo(self._experiments.close)
        stream.subscribe(self._experiments, self._recording.patches)
        self.run = ShortRun(steps, on_cut, self._recording.patches)

    def _how_far(self, error: BaseException | None) -> str:
        steps = count_of(self.run.steps, "training step")
        if not self.run.was_cut:
            return f"the script ran to its {'error' if error else 'end'}, with {steps}"
        cut = f"the script was cut short, with {steps}"
        if error is None:
            return cut
        raised = messages.first_line(error) + where_raised(error, short_place)
        return f"{cut}, and then the script raised {raised}, which may come of that"

    def finish(self, error: BaseException | None, seconds: float) -> tuple[Diagnosis, list[str]]:
        """`error` has ended the script. Its pipelines are walked for `seconds`. Also gives notes on what was seen."""
        is_interrupted = isinstance(error, KeyboardInterrupt)
        error = None if is_interrupted or isinstance(error, Enough) else error
        own_error = None if self.run.was_cut else error
        self._recording.stop(own_error)
        trace = loader.open_trace(self._recording.path)
        found = diagnosis.diagnose(trace, self._experiments.outcomes())
        is_explained = any(problem.kind in _RAISING for problem in found.problems)
        problems = [*_damage(trace, None if is_explained else own_error), *found.problems]
        if is_interrupted:
            return dataclasses.replace(found, problems=tuple(problems), incomplete="the check was interrupted"), []
        walked = self._pipelines.check(seconds)
        incomplete = found.incomplete or walked.incomplete
        if not self.run.steps and not walked.notes:
            incomplete = incomplete or "the script trained nothing, and read no tf.data pipeline"
        whole = dataclasses.replace(found, problems=_merged(problems, walked.problems), incomplete=incomplete)
        return whole, [self._how_far(error), *walked.notes]
