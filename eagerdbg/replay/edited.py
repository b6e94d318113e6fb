"""Waits for an edited script to get to its step, and tries the saved fault on that."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from eagerdbg._python import notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.ops import tracing
from eagerdbg.analysis.why.finding import Finding, has_diverged
from eagerdbg.data_mode.compiled import feed
from eagerdbg.errors import EagerdbgError
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.replay import probe, reader, rerun, source_edits, transplant
from eagerdbg.replay.doubts import Doubts, not_tried
from eagerdbg.replay.reader import SavedStep
from eagerdbg.replay.script_step import ScriptCall, StepFinder
from eagerdbg.replay.transplant import CannotTry
from eagerdbg.trace import folders
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.events import FaultKind

__tracebackhide__ = True

#: The draws of a `map` function are not saved, so a step behind one is tried on many.
_TRIES, _SECONDS_OF_TRIES = 100, 10
_DIVERGED = "the saved weights have diverged already, and one step cannot show what prevents that"
End = Callable[[Evidence | EagerdbgError], NoReturn]


class Trial:
    def __init__(
        self, folder: Path, trusted: bool, dump_dir: DumpDir, has_arguments: bool, end: End, patches: Patches
    ) -> None:
        """`end` is given the outcome, and has to end the process: the script must not get to train."""
        self._folder = folder
        self._trusted = trusted
        self._dump_dir = dump_dir
        self._end = end
        self._has_arguments = has_arguments
        contents, pipeline = reader.look_at(folder, trusted)
        self._feed = None if pipeline is None else feed.Feed(pipeline, patches)
        tracing.hooks.hold(patches)
        layer_lines.hooks.hold(patches)
        self._finder = StepFinder(contents, self._found, patches)

    @property
    def refusal(self) -> str | None:
        """Why the script's pipeline had to read a data set that is gone."""
        return self._feed.refusal.why if self._feed and self._feed.refusal else None

    def _found(self, call: ScriptCall | CannotTry) -> None:
        """No error gets to the script, which might catch it and train on."""
        try:
            if isinstance(call, CannotTry):
                raise call
            self._end(self._judged(call))
        except EagerdbgError as error:
            self._end(error)
        except CannotTry as reason:
            self._end(Evidence(not_tried(str(reason)), None))
        except Exception as error:
            cause = f"the script's step could not be run: {messages.first_line(error)}"
            self._end(Evidence(not_tried(cause), None))

    def _own_step(self, call: ScriptCall) -> ReplayableStep:
        if (step := probe.first_step(call.graph, call.inputs, self._finder.name)) is None:
            raise CannotTry(f"the first call of {call.graph.name} makes no step")
        return step

    def _steps(
        self, saved: SavedStep, call: ScriptCall, own: ReplayableStep, doubts: Doubts
    ) -> Iterator[tuple[ReplayableStep, list[ReplicaBatch]]]:
        """One for each batch that the script's pipeline makes of the saved records."""
        for batch in transplant.batches(saved, own, self._feed, doubts):
            step = own
            if not transplant.fits(own, batch.tensors):
                step = self._own_step(call.traced_for(batch.tensors))
            step = transplant.with_variables(saved, step, [call.inputs[at] for at in call.graph.trained], doubts)
            step = transplant.with_draws(saved, step, doubts)
            step = step.with_tensors(dict(zip(map(id, step.batch), batch.tensors, strict=True)))
            yield step, batch.shares(step)

    def _judged(self, call: ScriptCall) -> Evidence:
        saved = reader.load(self._folder, self._trusted)
        saved_at = (self._folder / folders.STEP_FILE).stat().st_mtime
        doubts = Doubts(source_edits.edit_since(saved.index, saved_at), self._has_arguments)
        if changed := saved.index.history.changed:
            doubts.saved_value_used(f"the step is given the real run's {', '.join(changed)}")
        found = self._tried(saved, call, doubts)
        if saved.index.fault.diverged:
            doubts.of_a_pass(_DIVERGED)
        if has_diverged(found.finding):
            doubts.of_any_edit(_DIVERGED)
        return Evidence(doubts.applied_to(found.finding), found.path)

    def _tried(self, saved: SavedStep, call: ScriptCall, doubts: Doubts) -> Evidence:
        trained = [call.inputs[at] for at in call.graph.trained]
        fault = saved.index.fault
        setting = rerun.setting_for(saved, self._dump_dir)
        own = self._own_step(call)
        draws_anew = saved.pipeline is not None and not saved.pipeline["exact"]
        last = None
        loss = None
        tries = 0
        deadline = time.monotonic() + _SECONDS_OF_TRIES
        while not tries or (draws_anew and tries < _TRIES and time.monotonic() < deadline):
            tries += 1
            for last in self._steps(saved, call, own, doubts):
                trial = saved.trial(last[0], trained)
                kind, loss = trial.fault, trial.unchanged.loss
                if kind is not None:
                    spike = fault.spike if kind is FaultKind.SPIKE else None
                    spike = spike and dataclasses.replace(spike, loss=loss or 0.0)
                    again = dataclasses.replace(
                        fault, how=kind, spike=spike, departure=None, notes=(), input_doubt=None, proof=None
                    )
                    return rerun.recorded(*last, again, [], setting)
        if last is None:
            return Evidence(Finding("clean", "the fault is gone: the pipeline now drops all the saved records"), None)
        summary = f"the fault is gone: step {fault.number} leaves the weights finite"
        summary += "" if loss is None else f", with a loss of {loss:.6g}"
        if draws_anew:
            notices.notice(f"the pipeline draws random numbers, so the step was tried {tries} times, on other draws")
            doubts.of_no_edit("the code is the same, and the pipeline has not drawn the real run's numbers")
        return Evidence(Finding("clean", summary), rerun.recorded(*last, None, [], setting).path)
