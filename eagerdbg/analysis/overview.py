"""A run in brief, and what of it went unobserved."""

import collections
import enum
import os
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from eagerdbg.trace import events, layout, query, tail
from eagerdbg.trace.sites import BETWEEN_STEPS
from eagerdbg.trace.trace import Trace


class GapKind(enum.StrEnum):
    STATISTICS = enum.auto()
    FILTER = enum.auto()
    STEPS = enum.auto()
    FUNCTIONS = enum.auto()
    COMPILED = enum.auto()
    PIPELINE = enum.auto()
    STOPPED = enum.auto()
    DAMAGE = enum.auto()
    BACKEND = enum.auto()
    TRIMMED = enum.auto()
    GUARD = enum.auto()
    ENDING = enum.auto()


class State(enum.StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    KILLED = "killed"
    UNENDED = "running or killed"


@dataclass(frozen=True)
class Gap:
    """Something that the trace does not show, with the way to see it."""

    kind: GapKind
    text: str
    remedy: str | None = None

    def __str__(self) -> str:
        return self.text if self.remedy is None else f"{self.text}; {self.remedy}"


#: The exceptions by which a run is ended from outside.
INTERRUPTS = "KeyboardInterrupt", "BdbQuit"
_REMEDIES = {
    "opaque": "record with --functions traced, or --functions op_by_op",
    "op_by_op": "they have no Python body that can run eagerly; record with --functions traced",
    "traced": "they had to stay compiled, or their ops gave other results one by one; try --functions op_by_op",
}


def gap_told_by(notice: events.Notice) -> Gap | None:
    """None for a notice that leaves the recording whole."""
    if notice.stopped:
        return Gap(GapKind.STOPPED, notice.text)
    if notice.lost:
        return Gap(GapKind.DAMAGE, notice.text)
    return None


def gaps(trace: Trace) -> list[Gap]:
    run = query.run(trace)
    found = []
    if run.guarded:
        found.append(Gap(GapKind.GUARD, "the guard records only a step that goes wrong", "run without --guard"))
    if not query.has_statistics(trace):
        found.append(Gap(GapKind.STATISTICS, f"mode {trace.mode} keeps no statistics", "record with --mode health"))
    for option in ("op_type", "name", "dtype", "watch_fn"):
        if (value := getattr(run, option)) is not None:
            flag = f"--{option.replace('_', '-')}"
            found.append(Gap(GapKind.FILTER, f"ops were chosen by {flag} {value}", f"record without {flag}"))
    if run.steps not in (None, 1):
        every = "every " if isinstance(run.steps, int) else ""
        text = f"only some steps were recorded ({every}{run.steps})"
        found.append(Gap(GapKind.STEPS, text, "record without --steps"))
    sites = query.sites(trace)
    if run.tfdbg is None and (names := sorted({str(s.attrs.get("function")) for s in sites if s.opaque})):
        text = f"the inside of compiled functions: {', '.join(names[:8])}"
        asked = run.functions == "opaque"
        remedy = _REMEDIES.get(run.functions or "", _REMEDIES["op_by_op"])
        found.append(Gap(GapKind.FUNCTIONS if asked else GapKind.COMPILED, text, remedy))
    if any(site.type.startswith("IteratorGetNext") and site.inputs for site in sites):
        text = "the inside of datasets that were not in debug mode"
        found.append(Gap(GapKind.PIPELINE, text, "build pipelines in debug mode (no --no-debug-mode)"))
    stops_first = sorted(query.events(trace, events.Notice), key=lambda notice: not notice.stopped)
    found += filter(None, map(gap_told_by, stops_first))
    if is_trimmed(trace):
        text = f"the ops that were dropped to stay within max_bytes; {_steps_held(trace)}"
        found.append(Gap(GapKind.TRIMMED, text, "raise --max-bytes, or record fewer steps"))
    for backend in query.events(trace, events.OtherBackend)[:1]:
        text = f"Keras runs on {backend.name}, whose ops eagerdbg cannot see"
        found.append(Gap(GapKind.BACKEND, text, "run the program with KERAS_BACKEND=tensorflow"))
    return found + [Gap(GapKind.DAMAGE, text) for text in (trace.damage or _lost_records(trace))[:5]]


def is_trimmed(trace: Trace) -> bool:
    return bool(query.events(trace, events.Trimmed))


def has_lost_ops(trace: Trace) -> bool:
    """Whether ops that were recorded are missing between others, or before them."""
    for process in query.processes(trace):
        serials = process.store.rows["serial"]
        if len(serials) and serials[-1] >= len(serials):
            return True
    return False


def _steps_held(trace: Trace) -> str:
    steps = np.unique(query.column(trace, "step"))
    ops = f"the trace holds {len(trace.ops):,} ops"
    if len(steps) < 2:
        return ops
    stretches = np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1)
    return f"{ops}, of steps " + " and ".join(f"{stretch[0]} to {stretch[-1]}" for stretch in stretches[-3:])


def _lost_records(trace: Trace) -> list[str]:
    """A file that was cut between two records, or emptied, shows no damage of its own."""
    found = []
    for process in query.processes(trace):
        count = len(process.store.rows)
        found += [
            f"the run recorded {end.ops:,} ops, and its files hold only {count:,}"
            for end in process.events(events.End)
            # An interrupt can come between counting an op and writing it.
            if count < end.ops - end.dropped - (end.error is not None)
        ]
        if process.store.lost_sites:
            found.append("the files have lost the records that describe some of their ops")
    return found


def ending(trace: Trace) -> events.RunError | None:
    """The exception that ended the run."""
    return next((end.error for end in query.events(trace, events.End) if end.error), None)


def state(trace: Trace) -> State | None:
    if query.run(trace).tfdbg is not None:
        return None
    if len(query.events(trace, events.End)) == len(query.processes(trace)):
        return State.FAILED if ending(trace) else State.FINISHED
    return State.KILLED if tail.has_ended(trace) or trace.damage else State.UNENDED


def is_cut_off(trace: Trace) -> bool:
    return state(trace) in (State.KILLED, State.UNENDED)


def _missing_end(trace: Trace) -> str | None:
    last = "before its first op"
    if len(trace.ops):
        last = f"after {trace.ops[-1].name} in step {trace.ops[-1].step}"
    elif query.run(trace).guarded:
        last = "under the guard"
    if state(trace) is State.KILLED:
        return f"the end of the run, which was killed {last}"
    if state(trace) is State.UNENDED and not is_paused_here(trace):
        hint = " (`eagerdbg status` says which)" if query.run(trace).guarded else ""
        return f"the rest of the run, which is still going or was killed {last}{hint}"
    error = ending(trace)
    if error is not None and error.type in INTERRUPTS:
        return f"the rest of the run, which was interrupted {last}"
    if error is not None and error.type == "SystemExit":
        return f"the reason for which the program exited with an error {last}"
    return None


def is_paused_here(trace: Trace) -> bool:
    """Whether the run waits for this answer, as it does at a debugger's prompt."""
    return state(trace) is State.UNENDED and query.run(trace).pid == os.getpid() and not query.run(trace).guarded


def unobserved(trace: Trace, besides: Collection[GapKind] = ()) -> Gap | None:
    """What keeps an answer of "nothing is wrong" from holding for the whole run.

    The inside of a compiled function or of a plain dataset does not count, as all that came out of it was seen.
    """
    for gap in gaps(trace):
        if gap.kind not in (GapKind.COMPILED, GapKind.PIPELINE, *besides):
            return gap
    if missing := _missing_end(trace):
        return Gap(GapKind.ENDING, missing)
    if not len(trace.ops) and not query.run(trace).guarded:
        return Gap(GapKind.ENDING, "any op at all: TensorFlow ran none in this process while it was recorded")
    return None


def removed_races(trace: Trace) -> list[str]:
    """A sentence for each way in which runs of the program can differ, though its recordings do not."""
    sentences = [
        f"{race.stage} at {race.place[0]}:{race.place[1]} {race.describe()}; the recording ran its calls one by one"
        for race in query.events(trace, events.RaceRemoved)
    ]
    return list(dict.fromkeys(sentences))


def step_after_training(trace: Trace) -> int | None:
    """The number that ops have if they ran after the last step, as the count goes up when a step ends.

    None if no op did, or if the last ops may be a step of their own.
    """
    steps = query.column(trace, "step")
    if not len(steps) or steps.min() == steps.max():
        return None
    last = int(steps.max())
    if any(end.step > last for end in query.events(trace, events.End)):
        return None
    trained = {backward.step for backward in query.all_backward_passes(trace) if backward.source_gradients}
    if last in trained:
        return None
    outside = query.select(trace, lambda site: site.stem.startswith(BETWEEN_STEPS), steps=last)
    if state(trace) is State.FINISHED:
        return last if trained or len(outside) else None
    # The run may have stopped in the middle of a step, unless `fit` was between two.
    return last if len(outside) and outside[-1] == len(steps) - 1 else None


class Overview:
    """Its attributes are keys of `info --json`."""

    def __init__(self, trace: Trace) -> None:
        types: collections.Counter[str] = collections.Counter()
        for site, indices in query.by_site(trace):
            types[site.type] += len(indices)
        times = query.column(trace, "time")
        bad = query.select(trace, flags=layout.NON_FINITE)
        self.ops = len(trace.ops)
        self.step_after_training = step_after_training(trace)
        numbers = np.unique(query.column(trace, "step")).tolist()
        self.steps = tuple(step for step in numbers if step != self.step_after_training)
        self.seconds = float(np.ptp(times)) if len(times) else 0.0
        self.op_types = types.most_common()
        self.threads = sorted({site.thread for site in query.sites(trace) if site.thread})
        self.non_finite_ops = len(bad)
        self.first_non_finite = trace.ops[bad[0]] if len(bad) else None
        self.failed_ops = len(query.select(trace, flags=layout.FAILED))
        self.dropped_elements = len(query.events(trace, events.ElementDropped))
