"""Notes the call behind each dataset that the program builds, and lets another variant run in that dataset's place.

The variant that TensorFlow built stays the one that later stages are built on, and that goes into SavedModels.
"""

import collections
import contextlib
import functools
import importlib
import inspect
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops, script_ops
from tensorflow.python.saved_model import save_context

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._python.reachable import reachable
from eagerdbg._tf import requirements
from eagerdbg._tf.data import Dataset, Variant, callers, calls, datasets, stage_table
from eagerdbg._tf.data.calls import Call, CallSite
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
#: tf.data makes each of these from several ops.
_COMPOSITES = "counter", "from_generator"
#: A dataset that one of these is given becomes an element.
_SOURCES = "range", "from_tensors", "from_tensor_slices", "from_generator", "from_list"
#: Not the slices that tf_keras takes of sparse and ragged arrays: those are the user's rows.
_KERAS_SOURCES = "range", "from_tensors", "from_generator"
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

    method: str | None
    graph: Graph
    site: CallSite | None = None


@dataclass(frozen=True)
class GeneratorFailure:
    site: CallSite
    position: int
    moment: int


class _Thread(threading.local):
    builders: tuple[_Builder, ...] = ()
    plain = False
    for_debug_mode = False


class _Guard:
    #: Asked for each dataset that is built eagerly, while the guard is on.
    substitute: Substituter | None = None


_thread = _Thread()
_guard = _Guard()


@functools.lru_cache(maxsize=1024)
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


def arguments_of(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All arguments of a call by name. `inspect` is too slow for the stages that are built for each element."""
    defaults = _defaults(function)
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


generator_failures: collections.deque[GeneratorFailure] = collections.deque(maxlen=256)
#: By thread, the generator that is making an element, and that element's position.
running_generators: dict[int, tuple[CallSite, int]] = {}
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


@contextlib.contextmanager
def for_debug_mode() -> Iterator[None]:
    """In here, TensorFlow builds the plain side of a debugged dataset, and its calls are noted."""
    before = _thread.for_debug_mode
    _thread.for_debug_mode = True
    try:
        with datasets.plain():
            yield
    finally:
        _thread.for_debug_mode = before


def _is_for_debug_mode() -> bool:
    return _thread.for_debug_mode and datasets.is_plain()


def _is_for_guard() -> bool:
    return _guard.substitute is not None and bool(_thread.builders) and not (_is_plain() or datasets.is_plain())


def _is_noting() -> bool:
    return bool(_thread.builders) and (_is_for_debug_mode() or _is_for_guard())


def substitute_of(dataset: Dataset) -> Any:
    return vars(dataset).get("_eagerdbg_substitute")


def has_earlier_stage(dataset: Dataset) -> bool:
    """Whether a part of the pipeline was built before the hooks were in place."""
    return any("_eagerdbg_is_recent" not in vars(stage) for stage in reachable(dataset, datasets.inputs_of))


def plain_variant(dataset: Dataset) -> Variant:
    return dataset._variant_tensor_attr


def _plainly(name: str) -> Callable[..., Any]:
    def method(self: Dataset, *args: Any, **kwargs: Any) -> Any:
        # Inside `replicate`, the graph is a stage like any other.
        with contextlib.nullcontext() if name == "_as_serialized_graph" and _is_for_guard() else plain():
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
        as_data = builder.method in _SOURCES
        if _is_for_guard() and not as_data and builder.graph is tf.compat.v1.get_default_graph():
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


def _is_wanted(method: str | None) -> bool:
    """Whether the calls of a constructor that is about to run may have to be noted."""
    if _thread.builders or _is_for_debug_mode():
        return True
    if _guard.substitute is None or not tf.executing_eagerly():
        return False
    return not (method in _KERAS_SOURCES and _is_for_keras_itself())


def _build(method: str | None, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_wanted(method):
        return original(*args, **kwargs)
    outer = _thread.builders
    site = CallSite(method, frames.user_line()) if method in _COMPOSITES else None
    _thread.builders = (*outer, _Builder(method, tf.compat.v1.get_default_graph(), site))
    try:
        built = original(*args, **kwargs)
        if site and (call := calls.call_of(plain_variant(built))):
            given = arguments_of(original, args, kwargs)
            site.place = call.site.place
            site.function = given.get("generator")
            site.generator_arguments = given.get("args")
            call.site = site
        return built
    finally:
        _thread.builders = outer


def _note_call(op: str, method: str, original: Any, /, *args: Any, **kwargs: Any) -> Variant:
    variant = original(*args, **kwargs)
    if _is_noting():
        site = CallSite(method, place_of(variant))
        call = Call(op, {**arguments_of(original, args, kwargs), "name": None}, site)
        if op == "DatasetFromGraph" and variant.device != call["graph_def"].device:
            return variant  # A copy on another device has shuffles and caches of its own.
        site.is_helper = not call.inputs and callers.building_helper_source()
        calls.set_call(variant, call)
    return variant


def _note_specs(dataset: Dataset) -> None:
    # The first dataset to have a variant knows its real shapes, whatever structure a later one gives it.
    if not calls.specs_of(variant := plain_variant(dataset)):
        calls.set_specs(variant, Codec(dataset.element_spec).flat_specs)
        calls.set_structure(variant, dataset.element_spec)


def _initialize(original: Any, dataset: Dataset, variant: Variant) -> None:
    original(dataset, variant)
    if _guard.substitute is not None:
        dataset._eagerdbg_is_recent = True
    if name := _WITHOUT_IDS.get(type(dataset).__name__):
        calls.set_name(variant, name)
    if not _is_noting():
        return
    if datasets.debug_side_behind(variant) is not None:
        calls.set_call(variant, None)
        return
    inputs = datasets.inputs_of(dataset)
    call = calls.call_of(variant)
    is_new = not calls.specs_of(variant)
    for noted in (dataset, *inputs):
        _note_specs(noted)
    if call is None:
        if _is_for_guard():
            for source in filter(substitute_of, inputs):
                substitute_of(source).stays_plain()
        return
    for source in call.inputs:
        if not calls.specs_of(source) and call.site.method == "with_options":
            calls.set_specs(source, calls.specs_of(variant))
    if is_new:
        given = [callers.users_function(wrapper._func) for wrapper in dataset._functions()]
        call.site.function = next(filter(None, given), None)
    if _guard.substitute is not None and _is_for_guard() and not tf.is_symbolic_tensor(variant):
        dataset._eagerdbg_substitute = _guard.substitute(dataset)
        dataset.__class__ = _substituted_class(dataset.__class__)


def _watch_generator(original: Any, func: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """A generator's exception comes out of the pipeline as text, without the position at which it was raised."""
    site = next((builder.site for builder in reversed(_thread.builders) if builder.site), None)
    if site is None or getattr(func, "__name__", "") != "generator_py_func":
        return original(*([] if func is None else [func]), *args, **kwargs)
    positions = collections.OrderedDict[int, int]()

    def generator_py_func(iterator: Any) -> Any:
        key = int(iterator)
        position = positions[key] = positions.pop(key, -1) + 1
        if len(positions) > _MAX_GENERATORS:
            positions.popitem(last=False)
        running_generators[threading.get_ident()] = site, position
        try:
            return func(iterator)
        except StopIteration:
            raise
        except Exception:
            generator_failures.append(GeneratorFailure(site, position, next_moment()))
            raise
        finally:
            running_generators.pop(threading.get_ident(), None)

    return original(tf.autograph.experimental.do_not_convert(generator_py_func), *args, **kwargs)


def _fetch_plainly(original: Any, *args: Any, **kwargs: Any) -> Any:
    with plain():
        return original(*args, **kwargs)


def _install_notes(patches: Patches) -> None:
    requirements.check(stage_table.REQUIRED)
    requirements.check(requirements.DEBUG_MODE)
    known: list[tuple[str | None, str]] = [(method, path) for method, path, _ in stage_table.all_builders()]
    for method, path in known + [(None, path) for path in _OTHER_BUILDERS]:
        module_name, _dot, name = path.rpartition(".")
        module = importlib.import_module(f"tensorflow.python.{module_name}")
        if (builder := getattr(module, name, None)) is not None and not path.endswith(_CONSUMERS):
            owner, attribute = (builder, "__init__") if isinstance(builder, type) else (module, name)
            patches.wrap(owner, attribute, functools.partial(_build, method))
    for op, method in stage_table.methods_by_op().items():
        name = getattr(tf.raw_ops, op).__name__
        module = gen_dataset_ops if hasattr(gen_dataset_ops, name) else gen_experimental_dataset_ops
        patches.wrap(module, name, functools.partial(_note_call, op, method))
    patches.wrap(datasets.DatasetV2, "__init__", _initialize)


#: What both debug mode and the guard need in order to have calls noted.
hooks = SharedPatches(_install_notes)


def install(patches: Patches, substitute: Substituter) -> None:
    """`substitute(dataset)` is asked for each dataset that is built eagerly from here on."""
    hooks.hold(patches)
    requirements.check(requirements.ELEMENT_IDS)
    patches.set(_guard, "substitute", substitute)
    patches.wrap(script_ops, "numpy_function", _watch_generator)
    patches.wrap(script_ops, "eager_py_func", _watch_generator)
    service = importlib.import_module("tensorflow.python.data.experimental.ops.data_service_ops")
    patches.wrap(service, "_register_dataset", _fetch_plainly)
