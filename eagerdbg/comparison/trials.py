"""Runs two models, and runs each against itself where that tells rounding or chance from a real difference."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg.analysis.differences import clipping, judges, models, namesakes, precision
from eagerdbg.analysis.differences.models import ModelRun
from eagerdbg.analysis.differences.pairing import Pairing
from eagerdbg.analysis.differences.result import Diff, Difference, Layer
from eagerdbg.comparison import files, inputs, recorded
from eagerdbg.comparison.side import Input, Jitter, Side
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.trace import query
from eagerdbg.trace.records import Array, Op, Tensor

#: A value with fewer numbers than this is measured in several control runs, as one may hardly move it.
_FEW = 32
_CONTROLS_FOR_FEW = 4


@dataclasses.dataclass(frozen=True)
class Deferred:
    """A model that is to be built under our eyes, so that the lines of its layers are known."""

    name: str
    build: Callable[[], Any]


@contextlib.contextmanager
def _blaming(label: str) -> Iterator[None]:
    """Whatever goes wrong inside is that model's error."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"cannot use {label}: {error}") from error
    except EagerdbgError:
        raise
    except Exception as error:
        raise UsageError(f"{label} raised {messages.first_line(error)}") from error


class _Model:
    def __init__(self, letter: str, source: Any, arguments: Sequence[Any]) -> None:
        self.letter = letter
        is_path = isinstance(source, str | os.PathLike)
        name = source.name if isinstance(source, Deferred) else os.fspath(source) if is_path else None
        self._label = f"{letter} ({name})" if name else letter
        with _blaming(self._label), recorded.same_draws():
            if is_path:
                self.side: Side = files.open_model(Path(source))
            else:
                self.side = recorded.of_callable(source.build() if isinstance(source, Deferred) else source, arguments)
        self._arrays: list[Array] = []
        self._order: list[int] = []

    def feed(self, arrays: Sequence[Array], order: Sequence[int]) -> None:
        """`order` says where each array belongs among its own inputs."""
        self._order = list(order)
        self._arrays = [arrays[self._order.index(place)] for place in range(len(order))]
        if self.side.inputs is not None:
            self._arrays = list(map(inputs.as_taken, self._arrays, self.side.inputs))

    def run(self, jitter: Jitter | None = None) -> ModelRun:
        with _blaming(self._label):
            run = self.side.run(self._arrays, jitter)
        return dataclasses.replace(run, inputs=[run.inputs[place] for place in self._order])


class _Control:
    """How far each value of one run moves when the model runs again with the rounding of the coarser side."""

    def __init__(self, model: _Model, unit: float) -> None:
        self._model = model
        self._unit = unit
        self._run = functools.cache(self._run_uncached)

    def _run_uncached(self, seed: int) -> ModelRun | None:
        try:
            return self._model.run(Jitter(self._unit, np.random.default_rng(seed)))
        except UsageError:  # A size or an index that is computed in floats may not bear it.
            return None

    def __call__(self, a: Tensor, b: Tensor) -> float:
        base = a if self._model.letter == "A" else b
        index = base.op.index
        moves = [0.0]
        for seed in range(_CONTROLS_FOR_FEW if math.prod(base.shape or ()) < _FEW else 1):
            run = self._run(seed)
            moved = run and index < len(run.trace.ops) and query.tensor_at(run.trace, index, base.slot)
            if moved and moved.has_value and (moved.op.type, moved.shape) == (base.op.type, base.shape):
                moves.append(judges.distance(base.value(), moved.value()))
        return max(move for move in moves if np.isfinite(move))


def _feed(a: _Model, b: _Model, arrays: list[Array]) -> list[str]:
    """Gives what there is to say of the inputs."""
    wanted: list[Input] | None = b.side.inputs if a.side.inputs is None else a.side.inputs
    order = list(range(len(arrays if wanted is None else wanted)))
    if a.side.inputs is not None and b.side.inputs is not None:
        wanted, order = inputs.match(a.side.inputs, b.side.inputs)
    notes = []
    if wanted is None and not arrays:
        raise UsageError("neither model says what input it takes; give one with --input FILE.npy")
    if wanted is not None:
        if arrays:
            arrays = inputs.checked(arrays, wanted)
        else:
            arrays, note = inputs.made_up(wanted, recorded.SEED)
            notes.append(note)
        arrays = list(map(inputs.as_taken, arrays, wanted))
    a.feed(arrays, range(len(arrays)))
    b.feed(arrays, order)
    return notes


def _outputs_in_order(a: _Model, b: _Model, first: ModelRun, second: ModelRun) -> list[int]:
    """Where each output of A is among B's."""
    if len(first.outputs) != len(second.outputs):
        counts = f"A gives {len(first.outputs)}, and B gives {len(second.outputs)}"
        raise UsageError(f"the two models give different numbers of outputs: {counts}")
    return inputs.order_of(a.side.output_names, b.side.output_names) or list(range(len(first.outputs)))


def _about_outputs(pairing: Pairing, a: ModelRun, b: ModelRun, is_by_dtype: bool) -> str:
    largest = 0.0
    for x, y in zip(a.results, b.results, strict=True):
        gap = pairing.gaps.get(x) or judges.Tolerance(0, 0).gap(x, y)
        if gap and gap.amount is None:
            return "The outputs differ."
        largest = max(largest, gap.amount or 0 if gap else 0)
    if any(value in pairing.gaps for value in a.results):
        return f"The outputs differ by up to {largest:.3g}."
    if not largest:
        return "The outputs are equal to the bit."
    within = f"the rounding of {precision.name_of(max(a.unit, b.unit))}" if is_by_dtype else "the tolerance"
    return f"The outputs agree within {within}: they differ by up to {largest:.3g}."


def _parts_from_itself(model: _Model, run: ModelRun, op: Op | None, pairing: Pairing) -> bool:
    """Whether a second run of it first differs from `run` up to this op, where the other side has no such value."""
    if op is None or not model.side.jitters_inside:
        return False
    again = model.run()
    judge = judges.Rounding(_Control(model, run.unit))
    found = models.first_difference(models.pair(run, again, judge), run, again)
    if found is None or found.a is None:
        return False
    layer = found.layers[0]
    is_in_time = found.a.index <= op.index or (layer is not None and op.name.startswith(f"{layer.name}/"))
    made = [value for node in run.nodes if node.index == found.a.index for value in node.outputs]
    return is_in_time and not all(value in pairing.twins for value in made)


def _is_from_rounding(found: Difference, rounding: judges.Rounding) -> bool:
    if not (found.tensors and found.amount and math.isfinite(found.amount)):
        return False
    return all(tensor.slot >= 0 for tensor in found.tensors) and rounding.moves_as_far(*found.tensors)


def _without_line(op: Op | None, layer: Layer | None, line: tuple[str, int]) -> tuple[Op | None, Layer | None]:
    if layer and (layer.file, layer.line) == line:
        layer = Layer(layer.name)
    if op and (op.file is None or (op.file, op.line) == line):
        op = dataclasses.replace(op, file=layer.file if layer else None, line=layer.line if layer else None)
    return op, layer


def _with_own_lines(found: Difference) -> Difference:
    """The line that called `compare` tells nothing. An op that no line of the model ran gets that of its layer."""
    caller = frames.user_line()
    a, layer_of_a = _without_line(found.a, found.layers[0], caller)
    b, layer_of_b = _without_line(found.b, found.layers[1], caller)
    return dataclasses.replace(found, a=a, b=b, layers=(layer_of_a, layer_of_b))


def _unknown_since(runs: Sequence[ModelRun]) -> str | None:
    for letter, run in zip("AB", runs, strict=True):
        for value in run.results:
            tensor = value.tensor()
            if not tensor.has_value:
                return f"an output of {letter} has no values that can be read"
            if tensor.health and tensor.health.nan_count:
                return "both models give NaN for this input, which may hide a difference; give another with --input"
    return None


def _compare(a: _Model, b: _Model, arrays: list[Array], tolerance: judges.Tolerance | None) -> Diff:
    notes = _feed(a, b, arrays)
    first = a.run()
    second = b.run()
    second = dataclasses.replace(second, outputs=[second.outputs[n] for n in _outputs_in_order(a, b, first, second)])
    finer, _ = min((a, first), (b, second), key=lambda side: (not side[0].side.jitters_inside, side[1].unit))
    unit = max(first.unit, second.unit)
    rounding = judges.Rounding(_Control(finer, unit))
    pairing = models.pair(first, second, tolerance or rounding)
    found = models.first_difference(pairing, first, second)
    notes.insert(0, _about_outputs(pairing, first, second, tolerance is None))
    if first.unit != second.unit and tolerance is None:
        before = math.inf if found is None else found.a.index if found.a else 0
        if hint := namesakes.hint(pairing, first, second, before):
            notes.insert(1, hint)
    if found is None:
        return Diff(None, None, pairing.count, "values", _unknown_since([first, second]), tuple(notes))
    sides = (a, first, found.a), (b, second, found.b)
    random = [model.letter for model, run, op in sides if _parts_from_itself(model, run, op, pairing)]
    if len(random) == 2:
        reason = f"each model gives other values at each run, from {found.op.name} on, so the two cannot be compared"
        return Diff(None, None, pairing.count, "values", reason, tuple(notes))
    clipped = clipping.account(pairing, second, "B", found) or clipping.account(pairing, first, "A", found)
    if clipped and not arrays:
        reason = f"the random input does not suit the quantized model: {clipped}; give real data with --input"
        return Diff(None, None, pairing.count, "values", reason, tuple(notes))
    if random:
        notes.insert(0, f"{random[0]} gives other values there at each run.")
    elif clipped:
        notes.insert(0, f"{clipped}.")
    elif _is_from_rounding(found, rounding):
        tried = f"{finer.letter} moves as far when it runs with the rounding of {precision.name_of(unit)}"
        notes.insert(0, f"Rounding is enough to explain this: {tried}.")
    return Diff(_with_own_lines(found), None, pairing.count, "values", None, tuple(notes))


def compare(a: Any, b: Any, arguments: Sequence[Any], rtol: float | None, atol: float | None) -> Diff:
    """Each model is a path, a callable or `Deferred`."""
    tolerance = None if rtol is None and atol is None else judges.Tolerance(rtol, atol)
    if not tf.executing_eagerly():
        raise UsageError("compare needs eager execution: call it outside any tf.function or tf.Graph")
    arguments = [argument if _has_arrays(argument) else recorded.as_array(argument) for argument in arguments]
    with Patches() as patches:
        layer_lines.hooks.hold(patches)
        # A GPU would otherwise multiply float32 with the precision of float16.
        experimental = tf.config.experimental
        patches.on_undo(experimental.enable_tensor_float_32_execution, experimental.tensor_float_32_execution_enabled())
        experimental.enable_tensor_float_32_execution(False)
        # Python comes first, as it may register the layers that the other's file needs.
        sources = sorted({"A": a, "B": b}.items(), key=lambda item: not isinstance(item[1], Deferred))
        opened = {letter: _Model(letter, source, arguments) for letter, source in sources}
        return _compare(opened["A"], opened["B"], list(map(recorded.as_array, tf.nest.flatten(arguments))), tolerance)


def _has_arrays(argument: Any) -> bool:
    """A list of plain numbers is one input, and not several."""
    return isinstance(argument, dict) or any(hasattr(part, "shape") for part in tf.nest.flatten(argument))
