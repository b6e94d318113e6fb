"""Turns each op of the stream into one record of the trace."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from eagerdbg._python import notices
from eagerdbg._tf.ops import gradients
from eagerdbg.errors import RecordingWarning
from eagerdbg.op_callbacks import marks, planner, stream
from eagerdbg.op_callbacks.backward import ForwardOps, GradientLinks
from eagerdbg.op_callbacks.functions import python_body
from eagerdbg.op_callbacks.plans import Plan
from eagerdbg.op_callbacks.recording.op_record import OpRecord
from eagerdbg.op_callbacks.stage_log import LoggedStage, StageLog
from eagerdbg.op_callbacks.thread_state import StageCall, this_thread
from eagerdbg.trace import events, layout
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.op_filter import OpFilter, passes
from eagerdbg.trace.settings import Settings
from eagerdbg.training.steps import StepCounter

# Values stop here, which leaves the rest of `max_bytes` for health.
_VALUES_SHARE = 0.75

_ended: list[Path] = []


class Recorder(stream.Listener):
    """A watcher of the op stream that writes to one file set."""

    def __init__(self, writer: FileSetWriter, settings: Settings) -> None:
        self.op_by_op = settings.functions == "op_by_op"
        self.listening = False
        self.steps = StepCounter(self.begin_step)
        self.op_count = 0
        self.folder = writer.folder
        self._writer, self._settings = writer, settings
        self._max_bytes = settings.max_bytes or float("inf")
        self._values_allowed = self._open = True
        self._op_filter = settings.op_filter
        # Plans are keyed by a watch's address, so equal watches have to be one object.
        self._op_filters: dict[OpFilter, OpFilter] = {}
        self._lock = threading.RLock()
        self._planner, self._marks = planner.Planner(), marks.Marks()
        self._forward: ForwardOps[tuple[int, Plan]] = ForwardOps()
        self._counts: dict[str, int] = {}
        self._site_count = 0
        self._said: set[str] = set()
        self._gradients = GradientLinks(self._marks)
        self._stages = StageLog(self.on_event)

    def begin_step(self) -> None:
        op_filter = self._settings.filter_at(self.steps.step) if self._open else None
        with self._lock:
            self._counts.clear()
            if op_filter is None:
                # Variables will change unseen.
                self._marks.forget_all()
            else:
                self._use(op_filter)
            self.listening = op_filter is not None and self._open

    def _use(self, op_filter: OpFilter) -> None:
        if op_filter.mode == "full" and not self._values_allowed:
            op_filter = dataclasses.replace(op_filter, mode="health")
        self._op_filter = self._op_filters.setdefault(op_filter, op_filter)

    def _say(self, text: str, once_for: str) -> None:
        if once_for not in self._said:
            self._said.add(once_for)
            self.on_event(events.Notice(text, stopped=once_for == "stop"))
            notices.warn(text, RecordingWarning)

    def _stop(self, why: str) -> None:
        self.listening = False
        try:
            self._say(f"recording stopped in step {self.steps.step}, after {self.op_count} ops: {why}", "stop")
        finally:
            self._open = False

    def _disk_failed(self, error: OSError) -> None:
        # A record may have been cut, and anything appended after it would be unreadable.
        self._open = False
        self._stop(f"{error.strerror}. The program goes on, and the trace holds all before this")

    def _write(self, action: Callable[[], object]) -> None:
        if self._open:
            with self._lock:
                try:
                    action()
                except OSError as error:
                    self._disk_failed(error)

    def on_event(self, event: events.Event, event_id: int = 0) -> None:
        if self._writer.size < self._max_bytes or isinstance(event, events.Notice | events.End):
            self._write(lambda: self._writer.event(event.kind, event.body() | {"step": self.steps.step}, event_id))

    def on_fork(self) -> None:
        """The files belong to the parent, and its lock may be held by a thread that the child does not have."""
        self.listening = self._open = False
        self._lock = threading.RLock()

    def close(self, error: events.RunError | None) -> None:
        with self._lock:
            self.listening = False
            try:
                self._stages.flush()
                self.on_event(events.End(self.op_count, error))
            finally:
                self._open = False
                self._writer.close()
                self._marks.close()
                _ended[:] = [self.folder]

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
        may_update = not outputs or op_type[0] == "_"
        updated = planner.updated_variables(op_type, inputs, attrs) if may_update and not error else []
        with self._lock:
            if not self.listening:
                return
            input_marks, input_types = self._marks.of_inputs(inputs, arguments)
            forward = this_thread.differentiating and self._forward.find(this_thread.differentiating[1])
            forward_serial, forward_plan = forward or (layout.ABSENT, None)
            op_filter = self._op_filter
            plan = self._planner.plan(op_type, input_types, attrs, outputs, updated, forward_plan, op_filter)
            number = self._counts.get(plan.stem, 0)
            self._counts[plan.stem] = number + 1
            wanted = plan.wanted and (op_filter.name is None or passes(op_filter.name, plan.site.name(number)))
            if len(inputs) > layout.MAX_INPUTS:
                wanted = False
                self._say(f"{plan.stem} has more than {layout.MAX_INPUTS:,} inputs, so it is left out", "inputs")
            serial = self.op_count if wanted else layout.ABSENT
            this_thread.recorded = serial, number
            if not gradients.no_tape_is_recording():
                self._forward.remember(attrs, (serial, plan))
            if serial == layout.ABSENT:
                for handle, _ in updated:
                    handle.__dict__.pop(self._marks.key, None)
            else:
                record = OpRecord(plan, serial, self._marks, inputs, input_marks, outputs, updated)
                if plan.mode == "full" or record.made_non_finite or error:
                    self._add_values(record, error)
                try:
                    self._append(record, this_thread.stage_call, forward_serial, number, duration)
                except OSError as failure:
                    self._disk_failed(failure)
        if plan.seeded:
            python_body.warn_of_seeded_op(op_type)

    def _add_values(self, record: OpRecord, error: BaseException | None) -> None:
        room = self._max_bytes * _VALUES_SHARE - self._writer.size if self._values_allowed else 0
        if error is not None:
            record.add_error(error)
        if record.plan.mode != "full":
            record.add_evidence(room)
        elif not record.add_values(room):
            self._values_allowed = False
            self._use(self._op_filter)
            self._say(
                f"the trace is nearing max_bytes ({self._max_bytes:,.0f}), so from step {self.steps.step}, "
                f"op {self.op_count} on it keeps health and no values",
                "values",
            )
        elif record.too_large:
            self._say(
                f"a tensor of {record.plan.stem} is too large for one record "
                f"({encoding.MAX_RECORD_BYTES:,} bytes), so only its health is kept",
                f"large {record.plan.stem}",
            )

    def _append(
        self, record: OpRecord, stage_call: StageCall | None, forward: int, number: int, duration: float
    ) -> None:
        plan, writer = record.plan, self._writer
        encoder = plan.encoder
        if encoder is None:
            encoder = plan.declare(writer, self._site_count, record.output_count)
            self._site_count += 1
        if stage_call is not None and self not in stage_call.written:
            self._declare(stage_call)
        element = layout.ABSENT if stage_call is None else stage_call.id
        header = layout.HEADER.pack(
            self.op_count, self.steps.step, element, forward, plan.id, number, duration, len(plan.inputs), record.flags
        )  # fmt: skip
        data = record.encode(encoder, time.time(), header)
        if writer.size + (len(data) if isinstance(data, bytes) else sum(map(len, data))) > self._max_bytes:
            self._stop(f"the trace reached max_bytes ({self._max_bytes:,.0f}). Raise it, or record fewer steps")
            return
        # Counted first: an interrupt in between then leaves a gap rather than two ops with one number.
        self.op_count += 1
        if isinstance(data, bytes):
            writer.append("execution", data)
        else:
            writer.append_pieces("execution", data)

    def _declare(self, stage_call: StageCall) -> None:
        stage_call.written += (self,)
        seen = events.ElementSeen(stage_call.stage, stage_call.place, stage_call.index, stage_call.tag.decode())
        self._writer.event(seen.kind, seen.body() | {"step": self.steps.step}, stage_call.id)

    def on_pull(self, stage: LoggedStage) -> None:
        with self._lock:
            self._stages.pulling(stage)

    def on_return(self, stage_call: StageCall, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if self._op_filter.mode != "ops" and (bad := self._marks.non_finite(outputs)):
            if self not in stage_call.written:
                self._write(functools.partial(self._declare, stage_call))
            bad_inputs = len(self._marks.non_finite(inputs))
            self.on_event(events.ElementReturned(stage_call.id, bad, bad_inputs), stage_call.id)

    def on_output_gradients(self, forward: tuple[str, Any], gradients: Sequence[Any]) -> None:
        serial = (self._forward.find(forward[1]) or (layout.ABSENT,))[0]
        if serial != layout.ABSENT:
            self._gradients.add(serial, gradients)

    def on_backward_pass(self, targets: Sequence[Any], sources: Sequence[Any], gradients: Sequence[Any]) -> None:
        if event := self._gradients.finish(self.op_count, targets, sources, gradients):
            self.on_event(event)


def running() -> list[Recorder]:
    """The recorders that are on, oldest first."""
    return [listener for listener in stream.listeners if isinstance(listener, Recorder)]


def last_ended() -> Path | None:
    return next(iter(_ended), None)
