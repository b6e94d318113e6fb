"""Learns from debug mode which stages the program builds."""

import collections

from eagerdbg._tf.data import Dataset, Tensors, callers, codec
from eagerdbg.data_mode.check.non_finite import NonFinite
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace.check_report import Fault


class BuiltStages:
    """Takes debug mode's findings."""

    def __init__(self, problems: Problems, non_finite: NonFinite) -> None:
        self.problems = problems
        self.non_finite = non_finite
        #: Every stage that the program has built, also those of other pipelines than the one that is checked.
        self.datasets: dict[Stage, Dataset] = {}
        #: Without those that a library adds, as `list_files` adds a shuffle.
        self.written_by_user: set[Stage] = set()
        #: The elements given in debug mode. A stage runs that way only before one that ids cannot pass.
        self.counts: collections.Counter[Stage] = collections.Counter()

    def issue(self, fault: Fault, label: StageLabel, message: str) -> None:
        self.problems.issue(fault, label, message)

    def failed(self, fault: Fault, error: BaseException | None, label: StageLabel) -> None:
        self.problems.failed(fault, error, label)

    def built(self, debug: DebugDataset, dataset: Dataset) -> None:
        stage = debug.stage
        if stage is None or debug.label.inner:
            return
        self.datasets[stage] = dataset
        if callers.is_called_by_user(stage.call.site.method):
            self.written_by_user.add(stage)
        element_codec = codec.Codec(dataset.element_spec)

        def observe(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
            self.counts[stage] += 1
            element = tuple(tensors) if stage.only_encodes else element_codec.unpack(tensors)
            self.non_finite.look_at(stage.label, index, tag, element)
            return tag, tensors

        debug.observe(observe)

    def pipeline(self, last: DebugDataset) -> dict[Stage, DebugDataset]:
        """Those that lead to a dataset, the sources first."""
        found = {}
        for debug in last.walk():
            if debug.stage is not None and debug.stage in self.datasets:
                found[debug.stage] = debug
        return found
