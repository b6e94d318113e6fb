"""Runs a saved step op by op, under a recording."""

import dataclasses
from collections.abc import Sequence

from eagerdbg._python.patches import Patches
from eagerdbg.guard import evidence
from eagerdbg.guard.evidence import Evidence
from eagerdbg.guard.graph_step import GraphStep
from eagerdbg.guard.inputs import Share
from eagerdbg.guard.saved import verdict
from eagerdbg.guard.saved.reader import SavedStep
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.events import GuardFault, LayerCreated

__tracebackhide__ = True

_GOES_WELL = "here the step goes well. The device, or the release of TensorFlow, may be another than the real run had"


def recorded(
    step: GraphStep,
    shares: Sequence[Share],
    fault: GuardFault | None,
    layers: Sequence[LayerCreated],
    setting: evidence.Setting,
) -> Evidence:
    """With no `fault`, the trace is of a step that went well."""
    show_step = evidence.showing(step, shares, fault)

    def show(own: Recorder) -> BaseException | None:
        for layer in layers:
            stream.event(layer)
        return show_step(own)

    return evidence.gather(show, setting)


def setting_for(saved: SavedStep, dump_dir: DumpDir) -> evidence.Setting:
    return evidence.Setting(dump_dir, saved.index.fault.number, mode="full", is_replay=True)


def replay(saved: SavedStep, dump_dir: DumpDir) -> Evidence:
    fault = saved.index.fault
    if fault.departure is None and verdict.fault_of(saved.step, saved.trained, fault.spike)[0] is None:
        fault = dataclasses.replace(fault, departure=_GOES_WELL, spike=None)
    with Patches() as patches:
        saved.lend_sources(patches)
        return recorded(saved.step, saved.shares(), fault, saved.index.layers, setting_for(saved, dump_dir))
