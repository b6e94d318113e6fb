"""Remembers how the program first called each step, so that an edit can later be told from a change over time."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

from eagerdbg._tf.ops import functions, kernels, tensors
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.guard.step.training_graph import TrainingGraph
from eagerdbg.training import variables
from eagerdbg.training.phases import Phase


@dataclass(frozen=True)
class History:
    function: str = ""
    #: How many other sets of weights the program had trained before these.
    earlier_models: int = 0
    #: The Python arguments that have changed since the function's first call.
    changed: dict[str, object] = field(default_factory=dict)
    #: By position, the tensors of one number that the first call was given.
    first_scalars: dict[int, TfTensor] = field(default_factory=dict)
    fit: Phase | None = None


def weight_names(graph: TrainingGraph, inputs: Sequence[TfTensor]) -> frozenset[str]:
    return frozenset(variables.name_of(inputs[at]) for at in graph.trained)


class FirstCalls:
    def __init__(self) -> None:
        self._models: dict[frozenset[str], int] = {}
        self._first: dict[tuple[str, int], tuple[dict[str, object], dict[int, TfTensor]]] = {}
        self._histories = weakref.WeakKeyDictionary[TrainingGraph, History]()

    def history(self, function: ConcreteFunction, graph: TrainingGraph, inputs: Sequence[TfTensor]) -> History:
        if graph not in self._histories:
            model = self._models.setdefault(weight_names(graph, inputs), len(self._models))
            given = enumerate(inputs[: graph.argument_count])
            scalars = {at: each for at, each in given if not tensors.shape_of(each) and not kernels.is_handle(each)}
            literals = functions.python_arguments(function)
            first, scalars = self._first.setdefault((graph.name, model), (literals, scalars))
            changed = {name: value for name, value in literals.items() if first.get(name, value) != value}
            self._histories[graph] = History(graph.name, model, changed, scalars)
        return self._histories[graph]
