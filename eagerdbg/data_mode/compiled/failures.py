"""Finds the element behind an error that came out of a compiled pipeline.

An error carries no id, so the suspects are tried. Slow stages always have a tap that holds them. For the others, a copy
of the pipeline is run with taps everywhere.
"""

import dataclasses
import time

import tensorflow as tf

from eagerdbg._tf.data import call_notes, iterators, rings
from eagerdbg._tf.data.rings import Limits, Ring
from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.compiled import suspects
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import Carrier
from eagerdbg.data_mode.compiled.failed_element import PipelineFailure
from eagerdbg.data_mode.compiled.origins import Lookup, as_ids
from eagerdbg.data_mode.compiled.pipelines import Pipeline
from eagerdbg.data_mode.compiled.suspects import Suspects
from eagerdbg.data_mode.pipeline import positions
from eagerdbg.data_mode.pipeline.elements import NotRepeatable
from eagerdbg.data_mode.pipeline.label import label_of
from eagerdbg.data_mode.pipeline.stage import noted_stages, stage_of
from eagerdbg.experiment import trial
from eagerdbg.experiment.trial import Outcome

SEARCH_SECONDS = 60.0
#: How far past the last record that came out a reader is taken to be.
_READ_AHEAD = 200_000


def _in_generator(error: Exception, pipeline: Pipeline) -> PipelineFailure | None:
    """A generator cannot be tried again, but its own exception was seen."""
    places = {stage.label.place for stage in stage_of(pipeline.plain).upstream() if stage.comes_from_generator}
    for failure in list(call_notes.generator_failures):
        if failure.moment > pipeline.opened_at and failure.site.place in places:
            call_notes.generator_failures.remove(failure)
            label = label_of(failure.site)
            return PipelineFailure(label, positions.tag(label, failure.position), failure.position, error)
    return None


def _last_out(log: Ring, since: int, carried: Carried, lookup: Lookup) -> tuple[int, bytes | None]:
    """How many elements have come out, and the tag of the last."""
    entries = [entry for entry in log.entries() if entry.number >= since]
    if not entries:
        return 0, None
    ids = as_ids(entries[-1].tensors[-carried.origin.width :])
    return entries[-1].number + 1 - since, carried.origin.tag(ids, lookup)


def _run_to_error(logged: Stream, log: Ring, error: Exception, count: int, deadline: float) -> bool:
    """Whether a new iterator raises such an error when about `count` elements have come out."""
    since = log.count()
    pull = iterators.open_stream(rings.unfused(logged).batch(64))
    while time.monotonic() < deadline and log.count() - since <= count + 1024:
        again = trial.error_of(pull)
        if isinstance(again, tf.errors.OutOfRangeError):
            return False
        if trial.of_error(again, error) is Outcome.FAULT and (log.count() - since >= count or not count):
            return True
    return False


def _in_copy(error: Exception, pipeline: Pipeline, last: tuple[int, bytes | None]) -> PipelineFailure | None:
    """The copy's shuffles have the same seeds, so one of its first few iterators goes through the same order.

    If none does, an element that fails in another order is to blame all the same.
    """
    copy = Carrier(is_copy=True, taps_all=True).carry(pipeline.plain)
    ids = pick(copy.stream, range(copy.count, len(copy.stream.specs)))
    log = Ring(ids.specs, Limits(1, 1, 0))
    logged = pick(log.fed_by(ids), [len(ids.specs)], [tf.constant(0)])
    shuffles = [stage.call for stage in noted_stages(pipeline.plain) if stage.draws_in_each_pass]
    rounds = max((call.notes.get("openings", 1) for call in shuffles), default=1)
    deadline = time.monotonic() + SEARCH_SECONDS
    other = None
    for _ in range(rounds):
        since = log.count()
        lookup = Lookup()
        for tap in copy.taps:
            tap.count_at_opening = tap.ring.count()
        if not _run_to_error(logged, log, error, last[0] if pipeline.errors > 1 else 0, deadline):
            continue
        is_same_run = _last_out(log, since, copy, lookup) == last
        if is_same_run or other is None:
            found = Suspects(error, copy.taps, lookup).first_failure()
            if found and is_same_run:
                return found
            other = other or found
    return other and dataclasses.replace(other, index=None)


def _failure(error: Exception, pipeline: Pipeline) -> PipelineFailure | None:
    assert pipeline.log is not None
    lookup = Lookup()
    last = _last_out(pipeline.log, pipeline.count_at_opening, pipeline.carried, lookup)
    if failure := Suspects(error, pipeline.carried.taps, lookup).first_failure() or _in_generator(error, pipeline):
        return failure
    if isinstance(error, tf.errors.DataLossError):
        for (origin, cursor), position in lookup.read.items():
            if failure := suspects.in_file(origin, cursor, range(position, position + _READ_AHEAD), error):
                return failure
    try:
        return _in_copy(error, pipeline, last)
    except NotRepeatable:
        return None


def in_pipeline(error: Exception, pipeline: Pipeline) -> PipelineFailure | None:
    failure = _failure(error, pipeline)
    return failure and dataclasses.replace(failure, pipeline=pipeline)
