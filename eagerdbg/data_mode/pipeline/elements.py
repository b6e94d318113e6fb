"""An element that has been made again from its raw records, with each step of its making."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, streams
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.trace import tags


class NotRepeatable(Exception):
    """The element cannot be made again."""


class How(enum.Enum):
    #: As the pipeline's start gave it. In an inner dataset, its input is the outer element.
    RECORD = "record"
    #: Computed in a way that cannot be repeated, from its input if it has one.
    RESULT = "result"
    #: By a function. If `number` is not 0, the function takes batches, and is given that many copies of the row.
    CALL = "call"
    BATCH = "batch"
    #: Its input's row, or its input's flat tensor, of that `number`.
    ROW = "row"
    PART = "part"
    ZIP = "zip"
    #: From the one of several datasets that has that `number`.
    CHOICE = "choice"


@dataclass(frozen=True)
class Position:
    """Where a pipeline's start gave a record."""

    #: The stage's method.
    kind: str
    index: int
    #: How many functions its dataset was built inside.
    depth: int


@dataclass(frozen=True, eq=False)
class Element:
    tag: bytes
    tensors: Tensors
    #: The values of the placeholders of the functions that its dataset was built in, by their `id`.
    around: dict[int, TfTensor] = field(default_factory=dict)
    how: How = How.RECORD
    inputs: Sequence["Element"] = ()
    number: int = 0
    position: Position | None = None
    function: TracedFunction | None = None
    captured: Sequence[TfTensor] = ()
    #: The stage that made a batch, with real arguments; None if the rows were stacked.
    gatherer: Call | None = None

    def value_of(self, argument: Any) -> Any:
        """The real value of an argument of a dataset op, which is symbolic if a function built the dataset."""
        if isinstance(argument, list | tuple):
            return [self.value_of(item) for item in argument]
        if not tf.is_symbolic_tensor(argument):
            return argument
        needed, evaluate = bodies.evaluator(argument)
        if any(id(placeholder) not in self.around for placeholder in needed):
            raise NotRepeatable
        return evaluate(*(self.around[id(placeholder)] for placeholder in needed))[0]

    def real(self, call: Call) -> Call:
        """Its input datasets are left as they are."""
        arguments = {name: value for name, value in call.arguments.items() if name != "input_dataset"}
        return call.changed(**{name: self.value_of(value) for name, value in arguments.items()})


NOTHING = Element(tags.NONE, [])


def as_batch(tensors: Tensors, copies: int) -> Tensors:
    return [tf.stack([tensor] * copies) for tensor in tensors] if copies else tensors


def called(function: TracedFunction, given: Element, captured: Tensors, copies: int = 0) -> Element:
    results = function(as_batch(given.tensors, copies), captured)
    tensors = [tensor[0] for tensor in results] if copies else results
    tag = given.tag if function.keeps_rows else tags.mixed(given.tag)
    return Element(tag, tensors, given.around, How.CALL, [given], copies, function=function, captured=captured)


def _gather(rows: Sequence[Element], call: Call) -> Tensors:
    specs = tuple(tf.TensorSpec(None, tensor.dtype) for tensor in rows[0].tensors)
    packed = tf.stack([streams.pack(*row.tensors) for row in rows])
    return call.changed(batch_size=len(rows)).over_packed(packed, specs).only_element()


def batched(rows: Sequence[Element], gatherer: Call | None = None) -> Element:
    if gatherer is None:
        tensors = [tf.stack(column) for column in zip(*(row.tensors for row in rows), strict=True)]
    else:
        tensors = _gather(rows, gatherer)
    return Element(tags.rows(row.tag for row in rows), tensors, rows[0].around, How.BATCH, rows, gatherer=gatherer)


def row_of(whole: Element, row: int) -> Element:
    tag = tags.split(whole.tag, len(whole.tensors[0]))[row]
    return Element(tag, [tensor[row] for tensor in whole.tensors], whole.around, How.ROW, [whole], row)


def rows_of(whole: Element) -> list[Element]:
    rows = []
    for row, tag in enumerate(tags.split(whole.tag, len(whole.tensors[0]))):
        rows.append(Element(tag, [tensor[row] for tensor in whole.tensors], whole.around, How.ROW, [whole], row))
    return rows


def part_of(whole: Element, at: int) -> Element:
    return Element(whole.tag, [whole.tensors[at]], whole.around, How.PART, [whole], at)


def zipped(parts: Sequence[Element]) -> Element:
    around = {key: value for part in parts for key, value in part.around.items()}
    tensors = [tensor for part in parts for tensor in part.tensors]
    return Element(tags.join(part.tag for part in parts), tensors, around, How.ZIP, parts)


def chosen(element: Element, number: int) -> Element:
    return Element(element.tag, element.tensors, element.around, How.CHOICE, [element], number)
