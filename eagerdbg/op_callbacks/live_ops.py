"""Names each op of the stream as a recording would, for the tools that act on it at once."""

import math
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import gradients
from eagerdbg.op_callbacks import planner, stream
from eagerdbg.op_callbacks.backward import ForwardOps
from eagerdbg.op_callbacks.functions import python_body
from eagerdbg.op_callbacks.live_records import Execution
from eagerdbg.op_callbacks.marks import Marks
from eagerdbg.op_callbacks.recording import recorder
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import layout
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.records import Op, OpError
from eagerdbg.training import steps

_EVERY_OP = OpFilter("health")


class LiveOps(stream.Listener):
    """A subclass says when it `wants` ops, and gets each one in `deliver`."""

    stops = True
    #: Whether steps, names and indices are those of a recording that is running.
    follows_recording = True

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._steps = steps.StepCounter(lambda: None)
        self._planner, self._marks = planner.Planner(), Marks()
        self._forward: ForwardOps[Execution] = ForwardOps()
        self._counts: dict[str, int] = {}
        self._counted_step = self._op_count = 0

    def wants(self, step: int) -> bool:
        raise NotImplementedError

    def deliver(self, op: Op) -> None:
        raise NotImplementedError

    def attach(self, patches: Patches) -> None:
        python_body.hooks.hold(patches)
        steps.count_steps(self._steps, patches)
        stream.subscribe(self, patches)

    def release_marks(self) -> None:
        self._marks.close()

    def on_fork(self) -> None:
        self._lock = threading.RLock()

    def _recorders(self) -> list[recorder.Recorder]:
        return recorder.running() if self.follows_recording else []

    def _step(self) -> int:
        recorders = self._recorders()
        return (recorders[-1].steps if recorders else self._steps).step

    @property
    def listening(self) -> bool:  # type: ignore[override]
        return self.wants(self._step())

    def _numbers(self, stem: str, step: int) -> tuple[int, int]:
        """The op's index, and the count in its name."""
        if step != self._counted_step:
            self._counts.clear()
            self._counted_step = step
        index, number = self._op_count, self._counts.get(stem, 0)
        if any(each.listening for each in self._recorders()[-1:]):
            serial, number = this_thread.recorded
            index = index if serial == layout.ABSENT else serial
        self._op_count, self._counts[stem] = index + 1, number + 1
        return index, number

    def on_op(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attrs: Any,
        outputs: Sequence[Any],
        error: BaseException | None,
        duration: float,
        arguments: Sequence[Any],
    ) -> None:
        __tracebackhide__ = True
        updated = [] if error else planner.updated_variables(op_type, inputs, attrs)
        with self._lock:
            input_marks, input_types = self._marks.of_inputs(inputs, arguments)
            forward = self._forward.find(this_thread.differentiating[1]) if this_thread.differentiating else None
            forward_plan = forward.plan if forward else None
            plan = self._planner.plan(op_type, input_types, attrs, outputs, updated, forward_plan, _EVERY_OP)
            step = self._step()
            index, number = self._numbers(plan.stem, step)
            execution = Execution(
                plan=plan,
                index=index,
                step=step,
                number=number,
                time=time.time(),
                duration=None if math.isnan(duration) else duration,
                error=None if error is None else OpError(type(error).__name__, str(error)),
                stage_call=this_thread.stage_call,
                forward=forward,
                inputs=list(map(weakref.ref, inputs)),
                outputs=[*map(weakref.ref, outputs), *(weakref.ref(value) for _, value in updated)],
            )
            for slot, holder in zip(plan.outputs, [*outputs, *(handle for handle, _ in updated)], strict=True):
                vars(holder)[self._marks.key] = self._marks.epoch, (execution, slot.number), b"", slot.held_as, 0, None
            if not gradients.no_tape_is_recording():
                self._forward.remember(attrs, execution)
        if plan.seeded:
            python_body.warn_of_seeded_op(op_type)
        self.deliver(execution.op(self._marks, input_marks))
