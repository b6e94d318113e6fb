"""Intercepts the construction of datasets and the tracing of their functions."""

import functools
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from tensorflow.python.data.ops import structured_function
from tensorflow.python.ops import gen_experimental_dataset_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf import requirements
from eagerdbg._tf.data import builders, callers, datasets
from eagerdbg._tf.data.recipes import Built, Recipe


@dataclass(frozen=True)
class Traced:
    input_spec: Any
    output_spec: Any
    graph_function: Any


@dataclass(frozen=True)
class FunctionRequest:
    """tf.data wants a function traced."""

    function: Any
    #: Such as "map" or "reduce".
    method: str
    input_spec: Any
    #: Traces any function as the answer to this request.
    trace: Callable[[Any], Traced]


class Listener(Protocol):
    def debugging(self) -> bool: ...

    def build(self, kind: str, arguments: dict[str, Any], construct: Callable[[], Built]) -> Any:
        """Call `construct` and give back its dataset."""

    def built_other(self, dataset: Any, variant: Any) -> None:
        """A dataset of a class that we do not know has been built, on the debug side of its inputs."""

    def function_requested(self, request: FunctionRequest) -> None: ...

    def wants_functions(self) -> bool:
        """Whether a `construct` is under way, outside any function that it is tracing."""


@functools.cache
def _signature(function: Any) -> inspect.Signature:
    return inspect.signature(function)


def _construct(listener: Listener, kind: str, cls: type | None, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (listener.debugging() and callers.is_users_pipeline()):
        return original(*args, **kwargs)
    bound = _signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = {name: value for name, value in bound.arguments.items() if name != "self"}

    def construct() -> Built:
        with datasets.plain():
            result = original(*args, **kwargs)
        dataset = args[0] if cls else result
        seeds = (dataset._seed, dataset._seed2) if kind == "shuffle" else None
        given = [value for value in arguments.values() if isinstance(value, datasets.Dataset)]
        inputs = datasets.inputs_of(dataset) if kind in ("zip", "choose_from_datasets") else given
        return Built(kind, dataset, Recipe(cls or original, arguments, seeds), inputs)

    dataset = listener.build(kind, arguments, construct)
    return None if cls else dataset


def _initialize(listener: Listener, original: Any, dataset: Any, variant_tensor: Any) -> None:
    original(dataset, variant_tensor)
    if listener.debugging():
        dataset._eagerdbg_seen = True
        if callers.is_users_pipeline():
            listener.built_other(dataset, variant_tensor)


def built_while_debugging(dataset: Any) -> bool:
    return "_eagerdbg_seen" in vars(dataset)


def _wrap_function(listener: Listener, original: Any, wrapper: Any, func: Any, /, *args: Any, **kwargs: Any) -> None:
    given = _signature(original).bind(wrapper, func, *args, **kwargs).arguments
    spec = given["dataset"].element_spec if given.get("dataset") is not None else given.get("input_structure")
    if spec is None or not (listener.wants_functions() or (listener.debugging() and callers.is_users_pipeline())):
        return original(wrapper, func, *args, **kwargs)

    def trace(function: Any) -> Traced:
        with datasets.plain():
            original(wrapper, function, *args, **kwargs)
        return Traced(spec, wrapper.output_structure, None if given.get("use_legacy_function") else wrapper.function)

    method = given["transformation_name"].removesuffix("()").rpartition(".")[2]
    listener.function_requested(FunctionRequest(func, method, spec, trace))


def install(patches: Patches, listener: Listener) -> None:
    requirements.check(requirements.DEBUG_MODE)
    for kind, path, _ in builders.all_builders():
        module_name, _dot, name = path.rpartition(".")
        module = importlib.import_module(f"tensorflow.python.{module_name}")
        if (builder := getattr(module, name, None)) is not None:
            cls = builder if isinstance(builder, type) else None
            around = functools.partial(_construct, listener, kind, cls)
            patches.wrap(cls or module, "__init__" if cls else name, around)
    patches.wrap(datasets.Dataset, "__init__", functools.partial(_initialize, listener))
    patches.wrap(structured_function.StructuredFunctionWrapper, "__init__", functools.partial(_wrap_function, listener))


def watch_plain_iteration(patches: Patches, iterating: Callable[[Any], None]) -> None:
    """Call `iterating(dataset)` when a dataset that has no twin is iterated."""

    def iterate(original: Any, dataset: Any) -> Any:
        if not datasets.is_plain():
            iterating(dataset)
        return original(dataset)

    patches.wrap(datasets.Dataset, "__iter__", iterate)


def index_plainly(patches: Patches, indexing: Callable[[Any], None]) -> None:
    """Give `tf.data.experimental.at` the plain side of a dataset, and call `indexing(twin)`."""

    def at(original: Any, variant: Any, *args: Any, **kwargs: Any) -> Any:
        if (twin := datasets.twin_behind(variant)) is not None:
            indexing(twin)
            variant = twin.plain
        return original(variant, *args, **kwargs)

    patches.wrap(gen_experimental_dataset_ops, "get_element_at_index", at)
