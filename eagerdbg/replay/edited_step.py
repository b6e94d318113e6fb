"""Tries a saved step's fault on the step of an edited script, beside the saved functions as the control."""

import dataclasses
import time

from eagerdbg._python import notices
from eagerdbg._tf import messages
from eagerdbg.analysis.why.finding import Finding, has_diverged
from eagerdbg.data_mode.compiled import saved as saved_input
from eagerdbg.data_mode.compiled.feed import Feed, StepFeed
from eagerdbg.data_mode.compiled.sources import Unknown
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.experiment.trial import Outcome
from eagerdbg.guard.search import proof
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.guard.step.trials import StepTrial
from eagerdbg.replay import probe, rerun, stand_ins, transplant
from eagerdbg.replay.doubts import Doubts, Edit
from eagerdbg.replay.reader import SavedStep
from eagerdbg.replay.script_step import ScriptCall
from eagerdbg.replay.transplant import CannotTry, NewBatch
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.events import FaultKind, ProofKind
from eagerdbg.training.variables import Snapshot
from eagerdbg.views import summary

__tracebackhide__ = True

#: The draws of a pipeline are not saved. It is run on new ones until the control has failed so often, or for so long.
_FAULTS_WANTED, _SECONDS = 20, 10.0
#: A pass counts if the control has failed so often: on the same draws as the edit, and on others.
_FAULTS_ON_SAME_DRAWS, _FAULTS_ON_OTHER_DRAWS = 3, 10
_DIVERGED = "the saved weights have diverged already, and one step cannot show what prevents that"
_IN_WEIGHTS = "the fault is in what training had made of the weights, and one step cannot show what prevents that"
_OTHER_DATA = "the script now has other data in the saved records' places, and those pass: by a repair, or by chance"


@dataclasses.dataclass(frozen=True)
class _Run:
    step: ReplayableStep
    shares: list[ReplicaBatch]
    trial: StepTrial


class _Control:
    """The saved step, on what the saved functions make of the saved records."""

    def __init__(self, saved: SavedStep) -> None:
        self._saved = saved
        self._trial = saved.trial()
        if self._trial.fault is None:
            raise CannotTry("the saved step does not fail here, so that of the script would show nothing")
        error = self._trial.unchanged.error
        if error is not None and rerun.is_of_this_machine(error, saved.index.fault):
            raise CannotTry(f"the saved step cannot be run on this machine: {messages.first_line(error)}")
        self._reading = saved.pipeline and saved_input.Reading(saved.pipeline)
        self.tries = self.faults = 0

    def run(self) -> None:
        self.tries += 1
        saved = self._saved
        if not self._reading or not saved.index.places:
            self.faults += saved.pipeline is None or saved.pipeline["exact"]
            return
        try:
            with unseen():
                made = self._reading.batches()
        except messages.OP_ERRORS:
            return
        changes = {id(saved.step.batch[at]): made[batch].tensors[place] for at, batch, place in saved.index.places}
        self.faults += self._trial.outcome(changes) is Outcome.FAULT

    def faults_needed(self, fed: StepFeed | None) -> int:
        saved = self._saved
        if not self._reading or saved.pipeline is None or fed is None:
            return 1
        calls_python = saved_input.calls_python(saved.pipeline)
        if saved.pipeline["exact"] and not self._reading.seeded and not calls_python:
            return 1
        fault = saved.index.fault
        if calls_python and fault.proof is not None and fault.proof.how is ProofKind.CHANCE:
            # The control has the results of Python as they once came out, and cannot show how rare those are.
            return _FAULTS_WANTED + 1
        draws_alike = not calls_python and self._reading.seeded == fed.passage.seeded
        return _FAULTS_ON_SAME_DRAWS if draws_alike else _FAULTS_ON_OTHER_DRAWS


class EditedStep:
    def __init__(self, saved: SavedStep, call: ScriptCall, name: str, feed: Feed | None, doubts: Doubts) -> None:
        """`name` is that of the saved step's function."""
        self._saved = saved
        self._call = call
        self._name = name
        self._doubts = doubts
        self._control = _Control(saved)
        self._trained = [call.inputs[at] for at in call.graph.trained]
        self._own = self._step_of(call)
        fed = None if feed is None else feed.to_step(self._own.batch)
        if isinstance(fed, Unknown):
            raise CannotTry(fed.why)
        self._fed = fed

    def _step_of(self, call: ScriptCall) -> ReplayableStep:
        schedule = call.graph.top.schedule
        if lone := schedule.lone_collectives:
            raise CannotTry(f"the step's {lone[0].type} waits for other replicas, which cannot be run beside it here")
        stand_ins.install(schedule, self._saved.index.passes_indices)
        if (step := probe.first_step(call.graph, call.inputs, self._name)) is None:
            raise CannotTry(f"the first call of {call.graph.name} makes no step")
        return step

    def _run(self, batch: NewBatch, doubts: Doubts) -> _Run:
        step = self._own
        if not transplant.fits(step, batch.tensors):
            step = self._step_of(self._call.traced_for(batch.tensors))
        step = transplant.with_variables(self._saved, step, self._trained, doubts)
        step = transplant.with_draws(self._saved, step, doubts)
        step = step.with_tensors(dict(zip(map(id, step.batch), batch.tensors, strict=True)))
        return _Run(step, batch.shares(step), self._saved.trial(step, self._trained))

    def _batches(self) -> list[NewBatch]:
        if self._fed is not None:
            return transplant.from_pipeline(self._saved, self._own, self._fed, self._doubts)
        batch = transplant.as_saved(self._saved, self._own, self._doubts)
        why = self._saved.index.no_pipeline
        self._doubts.saved_input_used(
            f"the batch is used as it reached the step, so a fix before that does not count: {why}"
        )
        return [transplant.with_present_rows(self._saved, batch)]

    def _last_run(self) -> _Run | None:
        """The first that fails, if one does. None if the pipeline drops all the records."""
        control = self._control
        deadline = None
        while True:
            control.run()
            last = None
            for batch in self._batches():
                last = self._run(batch, self._doubts)
                if last.trial.fault is not None:
                    return last
            deadline = deadline or time.monotonic() + _SECONDS
            is_late = time.monotonic() > deadline and control.tries >= _FAULTS_ON_OTHER_DRAWS
            if is_late or control.faults >= _FAULTS_WANTED or control.faults_needed(self._fed) == 1:
                return last

    def _survives_saved_batch(self) -> bool:
        """Whether the script's step copes even with the batch as the real run's pipeline made it."""
        aside = Doubts(Edit.NONE, has_arguments=False)
        try:
            return self._run(transplant.as_saved(self._saved, self._own, aside), aside).trial.fault is None
        except CannotTry:
            return False

    def _passes_untrained(self, run: _Run) -> bool:
        """With the weights that the script starts from."""
        first = {key: pair for key, pair in self._own.state.values.items() if key in map(id, self._trained)}
        untrained = dataclasses.replace(run.step, state=Snapshot(run.step.state.values | first))
        return self._saved.trial(untrained, self._trained).fault is None

    def _passes_with_other_data(self) -> bool:
        """With what the script now has in the places of the saved records, if that was not taken for their repair."""
        if self._fed is None or not self._fed.passage.take_any_data():
            return False
        aside = Doubts(Edit.NONE, has_arguments=False)
        try:
            batches = transplant.from_pipeline(self._saved, self._own, self._fed, aside)
            return all(self._run(batch, aside).trial.fault is None for batch in batches)
        except CannotTry:
            return False

    def _fault(self, run: _Run, dump_dir: DumpDir) -> Evidence:
        fault = self._saved.index.fault
        kind = run.trial.fault
        assert kind is not None
        spike = fault.spike if kind is FaultKind.SPIKE else None
        spike = spike and dataclasses.replace(spike, loss=run.trial.unchanged.loss or 0.0)
        again = dataclasses.replace(fault, how=kind, spike=spike, departure=None, notes=(), input_doubt=None)
        # The real run has had healthy batches to try, and here there are none.
        is_no_inputs = fault.proof is not None and fault.proof.how is ProofKind.NO_INPUT
        if not (is_no_inputs and self._doubts.is_same_program):
            again = dataclasses.replace(again, proof=proof.prove(run.step, run.shares, run.trial, []))
        found = rerun.recorded(run.step, run.shares, again, [], rerun.setting_for(self._saved, dump_dir))
        if has_diverged(found.finding):
            self._doubts.of_any_edit(_DIVERGED)
        elif is_no_inputs and self._passes_untrained(run):
            self._doubts.saved_value_used(_IN_WEIGHTS)
        if self._passes_with_other_data():
            self._doubts.of_both(_OTHER_DATA)
        return found

    def _pass(self, run: _Run | None, dump_dir: DumpDir) -> Evidence:
        control = self._control
        fault = self._saved.index.fault
        tries = summary.count_of(control.tries, "time")
        if control.faults < control.faults_needed(self._fed) and not self._survives_saved_batch():
            how_often = f"only {control.faults} of {tries}" if control.faults else f"in none of {control.tries:,} tries"
            if control.faults == control.tries:
                how_often = "only as Python once made the batch"
            self._doubts.of_a_pass(f"the unchanged pipeline gives the fault {how_often}, as it draws or has state")
        elif control.tries > 1:
            notices.notice(f"both pipelines were run {tries}, and the saved one gave the fault in {control.faults}")
        if fault.diverged:
            self._doubts.of_a_pass(_DIVERGED)
        if run is None:
            return Evidence(Finding("clean", "the fault is gone: the pipeline now drops all the saved records"), None)
        loss = run.trial.unchanged.loss
        text = f"the fault is gone: step {fault.number} leaves the weights finite"
        text += "" if loss is None else f", with a loss of {loss:.6g}"
        trace = rerun.recorded(run.step, run.shares, None, [], rerun.setting_for(self._saved, dump_dir)).path
        return Evidence(Finding("clean", text), trace)

    def tried(self, dump_dir: DumpDir) -> Evidence:
        if changed := self._saved.index.history.changed:
            self._doubts.saved_value_used(f"the step is given the real run's {', '.join(changed)}")
        run = self._last_run()
        if self._fed is not None:
            with unseen():
                self._doubts.of_passage(self._fed.passage, self._fed.pipeline.plain)
        if run is not None and run.trial.fault is not None:
            return self._fault(run, dump_dir)
        return self._pass(run, dump_dir)
