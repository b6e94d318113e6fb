"""Names the sources of a step's batch, and shows that batch to a recording."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import tensorflow as tf

from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import sources
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.experiment.rows import Changes, row_count
from eagerdbg.guard.step import array_rows
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.op_callbacks.recording import keras_inputs
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import tags
from eagerdbg.training import variables

BATCH_FILE = "batch.npz"
_VAGUE = "position", "unknown"
_NOT_MADE_AGAIN = (
    "it came out of the pipeline, whose functions did not make it a second time: one draws at random, or calls Python"
)
_NOT_WATCHED = "the batch had it when it reached the step: it is in the data, or code before the step has made it"


class Pipeline(Protocol):
    def replay(self) -> bytes | None:
        """Make the non-finite rows again, op by op, and give their tag with those calls in it."""

    def made(self) -> list[Element]:
        """Its elements, made again from their records. Raises NotRepeatable."""

    def earlier(self) -> list[Element]:
        """Some that the same pipelines gave before."""

    def changes(self, given: Sequence[TfTensor], others: Sequence[list[TfTensor]]) -> Changes:
        """What takes the place of a step's tensors, if the pipeline gives `others` in the place of `made()`."""


@dataclass(eq=False)
class ReplicaBatch:
    """One replica's part of a batch, or all of it."""

    tensors: Sequence[TfTensor]
    tag: bytes
    pipeline: Pipeline | None = None
    #: If it has a NaN that need not be in the data: where else that may be from. Showing it can set this.
    doubt: str | None = None
    #: The line of the Python code that made it, if that is known.
    place: tuple[str, int] | None = None
    #: By their identities, the tensors that are as their sources gave them, and what to call each.
    names: Mapping[int, str] = field(default_factory=dict)
    #: The pipeline that has only brought it, from the arrays or the PyDataset that its tag names.
    brought_by: sources.Batch | None = None

    def show(self, location: Location | None = None) -> None:
        """As an element, so that what is computed from it leads back to its sources."""
        is_spoiled = not all(map(variables.is_finite, self.tensors))
        tag = self.pipeline.replay() if self.pipeline and is_spoiled else None
        if self.pipeline and is_spoiled and tag is None:
            self.doubt = _NOT_MADE_AGAIN
        call = StageCall(tags.OUTPUT, "", self.place or ("", 0), None, tag or self.tag)
        location = location or stream.locator.here()
        stream.publish(
            ExecutedOp("IteratorGetNext", (), (), self.tensors, (), None, math.nan, location, call, None, {})
        )


def _saved_row(row: int) -> bytes:
    return tags.source("row", row, label=BATCH_FILE)


def by_position(batch: Sequence[TfTensor]) -> dict[int, str]:
    return {id(part): f"part {at} of the batch" for at, part in enumerate(batch)}


def _in_arrays(arrays: Sequence[array_rows.Named], batch: Sequence[TfTensor], first: int) -> ReplicaBatch | None:
    count = row_count(batch)
    found = array_rows.rows_in(arrays, [part for part in batch if tensors.shape_of(part)[:1] == (count,)])
    if found is None:
        return None
    row_tags = []
    for at, row in enumerate(found.rows):
        row_tags.append(_saved_row(first + at) if row is None else tags.source("row", row, label=found.label))
    return ReplicaBatch(batch, tags.rows(row_tags), names=found.names)


def _item_of(groups: Sequence[Sequence[TfTensor]], at: int) -> keras_inputs.Item | None:
    """The item of a PyDataset that one of a step's groups is, or is a replica's part of."""
    if item := keras_inputs.item_of(groups[at]):
        return item
    count = row_count(groups[at])
    if len(groups) == 1 or not count:
        return None
    try:
        whole = [tf.concat(parts, 0) for parts in zip(*groups, strict=True)]
    except (ValueError, tf.errors.OpError):  # They are not the parts of one batch.
        return None
    item = keras_inputs.item_of(whole)
    return item and item._replace(tag=tags.rows(tags.split(item.tag, len(whole[0]))[:count]))


class Naming:
    """The shares of one step's batch."""

    def __init__(self, groups: Sequence[Sequence[TfTensor]]) -> None:
        """Each group is what one replica was given, or what one pull gave."""
        #: Why the sources of a share are not known.
        self.gap: str | None = None
        self.shares: list[ReplicaBatch] = []
        first = 0
        with pause.paused():
            for at, group in enumerate(groups):
                self.shares += self._name(group, first, _item_of(groups, at))
                first += row_count(group) or 0

    def _name(self, group: Sequence[TfTensor], first: int, item: keras_inputs.Item | None) -> Iterator[ReplicaBatch]:
        count = row_count(group)
        unnamed = tags.NONE if count is None else tags.rows(_saved_row(first + row) for row in range(count))
        in_fit = _in_arrays(array_rows.given_to_fit(), group, first)
        are_all_in_fit = in_fit is not None and BATCH_FILE.encode() not in in_fit.tag
        found = sources.find(group, may_search=not are_all_in_fit)
        brought_by = found if isinstance(found, sources.Batch) else None
        if in_fit and are_all_in_fit:
            # What else Keras has put in the batch, such as the weights of classes, goes by the same rows.
            yield dataclasses.replace(in_fit, names={**by_position(group), **in_fit.names}, brought_by=brought_by)
            return
        # A position in a generator says less than a row of the array that it was cut from.
        is_named = isinstance(found, sources.Batch) and any(
            source.kind not in _VAGUE for source in tags.sources(found.tag)
        )
        if not is_named and (in_arrays := in_fit or _in_arrays(array_rows.of_program(), group, first)):
            yield dataclasses.replace(in_arrays, brought_by=brought_by)
        elif not is_named and item is not None:
            yield ReplicaBatch(group, item.tag, place=item.place, names=by_position(group), brought_by=brought_by)
        elif isinstance(found, sources.Batch):
            # The program may have changed a part on its way from the pipeline. Its NaN is then not the file's.
            from_pipeline = set(map(id, found.tensors))
            spoiled = {id(part) for part in group if id(part) not in from_pipeline and not variables.is_finite(part)}
            kept = [part for part in group if id(part) not in spoiled]
            yield ReplicaBatch(kept, found.tag, found, names=found.names())
        elif count is not None:
            self.gap = found.why
            yield ReplicaBatch(group, unnamed, doubt=_NOT_WATCHED, names=by_position(group))
