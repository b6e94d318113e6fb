"""Tells a listener of each dataset that the user's program builds."""

import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from eagerdbg._python.patches import Patches
from eagerdbg._python.reachable import reachable
from eagerdbg._tf.data import Dataset, Variant, call_notes, callers, datasets, stage_table


@dataclass(frozen=True)
class Construction:
    """A constructor of tf.data's that is about to run."""

    #: A key of `stage_table.STAGES`.
    method: str
    #: What it was given, by name.
    arguments: dict[str, Any]
    #: Runs it, with its call noted, and gives the dataset.
    run: Callable[[], Dataset]

    @property
    def input_dataset(self) -> Dataset | None:
        """For a stage with a function, the dataset whose elements that is given."""
        return self.arguments.get("input_dataset")

    def inputs_of(self, dataset: Dataset) -> list[Dataset]:
        """The datasets that feed the one that `run` gave."""
        if self.method in ("zip", "choose_from_datasets"):
            return datasets.inputs_of(dataset)
        if self.method == "from_tensors":  # A dataset that it is given is its element.
            return []
        return [value for value in self.arguments.values() if isinstance(value, datasets.DatasetV2)]


class Listener(Protocol):
    def active(self) -> bool: ...

    def build(self, construction: Construction) -> Dataset:
        """Run the construction and give back its dataset."""

    def built_other(self, dataset: Dataset, variant: Variant) -> None:
        """A dataset of a class that we do not know has been built, on the debug side of its inputs."""


def _construct(listener: Listener, method: str, is_class: bool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (listener.active() and callers.is_users_pipeline()):
        return original(*args, **kwargs)
    arguments = call_notes.arguments_of(original, args, kwargs)
    arguments.pop("self", None)

    def run() -> Dataset:
        with call_notes.for_debug_mode():
            result = original(*args, **kwargs)
        return args[0] if is_class else result

    dataset = listener.build(Construction(method, arguments, run))
    return None if is_class else dataset


def reader_method(dataset: Dataset) -> str | None:
    """For one of the public readers of files, each a flat_map over its file names, the method that reads one file."""
    name = type(dataset).__name__.removesuffix("V2")
    return name if name in stage_table.STAGES else None


def class_name(dataset: Dataset) -> str:
    return type(dataset).__name__.strip("_")


def came_as_tensor(dataset: Dataset) -> bool:
    """Whether it arrived inside an element, or as the argument of a tf.function."""
    return type(dataset).__name__ == "_VariantDataset"


def _initialize(listener: Listener, original: Any, dataset: Dataset, variant_tensor: Variant) -> None:
    original(dataset, variant_tensor)
    if listener.active():
        dataset._eagerdbg_seen = True
        if callers.is_users_pipeline():
            listener.built_other(dataset, variant_tensor)


def unseen_stages(dataset: Dataset, with_functions: bool) -> Iterator[Dataset]:
    """Those of a pipeline that were built while no listener was active, the last stage first."""
    for stage in reachable(dataset, datasets.inputs_of):
        if "_eagerdbg_seen" not in vars(stage) and (not with_functions or stage._functions()):
            yield stage


def install(patches: Patches, listener: Listener) -> None:
    # Held first, so that a call has been noted by the time that the listener hears of it.
    call_notes.hooks.hold(patches)
    for method, path, _ in stage_table.all_builders():
        module_name, _dot, name = path.rpartition(".")
        module = importlib.import_module(f"tensorflow.python.{module_name}")
        if (builder := getattr(module, name, None)) is not None:
            cls = builder if isinstance(builder, type) else None
            around = functools.partial(_construct, listener, method, cls is not None)
            patches.wrap(cls or module, "__init__" if cls else name, around)
    patches.wrap(datasets.DatasetV2, "__init__", functools.partial(_initialize, listener))
