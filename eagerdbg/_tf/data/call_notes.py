"""Notes the call behind each dataset that the program builds, and lets another variant run in that dataset's place.

The variant that TensorFlow built stays the one that later stages are built on, and that goes into SavedModels.
"""

import collections
import contextlib
import functools
import importlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops, script_ops
from tensorflow.python.saved_model import save_context

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches
from eagerdbg._tf import requirements
from eagerdbg._tf.data import Dataset, Variant, builders, callers, calls, construction, datasets
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call, Site
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.types import Graph

__tracebackhide__ = True

#: These take over another dataset's variant, or have to see the graph that TensorFlow built.
_OTHER_BUILDERS = """
    data.ops.readers.TFRecordDatasetV2 data.ops.readers.TextLineDatasetV2 data.ops.readers.FixedLengthRecordDatasetV2
    data.ops.dataset_ops._RestructuredDataset data.ops.dataset_ops.DatasetV1Adapter
    data.experimental.ops.distribute.replicate data.ops.snapshot_op._SnapshotDataset
    data.experimental.ops.snapshot._LegacySnapshotDataset data.ops.save_op._SaveDataset
    data.ops.unique_op._UniqueDataset data.experimental.ops.grouping._GroupByReducerDataset
""".split()
#: These iterate their input themselves, on another device.
_CONSUMERS = "._CopyToDeviceDataset", "._MapOnGpuDataset"
_COMPOSITES = Kind.counter, Kind.from_generator
_SOURCES = Kind.range, Kind.from_tensors, Kind.from_tensor_slices, Kind.from_generator
#: Not the slices that tf_keras takes of sparse and ragged arrays: those are the user's rows.
_KERAS_SOURCES = Kind.range, Kind.from_tensors, Kind.from_generator
_MAX_GENERATORS = 4096
_WITHOUT_IDS = {
    "_LoadDataset": "Dataset.load",
    "_UniqueDataset": "unique",
    "_SnapshotDataset": "snapshot",
    "_GroupByReducerDataset": "group_by_reducer",
    "_DataServiceDatasetV2": "the tf.data service",
    "SqlDatasetV2": "SqlDataset",
}


class Substitute(Protocol):
    """What runs in place of one dataset."""

    def variant(self, logged: bool) -> Variant:
        """One with the same elements. It is not to be `logged` where it becomes a part of another pipeline."""

    def stays_plain(self) -> None:
        """Something is going to run the variant that TensorFlow built."""


Substituter = Callable[[Dataset], Substitute]


@dataclass(frozen=True)
class _Builder:
    """A constructor that is running."""

    kind: Kind | None
    graph: Graph
    site: Site | None = None


@dataclass(frozen=True)
class GeneratorFailure:
    site: Site
    position: int
    error: str
    moment: int


class _Thread(threading.local):
    builders: tuple[_Builder, ...] = ()
    plain = False
    beside_debug_mode = False


_thread = _Thread()
generator_failures: collections.deque[GeneratorFailure] = collections.deque(maxlen=256)
#: Puts events of any thread in order.
next_moment = itertools.count().__next__


@contextlib.contextmanager
def plain() -> Iterator[None]:
    """In here, a dataset gives this thread the variant that TensorFlow built, and no call is noted."""
    before, _thread.plain = _thread.plain, True
    try:
        yield
    finally:
        _thread.plain = before


def _is_plain() -> bool:
    return _thread.plain or save_context.in_save_context()


def _is_noting() -> bool:
    # Debug mode has TensorFlow build each stage under `datasets.plain`.
    return bool(_thread.builders) and not _is_plain() and datasets.is_plain() == _thread.beside_debug_mode


def substitute_of(dataset: Dataset) -> Any:
    return vars(dataset).get("_eagerdbg_substitute")


def has_earlier_stage(dataset: Dataset) -> bool:
    """Whether a part of the pipeline was built before the hooks were in place."""
    pending = [dataset]
    for each in pending:
        pending += [source for source in datasets.inputs_of(each) if all(source is not seen for seen in pending)]
    return any("_eagerdbg_is_recent" not in vars(each) for each in pending)


def plain_variant(dataset: Dataset) -> Variant:
    return dataset._variant_tensor_attr


def _plainly(name: str) -> Callable[..., Any]:
    def method(self: Dataset, *args: Any, **kwargs: Any) -> Any:
        # Inside `replicate`, the graph is a stage like any other.
        with contextlib.nullcontext() if name == "_as_serialized_graph" and _is_noting() else plain():
            return getattr(super(_Substituted, self), name)(*args, **kwargs)

    return tf.autograph.experimental.do_not_convert(method)


class _Substituted(datasets.DatasetV2):
    """Goes in front of a dataset's own class."""

    __slots__ = ()

    @property
    def _variant_tensor(self) -> Variant:
        if _is_plain():
            return plain_variant(self)
        if not _thread.builders:
            return substitute_of(self).variant(logged=not datasets.is_plain())
        builder = _thread.builders[-1]
        as_data = builder.kind in _SOURCES or builder.kind is Kind.from_list
        if _is_noting() and not as_data and builder.graph is tf.compat.v1.get_default_graph():
            return plain_variant(self)
        return substitute_of(self).variant(logged=False)

    cardinality = _plainly("cardinality")
    options = _plainly("options")
    fingerprint = _plainly("fingerprint")
    _as_serialized_graph = _plainly("_as_serialized_graph")
    _trackable_children = _plainly("_trackable_children")
    _trace_variant_creation = _plainly("_trace_variant_creation")


@functools.cache
def _substituted_class(cls: type) -> type:
    return type(cls)(cls.__name__, (_Substituted, cls), {"__module__": cls.__module__, "__slots__": ()})


def _is_for_keras_itself() -> bool:
    """Keras turns arrays and generators into datasets, whose positions say nothing to the user."""
    paths = (frame.f_code.co_filename for frame in frames.stack_from(sys._getframe()))
    caller = next((path for path in paths if "keras" in path or frames.is_users_code(path)), "")
    return caller.endswith("_adapter.py") and frames.owner_of(caller) is frames.Owner.FRAMEWORK


def place_of(variant: Variant) -> tuple[str, int]:
    """A node's stack has the user's own lines, where the thread's has AutoGraph's rewrite of them."""
    if tf.is_symbolic_tensor(variant):
        stack = list(variant.op.traceback)[::-1]
        if (position := frames.pick_user(frame.filename for frame in stack)) is not None:
            return stack[position].filename, stack[position].lineno
    return frames.user_line()


def _build(kind: Kind | None, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    outer = _thread.builders
    if not outer and (not tf.executing_eagerly() or (kind in _KERAS_SOURCES and _is_for_keras_itself())):
        return original(*args, **kwargs)
    site = Site(kind, frames.user_line()) if kind in _COMPOSITES else None
    _thread.builders = (*outer, _Builder(kind, tf.compat.v1.get_default_graph(), site))
    try:
        built = original(*args, **kwargs)
        if site and (call := calls.call_of(plain_variant(built))):
            call.site, site.place = site, call.site.place
            site.function = args[0] if kind is Kind.from_generator else None
        return built
    finally:
        _thread.builders = outer


def _note_call(op: str, original: Any, /, *args: Any, **kwargs: Any) -> Variant:
    variant = original(*args, **kwargs)
    if _is_noting():
        bound = construction.signature(original).bind(*args, **kwargs)
        bound.apply_defaults()
        site = Site(calls.KINDS[op], place_of(variant))
        call = Call(op, {**bound.arguments, "name": None}, site)
        if op == "DatasetFromGraph" and variant.device != call["graph_def"].device:
            return variant  # A copy on another device has shuffles and caches of its own.
        site.is_helper = not call.inputs and callers.building_helper_source()
        calls.set_call(variant, call)
    return variant


def _note_specs(dataset: Dataset) -> None:
    # The first dataset to have a variant knows its real shapes, whatever structure a later one gives it.
    if not calls.specs_of(variant := plain_variant(dataset)):
        calls.set_specs(variant, Codec(dataset.element_spec).flat_specs)


def _initialize(substitute: Substituter | None, original: Any, dataset: Dataset, variant: Variant) -> None:
    original(dataset, variant)
    dataset._eagerdbg_is_recent = True
    if name := _WITHOUT_IDS.get(type(dataset).__name__):
        calls.set_name(variant, name)
    if not _is_noting():
        return
    if datasets.debug_side_behind(variant) is not None:
        calls.set_call(variant, None)
        return
    inputs, call = datasets.inputs_of(dataset), calls.call_of(variant)
    is_new = not calls.specs_of(variant)
    for each in (dataset, *inputs):
        _note_specs(each)
    if call is None:
        for each in filter(substitute_of, inputs):
            substitute_of(each).stays_plain()
        return
    for source in call.inputs:
        if not calls.specs_of(source) and call.kind is Kind.with_options:
            calls.set_specs(source, calls.specs_of(variant))
    if is_new:
        given = [callers.users_function(wrapper._func) for wrapper in dataset._functions()]
        call.site.function = next(filter(None, given), None)
    if substitute is not None and not tf.is_symbolic_tensor(variant):
        dataset._eagerdbg_substitute = substitute(dataset)
        dataset.__class__ = _substituted_class(dataset.__class__)


def _watch_generator(original: Any, func: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """A generator's exception comes out of the pipeline as text, without the position at which it was raised."""
    site = next((each.site for each in reversed(_thread.builders) if each.site), None)
    if site is None or getattr(func, "__name__", "") != "generator_py_func":
        return original(*([] if func is None else [func]), *args, **kwargs)
    positions = collections.OrderedDict[int, int]()

    def generator_py_func(iterator: Any) -> Any:
        key = int(iterator)
        position = positions[key] = positions.pop(key, -1) + 1
        if len(positions) > _MAX_GENERATORS:
            positions.popitem(last=False)
        try:
            return func(iterator)
        except StopIteration:
            raise
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            generator_failures.append(GeneratorFailure(site, position, text, next_moment()))
            raise

    return original(tf.autograph.experimental.do_not_convert(generator_py_func), *args, **kwargs)


def _fetch_plainly(original: Any, *args: Any, **kwargs: Any) -> Any:
    with plain():
        return original(*args, **kwargs)


def install_beside_debug_mode(patches: Patches) -> None:
    """Note, on this thread, the calls behind the plain side of each debugged dataset."""
    install(patches, None)
    patches.set(_thread, "beside_debug_mode", True)


def install(patches: Patches, substitute: Substituter | None) -> None:
    """`substitute(dataset)` is asked for each dataset that is built eagerly from here on."""
    requirements.check(builders.REQUIRED)
    requirements.check(requirements.DEBUG_MODE)
    requirements.check(requirements.ELEMENT_IDS)
    known: list[tuple[Kind | None, str]] = [(kind, path) for kind, path, _ in builders.all_builders()]
    for kind, path in known + [(None, path) for path in _OTHER_BUILDERS]:
        module_name, _dot, name = path.rpartition(".")
        module = importlib.import_module(f"tensorflow.python.{module_name}")
        if (builder := getattr(module, name, None)) is not None and not path.endswith(_CONSUMERS):
            owner, attribute = (builder, "__init__") if isinstance(builder, type) else (module, name)
            patches.wrap(owner, attribute, functools.partial(_build, kind))
    for op in calls.KINDS:
        name = getattr(tf.raw_ops, op).__name__
        module = gen_dataset_ops if hasattr(gen_dataset_ops, name) else gen_experimental_dataset_ops
        patches.wrap(module, name, functools.partial(_note_call, op))
    patches.wrap(datasets.DatasetV2, "__init__", functools.partial(_initialize, substitute))
    patches.wrap(script_ops, "numpy_function", _watch_generator)
    patches.wrap(script_ops, "eager_py_func", _watch_generator)
    service = importlib.import_module("tensorflow.python.data.experimental.ops.data_service_ops")
    patches.wrap(service, "_register_dataset", _fetch_plainly)
