"""Takes a program to the step at which an earlier run had its fault, and gives it that run's state.

The program runs from its start, with steps that take their batches and train nothing. So its pipelines, its random
numbers, its callbacks and its own counters get to where they were, whatever they are.
"""

import bisect
import functools
import sys
import time
import weakref
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import imports, notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf.keras import inputs as keras_inputs
from eagerdbg._tf.ops import functions, pause, tensors
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.errors import TraceError
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.tapped_copies import IdleCopy
from eagerdbg.guard.entry.compiled_steps import CompiledSteps
from eagerdbg.guard.entry.kept_files import KeptFiles
from eagerdbg.guard.entry.session import Session
from eagerdbg.guard.history import settings
from eagerdbg.guard.search import arrays
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.training_graph import Role, TrainingGraph
from eagerdbg.trace import history, resume_point
from eagerdbg.trace.history import History, MarkKind
from eagerdbg.trace.resume_point import CannotResume
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot
from eagerdbg.views import summary

__tracebackhide__ = True


def _why_it_has_to_run(graph: TrainingGraph) -> str | None:
    if graph.top.has_seeded_ops or graph.top.has_under_xla(Effect.RANDOM):
        return "its seeded tf.random ops have a state that can be reached in no other way"
    return "other code applies its gradients" if graph.role is not Role.UPDATES else None


class CatchUp:
    def __init__(self, folder: Path, session: Session, compiled: CompiledSteps, patches: Patches) -> None:
        self._point = resume_point.read(folder)
        self._folder = folder
        self._session = session
        self._compiled = compiled
        #: Called once the state has been put in.
        self.on_arrival: Callable[[], None] = lambda: None
        past = history.of_run(folder) or History()
        self._epochs = {mark.calls: mark.logs for mark in past.marked(MarkKind.EPOCH)}
        self._curves = [curve for curve in past.curves() if curve.name.startswith((history.LOSS, history.METRIC))]
        self._copies = weakref.WeakKeyDictionary[TrainingGraph, IdleCopy]()
        self._seen = weakref.WeakSet[TrainingGraph]()
        self._written_by_steps: set[int] = set()
        self._written_outside: dict[int, str] = {}
        self._was_idle = self._has_used_weights = self._has_callback_for_weights = False
        self._until_arrival = patches.enter_context(Patches())
        self._files = KeptFiles(folder, lambda: session.log.record.folder, patches)
        for module in keras_inputs.MODULES:
            imports.when_imported(module, functools.partial(self._skip_validation, module), self._until_arrival)

    @property
    def step(self) -> int:
        return self._point.step

    def _skip_validation(self, module: str) -> None:
        def evaluate(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            logs = {name[4:]: value for name, value in self.epoch_logs().items() if name.startswith("val_")}
            return logs if logs and keras_inputs.arguments_of_running_fit() else original(*args, **kwargs)

        self._until_arrival.wrap(sys.modules[module].Model, "evaluate", evaluate)

    def epoch_logs(self) -> dict[str, Any]:
        """What the earlier run had at this point, for the callbacks to go by."""
        return self._epochs.get(self._session.progress.calls, {}) if self._was_idle else {}

    def fit_begins(self, callbacks: Any) -> None:
        """Of Keras's own callbacks, only one that restores the best weights keeps any."""
        own = [each for each in tf.nest.flatten(callbacks or []) if each is not None]
        is_users = (not type(each).__module__.startswith(keras_inputs.MODULES) for each in own)
        self._has_callback_for_weights = any(is_users) or any(getattr(each, "restore_best_weights", 0) for each in own)

    def weights_used(self) -> None:
        """By other code than a step. They are not trained while the program catches up."""
        self._has_used_weights |= self._was_idle

    def about_to_write(self, handles: Sequence[Handle]) -> None:
        if self._was_idle:
            large = (handle for handle in handles if not tensors.is_scalar_variable(handle))
            self._written_outside.update((id(handle), variables.name_of(handle)) for handle in large)

    def _saved(self) -> Any:
        try:
            return np.load(self._folder / self._point.state)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise TraceError(f"cannot read {self._folder / self._point.state}: {error}") from error

    def _refuse(self, misfits: Sequence[str]) -> None:
        if misfits:
            run = summary.run_place(self._folder)
            raise CannotResume(
                f"cannot resume, as the script's variables no longer match those of {run}: {summary.listed(misfits)}"
            )

    def _check_weights(self, weights: Sequence[Handle]) -> None:
        """At the first step, which may be hours before the one to resume at. Names may be numbered otherwise there."""
        with self._saved() as saved:
            names = set(saved.files)
            own = arrays.named(Snapshot.of(weights), self._session.health)
            misfits = [f"{name} is new" for name in own if name not in names]
            for name, (_, value) in own.items():
                shapes = [saved[other].shape for other in names if other == name or other.startswith(f"{name}.")]
                if shapes and tuple(value.shape) not in shapes:
                    misfits.append(f"{name} has the shape {list(value.shape)}, and had {list(shapes[0])}")
        self._refuse(misfits)

    def _values(self, saved: Any) -> Snapshot:
        health = self._session.health
        own = arrays.named(self._session.progress.state(), health)
        values = {}
        misfits = []
        for name, (handle, value) in own.items():
            is_written = id(handle) in self._written_by_steps
            old = saved.get(name)
            if old is None or old.shape != tuple(value.shape):
                if is_written or health.is_trained(handle):
                    misfits.append(f"{name} is new" if old is None else f"{name} has another shape")
            elif not is_written and settings.is_setting(handle):
                if old.astype(np.float64) != float(value):
                    notices.notice(f"{name} keeps the script's value, {float(value):.6g}; it was {float(old):.6g}")
            elif old.dtype.kind == "f" and np.isnan(old).any():
                notices.notice(f"{name} keeps the script's value, as the saved one is not finite")
            else:
                values[id(handle)] = handle, tf.cast(old, value.dtype) if value.dtype.is_numeric else tf.constant(old)
        gone = [name for name in saved.files if name not in own]
        self._refuse(misfits and misfits + [f"{name} is gone" for name in gone])
        if gone:
            notices.notice(f"the script's step no longer has {summary.listed(gone)}")
        return Snapshot(values)

    def _arrive(self) -> None:
        session = self._session
        point = self._point
        self._compiled.check()
        with self._saved() as saved, pause.paused():
            state = self._values(saved) if point.calls else Snapshot({})
            state.restore()
        self._until_arrival.undo()
        self._files.put_back()
        session.numbers.resumed_at(point.step)
        run = summary.run_place(self._folder)
        session.log.mark(MarkKind.RESUMED, point.step, f"from {run}")
        session.log.restart_clock()
        place = f" (epoch {session.place.epoch}, batch {session.place.batch})" if session.place else ""
        notices.notice(
            f"resumed at step {point.step}{place}, with {summary.count_of(len(state.values), 'variable')} from {run}"
        )
        lost = [name for key, name in self._written_outside.items() if key not in state.values]
        lost += ["what the program has computed from the weights in earlier steps"] * self._has_used_weights
        lost += ["seeds and counts that the step had moved on when its input failed"] * (not point.is_exact)
        if lost:
            notices.notice(f"not restored: {summary.listed(lost)}")
        if (first := session.progress.first_step) is not None and first != point.first_step:
            notices.notice(
                f"not restored: the place in the data, as that run began at step {point.first_step}, and not {first}"
            )
        if point.has_diverged:
            notices.notice(
                "the weights had diverged before that step; an earlier checkpoint of yours is a better start"
            )
        self.on_arrival()

    def between_eager_steps(self) -> None:
        self._files.training_begins()
        self._session.tell_once(f"the steps before {self.step} are trained again, as they are not compiled")
        if self._session.progress.calls >= self._point.calls:
            self._written_by_steps = set(self._session.progress.state().values)
            self._arrive()

    def _is_due(self, step: int) -> bool:
        """A script that loads a checkpoint of its own may now begin later than its first run did."""
        progress = self._session.progress
        progress.note_step(step)
        if progress.first_step != self._point.first_step:
            return step >= self._point.step
        return progress.calls >= self._point.calls

    def before_call(
        self, run: Callable[[], Any], function: ConcreteFunction, graph: TrainingGraph, inputs: list[TfTensor]
    ) -> Callable[[], Any] | None:
        """Gives what is to be called in place of the step, unless that has to run."""
        session = self._session
        progress = session.progress
        self._files.training_begins()
        weights = [inputs[at] for at in graph.trained]
        model = progress.model(weights)
        is_other = model in self._point.other_models
        session.health.note_trained(weights)
        progress.uses(model, [inputs[at] for at in graph.variables])
        if graph not in self._seen:
            self._seen.add(graph)
            self._written_by_steps.update(id(inputs[at]) for at in graph.top.writes)
            self._check_weights([] if is_other else weights)
        if self._is_due(self._compiled.number(graph, inputs)[1]):
            self._arrive()
            return None
        why = "the saved state does not have its weights" if is_other else _why_it_has_to_run(graph)
        self._was_idle = why is None
        # A loop of the program's own may do anything with them, and so may a callback that keeps the best ones.
        if session.place is None or self._has_callback_for_weights:
            self.weights_used()
        if why is None:
            session.tell_once(f"going through the data up to step {self.step}, without training")
            return functools.partial(self._idle, run, function, graph, inputs)
        session.tell_once(f"the earlier steps of {graph.name} are trained again, as {why}")
        return None

    def _past_scores(self, series: int, step: int, result: Any) -> dict[str, float]:
        """Those of the nearest step before, where the history has been thinned."""
        found = {}
        for curve in (curve for curve in self._curves if curve.series == series):
            found[curve.label] = float(curve.values[max(bisect.bisect_right(curve.steps, step) - 1, 0)])
        names = list(scores.among(result))
        if names and history.LOSS in found:
            found[scores.LOSS if scores.LOSS in names else names[0]] = found.get("mean loss", found[history.LOSS])
        return found

    def _idle(
        self, run: Callable[[], Any], function: ConcreteFunction, graph: TrainingGraph, inputs: list[TfTensor]
    ) -> Any:
        session = self._session
        if graph not in self._copies:
            self._copies[graph] = IdleCopy(graph.top)
        copy = self._copies[graph]
        self._compiled.check()
        key, number = self._compiled.number(graph, inputs)
        session.progress.calls += 1
        counter = inputs[graph.counter] if graph.counter is not None and graph.may_make_several_steps else None
        before = variables.count_in(counter) if counter is not None else 0
        count = len(graph.top.schedule.body.results)
        atomic = functions.atomic_of(function)
        functions.substitute(atomic, lambda given: functions.call_copy(copy.name, given, count, copy.originals))
        try:
            result = run()
        finally:
            functions.substitute(atomic, None)
        steps = 1 if counter is None else variables.count_in(counter) - before
        session.numbers.advance(key, steps)
        session.monitor.stalls.last_activity = time.monotonic()
        with pause.paused():
            return scores.with_values(
                result, self._past_scores(session.log.series(key).number, number + steps - 1, result)
            )
