"""Checks how the loss moves from step to step."""

import itertools
import statistics
from collections.abc import Iterator

import numpy as np

from eagerdbg.analysis import batches, growth
from eagerdbg.analysis.checks import learning_rates, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.values import number
from eagerdbg.trace import tags
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace

#: The fewest steps in which each can be told.
STEPS_TO_DIVERGE = 3
STEPS_TO_SPIKE = 4
_GROWTH = 100
#: A spike is this many times the median of its neighbours, and some times their largest.
_SPIKE = 50
_ABOVE_ALL = 10
_NEIGHBOURS = 10
#: A spike whose batch looks ordinary is this many times the first losses, and comes in at most this share of the steps.
_ABOVE_START = 3
_RARE = 0.05
_BATCHES_READ = 100


def _grown_weights(trace: Trace, loss: Loss) -> growth.Growth | None:
    targets = loss.graphs[-1].targets
    grown = growth.growth(trace, growth.weights_behind(trace, targets[0].op)) if targets else None
    return grown if grown and grown.onset and grown.last >= _GROWTH * max(grown.first, 1) else None


def _start_and_end(loss: Loss) -> tuple[float, float]:
    """The size of its first value, and its value at the end."""
    curve = loss.curve
    # A loss that starts near 0, as a critic's does, has no scale of its own.
    start = max(abs(curve[0]), 1 if loss.takes_turns or min(curve) < 0 else 0.1)
    went_bad = len(curve) < len(loss.passes)
    return start, curve[-1] if went_bad else statistics.median_low(curve[-max(len(curve) // 10, 2) :])


def free_fall(loss: Loss) -> Problem | None:
    start, late = _start_and_end(loss)
    if late >= -10 * _GROWTH * start:
        return None
    message = f"the loss fell from {number(loss.curve[0])} to {number(loss.curve[-1])}, so it has no lower bound"
    return problem(ProblemKind.UNBOUNDED_LOSS, "likely", loss.place, message, "check the sign of each of its terms")


def diverging(trace: Trace) -> Iterator[Problem]:
    fix = "lower the learning rate, or clip the gradients"
    for loss in training.losses(trace):
        curve = loss.curve
        went_bad = 1 < len(curve) < len(loss.passes)
        if len(curve) < STEPS_TO_DIVERGE and not went_bad:
            continue
        start, late = _start_and_end(loss)
        if late > _GROWTH * start:
            onset = next(at for at, value in enumerate(curve) if abs(value) > 10 * start)
            message = f"the loss went from {number(curve[0])} to {number(curve[-1])}, tenfold by {loss.when(onset)}"
            message += ", and then was not finite" if went_bad else ""
            message += learning_rates.described(trace, loss)
            yield problem(ProblemKind.DIVERGING, "likely", loss.place, message, fix, step=loss.step(onset))
        elif late >= curve[0] and (grown := _grown_weights(trace, loss)):
            message = (
                f"{grown.variable} grew from {number(grown.first)} to {number(grown.last)}, and the loss did not fall"
            )
            yield problem(ProblemKind.DIVERGING, "likely", loss.place, message, fix)


def _rows(trace: Trace, loss: Loss, position: int) -> tuple[bool, str, tuple[Source, ...]]:
    """Whether the step's batch had odd values; what is known of it in words; and the sources to look at."""
    delivery = batches.delivery_behind(trace, loss.tensors(position)[0].op)
    if delivery is None:
        return False, "", ()
    element = delivery.element
    odd = batches.odd_size(trace, delivery)
    sources = element.sources if element else ()
    if odd is None:
        return False, f"; its batch is {tags.describe(sources, 3)}" if sources else "", sources
    if (found := odd.places()) and element and element.rows and found[1].shape[:1] == (len(element.rows),):
        rows = np.flatnonzero(found[1].reshape(len(element.rows), -1).any(axis=1))
        sources = tuple(source for row in rows for source in element.rows[row])
        return True, f": {tags.describe(sources, 3)} has {odd}", sources
    return True, f": its batch has {odd}", sources


def _stands_alone(curve: list[float], at: int) -> bool:
    """Unlike the rows of a rare class, which raise the loss again and again."""
    # One in the first steps, or at the end of a climb, is the work of the updates before it.
    if at < STEPS_TO_DIVERGE or curve[at - 1] > _ABOVE_ALL * curve[0]:
        return False
    peak = curve[at]
    before = curve[:at]
    after = curve[at + 1 :]
    if peak < _ABOVE_START * max(before[:_NEIGHBOURS]) or peak < _ABOVE_ALL * max(before[-_NEIGHBOURS:]):
        return False
    # The step may have thrown the weights off, and then the loss takes a while to come down.
    are_high = list(itertools.dropwhile(bool, (value > peak / _ABOVE_ALL for value in after)))
    return bool(are_high) and max(after[:_NEIGHBOURS]) < peak and sum(are_high) <= _RARE * len(curve)


def _spike(trace: Trace, loss: Loss) -> Problem | None:
    curve = loss.curve
    looks = 0
    for at, value in enumerate(curve):
        # At the start there are no earlier steps to compare with.
        others = curve[max(at - _NEIGHBOURS, 0) : at] if at else curve[1 : _NEIGHBOURS + 1]
        usual = statistics.median_low(others)
        # Once a loss is tiny, any batch that is merely ordinary stands out.
        is_ordinary = at and value < _ABOVE_START * statistics.median_low(curve[: min(at, _NEIGHBOURS)])
        if min(others) < 0 or value <= _SPIKE * usual or is_ordinary:
            continue
        is_odd, about, sources = _rows(trace, loss, at) if looks < _BATCHES_READ else (False, "", ())
        looks += 1
        if is_odd or _stands_alone(curve, at):
            level = number(usual)
            message = f"the loss is {number(value)} in {loss.when(at)}, and about {level} in the steps beside it{about}"
            fix = "repair or drop that input" if is_odd else "look at that batch; if it is sound, clip the gradients"
            return problem(
                ProblemKind.LOSS_SPIKE, "likely", loss.place, message, fix, step=loss.step(at), sources=sources
            )
    return None


def loss_spike(trace: Trace) -> Iterator[Problem]:
    long_enough = (loss for loss in training.losses(trace) if len(loss.curve) >= STEPS_TO_SPIKE)
    yield from filter(None, (_spike(trace, loss) for loss in long_enough))
