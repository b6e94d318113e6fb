"""A model that TensorFlow runs: a Keras model, a SavedModel's function, or any callable."""

import contextlib
import shutil
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import seeds
from eagerdbg._tf.keras import models
from eagerdbg._tf.ops import op_hook, pause
from eagerdbg._tf.types import TfTensor
from eagerdbg.analysis.differences.models import ModelRun
from eagerdbg.comparison.side import Input, Jitter, Side, in_natural_order
from eagerdbg.errors import DivergenceWarning, UsageError
from eagerdbg.op_callbacks import origins
from eagerdbg.op_callbacks.recording.run import Recording
from eagerdbg.trace import loader
from eagerdbg.trace.records import Array
from eagerdbg.trace.settings import Settings

SEED = 0


@contextlib.contextmanager
def same_draws() -> Iterator[None]:
    with Patches() as patches:
        seeds.seed_everything(SEED, patches)
        yield


def _jitter_each_op(jitter: Jitter, patches: Patches) -> None:
    thread = threading.current_thread()

    def jittered(tensor: TfTensor) -> TfTensor:
        if pause.state.paused or threading.current_thread() is not thread or not tensor.dtype.is_floating:
            return tensor
        with pause.paused():
            changed = tensor * tf.cast(jitter.factors(tensor.shape), tensor.dtype)
        origins.carry_over(tensor, changed)
        return changed

    op_hook.change_results(patches, jittered)


def _named_outputs(results: Any) -> tuple[list[str], list[Any]]:
    if isinstance(results, dict) and not any(map(tf.nest.is_nested, results.values())):
        names = sorted(results, key=lambda key: in_natural_order(str(key)))
        names = [name for name in names if results[name] is not None]
        return list(map(str, names)), [results[name] for name in names]
    return [], [result for result in tf.nest.flatten(results, expand_composites=True) if result is not None]


class Recorded(Side):
    jitters_inside = True

    def __init__(self, call: Callable[[list[TfTensor]], Any], inputs: list[Input] | None) -> None:
        self._call = call
        self.inputs = inputs
        #: A SavedModel's function holds its variables only weakly.
        self.owner: object = None
        self._has_run = False

    def run(self, arrays: Sequence[Array], jitter: Jitter | None = None) -> ModelRun:
        given = list(map(tf.convert_to_tensor, arrays))
        if not self._has_run:  # A first call builds layers and traces functions, with ops that no later one has.
            with same_draws():
                self._call(given)
            self._has_run = True
        folder = tempfile.mkdtemp(prefix="eagerdbg-compare-")
        with contextlib.ExitStack() as unless_read:
            unless_read.callback(shutil.rmtree, folder)
            recording = Recording(folder, Settings.of("full", max_bytes=None), finders=[])
            with same_draws(), warnings.catch_warnings(action="ignore", category=DivergenceWarning), recording:
                count = self._record(given, jitter)
            trace = loader.open_trace(recording.path)
            # The values are read from the files for as long as someone holds an op.
            weakref.finalize(trace.ops, unless_read.pop_all().close)
        return ModelRun.of(trace, len(given), count)

    def _record(self, given: list[TfTensor], jitter: Jitter | None) -> int:
        with Patches() as patches:
            if jitter:
                _jitter_each_op(jitter, patches)
            results = self._call([tf.raw_ops.Identity(input=tensor) for tensor in given])
        self.output_names, outputs = _named_outputs(results)
        if not outputs:
            raise UsageError("it returns no tensor")
        for output in list(map(tf.convert_to_tensor, outputs)):
            tf.raw_ops.Identity(input=output)
        return len(outputs)


def _input(name: str, spec: Any, id_limit: int | None = None) -> Input:
    shape = tf.TensorShape(spec.shape)
    return Input(name, None if shape.rank is None else tuple(shape), tf.as_dtype(spec.dtype).name, id_limit=id_limit)


def _id_limit(model: Any, tensor: Any) -> int | None:
    """Keras's inputs are float32 unless one says otherwise, ids too."""
    tables = [layer for layer in models.layers_of(model) if hasattr(layer, "embeddings_initializer")]
    fed = [table for table in tables if models.is_called_on(table, tensor)]
    if tf.as_dtype(tensor.dtype).is_integer or (len(model.inputs) == 1 and len(tensor.shape) <= 2):
        fed = fed or tables
    return min((table.input_dim for table in fed), default=None)


def _of_keras(model: Any) -> Recorded:
    structure = models.input_structure(model)
    tensors = tf.nest.flatten(structure)
    names = sorted(structure) if isinstance(structure, dict) and len(structure) == len(tensors) else None
    inputs = [
        _input(names[n] if names else tensor.name, tensor, _id_limit(model, tensor)) for n, tensor in enumerate(tensors)
    ]
    return Recorded(lambda given: model(tf.nest.pack_sequence_as(structure, given)), inputs)


def _of_signature(function: Any, structure: tuple[Any, dict[str, Any]]) -> Recorded:
    """`structure` has a TensorSpec for each tensor among the arguments and the keyword arguments."""
    flat = tf.nest.flatten(structure)
    places = [place for place, spec in enumerate(flat) if isinstance(spec, tf.TensorSpec)]
    if structure[1]:  # Keywords have no order but that of their names.
        places.sort(key=lambda place: in_natural_order(flat[place].name or ""))

    def call(given: list[TfTensor]) -> Any:
        values = list(flat)
        for place, tensor in zip(places, given, strict=True):
            values[place] = tensor
        arguments, keywords = tf.nest.pack_sequence_as(structure, values)
        return function(*arguments, **keywords)

    return Recorded(call, [_input(flat[place].name or "", flat[place]) for place in places])


def of_callable(model: Any, arguments: Sequence[Any] = ()) -> Recorded:
    """`arguments` show how a model without a signature wants its inputs nested."""
    if getattr(model, "inputs", None) and hasattr(model, "layers"):
        return _of_keras(model)
    if hasattr(model, "structured_input_signature"):
        return _of_signature(model, model.structured_input_signature)
    if getattr(model, "input_signature", None):
        return _of_signature(model, (tuple(model.input_signature), {}))
    if signatures := getattr(model, "signatures", None):
        side = of_callable(signatures.get("serving_default", None) or _only(signatures))
        side.owner = model
        return side
    if not callable(model):
        raise UsageError(f"it is a {type(model).__name__}, which cannot be called and has no signature")

    def call(given: list[TfTensor]) -> Any:
        remaining = iter(given)
        nested = [tf.nest.map_structure(lambda _: next(remaining), argument) for argument in arguments]
        return model(*(nested or given))

    return Recorded(call, None)


def _only(signatures: Any) -> Any:
    if len(signatures) > 1:
        raise UsageError(f"it has the signatures {', '.join(signatures)}, and none is serving_default")
    return next(iter(signatures.values()))


def as_array(value: Any) -> Array:
    """A Python float becomes float32, as in TensorFlow."""
    return value if isinstance(value, np.ndarray) else np.asarray(tf.convert_to_tensor(value))
