"""Finds the members of a group that a fault needs, by putting healthy ones in their places.

A group has `count` places. A trial is given the pick for each place: a number below `count` is that member of the
group, and the higher ones are spares, which are known to be healthy. Spares come in sets of `count`.
"""

import enum
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from eagerdbg.experiment.trial import Outcome

Picks = tuple[int, ...]
Fails = Callable[[list[int]], bool]

#: A search may make so many trials, and so many more each time that the group doubles.
_TRIALS, _TRIALS_PER_DOUBLING = 40, 30
#: After this long it makes only as many as one culprit takes.
_SECONDS, _FEW_TRIALS, _FEW_TRIALS_PER_DOUBLING = 10.0, 20, 3
_SINGLES_TRIED = 4


def _chunks(members: list[int], parts: int) -> list[list[int]]:
    return [members[len(members) * at // parts : len(members) * (at + 1) // parts] for at in range(parts)]


def fewest(members: list[int], fails: Fails) -> list[int]:
    """Delta debugging, of members that fail together: no single one can be left out of the result."""
    parts = 2
    while len(members) > 1:
        chunks = _chunks(members, parts)
        others = (sorted(set(members) - set(chunk)) for chunk in chunks if parts > 2)
        if smaller := next(filter(fails, chunks), None):
            members = smaller
            parts = 2
        elif smaller := next(filter(fails, others), None):
            members = smaller
            parts = min(parts - 1, len(smaller))
        elif parts < len(members):
            parts = min(2 * parts, len(members))
        else:
            break
    return members


def the_only_one(count: int, fails: Fails) -> int | None:
    """Of members that fail together, the one that fails alone and without which the others do not."""
    members: list[int] | None = list(range(count))
    while members and len(members) > 1:
        members = next(filter(fails, _chunks(members, 2)), None)
    if not members or (count > 1 and fails([other for other in range(count) if other not in members])):
        return None
    return members[0]


class Answer(enum.Enum):
    #: Each of the members fails alone among healthy ones.
    EACH = enum.auto()
    #: The members fail only in each other's company.
    TOGETHER = enum.auto()
    #: The first control: the group does not fail as it is.
    NOT_AGAIN = enum.auto()
    #: The second control: whatever takes its place fails too.
    ANYTHING_FAILS = enum.auto()
    UNDECIDED = enum.auto()


@dataclass(frozen=True)
class Verdict:
    answer: Answer
    members: Sequence[int] = ()
    #: Whether the group passes with healthy ones in the places of these members.
    is_complete: bool = False
    #: Picks that pass.
    healthy: Picks = ()

    def keeping(self, members: Collection[int]) -> Picks:
        """These members in their places, and healthy ones in the others."""
        return tuple(place if place in members else pick for place, pick in enumerate(self.healthy))


class _OutOfTrials(Exception):
    pass


class _Search:
    def __init__(self, count: int, run: Callable[[Picks], Outcome]) -> None:
        self._count = count
        self._run = run
        self._outcomes: dict[Picks, Outcome] = {}
        self._deadline = math.inf
        self.verdict = Verdict(Answer.UNDECIDED)

    def _outcome(self, picks: Picks) -> Outcome:
        if picks not in self._outcomes:
            doublings = math.log2(self._count)
            most = _TRIALS + _TRIALS_PER_DOUBLING * doublings
            if time.monotonic() > self._deadline:
                most = _FEW_TRIALS + _FEW_TRIALS_PER_DOUBLING * doublings
            if len(self._outcomes) >= most:
                raise _OutOfTrials
            self._outcomes[picks] = self._run(picks)
        return self._outcomes[picks]

    def _fails(self, members: list[int]) -> bool:
        return self._outcome(self.verdict.keeping(set(members))) is Outcome.FAULT

    def _fillings(self, spare_sets: int) -> Iterator[Picks]:
        """What may be healthy: the spares, and else a part of the group, repeated."""
        count = self._count
        everyone = list(range(count))
        for number in range(1, spare_sets + 1):
            yield tuple(range(number * count, (number + 1) * count))
        singles = [chunk[:1] for chunk in _chunks(everyone, _SINGLES_TRIED)]
        for part in (*_chunks(everyone, 2), *_chunks(everyone, 4), *singles):
            if 0 < len(part) < count:
                yield tuple(part[place % len(part)] for place in everyone)

    def _fail_as_copies(self, together: list[int]) -> list[int]:
        """Of members that fail only together, those whose copies can stand in for the others."""

        def with_copies(pick: int) -> Outcome:
            healthy = enumerate(self.verdict.healthy)
            return self._outcome(tuple(pick if place in together else other for place, other in healthy))

        if with_copies(self.verdict.healthy[together[0]]) is not Outcome.NO_FAULT:
            return []
        return [member for member in together if with_copies(member) is Outcome.FAULT]

    def _find_culprits(self) -> None:
        healthy = self.verdict.healthy
        rest = list(range(self._count))
        while self._fails(rest):
            least = fewest(rest, self._fails)
            found = least if len(least) == 1 else self._fail_as_copies(least)
            if not found:
                if not self.verdict.members:
                    self.verdict = Verdict(Answer.TOGETHER, least, False, healthy)
                return
            self.verdict = Verdict(Answer.EACH, sorted([*self.verdict.members, *found]), False, healthy)
            rest = [member for member in rest if member not in found]
        is_complete = self._outcome(self.verdict.keeping(set(rest))) is Outcome.NO_FAULT
        self.verdict = Verdict(Answer.EACH, self.verdict.members, is_complete, healthy)

    def run(self, spare_sets: int) -> None:
        as_it_is = self._outcome(tuple(range(self._count)))
        if as_it_is is not Outcome.FAULT:
            self.verdict = Verdict(Answer.NOT_AGAIN if as_it_is is Outcome.NO_FAULT else Answer.UNDECIDED)
            return
        # The first trial may have had to compile.
        self._deadline = time.monotonic() + _SECONDS
        outcomes = set()
        for picks in self._fillings(spare_sets):
            outcomes.add(self._outcome(picks))
            if Outcome.NO_FAULT in outcomes:
                self.verdict = Verdict(Answer.UNDECIDED, healthy=picks)
                self._find_culprits()
                return
        if outcomes == {Outcome.FAULT}:
            self.verdict = Verdict(Answer.ANYTHING_FAILS)


def blame(count: int, spare_sets: int, run: Callable[[Picks], Outcome]) -> Verdict:
    """The trials grow with the logarithm of `count`. If they run out, the verdict has what is known by then."""
    search = _Search(count, run)
    try:
        search.run(spare_sets)
    except _OutOfTrials:
        return search.verdict
    return search.verdict
