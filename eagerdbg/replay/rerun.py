"""Runs a saved step op by op, under a recording."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from eagerdbg._python.patches import Patches
from eagerdbg._tf import error_text, messages
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.errors import TraceError
from eagerdbg.guard.search import evidence
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.replay import element, reader, stand_ins
from eagerdbg.replay.reader import SavedElement, SavedStep
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.events import FaultKind, GuardFault, LayerCreated

__tracebackhide__ = True

_GOES_WELL = "here the step goes well. The device, or the release of TensorFlow, may be another than the real run had"
_RUN_IT_THERE = "replay it on a machine like that of the real run; `eagerdbg why` has what the guard found there"


def is_of_this_machine(error: BaseException, fault: GuardFault) -> bool:
    """Whether the real run did not have this error, which comes from a kernel, a file or the memory that is here."""
    return fault.how is not FaultKind.ERROR or error_text.is_about_no_kernel(messages.text_of(error))


def recorded(
    step: ReplayableStep,
    shares: Sequence[ReplicaBatch],
    fault: GuardFault | None,
    layers: Sequence[LayerCreated],
    setting: evidence.Setting,
) -> Evidence:
    """With no `fault`, the trace is of a step that went well."""
    show_step = evidence.showing(step, shares, fault)
    failure: BaseException | None = None

    def show(own: Recorder) -> BaseException | None:
        nonlocal failure
        for layer in layers:
            stream.event(layer)
        failure = show_step(own)
        return failure

    found = evidence.gather(show, setting)
    if fault is not None and failure is not None and is_of_this_machine(failure, fault):
        summary = f"step {fault.number} cannot be run on this machine"
        cause = f"it raises here what it did not in the real run: {messages.first_line(failure)}"
        return Evidence(Finding("unknown", summary, cause=cause, fix=_RUN_IT_THERE), found.path)
    return found


def setting_for(saved: SavedStep, dump_dir: DumpDir) -> evidence.Setting:
    return evidence.Setting(dump_dir, saved.index.fault.number, mode="full", is_replay=True)


def replay(saved: SavedStep | SavedElement, dump_dir: DumpDir) -> Evidence:
    if isinstance(saved, SavedElement):
        return element.replay(saved, dump_dir)
    fault = saved.index.fault
    if fault.departure is None and saved.trial().fault is None:
        fault = dataclasses.replace(fault, departure=_GOES_WELL, spike=None, proof=None)
    fault = dataclasses.replace(fault, notes=[*fault.notes, *stand_ins.notes(saved.step.schedule)])
    with Patches() as patches:
        reader.lend_sources(saved.index, patches)
        return recorded(saved.step, saved.shares(), fault, saved.index.layers, setting_for(saved, dump_dir))


def command_for(folder: Path) -> str:
    """Reads back what has just been saved, and says how to go on from it. Raises if it is of no use."""
    saved = reader.load(folder, trusted=True)
    if isinstance(saved, SavedElement):
        if element.is_only_in_python(saved):
            return "why"
        comes_again = element.error_of(saved) is not None
    else:
        trial = saved.trial()
        if trial.unchanged.error is not None and saved.index.fault.how is not FaultKind.ERROR:
            raise TraceError(f"it could not be run again ({messages.first_line(trial.unchanged.error)})")
        comes_again = trial.fault is not None
    if not comes_again:
        return "why"
    try:
        reader.look_at(folder, trusted=False)
    except TraceError:
        return "replay --trust"
    return "replay"
