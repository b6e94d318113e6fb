"""Checks for a loss that ought to fall, and does not."""

import math
from collections.abc import Iterator

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import baselines, learning_rates, loss_terms, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.step_graph import StepGraph, unwrap, weight_of
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.op_types import PRODUCTS
from eagerdbg.analysis.values import magnitude, number
from eagerdbg.trace.backward import LOOKUPS
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

FEWEST_STEPS = 10
#: Sound models can start slowly. While the weights move, it takes so many steps to report a loss that shows no fall,
#: one that falls a little, and one that fell at first.
_STEPS_OF_NO_FALL = 30
_STEPS_TO_BE_FLAT = 50
_STEPS_TO_BE_STUCK = 80
#: A loss is flat if it falls by less than the first share, and by less than the second even if noise hides some.
_FALL = 0.01
_HIDDEN_FALL = 0.15
#: A shorter run has to be flatter in proportion.
_LONG_RUN = 200
#: Bounds on how far the weights move in a step. Adam moves them by about its learning rate.
_STILL = 1e-7
_CRAWLING = 5e-6
_SLOW = 3e-5
_TINY_RATE = 2e-6
#: An output is as good as constant if it spans this share of what the targets do.
_CONSTANT = 0.25
#: A loss has risen if it is so many times its first value, and its terms are too before they are weighed.
_RISE = 3
_WORSE = 1.5


class _Trend:
    """The first third of a curve against its last."""

    def __init__(self, curve: list[float]) -> None:
        third = len(curve) // 3
        self.early = np.array(curve[:third])
        self.late = np.array(curve[-third:])
        self.level = float(self.early.mean())
        self.fall = self.level - float(self.late.mean())
        self.noise = 2 * math.sqrt((self.early.var() + self.late.var()) / third)

    def is_flat(self, steps: int) -> bool:
        share = min(steps / _LONG_RUN, 1)
        is_level = self.fall < max(_FALL * self.level, self.noise / 2) * share
        return is_level and abs(self.fall) + self.noise < _HIDDEN_FALL * self.level * share

    def fell_at_once(self) -> bool:
        return bool(self.early[0] > self.late.mean() + max(_FALL * self.level, 3 * self.late.std()))

    def has_risen(self) -> bool:
        return bool(self.late.min() > self.early[0] and np.median(self.late) > _RISE * self.early[0])


def _pace(loss: Loss) -> float:
    """How far the weights have moved in a step, by their extremes and their means. Infinite if that is unknown."""
    moves = []
    for graph, runs in loss.runs_of("ReadVariableOp"):
        first = runs[0].outputs[0]
        last = runs[-1].outputs[0]
        if graph.is_learned(last):
            moves += [
                abs(statistic(last) - statistic(first)) for statistic in (values.lowest, values.highest, values.mean)
            ]
    return max(moves, default=math.inf) / len(loss.curve)


def _chases_targets(loss: Loss) -> bool:
    """Whether they grow as it learns, as the values in Q-learning do."""
    sizes = [sum(magnitude(term.targets) for term in loss_terms.distances(graph)) for graph in loss.graphs]
    return sizes == sorted(sizes) and sizes[-1] > 1.5 * sizes[0]


def _gives_the_mean(loss: Loss) -> bool:
    earlier, last = ([*loss_terms.distances(graph)] for graph in loss.graphs[-2:])
    if len(earlier) != 1 or len(last) != 1 or math.prod(last[0].output.shape or ()) < 4:
        return False
    before, now = (baselines.spread(terms[0].output) for terms in (earlier, last))
    bound = _CONSTANT * baselines.spread(last[0].targets)
    return (
        now < bound and now <= 1.2 * before and abs(values.mean(last[0].output) - values.mean(last[0].targets)) < bound
    )


def _is_stuck_at_chance(loss: Loss) -> bool:
    """After the first third, in which a classifier may lose its unfounded confidence."""
    trend = _Trend(loss.curve[len(loss.curve) // 3 :])
    is_level = trend.fall <= max(trend.noise, _FALL * trend.level * min(len(loss.curve) / _LONG_RUN, 1))
    is_clear = abs(trend.fall) + trend.noise < _HIDDEN_FALL / 2 * trend.level
    return is_level and is_clear and any(loss_terms.cross_entropies(loss.graphs[-1]))


def _feeds_a_head(graph: StepGraph, layer: Op) -> bool:
    return any(op.type in PRODUCTS and graph.is_learned(op.outputs[0]) for op in graph.after(layer))


def _starts_slowly(loss: Loss) -> bool:
    """Each row of an embedding learns only when it is looked up, and a head cannot sharpen a frozen base."""
    graph = loss.graphs[-1]
    layers = (op for op in graph.ops if op.type in PRODUCTS and weight_of(op))
    if any(not graph.is_learned(op.outputs[0]) and _feeds_a_head(graph, op) for op in layers):
        return True
    tables = (op.inputs[0] for op in graph.ops if op.type in LOOKUPS)
    return any(graph.is_learned(table) and values.variable_of(unwrap(table)) for table in tables)


def _verdict(loss: Loss, rate: float) -> tuple[str, str] | None:
    """What to add to the numbers, and the fix."""
    curve = loss.curve
    trend = _Trend(loss.curve)
    pace = _pace(loss)
    steps = len(curve)
    share = baselines.share(loss.graphs[-2:])
    is_comparable = not math.isnan(share)
    if baselines.has_learned(loss) or _chases_targets(loss):
        return None
    # Where the loss has fallen all the same, something else is being trained.
    has_fallen = max(curve[-3:]) < min(curve[:3]) / 2
    is_fresh = is_comparable and not loss.is_later_phase
    crawls = pace < _CRAWLING or (pace < _SLOW and steps >= _STEPS_TO_BE_FLAT and trend.fall <= trend.noise)
    if not has_fallen and (pace < _STILL or (is_fresh and crawls)):
        if pace == 0:
            return "; the weights do not change", "apply the gradients to these variables, at a rate above 0"
        return f"; the weights move by {pace:.1g} in a step", "raise the learning rate"
    if is_fresh and not has_fallen and rate < _TINY_RATE:
        return "", "raise the learning rate, or let it decay more slowly"
    # Rewards, or longer episodes, raise a loss without its terms getting any worse.
    if trend.has_risen() and share > _WORSE * baselines.share(loss.graphs[:1]):
        return f", up from {number(curve[0])}", "lower the learning rate, and check the sign of the update"
    fix = "check that the labels belong to the inputs, try another learning rate, or give the model more power"
    can_tell = steps >= _STEPS_TO_BE_FLAT or (pace < _SLOW and not loss.is_later_phase) or min(curve) == max(curve)
    can_tell |= steps >= _STEPS_OF_NO_FALL and trend.fall <= trend.noise
    if pace >= _SLOW and steps < _LONG_RUN and _starts_slowly(loss):
        return None
    if can_tell and trend.is_flat(steps) and not trend.fell_at_once():
        return "", fix
    if is_comparable and steps >= _STEPS_TO_BE_STUCK and (_is_stuck_at_chance(loss) or _gives_the_mean(loss)):
        return ", about what one answer for all rows would get", fix
    return None


def _excuse(trace: Trace, loss: Loss) -> str | None:
    """Why it need not fall."""
    if loss.takes_turns:
        return "the loss takes turns with another, as in a GAN, so it need not fall"
    if len(loss.curve) < FEWEST_STEPS:
        return f"the loss is finite in fewer than {FEWEST_STEPS} steps"
    if min(loss.curve) <= 0:
        return "the loss is not always positive, so it need not fall"
    halfway, last = learning_rates.halfway_and_last(trace, loss) or (0, 0)
    return "the learning rate is still warming up" if last > halfway else None


def evidence(trace: Trace) -> str | None:
    """As those in `needs`."""
    excuses = [_excuse(trace, loss) for loss in training.losses(trace)]
    return excuses[0] if all(excuses) else None


def not_learning(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        if _excuse(trace, loss):
            continue
        rate, _ = learning_rates.halfway_and_last(trace, loss) or (math.nan, math.nan)
        if verdict := _verdict(loss, rate):
            trend = _Trend(loss.curve)
            detail, fix = verdict
            message = (
                f"the loss is {number(trend.level)} over the first third of {len(loss.curve):,} steps, "
                f"and {number(trend.late.mean())} over the last{detail}{learning_rates.described(trace, loss)}"
            )
            yield problem(ProblemKind.NOT_LEARNING, "likely", loss.place, message, fix)
