"""Checks that a model gets inputs of the scale that it was trained on."""

import ast
import math
import statistics
from collections.abc import Iterator

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import model_inputs, statements
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.model_inputs import Feed
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.values import number
from eagerdbg.trace.events import Place
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.trace import Trace

#: Drift, anomalies and augmentation change the size of the inputs too, but by less than this.
_OTHER_SCALE = 5
#: Numbers that are drawn only to call a model are left as they come, and so are below this.
_STANDARD = 6
_FEWEST_VALUES = 16
_DRAWS = frozenset("normal rand randn random random_sample standard_normal uniform".split())
_GRIDS = frozenset("arange eye linspace meshgrid".split())
_ASSIGNMENTS_TO_GRID = 3


class _Batches:
    def __init__(self, tensors: list[Tensor]) -> None:
        self.magnitudes = list(map(values.magnitude, tensors))
        self.means = list(map(values.mean, tensors))
        self.sizes = [math.prod(tensor.shape or ()) for tensor in tensors]
        self.low = min(map(values.lowest, tensors))
        self.high = max(map(values.highest, tensors))
        self.are_images = len(tensors[0].shape or ()) >= 4 and 1 not in (tensors[0].shape or ())[1:3]
        self.width = self.high - self.low
        self.mean = statistics.fmean(self.means, self.sizes)

    def __str__(self) -> str:
        return f"from {number(self.low)} to {number(self.high)} with a mean of {number(self.mean)}"

    @property
    def fills_0_to_1(self) -> bool:
        """Pictures need not fill it, as they do not drift as a series does."""
        return 0 <= self.low <= self.high < 1.001 and (self.are_images or (self.low < 0.2 and self.high > 0.7))

    @property
    def is_centred(self) -> bool:
        """As values from -1 to 1 are, and standardized ones."""
        if self.are_images:
            return self.low < -0.2
        is_signed = -1.001 < self.low < -0.6 and 0.4 < self.high < 1.001
        return is_signed or (self.low < -0.4 and self.high > 1 and abs(self.mean) < self.width / 10)


def _is_beyond(trained: _Batches, other: _Batches) -> bool:
    """Whether even the mean of each batch is far outside all that training had."""
    return all(abs(mean - (trained.low + trained.high) / 2) > trained.width for mean in other.means)


def _is_shifted(trained: _Batches, other: _Batches) -> bool:
    """The control is how far the batches of training differ among themselves."""
    factor = max(_OTHER_SCALE, max(trained.magnitudes) / min(trained.magnitudes))
    # A few rows need not reach the extremes of a batch, nor have its mean.
    slack = max(1, math.sqrt(max(trained.sizes) / sum(other.sizes)))
    # A rollout may run away, but it starts from real values.
    if min(other.magnitudes[0], statistics.median_low(other.magnitudes)) > factor * max(trained.magnitudes):
        return True
    # The first state of an episode may be tiny.
    if sum(other.sizes) < _FEWEST_VALUES:
        return _is_beyond(trained, other)
    if max(other.magnitudes) * factor * slack < min(trained.magnitudes):
        return True
    if other.width * (factor * _OTHER_SCALE) * slack < trained.width and other.high < trained.mean:
        return other.low < trained.low + other.width
    if _is_beyond(trained, other):
        return True
    # A shift within the range may be a drift of the data, unless the two sides follow two conventions.
    are_two = (trained.fills_0_to_1 and other.is_centred) or (trained.is_centred and other.fills_0_to_1)
    return are_two and abs(other.mean - trained.mean) > max(slack * (max(trained.means) - min(trained.means)), 0.2)


def _calls_behind(statement: statements.Statement, assignments: int) -> set[str]:
    """The names of what is called in it, and in the assignments of the names that it passes."""
    given = [argument for _, call in statements.calls(statement.node) for argument in (*call.args, *call.keywords)]
    nodes: list[ast.AST] = list(given)
    assigned = [node for node in ast.walk(statement.function) if isinstance(node, ast.Assign)]
    for _ in range(assignments):
        wanted = statements.names_in(*nodes)
        nodes += [node.value for node in assigned if wanted & statements.names_in(*node.targets)]
    return {name for node in nodes for name, _ in statements.calls(node)}


def _is_made_up(trace: Trace, place: Place, first: Tensor, batches: _Batches) -> bool:
    """Whether the inputs are noise to build or time the model with, or a grid to plot it on."""
    behind = list(model_inputs.ops_behind(first))
    is_given = any(values.is_given(tensor) and len(tensor.shape or ()) > 1 for op in behind for tensor in op.inputs)
    is_standard = max(batches.magnitudes) < _STANDARD
    if is_standard and not is_given and any("Random" in op.type for op in behind):
        return True
    statement = statements.at(trace, place)
    if statement is None or any(name in ("fit", "evaluate") for name, _ in statements.calls(statement.node)):
        return False
    if is_standard and _calls_behind(statement, 1) & _DRAWS:
        return True
    called = _calls_behind(statement, _ASSIGNMENTS_TO_GRID)
    return bool(called & _GRIDS) and not called & _DRAWS


def _varied(feed: Feed, start: int = 0) -> list[Tensor]:
    """Zeros or ones only build a model, or start a recurrent layer."""
    return [given for op, given in feed.batches if op.index >= start and values.lowest(given) < values.highest(given)]


def evidence(trace: Trace) -> str | None:
    """As those in `needs`."""
    feeds = model_inputs.feeds(trace)
    trained = {feed.weights for feed in feeds if feed.is_training}
    if any(feed.weights in trained and not feed.is_training for feed in feeds):
        return None
    return "no model got floating-point inputs both in training and outside it"


def input_shift(trace: Trace) -> Iterator[Problem]:
    feeds = model_inputs.feeds(trace)
    for feed in feeds:
        control = [other for other in feeds if other.is_training and other.weights == feed.weights and _varied(other)]
        if feed.is_training or not control or not feed.lines:
            continue
        tensors = _varied(feed, start=min(other.batches[0][0].index for other in control))
        if not tensors:
            continue
        trained = _Batches([given for other in control for given in _varied(other)])
        batches = _Batches(tensors)
        shared = {line for other in control for line in other.lines}
        own = [line for line in feed.lines if line not in shared] or [_fit_line(trace, feed)]
        if _is_shifted(trained, batches) and not any(_is_made_up(trace, line, tensors[0], batches) for line in own):
            message = f"the model gets inputs {batches} here, and was trained on inputs {trained}"
            fix = "prepare these inputs as those of training, or put the scaling into the model"
            yield problem(ProblemKind.INPUT_SHIFT, "likely", own[0], message, fix)


def _fit_line(trace: Trace, feed: Feed) -> Place:
    """For the validation of a `fit`, all of whose lines are those of training."""
    for line in feed.lines:
        if (statement := statements.at(trace, line)) and "fit" in dict(statements.calls(statement.node)):
            return line
    return feed.lines[0]
