"""Hands each op of the stream, named as a recording would, to a tool that acts on it at once."""

import threading

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import tracing
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.functions import python_body, rehearsal, traced
from eagerdbg.op_callbacks.live_op import Execution
from eagerdbg.op_callbacks.recording import recorder
from eagerdbg.op_callbacks.tracker import OpTracker
from eagerdbg.trace import layout
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.records import Op
from eagerdbg.trace.settings import Functions
from eagerdbg.training import steps

_EVERY_OP = OpFilter("health")


class LiveListener(stream.Listener):
    """A subclass says when it `wants` ops, and gets each one in `deliver`."""

    stops = True
    #: Whether steps, names and indices are those of a recording that is running.
    follows_recording = True

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._steps = steps.StepCounter(lambda: None)
        self._tracker = OpTracker()
        self._op_count = 0

    def wants(self, step: int) -> bool:
        raise NotImplementedError

    def deliver(self, op: Op) -> None:
        raise NotImplementedError

    def attach(self, patches: Patches) -> None:
        python_body.hooks.hold(patches)
        traced.hooks.hold(patches)
        rehearsal.read_hooks.hold(patches)
        tracing.keep_names.hold(patches)
        steps.count_steps(self._steps, patches)
        stream.subscribe(self, patches)

    def release_origins(self) -> None:
        self._tracker.origins.close()

    def on_fork(self) -> None:
        self._lock = threading.RLock()

    def _recorder(self) -> recorder.Recorder | None:
        running = recorder.running() if self.follows_recording else []
        return running[-1] if running else None

    def _step(self) -> int:
        followed = self._recorder()
        return (followed.steps if followed else self._steps).step

    @property
    def listening(self) -> bool:  # type: ignore[override]
        return self.wants(self._step())

    @property
    def functions(self) -> Functions:  # type: ignore[override]
        followed = self._recorder()
        if followed and followed.functions is Functions.OP_BY_OP:
            return Functions.OP_BY_OP
        return Functions.TRACED

    def on_op(self, op: ExecutedOp) -> None:
        __tracebackhide__ = True
        if live := self._as_live(op):
            self.deliver(live)

    @stream.shielded
    def _as_live(self, op: ExecutedOp) -> Op:
        with self._lock:
            tracked, input_origins = self._tracker.track(op, self._step(), _EVERY_OP)
            tracked.serial = self._op_count
            if (followed := self._recorder()) and (recorded := op.tracked.get(followed.tracker)):
                tracked.number = recorded.number
                if recorded.serial != layout.ABSENT:
                    tracked.serial = recorded.serial
            self._op_count = tracked.serial + 1
            execution = Execution(op, tracked, self._tracker.origins)
        if tracked.site.seeded:
            python_body.warn_of_seeded_op(op.type)
        return execution.op(input_origins)
