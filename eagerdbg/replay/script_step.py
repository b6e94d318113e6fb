"""Finds, among the calls that an edited script makes, the one that is the saved step."""

import inspect
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import functions, kernels, pause
from eagerdbg._tf.types import ConcreteFunction, TfFunction, TfTensor
from eagerdbg.data_mode.compiled import sources
from eagerdbg.guard.step import first_calls
from eagerdbg.guard.step.training_graph import Role, TrainingGraph
from eagerdbg.replay.index import ElementIndex, Index, SavedHistory
from eagerdbg.replay.same_place import SamePlace
from eagerdbg.replay.transplant import CannotTry
from eagerdbg.training import events, keras_adapter
from eagerdbg.training.phases import Phase, Phases
from eagerdbg.views import summary

__tracebackhide__ = True

#: Other steps may come first, as those of a GAN or of a warm-up do. They get so long.
_SECONDS_OF_OTHER_STEPS = 60.0


@dataclass(frozen=True)
class ScriptCall:
    graph: TrainingGraph
    inputs: list[TfTensor]
    #: The tf.function that the script called, with its arguments.
    python: tuple[TfFunction, tuple[Any, ...], dict[str, Any]] | None

    def traced_for(self, arguments: list[TfTensor]) -> "ScriptCall":
        """For tensors of other shapes, as a short batch has."""
        function, args, kwargs = self.python or (None, (), {})
        leaves = tf.nest.flatten((args, kwargs), expand_composites=True)
        places = [at for at, leaf in enumerate(leaves) if hasattr(leaf, "shape") and not isinstance(leaf, tf.Variable)]
        old = self.inputs[: self.graph.argument_count]
        if function is None or [tuple(leaves[at].shape) for at in places] != [tuple(each.shape) for each in old]:
            raise CannotTry("the saved batch has other shapes than the script's first, and its step takes no others")
        for at, tensor in zip(places, arguments, strict=True):
            leaves[at] = tensor
        args, kwargs = tf.nest.pack_sequence_as((args, kwargs), leaves, expand_composites=True)
        traced = function.get_concrete_function(*args, **kwargs)
        inputs = [*arguments, *traced.captured_inputs]
        return ScriptCall(TrainingGraph(traced, inputs, len(arguments)), inputs, self.python)


class StepFinder(events.Subscriber):
    def __init__(
        self,
        contents: Index | ElementIndex,
        pipeline: Phase | None,
        found: Callable[[ScriptCall | CannotTry], None],
        patches: Patches,
    ) -> None:
        """`pipeline` is the one that fed the saved step."""
        self._pipeline = pipeline
        self._same = SamePlace(contents.sources)
        self._fits = Phases()
        self._fit: Phase | None = None
        self._found = found
        #: Of the saved step. It is empty if an element was saved, and then all steps are other ones.
        self.name = ""
        self._history = SavedHistory("", 0, {}, ())
        if isinstance(contents, Index):
            own = contents.functions[0]
            self.name = functions.compiled_name(own.name) or own.name
            self._history = contents.history
            self._has_backward = any(node.backward for function in contents.functions for node in function.nodes)
            saved = [given.variable for given in contents.inputs if given.variable]
            self._weights = {variable.name for variable in saved if variable.trained}
        self._other_models: set[frozenset[str]] = set()
        #: What each other step has given. It is not run again, as its training is of no use.
        self._other_results: dict[TrainingGraph, Any] = {}
        self._deadline = math.inf
        self._is_done = False
        self._python: tuple[TfFunction, tuple[Any, ...], dict[str, Any]] | None = None
        self._fitted: events.Model = None
        functions.around_calls(patches, self._python_call)
        functions.around_compiled_calls(patches, self._call)
        keras_adapter.hooks.hold(patches)
        events.subscribe(self, patches)

    def fit_begins(self, model: events.Model, arguments: dict[str, Any]) -> None:
        self._fitted = model
        self._fit = self._fits.begin()

    def fit_ends(self) -> None:
        self._fitted = self._fit = None

    def batch_ends(self, batch: int) -> None:
        if self._fitted is not None and self._other_results:  # An earlier `fit` has to end, but not to train.
            self._fitted.stop_training = True

    @property
    def awaited(self) -> str:
        """What the script has to get to."""
        phase = self._history.fit or self._pipeline
        if phase is not None and phase.stack and (phase.is_later or not self.name):
            what = "the fit" if self._history.fit else "the pass over a dataset"
            turn = f", after {summary.count_of(phase.earlier, 'other')} there" if phase.earlier else ""
            return f"{what} that was at {summary.place(*phase.stack[0])}{turn}"
        if self.name and self._other_results:
            return f"a step that trains {', '.join(sorted(self._weights)[:6])}"
        return "a compiled training step"

    def _is_in_phase(self) -> bool:
        """Whether the script is in the `fit`, or else in the loop over a dataset, that the saved step was in."""
        if (fit := self._history.fit) is not None:
            return not fit.is_later or self._same.phase(fit, self._fit)
        if self._pipeline is None or not self._pipeline.is_later:
            return True
        return any(self._same.phase(self._pipeline, phase) for phase in sources.open_phases())

    def _python_call(self, run: Callable[..., Any], function: TfFunction, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_done or not tf.executing_eagerly():
            return run(function, *args, **kwargs)
        if self._history.changed and functions.name_of(function) == self._history.function:
            bound = inspect.signature(function.python_function).bind(*args, **kwargs)
            known = bound.signature.parameters
            bound.arguments.update((name, value) for name, value in self._history.changed.items() if name in known)
            args = bound.args
            kwargs = bound.kwargs
        self._python = function, args, kwargs
        return run(function, *args, **kwargs)

    def _is_the_step(self, graph: TrainingGraph, inputs: list[TfTensor]) -> bool:
        has_name = any(step.schedule.name == self.name for step in graph.steps)
        if self._has_backward and not graph.top.backward:
            return False
        if graph.role is Role.OTHER:
            return has_name
        weights = first_calls.weight_names(graph, inputs)
        if not self._is_in_phase():
            self._other_models.add(weights)
            return False
        if weights == self._weights and (has_name or not self._history.earlier_models):
            return True
        # With other weights, it is the step of the model that the program trains in this turn.
        self._other_models.add(weights)
        return len(self._other_models) > self._history.earlier_models

    def _call(
        self, run: Callable[..., Any], function: ConcreteFunction, tensor_inputs: list[Any], captured_inputs: list[Any]
    ) -> Any:
        inputs = tensor_inputs + captured_inputs
        is_plain = tf.executing_eagerly() and not pause.state.paused and functions.are_eager(inputs)
        if self._is_done or not is_plain or not any(map(kernels.is_handle, inputs)):
            return run(function, tensor_inputs, captured_inputs)
        graph = TrainingGraph.kept_with(function) or TrainingGraph(function, inputs, len(tensor_inputs)).keep_with(
            function
        )
        if self.name and self._is_the_step(graph, inputs):
            self._is_done = True
            self._found(ScriptCall(graph, inputs, self._python))
        if graph.role is not Role.UPDATES:
            return run(function, tensor_inputs, captured_inputs)
        self._deadline = min(self._deadline, time.monotonic() + _SECONDS_OF_OTHER_STEPS)
        if time.monotonic() > self._deadline:
            self._found(CannotTry(f"after {_SECONDS_OF_OTHER_STEPS:.0f} s, the script has not got to {self.awaited}"))
        if graph not in self._other_results or graph.takes_from_iterator:
            self._other_results[graph] = run(function, tensor_inputs, captured_inputs)
        return self._other_results[graph]
