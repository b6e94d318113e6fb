"""Tries whether a pipeline's random functions move an image and its mask alike.

Both are replaced by one pattern, and go through the traced functions some times. No Python code of the user's runs.
"""

from __future__ import annotations

import itertools
import math
import os
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, graphs
from eagerdbg._tf.ops import kernels
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import pictures
from eagerdbg.graphs import contents
from eagerdbg.trace.events import AugmentedApart
from eagerdbg.trace.records import Array
from eagerdbg.training import variables

if TYPE_CHECKING:
    from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
    from eagerdbg.data_mode.eager.function import PythonFunction

_TRIALS = 24
#: An alignment that varies less than this from trial to trial is not the work of chance.
_SPREAD = 0.25
_PICTURE_FILES = b".png", b".jpg", b".jpeg", b".bmp"
_file_numbers = itertools.count()


class _CannotTry(Exception):
    pass


def _function_of(debug: DebugDataset) -> PythonFunction | None:
    """For a stage that makes each element of one other."""
    return debug.functions[0] if debug.functions and debug.stage and debug.stage.keeps_count else None


def _is_random(debug: DebugDataset) -> bool:
    function = _function_of(debug)
    return bool(function and function.facts and function.facts.random_op)


def _is_batched(debug: DebugDataset) -> bool:
    return any(earlier.stage and earlier.stage.gathers_rows for earlier in debug.walk())


def _example(debug: DebugDataset, tensors: Tensors) -> list[Array]:
    """Of a batch, the first row."""
    if any(tensor.dtype == tf.variant for tensor in tensors):
        raise _CannotTry
    arrays = [np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None) for tensor in tensors]
    if not _is_batched(debug):
        return arrays
    return [array[0, ...] if array.ndim and len(array) else array for array in arrays]


def _as_batch(debug: DebugDataset, example: list[Array] | Tensors) -> Tensors:
    """As small as the stage's spec allows."""
    batch = []
    for part, spec in zip(example, debug.specs, strict=True):
        tensor = tf.convert_to_tensor(part, spec.dtype)
        if spec.shape.rank is None:
            batch.append(tensor[None])
        else:
            batch.append(tf.stack([tensor] * (spec.shape[0] or 1)) if spec.shape.rank > tensor.shape.rank else tensor)
    return batch


class _Trials:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._kept: set[PythonFunction] = set()
        self._patterns: dict[DebugDataset, list[Array]] = {}
        #: The real pictures that patterns stand for.
        self.replaced: list[Array] = []

    def _keep_seeds(self, function: PythonFunction) -> None:
        """Keras's layers and a `tf.random.Generator` have theirs in variables, which get their values back."""
        graph = function.graph_function
        if graph is None or function.captured or not contents.changes_only_variables(graph):
            raise _CannotTry
        if contents.has_effects(graph):
            for handle in filter(kernels.is_handle, graph.captured_inputs):
                if variables.is_float(kernels.variable_dtype(handle)):
                    raise _CannotTry
                if (value := variables.read(handle)) is not None:
                    self._patches.on_undo(kernels.assign, handle, value)

    def _call(self, function: PythonFunction, tensors: Tensors) -> Tensors:
        if function not in self._kept:
            self._keep_seeds(function)
            self._kept.add(function)
        return graphs.call(function.graph_function, tensors)

    def _after(self, debug: DebugDataset, inputs: list[Tensors]) -> Tensors:
        if function := _function_of(debug):
            return self._call(function, inputs[0])
        if debug.stage is None:
            raise _CannotTry
        if debug.stage.pairs_inputs:
            return list(itertools.chain.from_iterable(inputs))
        if debug.stage.gathers_rows and len(inputs[0]) == len(debug.specs):
            return _as_batch(debug, inputs[0])
        if len(inputs) != 1 or debug.stage.opens_datasets or tuple(debug.specs) != tuple(debug.inputs[0].specs):
            raise _CannotTry
        return inputs[0]

    def _real(self, debug: DebugDataset) -> Tensors:
        """An element of a stage that has nothing random before it."""
        if (function := _function_of(debug)) and function.last_input is not None:
            return self._call(function, function.last_input)
        if debug.inputs:
            return self._after(debug, list(map(self._real, debug.inputs)))
        if debug.stage and (columns := debug.stage.arrays):
            return [column[0] for column in columns]
        if not all(spec.shape.is_fully_defined() and spec.dtype.is_integer for spec in debug.specs):
            raise _CannotTry
        return [tf.zeros(spec.shape, spec.dtype) for spec in debug.specs]

    def _pattern_for(self, part: Array) -> Array:
        """For the name of a picture's file, that of a file in memory."""
        if pictures.is_picture(part):
            self.replaced.append(part)
            return pictures.pattern_like(part)
        name = part.item() if part.ndim == 0 else None
        if not (isinstance(name, bytes) and name.lower().endswith(_PICTURE_FILES) and os.path.isfile(name)):
            return part
        pattern = self._pattern_for(tf.io.decode_image(tf.io.read_file(name), expand_animations=False).numpy())
        file = f"ram://eagerdbg/pattern-{next(_file_numbers)}.png"
        tf.io.write_file(file, tf.io.encode_png(pattern))
        self._patches.on_undo(tf.io.gfile.remove, file)
        return np.asarray(file.encode(), object)

    def _start(self, debug: DebugDataset, real: Tensors | None, trial: int) -> Tensors:
        """Small integers may be the seeds of stateless ops, so they change from trial to trial, all alike."""
        if debug not in self._patterns:
            self._patterns[debug] = list(map(self._pattern_for, _example(debug, real or self._real(debug))))
        example = [
            part + trial if part.dtype.kind == "i" and part.size <= 2 else part for part in self._patterns[debug]
        ]
        if _is_batched(debug):
            return _as_batch(debug, example)
        return [tf.convert_to_tensor(part, spec.dtype) for part, spec in zip(example, debug.specs, strict=True)]

    def run(self, stages: list[DebugDataset], trial: int) -> dict[DebugDataset, list[Array]]:
        """What each gives. They are the random stages and all after them, in order."""
        made: dict[DebugDataset, Tensors] = {}
        for debug in stages:
            function = _function_of(debug)
            real = function.last_input if function else None
            inputs = [made.get(source) or self._start(source, real, trial) for source in debug.inputs]
            if debug is stages[-1] and len(self.replaced) < 2:
                raise _CannotTry
            made[debug] = self._after(debug, inputs)
        return {debug: _example(debug, tensors) for debug, tensors in made.items()}


def _times_apart(examples: list[list[Array]], image: int, mask: int) -> int:
    found = [pictures.alignment(example[image], example[mask]) for example in examples]
    found = [value for value in found if not math.isnan(value)]
    if not found or max(found) - min(found) < _SPREAD:
        return 0
    return sum(abs(value) < pictures.APART for value in found)


def _tried(last: DebugDataset, stages: list[DebugDataset], real: list[Array], trials: _Trials) -> AugmentedApart | None:
    results = [trials.run(stages, 0)]
    masks = pictures.images_by_mask(real, pictures.show_the_same(trials.replaced))
    if not masks or pictures.are_copies(trials.replaced):
        return None
    results += [trials.run(stages, trial) for trial in range(1, _TRIALS)]
    for mask, images in masks.items():
        if count := min(_times_apart([result[last] for result in results], image, mask) for image in images):
            alike = (debug for debug in stages if len(debug.specs) == len(last.specs))
            first = next(debug for debug in alike if _times_apart([made[debug] for made in results], images[0], mask))
            return AugmentedApart(first.label.name, first.label.place, count, _TRIALS)
    return None


def _may_be_picture(tensor: TfTensor) -> bool:
    return tensor.dtype != tf.variant and tensor.shape.rank >= 2


def tried(last: DebugDataset, element: Tensors) -> AugmentedApart | None:
    """`element` has just left the pipeline."""
    if sum(map(_may_be_picture, element)) < 2:
        return None
    random = {debug.label for debug in last.walk() if _is_random(debug)}
    stages = [debug for debug in last.walk() if not random.isdisjoint(debug.labels)]
    try:
        real = _example(last, element)
        if not stages or sum(map(pictures.is_picture, real)) < 2:
            return None
        with Patches() as patches, np.errstate(all="ignore"):
            return _tried(last, stages, real, _Trials(patches))
    except (_CannotTry, ValueError, *messages.OP_ERRORS):
        return None
