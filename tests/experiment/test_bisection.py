import math

from hypothesis import given
from hypothesis import strategies as st

from eagerdbg.experiment import bisection
from eagerdbg.experiment.bisection import Answer
from eagerdbg.experiment.trial import Outcome


@st.composite
def groups(draw, largest=40, fewest=1, most=None):
    """A size, and some of the members."""
    size = draw(st.integers(fewest, largest))
    return size, draw(st.sets(st.integers(0, size - 1), min_size=fewest, max_size=most))


def blame(size, spare_sets, fails):
    """The verdict, and how many trials it took."""
    trials = []

    def run(picks):
        trials.append(picks)
        return Outcome.FAULT if fails(picks) else Outcome.NO_FAULT

    return bisection.blame(size, spare_sets, run), len(trials)


@given(groups())
def test_the_fewest_are_exactly_those_that_are_needed_together(group):
    size, needed = group
    assert bisection.fewest(list(range(size)), needed.issubset) == sorted(needed)


@given(groups(largest=5000, most=5))
def test_each_culprit_is_found_in_trials_that_grow_with_the_logarithm(group):
    size, bad = group
    verdict, trials = blame(size, 1, lambda picks: not bad.isdisjoint(picks))
    assert (verdict.answer, verdict.members, verdict.is_complete) == (Answer.EACH, sorted(bad), True)
    assert trials <= 3 + len(bad) * (2 * math.ceil(math.log2(size)) + 1)


@given(groups(largest=200))
def test_with_no_spares_and_any_number_of_culprits_no_innocent_is_named(group):
    size, bad = group
    verdict, _ = blame(size, 0, lambda picks: not bad.isdisjoint(picks))
    assert set(verdict.members) <= bad and (not verdict.is_complete or set(verdict.members) == bad)


@given(groups(fewest=2, most=2))
def test_two_that_fail_only_together_are_not_each_to_blame(group):
    size, pair = group
    verdict, _ = blame(size, 1, pair.issubset)
    assert (verdict.answer, verdict.members) == (Answer.TOGETHER, sorted(pair))


def test_a_culprit_that_needs_a_weak_partner_is_told_from_it():
    def value(pick):
        return {3: -5, 6: 1}.get(pick, 9)

    verdict, _ = blame(8, 1, lambda picks: value(picks[3]) + value(picks[6]) < 0)
    assert (verdict.answer, verdict.members) == (Answer.EACH, [3])


def test_both_controls_come_first():
    assert blame(8, 1, lambda picks: False)[0].answer is Answer.NOT_AGAIN
    assert blame(8, 1, lambda picks: True)[0].answer is Answer.ANYTHING_FAILS

    def run(picks):
        return Outcome.FAULT if picks == tuple(range(8)) else Outcome.COULD_NOT_RUN

    assert bisection.blame(8, 1, run).answer is Answer.UNDECIDED


def test_the_only_one_is_none_where_a_second_fails_too():
    assert bisection.the_only_one(9, lambda members: 4 in members) == 4
    assert bisection.the_only_one(9, lambda members: 4 in members or 7 in members) is None
    assert bisection.the_only_one(9, {4, 7}.issubset) is None
