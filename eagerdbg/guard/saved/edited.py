"""Waits for an edited script to get to its step, and tries the saved fault on that."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import tensorflow as tf

from eagerdbg._python import imports, notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import functions, kernels, pause, tracing
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.data_mode.compiled import feed
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.guard.evidence import Evidence
from eagerdbg.guard.saved import probe, reader, replay, transplant, verdict
from eagerdbg.guard.step_graph import Role, StepGraph
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.training import variables

__tracebackhide__ = True

#: Other steps may come first, as a GAN's do. After so many, the saved one is not going to come.
_MOST_OTHER_STEPS = 20
End = Callable[[Evidence | EagerdbgError], NoReturn]
_SAVES = {"Checkpoint": ("save", "write"), "CheckpointManager": ("save",)}


def _save_nothing(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    notices.notice(f"the script's call of {original.__qualname__} is left out")


def keep_checkpoints(patches: Patches) -> None:
    """A script may save before its first step, and so push its oldest checkpoint out."""

    def in_keras(name: str) -> None:
        keras = __import__(name)
        for owner, method in (keras.Model, "save"), (keras.Model, "save_weights"), (keras.models, "save_model"):
            patches.wrap(owner, method, _save_nothing)

    for owner, methods in _SAVES.items():
        for method in methods:
            patches.wrap(getattr(tf.train, owner), method, _save_nothing)
    patches.wrap(tf.saved_model, "save", _save_nothing)
    imports.when_imported("keras", lambda: in_keras("keras"), patches)
    imports.when_imported("tf_keras", lambda: in_keras("tf_keras"), patches)


class Trial:
    def __init__(self, folder: Path, trusted: bool, dump_dir: DumpDir, end: End, patches: Patches) -> None:
        """`end` is given the outcome, and has to end the process: the script must not get to train or to save."""
        self._folder, self._trusted, self._dump_dir, self._end = folder, trusted, dump_dir, end
        contents, pipeline = reader.look_at(folder, trusted)
        own = contents.functions[0]
        self._name = functions.compiled_name(own.name) or own.name
        self._has_backward = any(node.backward for function in contents.functions for node in function.nodes)
        self._weights = {each.variable.name for each in contents.inputs if each.variable and each.variable.trained}
        self._other_steps, self._has_begun = 0, False
        self._feed = None if pipeline is None else feed.Feed(pipeline, patches)
        tracing.hooks.hold(patches)
        layer_lines.hooks.hold(patches)
        keep_checkpoints(patches)
        functions.around_compiled_calls(patches, self._call)

    @property
    def refusal(self) -> str | None:
        """Why the script's pipeline had to read a data set that is gone."""
        return self._feed.refusal.why if self._feed and self._feed.refusal else None

    def _is_the_step(self, graph: StepGraph, inputs: list[TfTensor]) -> bool:
        has_name = any(each.schedule.name == self._name for each in graph.steps)
        if has_name or graph.role is Role.OTHER:
            return has_name and (graph.top.backward or not self._has_backward)
        return graph.top.backward and {variables.name_of(inputs[at]) for at in graph.trained} == self._weights

    def _call(
        self, run: Callable[..., Any], function: ConcreteFunction, tensor_inputs: list[Any], captured_inputs: list[Any]
    ) -> Any:
        given, captured = tensor_inputs, captured_inputs
        inputs = given + captured
        is_plain = tf.executing_eagerly() and not pause.state.paused and functions.are_eager(inputs)
        if self._has_begun or not is_plain or not any(map(kernels.is_handle, inputs)):
            return run(function, given, captured)
        graph = StepGraph.kept_with(function) or StepGraph(function, inputs, len(given)).keep_with(function)
        self._other_steps += graph.role is Role.UPDATES
        if self._is_the_step(graph, inputs):
            self._has_begun = True
            try:
                outcome = self._tried(graph, inputs)
            except EagerdbgError as error:
                self._end(error)
            self._end(outcome)
        if self._other_steps > _MOST_OTHER_STEPS:
            name, weights = self._name, ", ".join(sorted(self._weights)[:6])
            self._end(UsageError(f"the script trains, but has no step that is called {name} or that trains {weights}"))
        return run(function, given, captured)

    def _tried(self, graph: StepGraph, inputs: list[TfTensor]) -> Evidence:
        saved, trained = reader.load(self._folder, self._trusted), [inputs[at] for at in graph.trained]
        if (step := probe.first_step(graph, inputs, self._name)) is None:
            raise UsageError(f"the first call of {graph.name} makes no step")
        step = transplant.with_draws(saved, transplant.with_variables(saved, step, trained))
        fault, setting = saved.index.fault, replay.setting_for(saved, self._dump_dir)
        batches = transplant.with_input(saved, step, self._feed)
        if not batches:
            return Evidence(Finding("clean", "the fault is gone: the pipeline now drops all the saved records"), None)
        for step, shares in batches:
            kind, loss = verdict.fault_of(step, trained, fault.spike)
            if kind is not None:
                spike = (
                    dataclasses.replace(fault.spike, loss=loss or 0.0) if fault.spike and kind is fault.how else None
                )
                return replay.recorded(
                    step, shares, dataclasses.replace(fault, how=kind, spike=spike, departure=None), [], setting
                )
        path = replay.recorded(step, shares, None, [], setting).path
        of_loss = "" if loss is None else f", with a loss of {loss:.6g}"
        return Evidence(
            Finding("clean", f"the fault is gone: step {fault.number} leaves the weights finite{of_loss}"), path
        )
