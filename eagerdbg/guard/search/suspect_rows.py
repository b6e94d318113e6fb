"""Finds the rows that a step's fault needs, by running it with healthy ones in their places."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from eagerdbg._tf.types import TfTensor
from eagerdbg.experiment import bisection
from eagerdbg.experiment.bisection import Picks
from eagerdbg.experiment.rows import Groups, Rows
from eagerdbg.experiment.trial import Outcome
from eagerdbg.guard.step.faults import ShownStep
from eagerdbg.guard.step.trials import Reweigh, StepTrial
from eagerdbg.training import variables

_OTHER_WEIGHTS_TRIED = 2


def _made_finite(part: TfTensor) -> TfTensor:
    """With a usual value of the tensor in the place of each NaN and infinity."""
    if not part.dtype.is_floating or variables.is_finite(part):
        return part
    is_finite = tf.math.is_finite(part)
    finite = np.abs(tf.boolean_mask(part, is_finite).numpy().astype(np.float64))
    return tf.where(is_finite, part, tf.cast(np.median(finite) if finite.any() else 1.0, part.dtype))


def _milder(seed: int) -> Reweigh:
    """Each value keeps its sign, so that a scale or a variance stays one."""
    generator = np.random.default_rng(seed)

    def reweigh(weight: TfTensor) -> TfTensor:
        factors = generator.random(weight.shape, np.float32) / 2 + 0.25
        return weight * tf.cast(factors, weight.dtype)

    return reweigh


class SuspectRows:
    def __init__(self, step: ShownStep, trial: StepTrial, healthy: Sequence[Groups]) -> None:
        self._trial = trial
        self.rows = Rows(step.groups, step.computed_outside)
        for batch in healthy:
            self.rows.add_spares(batch)
        self._earlier_batches = self.rows.spare_sets
        #: Whether a batch on which the step has gone well can take this one's place in every respect.
        self.has_healthy_batch = self.rows.spare_sets > 0 and not step.computed_outside
        self.verdict = bisection.Verdict(bisection.Answer.UNDECIDED)
        if not self.rows.count:
            return
        if not all(variables.is_finite(part) for group in step.groups for part in group):
            self.rows.add_spares([list(map(_made_finite, group)) for group in step.groups])
        self.verdict = bisection.blame(self.rows.count, self.rows.spare_sets, self._outcome)

    def _outcome(self, picks: Picks, reweigh: Reweigh | None = None) -> Outcome:
        return self._trial.outcome(self.rows.with_picks(picks), reweigh)

    def are_ordinary(self) -> bool:
        """Whether their numbers are within the range of the healthy rows, give or take the width of that range."""
        count = self.rows.count
        # On weights that have diverged, hardly any row passes, but those of earlier batches are usual all the same.
        usual = [*self.verdict.healthy, *range(count, count * (1 + self._earlier_batches))]
        for column in range(self.rows.part_count):
            own = self.rows.picked(column, self.verdict.members)
            if (own.dtype.is_floating or own.dtype.is_integer) and own.shape.num_elements():
                values = own.numpy().astype(np.float64)
                healthy = self.rows.picked(column, usual).numpy().astype(np.float64)
                width = np.ptp(healthy)
                if not (healthy.min() - width <= values.min() and values.max() <= healthy.max() + width):
                    return False
        return True

    def need_circumstances(self) -> bool:
        """Whether they pass with other weights, or in other rows' places, where they get other draws."""
        guilty = self.verdict.members
        alone = self.verdict.keeping(guilty)
        if any(self._outcome(alone, _milder(seed)) is Outcome.NO_FAULT for seed in range(_OTHER_WEIGHTS_TRIED)):
            return True
        if len(guilty) == self.rows.count:
            return False
        moved = [pick if at in guilty else guilty[at % len(guilty)] for at, pick in enumerate(self.verdict.healthy)]
        return self._outcome(tuple(moved)) is Outcome.NO_FAULT

    def _fails_with(self, parts: dict[int, TfTensor]) -> bool:
        """With healthy rows, but for these columns."""
        changes = self.rows.with_picks(self.verdict.healthy)
        for column, values in parts.items():
            changes |= self.rows.holding(column, values)
        return self._trial.outcome(changes) is Outcome.FAULT

    def _guilty_values(self, column: int) -> TfTensor:
        return self.rows.picked(column, self.verdict.keeping(self.verdict.members))

    def fail_in(self, columns: Sequence[int]) -> bool:
        """Whether these parts of the guilty rows are enough for the fault."""
        riders = range(self.rows.part_count, len(self.rows.columns))
        return self._fails_with({column: self._guilty_values(column) for column in (*columns, *riders)})

    def part_at_fault(self) -> int | None:
        return bisection.the_only_one(self.rows.part_count, self.fail_in)

    def feature_at_fault(self, column: int) -> int | None:
        """In a part that is a table."""
        guilty = self._guilty_values(column)
        healthy = self.rows.picked(column, self.verdict.healthy)
        if guilty.shape.rank != 2 or guilty.shape[1] < 2:
            return None

        def fails(features: list[int]) -> bool:
            return self._fails_with({column: tf.where(np.isin(np.arange(guilty.shape[1]), features), guilty, healthy)})

        return bisection.the_only_one(guilty.shape[1], fails) if self._fails_with({column: guilty}) else None
