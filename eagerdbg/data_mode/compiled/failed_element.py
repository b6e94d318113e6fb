"""An element that a stage fails on."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from eagerdbg._tf import messages
from eagerdbg._tf.data.calls import Call
from eagerdbg.data_mode.compiled import replay
from eagerdbg.data_mode.compiled.pipelines import Pipeline
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.op_callbacks import stream
from eagerdbg.trace import events
from eagerdbg.trace.events import Proof


@dataclass(frozen=True)
class PipelineFailure:
    stage: StageLabel
    #: The sources of the element that failed, or of those of its records that are to blame.
    tag: bytes
    #: The element's position among those that the stage was given, if known.
    index: int | None
    error: Exception
    #: None if the stage has named the element itself, as a reader does, or if there was no other to try beside it.
    proof: Proof | None = None
    #: The call of a function, or the batch, that fails. It has its inputs, and no tensors.
    making: Element | None = None
    #: The stage's dataset op.
    call: Call | None = None
    #: Other inputs of the stage, on which it goes well.
    controls: Sequence[Element] = ()
    #: The one that the error came out of.
    pipeline: Pipeline | None = None

    @property
    def place(self) -> tuple[str, int]:
        return self.stage.place

    @property
    def event(self) -> events.ElementFailed:
        where = self.stage.id, self.stage.name, self.place
        what = messages.first_line(self.error), type(self.error).__name__, bool(self.stage.function)
        return events.ElementFailed(*where, self.index, self.tag.decode(), *what, self.proof)

    def replay(self) -> None:
        """Show a recording the op that raised, if one did, and the failure of the element."""
        if self.making is not None:
            show(self.making, self.index)
        stream.event(self.event)


def show(making: Element, index: int | None) -> None:
    if making.function is not None:
        with unseen(), contextlib.suppress(*messages.OP_ERRORS):
            replay.show(making.function, making.inputs[0], list(making.captured), index)
