"""A step's input as plain data, from which it can be made again without the script and the data set.

The data are dicts, lists, strings, numbers and bytes:

    tensors     serialized TensorProtos, which the rest refers to by index
    captured    what functions took from outside: {"tensor": t}, {"variable": t} or {"keys": t, "values": t}
    functions   each with its stage, its place and its graph
    files       [name, bytes] for each file that a function read
    steps       the making of the batch, each step after its inputs: see `How`. A record has its tensors and its tag
    batches     the steps that gave the step's input, or the one that raised; then `controls` are inputs that did not
    pipelines   how many datasets those batches came from, and `parts`, how many flat tensors the first batch has
    variables   the name and the first value of each variable among `captured`
    phase       which of the program's pipelines it is, and `stamps`, the size and time of each file of records
    exact       whether the steps gave the very values of that input, which they do not if a function draws at random
"""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import bodies, stage_table
from eagerdbg._tf.data.calls import Call, CallSite
from eagerdbg._tf.ops import kernels
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.data_mode.compiled import matching, replay, selection
from eagerdbg.data_mode.compiled.batch import Batch
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.compiled.pipelines import Pipeline
from eagerdbg.data_mode.compiled.sources import Unknown
from eagerdbg.data_mode.pipeline import elements, functions
from eagerdbg.data_mode.pipeline.elements import Element, How, NotRepeatable, Position
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import class_of
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.errors import TraceError
from eagerdbg.experiment import trial
from eagerdbg.experiment.rows import Changes
from eagerdbg.graphs import effects, saving
from eagerdbg.graphs.saving import Reader
from eagerdbg.trace import tags
from eagerdbg.training import variables

Data = dict[str, Any]
_CONTROLS = "controls"
_DAMAGE = LookupError, TypeError, ValueError, AttributeError


@dataclasses.dataclass(frozen=True)
class Remade:
    """A batch that has been made from saved records."""

    element: Element

    @property
    def tensors(self) -> list[TfTensor]:
        """As tf.data carries them, so a sparse or ragged part is one variant tensor."""
        return self.element.tensors

    @property
    def tag(self) -> bytes:
        return self.element.tag

    def made(self) -> list[Element]:
        return [self.element]

    def earlier(self) -> list[Element]:
        return []

    def changes(self, given: Sequence[TfTensor], others: Sequence[list[TfTensor]]) -> Changes:
        """As `Batch.changes`."""
        return {
            id(given[position]): others[0][at] for position, (_, at) in matching.places(given, [self.tensors]).items()
        }

    def replay(self, rows: Iterable[int] | None = None) -> bytes | None:
        """As `Batch.replay`."""
        with unseen():
            bad = replay.non_finite_rows(tuple(self.tensors))
            chosen = bad if rows is None else bad & set(rows)
            if not chosen and all(tensor.dtype != tf.variant for tensor in self.tensors):
                return None
            tag = replay.making_of(self.element, frozenset(chosen) or None)
        return tag if chosen or (tag and tags.calls(tag)) else None


def _table(handle: Handle, function: TracedFunction) -> tuple[TfTensor, TfTensor]:
    """Exporting a table with the wrong dtypes ends the process, so each pair is tried on a lookup first."""
    for keys, values in bodies.table_dtypes(function.traced):
        with contextlib.suppress(*messages.OP_ERRORS):
            nothing = tf.zeros([0], keys)
            default = tf.zeros([], values)
            tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=nothing, default_value=default)
            return tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
    raise NotRepeatable


class _Writer:
    def __init__(self) -> None:
        self.data: Data = {"tensors": [], "captured": [], "functions": [], "files": [], "steps": [], "variables": []}
        self._indices: dict[object, int] = {}

    def _add(self, table: str, key: object, make: Any) -> int:
        if (table, key) not in self._indices:
            self.data[table].append(make())
            self._indices[table, key] = len(self.data[table]) - 1
        return self._indices[table, key]

    def _tensor(self, tensor: TfTensor) -> int:
        encoded = tf.io.serialize_tensor(tensor).numpy()
        return self._add("tensors", encoded, lambda: encoded)

    def _captured(self, value: TfTensor, function: TracedFunction) -> int:
        def make() -> Data:
            if value.dtype == tf.variant:
                raise NotRepeatable
            if value.dtype != tf.resource:
                return {"tensor": self._tensor(value)}
            if (dtype := kernels.variable_dtype(value)) is not None:
                first = functions.first_value(value)
                about = {"name": variables.name_of(value), "captured": len(self.data["captured"])}
                self.data["variables"].append(about | {"first": None if first is None else self._tensor(first)})
                return {"variable": self._tensor(tf.raw_ops.ReadVariableOp(resource=value, dtype=dtype))}
            keys, values = _table(value, function)
            return {"keys": self._tensor(keys), "values": self._tensor(values)}

        return self._add("captured", id(value), make)

    def _function(self, function: TracedFunction) -> Data:
        label = {"stage": function.label.method, "name": function.label.function, "place": list(function.label.place)}
        return {**label, "keeps_rows": function.keeps_rows, "graph": saving.save(function.traced)}

    def _call(self, element: Element, function: TracedFunction) -> Data:
        with contextlib.suppress(NotRepeatable):
            if not any(map(effects.calls_python, bodies.op_types(function.traced))):
                captured = [self._captured(value, function) for value in element.captured]
                index = self._add("functions", function, lambda: self._function(function))
                return {"function": index, "captured": captured}
        return {"how": How.RESULT.value, **self._values(element)}

    def _values(self, element: Element) -> Data:
        position = element.position and dataclasses.asdict(element.position)
        return {"tag": element.tag.decode(), "tensors": list(map(self._tensor, element.tensors)), "position": position}

    def _step(self, element: Element) -> Data:
        step = {"how": element.how.value, "inputs": list(map(self.add, element.inputs)), "number": element.number}
        if element.function is not None:
            return step | self._call(element, element.function)
        if element.how in (How.RECORD, How.RESULT):
            return step | self._values(element)
        if (call := element.gatherer) is not None:
            names = class_of(call.site.method).saved_arguments
            arguments = {name: tf.nest.map_structure(self._tensor, call[name]) for name in names}
            return step | {"op": call.op, "arguments": arguments}
        return step

    def add(self, element: Element) -> int:
        return self._add("steps", element, lambda: self._step(element))


class SavedVariable(NamedTuple):
    name: str
    value: TfTensor
    #: When the pipeline was first opened, if it is small.
    first: TfTensor | None


class Reading:
    """Makes the saved steps' elements."""

    def __init__(self, data: Data, read: Reader | None = None) -> None:
        self._data = data
        self.files: dict[bytes, bytes] = dict(data["files"])
        self._read = read or self.files.__getitem__
        self._lookup = Lookup()
        #: How many random ops of each type its functions have.
        self.seeded = collections.Counter[str]()

    def variables(self) -> list[SavedVariable]:
        found = []
        for about in self._data.get("variables", ()):
            value = self.tensor(self._data["captured"][about["captured"]]["variable"])
            first = None if about["first"] is None else self.tensor(about["first"])
            found.append(SavedVariable(about["name"], value, first))
        return found

    def tensor(self, index: int) -> TfTensor:
        def parse() -> TfTensor:
            encoded = self._data["tensors"][index]
            dtype = type(tf.make_tensor_proto(0)).FromString(encoded).dtype
            if dtype == tf.resource:
                raise ValueError("a tensor is the handle of a resource")
            return tf.io.parse_tensor(encoded, dtype)

        return self._lookup.once(("tensor", index), parse)

    def _captured(self, index: int) -> TfTensor:
        def make() -> Any:
            saved = {name: self.tensor(at) for name, at in self._data["captured"][index].items()}
            if "tensor" in saved:
                return saved["tensor"]
            if "variable" in saved:
                value = saved["variable"]
                return kernels.new_variable(value, value.dtype.as_datatype_enum, value)
            table = tf.raw_ops.AnonymousHashTable(key_dtype=saved["keys"].dtype, value_dtype=saved["values"].dtype)
            tf.raw_ops.LookupTableImportV2(table_handle=table, **saved)
            return table

        return self._lookup.once(("captured", index), make)

    def _function(self, index: int, captured: list[TfTensor]) -> TracedFunction:
        def make() -> TracedFunction:
            saved = self._data["functions"][index]
            traced = bodies.with_captured(saving.load(saved["graph"], self._read, self.seeded), captured)
            named = saved["name"] and SimpleNamespace(name=str(saved["name"]))
            site = CallSite(str(saved["stage"]), (str(saved["place"][0]), int(saved["place"][1])), named)
            function = TracedFunction(traced, captured, site)
            function.keeps_rows = bool(saved["keeps_rows"])
            return function

        return self._lookup.once(("function", index), make)

    def _gatherer(self, step: Data) -> Call | None:
        if "op" not in step:
            return None
        stage_class = class_of(stage_table.methods_by_op()[step["op"]])
        arguments = {}
        for name in stage_class.saved_arguments:
            arguments[name] = tf.nest.map_structure(self.tensor, step["arguments"][name])
        return stage_class.restored(step["op"], arguments)

    def _stored(self, step: Data, inputs: list[Element]) -> Element:
        position = step["position"] and Position(**step["position"])
        tensors = list(map(self.tensor, step["tensors"]))
        return Element(step["tag"].encode(), tensors, how=How(step["how"]), inputs=inputs, position=position)

    def _run(self, step: Data, inputs: list[Element]) -> Element:
        match How(step["how"]):
            case How.RECORD | How.RESULT:
                return self._stored(step, inputs)
            case How.CALL:
                captured = list(map(self._captured, step["captured"]))
                return elements.called(self._function(step["function"], captured), inputs[0], captured, step["number"])
            case How.BATCH:
                return elements.batched(inputs, self._gatherer(step))
            case How.ROW:
                return elements.row_of(inputs[0], step["number"])
            case How.PART:
                return elements.part_of(inputs[0], step["number"])
            case How.ZIP:
                return elements.zipped(inputs)
            case How.CHOICE:
                return elements.chosen(inputs[0], step["number"])

    def _outline(self, step: Data, inputs: list[Element]) -> Element:
        how = How(step["how"])
        if how in (How.CALL, How.RESULT) and inputs:
            return inputs[0]
        if how is How.RECORD and tags.has_rows(step["tag"].encode()):  # Its rows could not be had one by one.
            rows = [Element(row.tag, row.tensors) for row in elements.rows_of(self._stored(step, inputs))]
            return Element(tags.NONE, [], how=How.BATCH, inputs=rows)
        if how in (How.RECORD, How.RESULT):
            return self._stored(step, inputs)
        return Element(tags.NONE, [], how=how, inputs=inputs, number=step["number"])

    def _made(self, make: Callable[[Data, list[Element]], Element], key: str) -> list[Element]:
        def step(index: int) -> Element:
            if index not in made:
                about = self._data["steps"][index]
                if not all(0 <= given < index for given in about["inputs"]):
                    raise ValueError("a step comes before its input")
                made[index] = make(about, list(map(step, about["inputs"])))
            return made[index]

        made: dict[int, Element] = {}
        try:
            return list(map(step, self._data.get(key, ()) if key == _CONTROLS else self._data[key]))
        except _DAMAGE as error:
            raise TraceError(f"the saved input is damaged ({type(error).__name__}: {error})") from None

    def batches(self) -> list[Element]:
        return self._made(self._run, "batches")

    def outlines(self, of_controls: bool = False) -> list[Element]:
        """An outline leaves out the functions, and runs nothing: only its records have tensors."""
        return self._made(self._outline, _CONTROLS if of_controls else "batches")

    def failing(self) -> Element:
        """For a saved failure: the call or the batch that raises, with its inputs. No call of Python is saved."""
        last = self._data["steps"][self._data["batches"][0]]

        def up_to_it(step: Data, inputs: list[Element]) -> Element:
            if step is not last:
                return self._run(step, inputs)
            if How(step["how"]) is not How.CALL:
                return Element(tags.NONE, [], how=How(step["how"]), inputs=inputs)
            captured = list(map(self._captured, step["captured"]))
            function = self._function(step["function"], captured)
            return Element(tags.NONE, [], how=How.CALL, inputs=inputs, function=function, captured=captured)

        return self._made(up_to_it, "batches")[0]


def _are_same(first: list[TfTensor], second: list[TfTensor]) -> bool:
    pairs = [pair for pair in zip(first, second, strict=True) if matching.has_value(pair[0])]
    return all(matching.same(*map(matching.array_of, pair)) for pair in pairs)


def record_files(data: Data) -> set[str]:
    """The files that the saved records came from."""
    sources = (source for step in data["steps"] if "tag" in step for source in tags.sources(step["tag"]))
    return {source.file for source in sources if source.file}


def stamp(file: str) -> list[int] | None:
    """What shows that a local file has not been written to."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(file.removeprefix("file://"))
        return [status.st_size, status.st_mtime_ns]
    return None


def _written(made: Sequence[Element], pipelines: Sequence[Pipeline], controls: Sequence[Element] = ()) -> Data:
    writer = _Writer()
    data = writer.data
    data["batches"] = list(map(writer.add, made))
    data[_CONTROLS] = list(map(writer.add, controls))
    data["parts"] = pipelines[0].carried.count
    data["pipelines"] = len(set(pipelines))
    data["selection"] = selection.describe(pipelines[0].plain, record_files(data))
    data["stamps"] = [[file, stamp(file)] for file in sorted(record_files(data))]
    data["phase"] = pipelines[0].phase and dataclasses.asdict(pipelines[0].phase)
    return data


def _keeping_files(data: Data) -> Reading:
    """It adds to the data each file that its functions read."""
    files = dict[bytes, bytes]()

    def read(name: bytes) -> bytes:
        if name not in files:
            files[name] = tf.io.read_file(name).numpy()
            data["files"].append([name, files[name]])
        return files[name]

    return Reading(data, read)


def _save(batch: Batch) -> Data:
    shares = batch.whole_elements()
    data = _written([share.made for share in shares], [share.logged.pipeline for share in shares])
    pairs = zip(_keeping_files(data).batches(), shares, strict=True)
    data["exact"] = all(_are_same(made.tensors, share.logged.flat) for made, share in pairs)
    return data


def save(batch: Batch) -> Data | Unknown:
    with unseen():
        try:
            return _save(batch)
        except NotRepeatable:
            return Unknown("the batch cannot be made again from its records, as after a scan or from a cache file")
        except (TraceError, *messages.OP_ERRORS) as error:
            return Unknown(f"making the batch again from its records failed ({messages.first_line(error)})")


def save_failure(making: Element, pipeline: Pipeline, controls: Sequence[Element]) -> Data:
    """`making` is a call or a batch that raises, and `controls` are inputs of the same stage that do not."""
    with unseen():
        data = _written([making], [pipeline], controls)
        trial.error_of(_keeping_files(data).batches)
    return data


def calls_python(data: Data) -> bool:
    """Whether a result of a function stands for that function, which could not be saved."""
    return any(step["how"] == How.RESULT.value for step in data["steps"])


def libraries(data: Data) -> list[Any]:
    """A FunctionDefLibrary for each saved function."""
    return [saving.parse_library(function["graph"]["library"]) for function in data["functions"]]


def node_lines(data: Data) -> Iterator[tuple[str, int]]:
    """The file and the line of each frame that made a node of the saved functions."""
    for function in data["functions"]:
        for nodes in function["graph"]["nodes"].values():
            for note in nodes.values():
                for file, line, _ in note["stack"]:
                    yield file, line


def source_files(data: Data) -> list[str]:
    """The files that have the lines of the saved functions, and those that opened the pipeline."""
    files = [function["place"][0] for function in data["functions"]]
    files += [file for file, _ in data["phase"]["stack"]] if data.get("phase") else []
    return files + [file for file, _ in node_lines(data)]


def run(data: Data) -> list[Remade]:
    """Run the saved functions on the saved records. There is a batch for each replica and each pipeline."""
    with unseen():
        return list(map(Remade, Reading(data).batches()))
