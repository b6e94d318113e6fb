"""Finds, among the calls that an edited script makes, the one that is the saved step."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import functions, kernels, pause
from eagerdbg._tf.types import ConcreteFunction, TfFunction, TfTensor
from eagerdbg.guard.step import first_calls
from eagerdbg.guard.step.training_graph import Role, TrainingGraph
from eagerdbg.replay.index import Index
from eagerdbg.replay.transplant import CannotTry
from eagerdbg.training import events, keras_adapter

__tracebackhide__ = True

#: Other steps may come first, as a GAN's do. After so many, the saved one is not going to come.
_MOST_OTHER_STEPS = 200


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
    def __init__(self, contents: Index, found: Callable[[ScriptCall | CannotTry], None], patches: Patches) -> None:
        self._history = contents.history
        self._found = found
        own = contents.functions[0]
        self.name = functions.compiled_name(own.name) or own.name
        self._has_backward = any(node.backward for function in contents.functions for node in function.nodes)
        self._weights = {given.variable.name for given in contents.inputs if given.variable and given.variable.trained}
        self._other_models: set[frozenset[str]] = set()
        self._other_steps = 0
        self._is_done = False
        self._python: tuple[TfFunction, tuple[Any, ...], dict[str, Any]] | None = None
        self._fitted: events.Model = None
        functions.around_calls(patches, self._python_call)
        functions.around_compiled_calls(patches, self._call)
        keras_adapter.hooks.hold(patches)
        events.subscribe(self, patches)

    def fit_begins(self, model: events.Model, arguments: dict[str, Any]) -> None:
        self._fitted = model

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
        if self._is_the_step(graph, inputs):
            self._is_done = True
            self._found(ScriptCall(graph, inputs, self._python))
        if graph.role is Role.UPDATES:
            self._other_steps += 1
            if self._fitted is not None:  # An earlier `fit` has to end, but not to train.
                self._fitted.stop_training = True
        if self._other_steps > _MOST_OTHER_STEPS:
            weights = ", ".join(sorted(self._weights)[:6])
            self._found(CannotTry(f"none of the script's first {_MOST_OTHER_STEPS} steps trains {weights}"))
        return run(function, tensor_inputs, captured_inputs)
