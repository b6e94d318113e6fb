"""Turns each op of the stream into one record of the trace."""

import dataclasses
import functools
import itertools
import linecache
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from eagerdbg._python import frames, notices, signals
from eagerdbg._tf.types import TfTensor
from eagerdbg.errors import RecordingWarning
from eagerdbg.op_callbacks import cores, stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp, Tracked
from eagerdbg.op_callbacks.functions import python_body
from eagerdbg.op_callbacks.origins import Origin
from eagerdbg.op_callbacks.recording import index_ranges, keras_inputs, layer_lines, op_record, plans, spot_checks
from eagerdbg.op_callbacks.recording.batch_sizes import BatchSizes
from eagerdbg.op_callbacks.recording.gradient_links import GradientLinks
from eagerdbg.op_callbacks.recording.keeping import FaultFinder, Keeper
from eagerdbg.op_callbacks.recording.op_record import OpRecord
from eagerdbg.op_callbacks.recording.repeater import Repeater
from eagerdbg.op_callbacks.sites import FilteredSite
from eagerdbg.op_callbacks.stage_log import LoggedStage, StageLog
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.op_callbacks.tracker import OpTracker, TrackedOp
from eagerdbg.trace import events, layout
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.op_filter import OpFilter, passes
from eagerdbg.trace.settings import Functions, Settings
from eagerdbg.training.steps import StepCounter

#: Dropping ops has to free this share of `max_bytes`, or the trace would be rewritten for every few ops.
_LEAST_FREED = 1 / 16
#: The most that waits to be written, and the same in full mode.
_QUEUE_BYTES, _FULL_QUEUE_BYTES = 1 << 20, 16 << 20

_ended: list[Path] = []


class Recorder(stream.Listener):
    """A listener to the op stream that writes to one file set. The native core shares its public attributes."""

    def __init__(self, writer: FileSetWriter, settings: Settings, finders: Sequence[FaultFinder]) -> None:
        self.functions = Functions(settings.functions)
        self.listening = False
        self.steps = StepCounter(self.begin_step)
        self._races: set[events.RaceRemoved] = set()
        self.op_count = 0
        #: The serial number of the latest op that had a non-finite output.
        self.last_non_finite = layout.ABSENT
        self.folder = writer.folder
        self.writer = writer
        self._settings = settings
        self._max_bytes = settings.max_bytes or float("inf")
        may_be_full = settings.op_filter.mode == "full" or settings.watch_fn is not None
        capacity = _FULL_QUEUE_BYTES if may_be_full else _QUEUE_BYTES
        writer.queue_ops(cores.current().queue, int(min(capacity, self._max_bytes / 8)))
        self._keeper = Keeper(writer, finders, self._max_bytes)
        self._open = True
        #: Whether it stopped at `max_bytes`, which leaves the files fit for the record of the run's end.
        self._is_full = False
        self._layers: dict[str, events.LayerCreated] = {}
        self.op_filter = settings.op_filter
        # Sites are keyed by a filter's address, so equal filters have to be one object.
        self._op_filters: dict[OpFilter, OpFilter] = {}
        self.lock = threading.RLock()
        self.tracker = OpTracker()
        self._origins = self.tracker.origins
        self._site_ids = itertools.count()
        self._said: set[str] = set()
        self.gradients = GradientLinks(self._origins)
        self._sizes = BatchSizes(self._origins)
        self.repeater: Repeater = Repeater(self)
        self._stages = StageLog(self.on_event)

    def begin_step(self) -> None:
        self._begin(self._settings.filter_at(self.steps.step) if self._open else None)

    @signals.undisturbed
    def _begin(self, op_filter: OpFilter | None) -> None:
        with self.lock:
            if op_filter is None:
                # Variables will change unseen.
                self._origins.forget_all()
            else:
                self.op_filter = self._op_filters.setdefault(op_filter, op_filter)
            self.listening = op_filter is not None and self._open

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

    def disk_failed(self, error: OSError) -> None:
        # A record may have been cut, and anything appended after it would be unreadable.
        self._open = self._is_full = False
        self._stop(f"{error.strerror}. The program goes on, and the trace holds all before this")

    def _write(self, action: Callable[[], object]) -> None:
        with self.lock:
            try:
                if self._open:
                    action()
            except OSError as error:
                self.disk_failed(error)

    def _write_event(self, event: events.Event, event_id: int = 0) -> None:
        self.writer.event(event.kind, event.body() | {"step": self.steps.step}, event_id)

    def _make_room(self, size: int) -> bool:
        """Drop the oldest ops if so many more bytes do not fit. False if the recording has had to stop."""
        if self.writer.size + size <= self._max_bytes:
            return True
        limit = f"the trace reached max_bytes ({self._max_bytes:,.0f})"
        if not self._keeper.dropped_ops:
            self._write_event(events.Trimmed())
        self._keeper.trim()
        if self.writer.size + size > self._max_bytes * (1 - _LEAST_FREED):
            self._is_full = True
            self._stop(f"{limit}, and dropping ops does not make room. Raise it")
            return False
        self._say(f"{limit}, so it drops its oldest ops, and keeps its end and the ops around a fault", "trimmed")
        return True

    @stream.shielded
    def on_event(self, event: events.Event, event_id: int = 0) -> None:
        if self.op_filter.mode == "ops":
            event = event.without_values()
        if isinstance(event, events.RaceRemoved):
            # It is told for each iterator, and for each inner dataset.
            if event in self._races:
                return
            self._races.add(event)

        def write() -> None:
            if isinstance(event, events.Notice | events.End) or self._make_room(0):
                if isinstance(event, events.ElementFailed | events.FrozenDraw):
                    self._declare_source(event.place[0])
                self._write_event(event, event_id)

        self._write(write)

    def _write_explaining_values(self) -> None:
        values, of_calls = self._keeper.take_explaining_values()
        if values and self._make_room(sum(map(len, values.values()))):
            for serial, fields in values.items():
                self.writer.values(serial, fields)
        for number, event in of_calls.items():
            # They only illustrate the fault, so no op has to make way for them.
            size = sum(len(kept.data or "") for kept in (*event.given, *event.results))
            if self._open and self.writer.size + size < self._max_bytes:
                self._write_event(event, number)

    @stream.shielded
    def _keep_explaining_values(self) -> None:
        self._write(self._write_explaining_values)

    def on_fork(self) -> None:
        """The files belong to the parent, and its lock may be held by a thread that the child does not have."""
        self.listening = self._open = self._is_full = False
        self.lock = threading.RLock()

    def flush(self) -> None:
        self._write(self.writer.queue.flush)

    @signals.undisturbed
    def close(self, error: events.RunError | None) -> None:
        with self.lock:
            self.listening = False
            try:
                self._stages.flush()
                self._open |= self._is_full
                self.flush()
                self.on_event(events.End(self.op_count, error, self._keeper.dropped_ops))
                self._keep_explaining_values()
            finally:
                self._open = False
                self.writer.close()
                self._keeper.close()
                self._origins.close()
                self.repeater.plans.clear()
                _ended[:] = [self.folder]

    def on_op(self, op: ExecutedOp) -> None:
        if not self.repeater.repeat(op):
            self.record(op)
        elif (tracked := op.tracked.get(self.tracker)) and plans.is_looked_at(tracked.site):
            self._look_at_repeated(op, tracked)
        # The run may be killed before it ends, so a fault that is certain has its values written now.
        if op.updated and self.last_non_finite == self.op_count - 1 and self._keeper.is_worth_a_look():
            self._keep_explaining_values()

    @stream.shielded
    def record(self, op: ExecutedOp) -> None:
        """For any op. The native core does the same for an ordinary one, at a site that has run before."""
        with self.lock:
            if not self.listening:
                return
            digest = self.repeater.digest(op)
            try:
                site = self._track_and_record(op)
            except OSError as failure:
                self.disk_failed(failure)
                return
            if digest is not None and self.op_filter.name is None:
                self._learn(digest, op, site)
        if site.seeded:
            python_body.warn_of_seeded_op(op.type)

    def _learn(self, digest: int, op: ExecutedOp, site: FilteredSite) -> None:
        if site.plan is None:
            site.plan = plans.plan(op, site, self.writer.queue, self._max_bytes) or ()
        if site.plan:
            self.repeater.learn(digest, site.plan)

    def _track_and_record(self, op: ExecutedOp) -> FilteredSite:
        tracked, input_origins = self.tracker.track(op, self.steps.step, self.op_filter)
        if not self._wants(tracked):
            for handle, _ in op.updated:
                handle.__dict__.pop(self._origins.key, None)
            return tracked.site
        tracked.serial = self.op_count
        try:
            self._record_wanted(op, tracked, input_origins)
        except Exception:
            # The next op gets its number, so nothing may link to that.
            self._origins.forget_op(tracked.serial, [*op.inputs, *op.outputs])
            tracked.serial = layout.ABSENT
            raise
        return tracked.site

    def _record_wanted(self, op: ExecutedOp, tracked: TrackedOp, input_origins: list[Origin | None]) -> None:
        site = tracked.site
        record = OpRecord(op, site, tracked.serial, self._origins, input_origins)
        if record.flags & layout.NON_FINITE:
            self.last_non_finite = tracked.serial
        if op.type in keras_inputs.DELIVERIES:
            record.is_evidence |= self._sizes.is_odd(op.outputs)
        if op.error is not None:
            record.add_error(type(op.error).__name__, events.WITHHELD if site.mode == "ops" else str(op.error))
        if record.is_evidence or op.error:
            self._add_evidence(record, tracked.serial)
        if site.mode == "full":
            self._add_values(record)
        self._append(op, tracked, record)
        self._look_at(op, site, tracked.serial)

    def _look_at(self, op: ExecutedOp, site: FilteredSite, serial: int) -> None:
        if op.type in spot_checks.TYPES and (seen := spot_checks.look(op, site, serial)):
            self.on_event(seen)
        if index_ranges.are_watched(site) and (outside := index_ranges.look(op, site, serial)):
            self.on_event(outside)

    @stream.shielded
    def _look_at_repeated(self, op: ExecutedOp, tracked: TrackedOp) -> None:
        if tracked.serial != layout.ABSENT:
            with self.lock:
                self._look_at(op, tracked.site, tracked.serial)

    def _wants(self, tracked: TrackedOp) -> bool:
        site = tracked.site
        name = self.op_filter.name
        if len(site.inputs) > layout.MAX_INPUTS:
            self._say(f"{site.stem} has more than {layout.MAX_INPUTS:,} inputs, so it is left out", "inputs")
            return False
        return site.wanted and (name is None or passes(name, site.site.name(tracked.number)))

    def _add_evidence(self, record: OpRecord, serial: int) -> None:
        site = record.site
        if site.evidence_count < op_record.MAX_EVIDENCE_COUNT:
            site.evidence_count += 1
            record.add_health_of_inputs()
            if site.mode != "ops":
                self._keeper.hold(serial, record.evidence() if site.mode == "health" else None)

    def _add_values(self, record: OpRecord) -> None:
        room = op_record.most_values(self._max_bytes)
        record.add_values(room)
        if record.too_large:
            stem = record.site.stem
            text = f"a tensor of {stem} is too large for one record ({room:,.0f} bytes), so only its health is kept"
            self._say(text, f"large {stem}")

    def _declare_source(self, path: str | None) -> None:
        if path and not self.writer.knows_source(path):
            linecache.checkcache(path)
            lines = linecache.getlines(path) if frames.owner_of(path) is frames.Owner.USER else []
            self.writer.add_source(path, [line.rstrip("\n") for line in lines])

    def _declare_layer(self, scope: str) -> None:
        layer = layer_lines.created(scope)
        if layer is not None and self._layers.get(scope) != layer:
            self._layers[scope] = layer
            self._declare_source(layer.place[0])
            self.on_event(layer)

    def _declare_site(self, site: FilteredSite, output_count: int) -> tuple[int, encoding.RecordEncoder]:
        """Write down what this site's records refer to."""
        writer = self.writer
        about = site.site
        stack = site.location.stack
        for path in dict.fromkeys([*(frame.file for frame in stack), about.file]):
            self._declare_source(path)
        if about.phase == "forward":
            self._declare_layer(site.scope)
        frame_ids = writer.frame_ids(stack)
        device = writer.device_id(about.device or "")
        site_id = next(self._site_ids)
        writer.event("site", vars(about), site_id)
        # tfdbg's own field keeps a compiled function's name, as in TensorFlow's dumps.
        op_type = f"__inference_{about.attrs['function']}" if about.opaque else about.type
        counts = len(about.inputs), output_count
        return site_id, encoding.RecordEncoder(op_type, site.mode, *counts, writer.host, frame_ids, device)

    def _append(self, op: ExecutedOp, tracked: TrackedOp, record: OpRecord) -> None:
        site = tracked.site
        writer = self.writer
        stage_call = op.stage_call
        if site.declared is None:
            site.declared = self._declare_site(site, len(op.outputs))
        site_id, encoder = site.declared
        if op.type in keras_inputs.DELIVERIES:
            stage_call = keras_inputs.element_of(op) or stage_call
        if stage_call is not None and self not in stage_call.written:
            self._declare(stage_call)
        element = layout.ABSENT if stage_call is None else stage_call.id
        forward = layout.ABSENT if tracked.forward is None else tracked.forward.serial
        header = layout.HEADER.pack(
            tracked.serial, tracked.step, element, forward, site_id, tracked.number, op.duration, len(op.inputs),
            record.flags,
        )  # fmt: skip
        data = record.encode(encoder, time.time(), header)
        if not self._make_room(len(data) if isinstance(data, bytes) else sum(map(len, data))):
            return
        # Counted first: an interrupt in between then leaves a gap rather than two ops with one number.
        self.op_count += 1
        if isinstance(data, bytes):
            writer.append("execution", data)
        else:
            writer.append_pieces("execution", data)

    def _declare(self, stage_call: StageCall) -> None:
        stage_call.written += (self,)
        seen = events.ElementSeen(
            stage_call.stage, stage_call.place, stage_call.index, stage_call.tag.decode(), stage_call.pipeline
        )
        self._write_event(seen, stage_call.id)

    @stream.shielded
    def declare_element(self, stage_call: StageCall) -> bool:
        """The native core calls this before the first op of a stage's call."""
        self._write(functools.partial(self._declare, stage_call))
        return self in stage_call.written

    @stream.shielded
    def on_pull(self, stage: LoggedStage) -> None:
        with self.lock:
            self._stages.pulling(stage)

    @stream.shielded
    def on_return(self, stage_call: StageCall, inputs: Sequence[TfTensor], outputs: Sequence[TfTensor]) -> None:
        if self.op_filter.mode == "ops":
            return
        if bad := self._origins.non_finite(outputs):
            if self not in stage_call.written:
                self.declare_element(stage_call)
            bad_inputs = len(self._origins.non_finite(inputs))
            self.on_event(events.ElementReturned(stage_call.id, bad, bad_inputs), stage_call.id)
        if self in stage_call.written:
            with self.lock:
                self._keeper.calls.add(stage_call, inputs, outputs, bool(bad))

    def serial(self, op: Tracked) -> int | None:
        tracked = op.get(self.tracker)
        return None if tracked is None or tracked.serial == layout.ABSENT else tracked.serial

    def on_mismatch(self, event: events.Mismatch, op: Tracked, call: Tracked) -> None:
        self.on_event(dataclasses.replace(event, op=self.serial(op), call=self.serial(call)))

    @stream.shielded
    def on_output_gradients(self, forward: Tracked, gradients: Sequence[TfTensor]) -> None:
        if (serial := self.serial(forward)) is not None:
            self.gradients.add(serial, gradients)

    @stream.shielded
    def on_backward_pass(
        self, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> None:
        self.on_event(self.gradients.finish(self.op_count, targets, sources, gradients))


def running() -> list[Recorder]:
    """The recorders that are on, oldest first."""
    return [listener for listener in stream.listeners if isinstance(listener, Recorder)]


def last_ended() -> Path | None:
    return next(iter(_ended), None)
