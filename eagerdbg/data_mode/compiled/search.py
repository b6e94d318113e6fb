"""Derives the sources of a pipeline that ran without ids, from one whole pass over a copy that has them.

The copy cannot go in the program's order. So a row is named only if one element of the pass alone gives its very
values. For an error, the first element is named that fails with one of its type.
"""

import collections
import contextlib
import dataclasses
import functools
import time
import weakref
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Dataset, Tensors, call_notes, earlier, iterators, rings
from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.compiled import matching
from eagerdbg.data_mode.compiled.batch import LoggedRows
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import Carrier, IdContext
from eagerdbg.data_mode.compiled.failed_element import PipelineFailure
from eagerdbg.data_mode.compiled.matching import Logged
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, key_of
from eagerdbg.data_mode.compiled.pipelines import Pipeline, registry
from eagerdbg.data_mode.compiled.suspects import Suspects
from eagerdbg.data_mode.pipeline.elements import NotRepeatable
from eagerdbg.experiment import trial
from eagerdbg.experiment.trial import Outcome

SEARCH_SECONDS = 30.0
#: The datasets whose pass has once run out of time.
_too_long = weakref.WeakSet[Dataset]()


def _in_search(fills_batches: bool, context: IdContext) -> Carried:
    return context.stage.in_search(context, fills_batches)


def _copy(dataset: Dataset, carrier: Carrier) -> Pipeline:
    copy = Pipeline(dataset, registry)
    try:
        plain = earlier.rebuilt(dataset) if call_notes.has_earlier_stage(dataset) else copy.plain
    except earlier.Unreadable:
        raise NotRepeatable from None
    copy.carried = carrier.carry(plain)
    if not copy.carried.origin.width:
        raise NotRepeatable
    return copy


def _one_pass(dataset: Dataset, stream: Stream) -> Iterator[Tensors | Exception]:
    pull = iterators.open_stream(rings.unfused(stream))
    deadline = time.monotonic() + SEARCH_SECONDS
    while time.monotonic() < deadline:
        try:
            yield pull()
        except tf.errors.OutOfRangeError:
            return
        except messages.OP_ERRORS as error:
            yield error
    _too_long.add(dataset)
    raise TimeoutError


def _rows(tensors: Tensors) -> Iterator[tuple[bytes, ...]]:
    def as_bytes(column: np.ndarray) -> list[bytes]:
        if column.dtype == object:
            return [repr(row).encode() for row in column.tolist()]
        return [row.tobytes() for row in column]

    return zip(*map(as_bytes, map(matching.array_of, tensors)), strict=False)


def _elements_among(given: Tensors, specs: list[tf.TensorSpec]) -> Iterator[Tensors]:
    """The runs of tensors that have the form of a batch. Those of several replicas lie interleaved."""
    for stride in reversed(range(1, len(given) // len(specs) + 1 if len(specs) > 1 else 2)):
        for start in range(len(given) - stride * (len(specs) - 1)):
            run = given[start::stride][: len(specs)]
            pairs = zip(run, specs, strict=True)
            fits = all(
                t.shape.rank and t.dtype == s.dtype and s.shape[1:].is_compatible_with(t.shape[1:]) for t, s in pairs
            )
            if fits and len({len(tensor) for tensor in run}) == 1 and matching.are_telling(run):
                yield run


def shares(dataset: Dataset, given: Tensors) -> list[LoggedRows]:
    """The batches of a dataset that are among some tensors."""
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) and spec.shape.rank != 0 for spec in specs):
        return []
    if dataset in _too_long or not (runs := list(_elements_among(given, specs))):
        return []
    copy = _copy(dataset, Carrier(functools.partial(_in_search, True), is_copy=True))
    if copy.carried.origin.row() is None:
        return []
    wanted = {row for run in runs for row in _rows(run)}
    found = collections.defaultdict[object, dict[object, Ids]](dict)
    for element in _one_pass(dataset, copy.carried.stream):
        for at, row in enumerate([] if isinstance(element, Exception) else _rows(element[: len(specs)])):
            if row in wanted and len(found[row]) < 2:
                assert isinstance(element, list)
                ids = [column.numpy()[at] for column in element[len(specs) :]]
                found[row][key_of(ids)] = ids
    result: list[LoggedRows] = []
    taken: set[int] = set()
    for run in runs:
        choices = [list(found[row].values()) for row in _rows(run)]
        # One replica's labels can equal another's by chance.
        if all(choices) and taken.isdisjoint(map(id, run)):
            taken.update(map(id, run))
            columns = [tf.stack(column) for column in zip(*(equal[0] for equal in choices), strict=True)]
            doubtful = frozenset(row for row, equal in enumerate(choices) if len(equal) > 1)
            result.append(LoggedRows(Logged(copy, len(result), [*run, *columns]), doubtful=doubtful))
    return result


def failure(dataset: Dataset, error: Exception) -> PipelineFailure | None:
    copy = _copy(dataset, Carrier(functools.partial(_in_search, False), is_copy=True, taps_all=True))
    with contextlib.suppress(TimeoutError):
        for again in _one_pass(dataset, copy.carried.stream):
            is_alike = isinstance(again, Exception) and trial.of_error(again, error) is Outcome.FAULT
            if is_alike and (found := Suspects(error, copy.carried.taps, Lookup()).first_failure()):
                return dataclasses.replace(found, index=None, pipeline=copy)
    return None
