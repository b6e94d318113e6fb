"""Follows the wanted element through some pipelines, and tells of the one that it matters in."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Dataset, Variant, call_notes, calls, earlier
from eagerdbg._tf.ops import kernels
from eagerdbg.data_mode.follow import components
from eagerdbg.data_mode.follow.names import Effort, Names
from eagerdbg.data_mode.follow.seen import CannotTell, Seen, Stop
from eagerdbg.data_mode.follow.walk import StepThrough, Walk
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.errors import UsageError
from eagerdbg.trace.journey import Fate, Journey, StageResult
from eagerdbg.trace.wanted import Wanted
from eagerdbg.training.variables import Snapshot

#: Of the elements that stages make of the wanted one, how many are tried in search of one that comes out.
_MAX_FORMS = 2000
_MAX_OTHERS = 4


class NoMatch(UsageError):
    """No pipeline has the wanted element."""


@dataclass(frozen=True)
class Candidate:
    """A pipeline of the program's."""

    last: Stage
    #: Whether a model is given it.
    is_fed: bool = False
    #: Whether no other is built on it.
    is_final: bool = True
    is_read: bool = False


@contextlib.contextmanager
def _variables_put_back(last: Stage) -> Iterator[None]:
    """A function may count its calls, or draw from a generator, as Keras's random layers do."""
    functions = [function for stage in last.upstream() for function in stage.call.functions]
    captured = [tensor for function in functions for tensor in function.captured_inputs]
    handles = [tensor for tensor in captured if not tf.is_symbolic_tensor(tensor) and kernels.is_handle(tensor)]
    snapshot = Snapshot.of(handles)
    try:
        yield
    finally:
        snapshot.restore()


def _outcome(walk: Walk) -> Seen | None:
    """The first form of the element that comes out or fails, else the one that gets farthest."""
    farthest = None
    with _variables_put_back(walk.last):
        forms = walk.follow(walk.last)
        for seen in itertools.islice(forms, _MAX_FORMS):
            if seen.awaits_reader and seen.fate is Fate.DELIVERED:
                walk.names.misses[f"no stage reads {seen.source} line by line or record by record"] = None
            elif seen.fate is not Fate.DROPPED:
                return seen
            elif farthest is None or len(seen.stops) > len(farthest.stops):
                farthest = seen
        if farthest is not None and next(forms, None) is not None:
            last = farthest.stops[-1]
            note = f"it drops the first {_MAX_FORMS:,} elements that are made of this one, and there are more"
            stops = (*farthest.stops[:-1], dataclasses.replace(last, notes=(note,)))
            return dataclasses.replace(farthest, fate=Fate.UNKNOWN, stops=stops)
    return farthest


def _result(stop: Stop) -> StageResult:
    place = stop.stage.label.place
    file, line = (None, None) if place == calls.NO_PLACE else place
    return StageResult(stop.stage.shown_name, file, line, components.of(stop), stop.notes, stop.error, stop.is_partner)


def _names_files_for(stop: Stop, following: Stop) -> bool:
    """Whether it is the stage in which a reader takes slices of its files' names."""
    return stop.stage.lists_files and following.stage.is_inner and following.stage.label.place == stop.stage.label.place


def _shown_stops(seen: Seen) -> list[Stop]:
    """Without the stages that tf.data adds for itself, unless there is something to say of one."""
    shown = []
    for stop, following in itertools.pairwise(seen.stops):
        if stop.notes or not (stop.stage.is_plumbing or _names_files_for(stop, following)):
            shown.append(stop)
    last = seen.stops[-1]
    if seen.has_ended or last.notes or not last.stage.is_plumbing or not shown:
        shown.append(last)
    return shown


def _rank(found: tuple[Candidate, Seen]) -> tuple[bool, ...]:
    candidate, seen = found
    is_split_off = seen.fate is Fate.DROPPED and seen.stops[-1].stage.chooses_by_position
    is_dropped = seen.fate is Fate.DROPPED
    return (
        not is_split_off,
        candidate.is_fed,
        candidate.is_final,
        not seen.is_by_chance,
        not is_dropped,
        candidate.is_read,
    )


def _aside(candidate: Candidate, seen: Seen, main: Seen) -> str:
    verdicts = {
        Fate.DELIVERED: "gives",
        Fate.DROPPED: "drops",
        Fate.FAILED: "fails on",
        Fate.UNKNOWN: "may give",
    }
    verdict = "may give" if seen.is_by_chance and seen.fate is Fate.DELIVERED else verdicts[seen.fate]
    what = "it" if seen.source == main.source else seen.source
    where = f", in {seen.stops[-1].stage.label.brief}" if seen.has_ended else ""
    return f"another pipeline, which ends in {candidate.last.label.brief}, {verdict} {what}{where}"


def _found(candidates: Sequence[Candidate], names: Names) -> list[tuple[Candidate, Seen]]:
    for names.effort in Effort:
        outcomes = [(candidate, _outcome(Walk(names, candidate.last))) for candidate in candidates]
        if found := [(candidate, seen) for candidate, seen in outcomes if seen is not None]:
            return sorted(found, key=_rank, reverse=True)
        if names.wanted.file is None:
            break
    return []


def _opaque_stages(candidates: Sequence[Candidate]) -> list[str]:
    stages = [stage for candidate in candidates for stage in candidate.last.upstream()]
    hidden = [stage for stage in stages if not stage.call.op and not stage.is_inner]
    return list(dict.fromkeys(calls.name_of(stage.variant) or "a stage of another kind" for stage in hidden))


def through(candidates: Sequence[Candidate], wanted: Wanted, step_through: StepThrough | None = None) -> Journey:
    """Of equally good candidates, the first is told of. Raises NoMatch, another UsageError, or CannotTell."""
    names = Names(wanted)
    with unseen():
        try:
            found = _found(candidates, names)
        except messages.OP_ERRORS as error:
            raise CannotTell(f"{wanted} could not be looked for: {messages.first_line(error)}") from None
        opaque = [f"no element can be followed through {name}" for name in _opaque_stages(candidates)]
        if not found:
            raise NoMatch("; ".join([names.why_none(), *opaque]))
        (main, seen), *others = found
        if step_through is not None:
            seen = _outcome(Walk(names, main.last, step_through)) or seen
        stages = tuple(map(_result, _shown_stops(seen)))
    notes = [_aside(*other, seen) for other in others if other[0].is_final or other[0].is_fed]
    doubts = [] if main.is_fed or (main.is_read and main.is_final) or seen.has_ended else opaque
    return Journey(seen.source, stages, seen.fate, (*list(dict.fromkeys(notes))[:_MAX_OTHERS], *doubts), not doubts)


def _described(dataset: Dataset) -> Variant:
    """A dataset that was built unseen is read from its graph, which has lines only for functions."""
    variant = call_notes.plain_variant(dataset)
    if all(stage.call.op or stage.is_inner or calls.name_of(stage.variant) for stage in stage_of(variant).upstream()):
        return variant
    try:
        with unseen():
            return earlier.rebuilt(dataset)
    except (earlier.Unreadable, *messages.OP_ERRORS) as error:
        reason = f"its stages cannot be read from its graph ({messages.first_line(error)})"
        raise CannotTell(f"{reason}; build the dataset in debug mode, or use `eagerdbg follow`") from None


def of_dataset(dataset: Dataset, what: object) -> Journey:
    if not isinstance(dataset, tf.data.Dataset):
        raise UsageError(f"follow takes a tf.data.Dataset, and then what to follow; not {type(dataset).__name__}")
    wanted = Wanted.parse(what)
    variant = _described(dataset)
    return through([Candidate(stage_of(variant), is_read=True)], wanted)
