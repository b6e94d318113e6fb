"""Checks how the loss moves from step to step."""

import math
import statistics
from collections.abc import Iterator

import numpy as np

from eagerdbg.analysis import batches, growth
from eagerdbg.analysis.checks import training
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.values import number
from eagerdbg.trace import tags
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace

#: The fewest steps in which each can be told.
STEPS_TO_DIVERGE, STEPS_TO_SPIKE, STEPS_TO_LEARN = 3, 4, 10
_GROWTH = 100
#: A spike is this many times the median of its neighbours, and some times their largest.
_SPIKE, _ABOVE_ALL, _NEIGHBOURS = 50, 10, 10
#: A loss is flat if it falls by less than the first share, and by less than the second even if noise hides some.
_FALL, _HIDDEN_FALL = 0.01, 0.15
#: A shorter run has to be flatter in proportion, as a slow start is no fault.
_LONG_RUN = 200
#: Weights that change by less than this share of their size stand still.
_STILL = 1e-5
_RISE = 3


def _grown_weights(trace: Trace, loss: Loss) -> growth.Growth | None:
    targets = loss.graphs[-1].targets
    grown = growth.growth(trace, growth.weights_behind(trace, targets[0].op)) if targets else None
    return grown if grown and grown.onset and grown.last >= _GROWTH * max(grown.first, 1) else None


def diverging(trace: Trace) -> Iterator[Problem]:
    fix = "lower the learning rate, or clip the gradients"
    for loss in training.losses(trace):
        curve = loss.curve
        went_bad = 1 < len(curve) < len(loss.passes)
        if len(curve) < STEPS_TO_DIVERGE and not went_bad:
            continue
        # A loss that starts near 0, as a critic's does, has no scale of its own.
        start = max(abs(curve[0]), 1 if loss.takes_turns or min(curve) < 0 else 0.1)
        late = curve[-1] if went_bad else statistics.median_low(curve[-max(len(curve) // 10, 2) :])
        if late > _GROWTH * start or late < -10 * _GROWTH * start:
            onset = next(at for at, value in enumerate(curve) if abs(value) > 10 * start)
            message = f"the loss went from {number(curve[0])} to {number(curve[-1])}, tenfold by {loss.when(onset)}"
            message += ", and then was not finite" if went_bad else ""
            advice = fix if late > 0 else "check the sign of the loss: it has no lower bound"
            yield problem(Kind.DIVERGING, "likely", loss.place, message, advice, step=loss.step(onset))
        elif late >= curve[0] and (grown := _grown_weights(trace, loss)):
            message = (
                f"{grown.variable} grew from {number(grown.first)} to {number(grown.last)}, and the loss did not fall"
            )
            yield problem(Kind.DIVERGING, "likely", loss.place, message, fix)


def _rows(trace: Trace, loss: Loss, position: int) -> tuple[bool, str, tuple[Source, ...]]:
    """Whether the step's batch had odd values; what is known of it in words; and the sources to look at."""
    delivery = batches.delivery_behind(trace, loss.tensors(position)[0].op)
    if delivery is None:
        return False, "", ()
    element, odd = delivery.element, batches.odd_size(trace, delivery)
    sources = element.sources if element else ()
    if odd is None:
        return False, f"; its batch is {tags.describe(sources, 3)}" if sources else "", sources
    if (found := odd.places()) and element and element.rows and found[1].shape[:1] == (len(element.rows),):
        rows = np.flatnonzero(found[1].reshape(len(element.rows), -1).any(axis=1))
        sources = tuple(source for row in rows for source in element.rows[row])
        return True, f": {tags.describe(sources, 3)} has {odd}", sources
    return True, f": its batch has {odd}", sources


def _spike(trace: Trace, loss: Loss) -> Problem | None:
    curve = loss.curve
    for at, value in enumerate(curve):
        # At the start there are no earlier steps to compare with.
        others = curve[max(at - _NEIGHBOURS, 0) : at] if at else curve[1 : _NEIGHBOURS + 1]
        if min(others) < 0 or value <= _ABOVE_ALL * max(others) or value <= _SPIKE * statistics.median(others):
            continue
        # Once a loss is tiny, any batch that is merely ordinary stands out.
        if at and value < _ABOVE_ALL * statistics.median(curve[: min(at, 3)]):
            continue
        is_odd, about, sources = _rows(trace, loss, at)
        falls_back = at > 0 and at + 1 < len(curve) and curve[at + 1] < value / _ABOVE_ALL
        if is_odd or falls_back:
            level = number(statistics.median(others))
            message = f"the loss is {number(value)} in {loss.when(at)}, and about {level} in the steps beside it{about}"
            fix = "repair or drop that input" if is_odd else "look at that batch; if it is sound, clip the gradients"
            return problem(Kind.LOSS_SPIKE, "likely", loss.place, message, fix, step=loss.step(at), sources=sources)
    return None


def loss_spike(trace: Trace) -> Iterator[Problem]:
    long_enough = (loss for loss in training.losses(trace) if len(loss.curve) >= STEPS_TO_SPIKE)
    yield from filter(None, (_spike(trace, loss) for loss in long_enough))


def _is_flat(curve: list[float], share_of_a_long_run: float) -> bool:
    third = len(curve) // 3
    early, late = np.array(curve[:third]), np.array(curve[-third:])
    level, fall = early.mean(), early.mean() - late.mean()
    noise = 2 * math.sqrt((early.var() + late.var()) / third)
    # A loss may have done all its falling in the first few steps.
    fell_at_once = curve[0] > late.mean() + max(_FALL * level, 3 * late.std())
    is_level = fall < max(_FALL * level, noise / 2) * share_of_a_long_run
    return bool(is_level and abs(fall) + noise < _HIDDEN_FALL * level * share_of_a_long_run and not fell_at_once)


def _has_risen(curve: list[float]) -> bool:
    late = curve[-(len(curve) // 3) :]
    return min(late) > curve[0] and statistics.median(late) > _RISE * curve[0]


def _weights_stand_still(loss: Loss) -> bool:
    before, after = [], []
    for graph, runs in loss.runs_of("ReadVariableOp"):
        first, last = runs[0].outputs[0], runs[-1].outputs[0]
        if graph.is_learned(last) and first.health and last.health:
            before.append([first.health.min, first.health.max, first.health.mean])
            after.append([last.health.min, last.health.max, last.health.mean])
    start, end = np.array(before, float), np.array(after, float)
    # Where the loss has fallen all the same, something else is being trained.
    has_fallen = max(loss.curve[-3:]) < min(loss.curve[:3]) / 2
    return bool(before and np.abs(end - start).max() <= _STILL * np.abs(start).max() and not has_fallen)


def not_learning(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        curve = loss.curve
        # An adversary's loss, or one that rewards weigh, is not meant to fall.
        if len(curve) < STEPS_TO_LEARN or loss.takes_turns or min(curve) <= 0:
            continue
        third = len(curve) // 3
        late = number(statistics.fmean(curve[-third:]))
        message = f"the loss is {number(statistics.fmean(curve[:third]))} over the first third of {len(curve):,} steps"
        message += f", and {late} over the last"
        if _weights_stand_still(loss):
            message, fix = f"{message}; the weights barely change", "apply the gradients, or raise the learning rate"
        elif _has_risen(curve):
            message = f"the loss began at {number(curve[0])}, and is {late} over the last third of {len(curve):,} steps"
            fix = "lower the learning rate, and check the sign of the update"
        elif _is_flat(curve, min(len(curve) / _LONG_RUN, 1)):
            fix = "try another learning rate, and check that the labels belong to the inputs"
        else:
            continue
        yield problem(Kind.NOT_LEARNING, "likely", loss.place, message, fix)
