"""A TFLite model, run by LiteRT, with its ops as a trace in memory."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg._python import extras
from eagerdbg.analysis.differences.models import ModelRun
from eagerdbg.comparison.side import Input, Jitter, Side, in_natural_order
from eagerdbg.errors import UsageError
from eagerdbg.trace import dtypes, events, health
from eagerdbg.trace.formats import assembler
from eagerdbg.trace.records import Array
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.store import Details, Store
from eagerdbg.trace.trace import Trace

#: What LiteRT says of one tensor.
TensorDetails = dict[str, Any]
_IDENTIFIER = b"TFL3"


def _module(name: str) -> Any:
    return extras.need(f"ai_edge_litert.{name}", "tflite", "reading a .tflite file")


def _is_quantized(tensor: TensorDetails) -> bool:
    return len(tensor["quantization_parameters"]["scales"]) > 0 and np.dtype(tensor["dtype"]).kind in "iu"


def _real(value: Array, tensor: TensorDetails) -> Array:
    if not _is_quantized(tensor):
        return value
    parameters = tensor["quantization_parameters"]
    along = [-1 if axis == parameters["quantized_dimension"] else 1 for axis in range(value.ndim)]
    if len(parameters["scales"]) == 1 or value.ndim == 1:
        along = [-1] if value.ndim == 1 else []
    levels = value.astype(np.float32) - parameters["zero_points"].reshape(along)
    return np.asarray(levels * parameters["scales"].reshape(along), np.float32)


def _stored(value: Array, tensor: TensorDetails) -> Array:
    """Integers go into a quantized input as they are."""
    if _is_quantized(tensor) and value.dtype != tensor["dtype"]:
        scale, zero = tensor["quantization"]
        limits = np.iinfo(tensor["dtype"])
        value = np.clip(np.round(value / scale) + zero, limits.min, limits.max)
    return value.astype(tensor["dtype"])


def _dtype(tensor: TensorDetails) -> str:
    dtype = np.dtype(tensor["dtype"])
    if dtype.kind in "SUO":
        return "string"
    return f"q{dtype.name}" if _is_quantized(tensor) else dtype.name


def _span(tensor: TensorDetails) -> tuple[float, float] | None:
    if not _is_quantized(tensor):
        return None
    limits = np.iinfo(tensor["dtype"])
    low, high = _real(np.array([limits.min, limits.max]), tensor).tolist()
    return low, high


class _Ops(Store):
    """Takes ops in their order, each with the values of its outputs."""

    def __init__(self, tensors: dict[int, TensorDetails]) -> None:
        self.run = events.Run(mode="full")
        self.damage = []
        self._tensors = tensors
        self._assembler = assembler.Assembler()
        self._details: list[Details] = []
        self._made: dict[int, tuple[int, int]] = {}

    def _kind(self, index: int, shape: Sequence[int], is_constant: bool) -> TensorType:
        tensor = self._tensors[index]
        name = tensor["name"] if is_constant else None
        return TensorType(dtypes.number_of(_dtype(tensor)), tuple(map(int, shape)), name)

    def add(self, op_type: str, name: str, inputs: Sequence[int], outputs: dict[int, Array]) -> None:
        details = Details()
        for slot, (index, stored) in enumerate(outputs.items()):
            value = _real(stored, self._tensors[index])
            details.values[slot] = (value.astype(object) if value.dtype.kind in "SU" else value).copy
            if measured := health.health_of(value):
                details.health[slot] = measured
        taken = tuple(self._kind(index, self._tensors[index]["shape"], index not in self._made) for index in inputs)
        made = tuple(self._kind(index, value.shape, False) for index, value in outputs.items())
        serial = self._assembler.count
        site = self._assembler.site(serial, lambda: Site(op_type, name, taken, made))
        self._assembler.add(site, -1, 0, math.nan, 0, [self._made.get(index) for index in inputs], serial)
        self._details.append(details)
        self._made |= {index: (serial, slot) for slot, index in enumerate(outputs)}

    def spans(self) -> dict[tuple[int, int], tuple[float, float]]:
        """As `ModelRun.spans`. A weight that an op makes may have a range for each channel, and is left out."""
        whole = [index for index in self._made if len(self._tensors[index]["quantization_parameters"]["scales"]) == 1]
        return {self._made[index]: span for index in whole if (span := _span(self._tensors[index]))}

    def as_trace(self, path: Path) -> Trace:
        self._assembler.finish(self)
        return Trace(path, [self])

    def details(self, row: int) -> Details:
        return self._details[row]


class Lite(Side):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = path.read_bytes()
        if self._content[4:8] != _IDENTIFIER:
            raise UsageError("it is not a TFLite model")
        interpreter = _module("interpreter").Interpreter(model_content=self._content)
        self._taken, self._given = self._signature(interpreter)
        self._operators = self._read_operators()
        tensors = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
        self.inputs = [self._input(name, tensors[index], tensors) for name, index in self._taken.items()]
        self.output_names = list(self._given)

    @staticmethod
    def _signature(interpreter: Any) -> list[dict[str, int]]:
        """The tensor of each input and of each output. The graph's own order of them is not the model's."""
        sides = [interpreter.get_input_details(), interpreter.get_output_details()]
        own = [{tensor["name"]: tensor["index"] for tensor in tensors} for tensors in sides]
        for key in interpreter.get_signature_list():
            runner = interpreter.get_signature_runner(key)
            named = [runner.get_input_details(), runner.get_output_details()]
            found = [{name: side[name]["index"] for name in sorted(side, key=in_natural_order)} for side in named]
            if all({*x.values()} == {*y.values()} for x, y in zip(found, own, strict=True)):
                return found
        return own

    def _read_operators(self) -> list[tuple[str, list[int], list[int]]]:
        schema = _module("schema_py_generated")
        names = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
        model = schema.Model.GetRootAs(self._content)
        graph = model.Subgraphs(0)
        operators = []
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            code = model.OperatorCodes(operator.OpcodeIndex())
            op_type = (code.CustomCode() or b"").decode() or names[
                max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
            ]
            inputs = [index for index in map(operator.Inputs, range(operator.InputsLength())) if index >= 0]
            operators.append((op_type, inputs, list(map(operator.Outputs, range(operator.OutputsLength())))))
        return operators

    def _input(self, name: str, tensor: TensorDetails, tensors: dict[int, TensorDetails]) -> Input:
        span = _span(tensor)
        for op_type, inputs, outputs in self._operators:
            if op_type == "QUANTIZE" and inputs == [tensor["index"]]:
                span = span or _span(tensors[outputs[0]])
        shape = tuple(None if size < 0 else int(size) for size in tensor["shape_signature"])
        return Input(name, shape, "float32" if _is_quantized(tensor) else _dtype(tensor), span)

    def _invoked(self, arrays: Sequence[Array], keep_all: bool) -> Any:
        module = _module("interpreter")
        # A delegate runs many ops as one, and leaves the tensors between them unwritten.
        resolver = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if keep_all else module.OpResolverType.AUTO
        interpreter = module.Interpreter(
            model_content=self._content,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=keep_all,
        )
        for index, array in zip(self._taken.values(), arrays, strict=True):
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        tensors = {tensor["index"]: tensor for tensor in interpreter.get_input_details()}
        for index, array in zip(self._taken.values(), arrays, strict=True):
            interpreter.set_tensor(index, _stored(array, tensors[index]))
        interpreter.invoke()
        return interpreter

    def run(self, arrays: Sequence[Array], jitter: Jitter | None = None) -> ModelRun:
        if jitter:
            arrays = [x * jitter.factors(x.shape).astype(x.dtype) if x.dtype.kind == "f" else x for x in arrays]
        inner = self._invoked(arrays, keep_all=True)
        tensors = {tensor["index"]: tensor for tensor in inner.get_tensor_details()}
        ops = _Ops(tensors)
        for name, index in self._taken.items():
            ops.add("INPUT", name, [], {index: inner.get_tensor(index)})
        for op_type, inputs, outputs in self._operators:
            values = _values(inner, [index for index in outputs if index in tensors])
            # A fused op has the names of all that it stands for, the last op first.
            name = tensors[next(iter(values))]["name"].partition(";")[0] if values else op_type
            ops.add(op_type, name, [index for index in inputs if index in tensors], values)
        # Keeping every tensor can change the outputs, so those come from a run as the user would make it.
        plain = self._invoked(arrays, keep_all=False)
        for name, index in self._given.items():
            ops.add("OUTPUT", name, [index], {index: plain.get_tensor(index)})
        run = ModelRun.of(ops.as_trace(self._path), len(self._taken), len(self._given))
        return dataclasses.replace(run, spans=ops.spans())


def _values(interpreter: Any, indices: Sequence[int]) -> dict[int, Array]:
    values = {}
    for index in indices:
        with contextlib.suppress(ValueError):  # A handle has none, nor has a result of a loop that nothing takes.
            values[index] = interpreter.get_tensor(index)
    return values
