"""Learns from debug mode which stages the program builds."""

from dataclasses import dataclass

from eagerdbg._tf.data import Tensors, callers, calls, codec
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.recipes import Built
from eagerdbg.data_mode.check.non_finite import NonFinite
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import Fault
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.stages.stage import Stage


@dataclass(eq=False)
class BuiltStage:
    debug: DebugDataset
    built: Built
    functions: list[StageFunction]
    #: False for a stage that a library adds, as `list_files` adds a shuffle.
    is_users: bool
    #: The elements that it has given in debug mode. It runs that way only before a stage that ids cannot pass.
    count: int = 0

    @property
    def stage(self) -> Stage:
        return self.debug.stage

    @property
    def call(self) -> Call | None:
        return calls.call_of(self.debug.plain)

    @property
    def function(self) -> StageFunction | None:
        """The user's, for a stage that has just one."""
        if not self.functions or self.built.kind is Kind.group_by_window or self.functions[-1].users is None:
            return None
        return self.functions[-1]


class BuiltStages:
    """Takes debug mode's findings."""

    def __init__(self, problems: Problems, non_finite: NonFinite) -> None:
        self.problems, self.non_finite = problems, non_finite
        self.by_debug: dict[DebugDataset, BuiltStage] = {}

    def issue(self, fault: Fault, stage: Stage, message: str) -> None:
        self.problems.issue(fault, stage, message)

    def failed(self, fault: Fault, error: BaseException | None, stage: Stage) -> None:
        self.problems.failed(fault, error, stage)

    def built(self, debug: DebugDataset, built: Built, functions: list[StageFunction]) -> None:
        if debug.stage.inner:
            return
        self.by_debug[debug] = stage = BuiltStage(debug, built, functions, callers.is_called_by_user(built.kind.name))
        if built.kind is Kind.prefetch and stage.call is None:
            # A copy to another device.
            calls.stand_in(debug.plain, debug.inputs[0].plain)
        element_codec = codec.Codec(built.dataset.element_spec)
        encoded = any(function.users is None for function in functions) and built.kind is Kind.map

        def observe(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
            stage.count += 1
            element = tuple(tensors) if encoded else element_codec.unpack(tensors)
            self.non_finite.look_at(stage.stage, index, tag, element)
            return tag, tensors

        debug.observe(observe)

    def pipeline(self, last: DebugDataset) -> list[BuiltStage]:
        """The sources first."""
        return [self.by_debug[debug] for debug in last.walk() if debug in self.by_debug]
