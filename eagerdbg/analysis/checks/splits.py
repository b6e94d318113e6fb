"""Checks that a split keeps training and evaluation apart."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from eagerdbg._tf import names
from eagerdbg.analysis.checks import duplicates, needs, readings
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.readings import Reading, StageNode
from eagerdbg.trace import events, query, tags
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace

_SOURCES_KEPT = 100
#: These choose a part of their input.
_SELECTORS = "take", "skip", "shard", "filter", "take_while"
_APART = "give training and evaluation parts of the data that do not overlap"
_COPIES = "cut the data into parts that do not overlap, after removing duplicates and before making copies"


def _cuts(own: StageNode, other: StageNode) -> list[StageNode]:
    """The stages by which one pipeline takes its part of what it shares with another."""
    return [
        stage
        for stage in own.having("take", "skip")
        if stage not in other.upstream and stage.inputs[0] in other.upstream
    ]


def _own_selectors(own: StageNode, other: StageNode) -> list[StageNode]:
    """Without those that the other pipeline has too, or has built a second time."""
    theirs = [(stage.method, stage.built.count, stage.inputs) for stage in other.having("take", "skip")]
    found = (stage for stage in own.having(*_SELECTORS) if stage not in other.upstream)
    return [stage for stage in found if (stage.method, stage.built.count, stage.inputs) not in theirs]


def _is_one_to_one(stage: StageNode, sources: list[Source]) -> bool:
    """False if one source may be in several elements, which a sound split can then part."""
    if stage.having("concatenate", "choose_from_datasets", "unbatch", "window"):
        return False
    return not stage.having("flat_map", "interleave") or all(source.kind in ("record", "line") for source in sources)


@dataclass
class _Evaluation:
    """All the passes over one pipeline that judge a model, and the pipeline that had last trained it."""

    first: Reading
    train: StageNode
    sources: dict[Source, None] = field(default_factory=dict)
    #: Those that have been trained on too.
    leaked: list[Source] = field(default_factory=list)
    #: Whether it is not they that were trained on, but other rows with the same values or files.
    has_copies: bool = False

    def as_problem(self, certainty: Certainty, stage: StageNode, fix: str) -> Problem:
        verb = "have a copy that is" if self.has_copies else "are also"
        message = (
            f"{len(self.leaked):,} of the {len(self.sources):,} sources that the model is evaluated on "
            f"{verb} trained on, such as {tags.describe(self.leaked[:1])}"
        )
        place = stage.built.place
        sources = self.leaked[:_SOURCES_KEPT]
        return problem(ProblemKind.SPLIT_LEAK, certainty, place, message, fix, stage=stage.built.name, sources=sources)


def _by_take_and_skip(evaluation: _Evaluation) -> Problem | None:
    train = evaluation.train
    other = evaluation.first.last
    cuts = {stage.method: stage for stage in (*_cuts(train, other), *_cuts(other, train))}
    # Training on both sides of a cut is cross-validation.
    if len(cuts) != 2 or len(_cuts(train, other)) != 1 or len(_cuts(other, train)) != 1 or train.roots != other.roots:
        return None
    take = cuts["take"]
    skip = cuts["skip"]
    is_split = take.inputs == skip.inputs and take.built.count == skip.built.count
    is_peek = take in other.upstream and take.built.count == 1
    if (is_peek and not is_split) or not _is_one_to_one(skip.inputs[0], evaluation.leaked):
        return None
    stage = skip
    fix = "make the counts of take and skip agree"
    if shuffles := skip.inputs[0].having("shuffle"):
        stage = shuffles[-1]
        fix = "split before the shuffle, or give it reshuffle_each_iteration=False"
    return evaluation.as_problem("certain" if is_split else "likely", stage, fix)


def _by_other_means(trace: Trace, evaluation: _Evaluation, trained: set[Source]) -> Problem | None:
    """Programs measure a model on its training data too, so there has to be a sign that this is meant as a split."""
    train = evaluation.train
    other = evaluation.first.last
    leaked = evaluation.leaked
    if not _is_one_to_one(other, leaked):
        return None
    own = _own_selectors(train, other)
    others = _own_selectors(other, train)
    is_validation = names.FIT.is_in(trace.ops[evaluation.first.ops[0]].stack)
    overlap_in_part = duplicates.roots_overlap_in_part(train, other)
    if overlap_in_part is None:
        files = (sum(bool(source.file) for source in side) for side in (evaluation.sources, trained))
        overlap_in_part = len(leaked) < min(files)
    is_peek = any(stage.method == "take" and stage.built.count == 1 for stage in others)
    is_split = (own and others and not is_peek) or (train.roots != other.roots and overlap_in_part)
    if is_validation or (is_split and evaluation.first.uses_labels(trace)):
        if evaluation.has_copies:
            return evaluation.as_problem("likely", other.roots[0], _COPIES)
        return evaluation.as_problem("likely", (others or own or [other])[0], _APART)
    return None


def _place_in_file(source: Source) -> tuple[str | None, int | None]:
    return source.file, source.index if source.kind in ("record", "line") else None


def _in_both(evaluation: _Evaluation, trained: set[Source]) -> list[Source]:
    """A position is the same source only in the same root, and a file is wherever it is listed."""
    if evaluation.train.roots == evaluation.first.last.roots:
        return [source for source in evaluation.sources if source in trained]
    places = set(map(_place_in_file, trained))
    return [source for source in evaluation.sources if source.file and _place_in_file(source) in places]


def in_readings(trace: Trace, every: Iterable[Reading]) -> Iterator[Problem]:
    trained: dict[StageNode, set[Source]] = collections.defaultdict(set)
    evaluations: dict[tuple[StageNode, StageNode], _Evaluation] = {}
    train = None
    for reading in every:
        if reading.trains:
            train = reading.last
            trained[train].update(reading.sources)
        elif train and reading.runs_model(trace):
            evaluation = evaluations.setdefault((train, reading.last), _Evaluation(reading, train))
            evaluation.sources |= dict.fromkeys(reading.sources)
    for evaluation in evaluations.values():
        train = evaluation.train
        evaluation.leaked = _in_both(evaluation, trained[train])
        if not evaluation.leaked:
            evaluation.leaked = duplicates.copies(train, trained[train], evaluation.first.last, evaluation.sources)
            evaluation.has_copies = True
    # Beside a sound evaluation, one on training data is there to compare with.
    has_sound_one = any(evaluation.sources and not evaluation.leaked for evaluation in evaluations.values())
    for evaluation in evaluations.values():
        if not evaluation.leaked:
            continue
        found = None if evaluation.has_copies else _by_take_and_skip(evaluation)
        if found is None and not has_sound_one:
            found = _by_other_means(trace, evaluation, trained[evaluation.train])
        if found:
            yield found


def _in_arrays(trace: Trace) -> Iterator[Problem]:
    for rows in query.events(trace, events.ValidationRows):
        counts = rows.trained, rows.distinct, rows.unique, rows.validated, rows.shared
        if duplicates.Overlap(*counts, rows.are_distinctive).is_leak:
            message = f"{rows.shared:,} of the {rows.validated:,} rows for validation are also trained on"
            yield problem(ProblemKind.SPLIT_LEAK, "likely", rows.place, message, _APART)


def evidence(trace: Trace) -> str | None:
    """As those in `needs`."""
    return None if query.events(trace, events.ValidationRows) else needs.a_pipeline(trace) or needs.a_loss(trace)


def split_leak(trace: Trace) -> Iterator[Problem]:
    yield from _in_arrays(trace)
    yield from in_readings(trace, readings.readings(trace))
