"""Adds to a finding the batch, and the rows of it that are at fault."""

import dataclasses
import itertools
from collections.abc import Sequence

from eagerdbg.analysis import batches, growth, values
from eagerdbg.analysis.op_types import DELIVERIES
from eagerdbg.analysis.rows import rows_at
from eagerdbg.analysis.stacks import is_users_where
from eagerdbg.analysis.why.causes.cause import Blame, Cause
from eagerdbg.analysis.why.finding import BatchRole, Finding
from eagerdbg.analysis.why.origins import FaultOrigin
from eagerdbg.analysis.why.suspects import Hop
from eagerdbg.trace import query, tags
from eagerdbg.trace.events import ElementFailed, ElementReturned, ElementSeen
from eagerdbg.trace.records import Array, Element, Op, Tensor
from eagerdbg.trace.trace import Trace


def with_batch(finding: Finding, record: ElementSeen | ElementFailed | None) -> Finding:
    return dataclasses.replace(finding, batch=tags.sources(record.tag) if record else ())


def with_element(finding: Finding, record: ElementSeen | ElementFailed | None) -> Finding:
    """An element as a whole is at fault only if it is no batch: a batch may have lost track of its rows."""
    if record is None or tags.is_batch(record.tag.encode()):
        return with_batch(finding, record)
    return dataclasses.replace(with_batch(finding, record), sources=tuple(dict.fromkeys(tags.sources(record.tag))))


def _with_these_rows(finding: Finding, element: Element, rows: list[int]) -> Finding:
    sources = dict.fromkeys(source for row in rows for source in (element.rows or ())[row])
    return dataclasses.replace(finding, batch=element.sources, rows=tuple(rows), sources=tuple(sources))


def _is_thinned_by_where(hop: Hop) -> bool:
    """Whether a tf.where of the user's drops some of the values on their way. Dropout picks at random."""
    for before, after in itertools.pairwise(hop.onward()):
        is_thinned = values.count(after.tensor, after.value) < values.count(before.tensor, before.value)
        if is_thinned and is_users_where(after.op):
            return True
    return False


def _places(hop: Hop) -> tuple[Tensor, Array] | None:
    """Where the value was that did the damage."""
    places = hop.places()
    if places is None or (hop.selected is None and _is_thinned_by_where(hop)):
        return None
    return hop.tensor, places


def _blame(trace: Trace, op: Op, cause: Cause) -> Blame:
    if cause.blame not in (Blame.ODD_ROWS, Blame.ZERO_ROWS):
        return cause.blame
    if not growth.weights_behind(trace, op):
        return Blame.ROWS
    delivery = batches.delivery_behind(trace, op)
    if delivery is None:
        return Blame.NO_INPUT
    if cause.blame is Blame.ZERO_ROWS:
        return Blame.ROWS if any(map(values.has_zeros, delivery.outputs)) else Blame.NO_INPUT
    return Blame.ROWS if batches.odd_size(trace, delivery) else Blame.NO_INPUT


def item_on(path: Sequence[Op]) -> Op | None:
    """The op that gave an item of a PyDataset. The stages of the dataset that Keras makes of one mean nothing."""
    return next((op for op in path if op.element and any(source.kind == "item" for source in op.element.sources)), None)


def _rows_of(element: Element, batch: Element) -> tuple[int, ...]:
    """The rows that an element became."""
    rows = list(enumerate(batch.rows or ()))
    if same := tuple(row for row, sources in rows if sources == element.sources):
        return same
    # A later zip adds sources to a row. Its other input may bring the element's own into a second row.
    holding = tuple(row for row, sources in rows if set(element.sources) <= set(sources))
    return holding if len(holding) == 1 else ()


def _spoils_every_row(trace: Trace, origin: FaultOrigin) -> bool:
    """Whether a stage's function has made a batch non-finite throughout, of elements that were not."""
    returned = query.element_event(trace, origin.hop.op.index, ElementReturned)
    given = next((hop for hop in origin.hop.onward() if hop.op.type in DELIVERIES and hop.op.element), None)
    places = given.places() if given else None
    if returned is None or returned.bad_inputs or places is None or not places.ndim:
        return False
    return bool(places.reshape(len(places), -1).any(axis=1).all())


def with_rows(trace: Trace, finding: Finding, origin: FaultOrigin, cause: Cause) -> Finding:
    op = origin.hop.op
    if item := item_on(finding.path):
        given = next((hop for hop in origin.hop.onward() if hop.op == item), origin.hop)
        return with_places(trace, finding, item, dataclasses.replace(cause, at=_places(given)))
    record = origin.call or batches.element_behind(trace, op)
    if record is None:
        return finding
    element = tags.element(record.stage, record.index, record.tag)
    if element.rows is None and not tags.is_batch(record.tag.encode()) and (op.element or origin.call):
        leaving = next((later.element for later in finding.path if later.type in DELIVERIES and later.element), None)
        batch = leaving or element
        if len(set(batch.rows or ())) > 2 and _spoils_every_row(trace, origin):
            return dataclasses.replace(finding, batch=batch.sources, _batch_role="whole")
        return dataclasses.replace(finding, batch=batch.sources, rows=_rows_of(element, batch), sources=element.sources)
    blame = _blame(trace, op, cause)
    if blame in (Blame.NO_INPUT, Blame.BATCH):
        role: BatchRole = "whole" if blame is Blame.BATCH else "innocent"
        return dataclasses.replace(finding, batch=element.sources, _batch_role=role)
    at = cause.at or _places(origin.hop)
    size = len(element.rows or ())
    rows = rows_at(op, *at, size) if at and size else []
    # What goes wrong in most rows is the program's doing, unless the rows came that way.
    if rows and (len(rows) <= max(size // 2, 1) or origin.call or cause.at):
        return _with_these_rows(finding, element, rows)
    if rows:
        return dataclasses.replace(finding, batch=element.sources, _batch_role="whole")
    return with_element(finding, record)


def with_places(trace: Trace, finding: Finding, op: Op, cause: Cause) -> Finding:
    """For a cause that knows its own places in the batch behind this op, or else none."""
    record = batches.element_behind(trace, op)
    if record is not None and cause.at is not None:
        element = tags.element(record.stage, record.index, record.tag)
        if element.rows and (rows := rows_at(op, *cause.at, len(element.rows))):
            return _with_these_rows(finding, element, rows)
    return with_element(finding, record)
