"""Tells a listener of each dataset that the user's program builds."""

import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from eagerdbg._python.patches import Patches
from eagerdbg._tf import requirements
from eagerdbg._tf.data import Dataset, Variant, builders, callers, datasets
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.recipes import Built, Recipe


class Listener(Protocol):
    def active(self) -> bool: ...

    def build(self, kind: Kind, arguments: dict[str, Any], construct: Callable[[], Built]) -> Dataset:
        """Call `construct` and give back its dataset."""

    def built_other(self, dataset: Dataset, variant: Variant) -> None:
        """A dataset of a class that we do not know has been built, on the debug side of its inputs."""


signature = functools.cache(inspect.signature)


def _construct(listener: Listener, kind: Kind, cls: type | None, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (listener.active() and callers.is_users_pipeline()):
        return original(*args, **kwargs)
    bound = signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = {name: value for name, value in bound.arguments.items() if name != "self"}

    def construct() -> Built:
        with datasets.plain():
            result = original(*args, **kwargs)
        dataset = args[0] if cls else result
        seeds = (dataset._seed, dataset._seed2) if kind is Kind.shuffle else None
        given = [value for value in arguments.values() if isinstance(value, datasets.DatasetV2)]
        given = [] if kind is Kind.from_tensors else given  # That dataset is the element.
        inputs = datasets.inputs_of(dataset) if kind in (Kind.zip, Kind.choose_from_datasets) else given
        return Built(kind, dataset, Recipe(cls or original, arguments, seeds), inputs)

    dataset = listener.build(kind, arguments, construct)
    return None if cls else dataset


def _initialize(listener: Listener, original: Any, dataset: Dataset, variant_tensor: Variant) -> None:
    original(dataset, variant_tensor)
    if listener.active():
        dataset._eagerdbg_seen = True
        if callers.is_users_pipeline():
            listener.built_other(dataset, variant_tensor)


def unseen_stages(dataset: Dataset, with_functions: bool) -> Iterator[Dataset]:
    """Those of a pipeline that were built while no listener was active, the last stage first."""
    pending, seen = [dataset], {id(dataset)}
    for each in pending:
        if "_eagerdbg_seen" not in vars(each) and (not with_functions or each._functions()):
            yield each
        new = [source for source in datasets.inputs_of(each) if id(source) not in seen]
        seen.update(map(id, new))
        pending += new


def install(patches: Patches, listener: Listener) -> None:
    requirements.check(builders.REQUIRED)
    requirements.check(requirements.DEBUG_MODE)
    for kind, path, _ in builders.all_builders():
        module_name, _dot, name = path.rpartition(".")
        module = importlib.import_module(f"tensorflow.python.{module_name}")
        if (builder := getattr(module, name, None)) is not None:
            cls = builder if isinstance(builder, type) else None
            around = functools.partial(_construct, listener, kind, cls)
            patches.wrap(cls or module, "__init__" if cls else name, around)
    patches.wrap(datasets.DatasetV2, "__init__", functools.partial(_initialize, listener))
