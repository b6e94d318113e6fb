"""Decides by experiment which input, if any, is to blame for a step's fault.

First the rows of the real batch are exchanged, which needs no pipeline and keeps the real run's draws. Then the
records are, and the batch is made again, which sees through a pipeline that mixes rows or has a fault of its own.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.ops import pause, tensors
from eagerdbg.data_mode.pipeline import culprits
from eagerdbg.data_mode.pipeline.culprits import Culprits, Found
from eagerdbg.data_mode.pipeline.elements import NotRepeatable
from eagerdbg.experiment.bisection import Answer
from eagerdbg.experiment.rows import Changes, Groups, row_count
from eagerdbg.experiment.trial import Outcome
from eagerdbg.guard.search.suspect_rows import SuspectRows
from eagerdbg.guard.step.faults import ShownStep
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.trials import StepTrial
from eagerdbg.trace import tags
from eagerdbg.trace.events import FaultKind, Proof, ProofKind

_UNDECIDED = Culprits(Found.UNDECIDED)


class _Inquiry:
    def __init__(
        self, step: ShownStep, shares: Sequence[ReplicaBatch], trial: StepTrial, healthy: Sequence[Groups]
    ) -> None:
        self._step = step
        self._shares = shares
        self._trial = trial
        self._suspects = SuspectRows(step, trial, healthy)
        self._verdict = self._suspects.verdict
        self._names = {key: name for share in shares for key, name in share.names.items()}
        self._batch = tags.join(share.tag for share in shares)

    def _proof(self, how: ProofKind, found: Sequence[bytes], part: str | None = None) -> Proof:
        known = [source for tag in found for source in tags.sources(tag)]
        if any(source.kind == "unknown" for source in known) and how is not ProofKind.INPUTS:
            known = list(tags.sources(self._batch))
        rows = () if how is ProofKind.MANY else tuple(self._verdict.members)
        return Proof(how, tags.of(known).decode(), rows, part, self._verdict.is_complete)

    def _tags_of_rows(self) -> list[bytes]:
        """Of the rows that the verdict has."""
        groups = self._step.groups
        if len(self._shares) != len(groups):
            return [tags.mixed(self._batch)]
        pairs = zip(self._shares, groups, strict=True)
        every = [row for share, group in pairs for row in tags.split(share.tag, row_count(group) or 0)]
        return [every[row] for row in self._verdict.members]

    def _changes(self, made: Sequence[Tensors]) -> Changes:
        rest = iter(made)
        changes: Changes = {}
        for share, group in zip(self._shares, self._step.groups, strict=True):
            assert share.pipeline is not None
            changes |= share.pipeline.changes(group, list(itertools.islice(rest, len(share.pipeline.made()))))
        return changes

    def _in_records(self) -> Culprits:
        pipelines = [share.pipeline for share in self._shares if share.pipeline is not None]
        if not pipelines or len(pipelines) != len(self._step.groups) or self._step.computed_outside:
            return _UNDECIDED
        try:
            made = [element for pipeline in pipelines for element in pipeline.made()]
        except (NotRepeatable, *messages.OP_ERRORS):
            return _UNDECIDED

        def run(others: list[Tensors]) -> Outcome:
            return self._trial.outcome(self._changes(others))

        found = culprits.find(made, [element for pipeline in pipelines for element in pipeline.earlier()], run)
        changed = self._changes([element.tensors for element in made])
        is_all_exchanged = all(id(part) in changed for part in self._step.batch if tensors.shape_of(part))
        return _UNDECIDED if found.found is Found.NO_RECORD and not is_all_exchanged else found

    def _is_as_its_source_gave_it(self, column: int) -> bool:
        return all(id(part) in self._names for part in self._suspects.rows.columns[column])

    def _part(self) -> str | None:
        """The one part of the guilty rows that is at fault, where they have several."""
        rows = self._suspects.rows
        column = self._suspects.part_at_fault()
        if column is None:
            return None
        name = self._names.get(id(rows.columns[column][0]), f"part {column} of the batch")
        feature = self._suspects.feature_at_fault(column)
        if rows.part_count == 1:
            return None if feature is None else f"column {feature}"
        return name if feature is None else f"column {feature} of {name}"

    def _of_records(self, found: Culprits, part: str | None) -> Proof:
        how = ProofKind.INPUTS if all(map(tags.is_one_input, found.tags)) else ProofKind.ROWS
        return dataclasses.replace(self._proof(how, found.tags, part), is_complete=found.is_complete)

    def _of_guilty_rows(self) -> Proof:
        suspects = self._suspects
        row_tags = self._tags_of_rows()
        count = suspects.rows.count
        is_many = not self._verdict.is_complete or len(self._verdict.members) > max(count // 2, 1)
        # One item of a PyDataset is many rows.
        is_many &= len(set(tags.sources(self._batch))) > 1 or not suspects.has_healthy_batch
        if suspects.are_ordinary():
            if is_many:
                return self._proof(ProofKind.MANY, [self._batch])
            if self._trial.fault is not FaultKind.SPIKE and suspects.need_circumstances():
                return self._proof(ProofKind.CIRCUMSTANCE, row_tags)
        part = self._part()
        own = [column for column in range(suspects.rows.part_count) if self._is_as_its_source_gave_it(column)]
        if len(own) < suspects.rows.part_count and not suspects.fail_in(own):
            # The program has changed the batch on its way to the step, and may have mixed its rows.
            return self._proof(ProofKind.ROWS, [self._batch], part)
        found = self._in_records()
        match found.found:
            case Found.RECORDS:
                return self._of_records(found, part)
            case Found.TOGETHER:
                return self._proof(ProofKind.TOGETHER, found.tags)
            case Found.CHANCE:
                return self._proof(ProofKind.CHANCE, row_tags, part)
            case Found.NO_RECORD:
                return Proof(ProofKind.NO_INPUT)
            case Found.EVERY_RECORD if is_many:
                return self._proof(ProofKind.MANY, [self._batch])
        if len(self._verdict.members) == count > 1 and not suspects.has_healthy_batch:
            return self._proof(ProofKind.MANY, [self._batch])
        return self._proof(
            ProofKind.INPUTS if all(map(tags.is_one_input, row_tags)) else ProofKind.ROWS, row_tags, part
        )

    def proof(self) -> Proof | None:
        answer = self._verdict.answer
        if answer is Answer.EACH:
            return self._of_guilty_rows()
        if answer is Answer.ANYTHING_FAILS and self._suspects.has_healthy_batch:
            return Proof(ProofKind.NO_INPUT)
        # Rows that fail together may all be made of one record.
        found = self._in_records()
        if found.found is Found.RECORDS and (answer is not Answer.TOGETHER or len(set(found.tags)) == 1):
            return self._of_records(found, None)
        if answer is Answer.TOGETHER:
            return self._proof(ProofKind.TOGETHER, self._tags_of_rows())
        if found.found is Found.TOGETHER:
            return self._proof(ProofKind.TOGETHER, found.tags)
        if found.found is Found.CHANCE:
            return self._proof(ProofKind.CHANCE, [self._batch])
        return Proof(ProofKind.NO_INPUT) if found.found is Found.NO_RECORD else None


def prove(step: ShownStep, shares: Sequence[ReplicaBatch], trial: StepTrial, healthy: Sequence[Groups]) -> Proof | None:
    """`healthy` are batches on which the step has gone well. None if the trials do not decide it."""
    if trial.fault is None or not shares:
        return None
    with pause.paused():
        return _Inquiry(step, shares, trial, healthy).proof()
