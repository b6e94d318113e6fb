"""Saves an element that a pipeline has failed on, and runs it again."""

import dataclasses
from pathlib import Path

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.ops import pause
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.data_mode.compiled import failed_element, saved
from eagerdbg.data_mode.compiled.failed_element import PipelineFailure
from eagerdbg.data_mode.pipeline.elements import Element, How
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.experiment import trial
from eagerdbg.guard.search import evidence
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.op_callbacks import failed_stages, stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.replay import archive, reader, writer
from eagerdbg.replay.index import ElementIndex
from eagerdbg.replay.reader import SavedElement
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.events import ElementFailed

__tracebackhide__ = True

_CALLS_PYTHON = "its function calls Python, which is not saved"


def save(folder: Path, failure: PipelineFailure, step: int) -> None:
    assert failure.making is not None and failure.pipeline is not None
    with pause.paused(), archive.writing(folder) as blobs:
        data = saved.save_failure(failure.making, failure.pipeline, failure.controls)
        texts = writer.source_texts([failure.place[0], *saved.source_files(data)])
        event = dataclasses.replace(failure.event, step=step)
        blobs.write_index(ElementIndex(event, blobs.put_aside(data), texts))


def is_only_in_python(element: SavedElement) -> bool:
    """Then only the script has the function, and `--with` is all that can run it."""
    with unseen():
        return saved.Reading(element.pipeline).failing().how is How.RESULT


def error_of(element: SavedElement) -> Exception | None:
    """The control: what the saved functions raise on the saved records."""
    with unseen():
        return trial.error_of(saved.Reading(element.pipeline).batches)


def recorded(event: ElementFailed, making: Element | None, error: Exception, dump_dir: DumpDir) -> Evidence:
    failed_stages.add(error, event.stage)

    def show(own: Recorder) -> Exception:
        if making is not None:
            failed_element.show(making, event.index)
        stream.event(event)
        return error

    return evidence.gather(show, evidence.Setting(dump_dir, event.step, mode="full", is_replay=True))


def replay(element: SavedElement, dump_dir: DumpDir) -> Evidence:
    event = element.index.element
    try:
        if is_only_in_python(element):
            fix = "`eagerdbg replay --with SCRIPT` runs the script's own"
            return Evidence(Finding("unknown", f"{event.stage} cannot be run here", cause=_CALLS_PYTHON, fix=fix), None)
    except messages.OP_ERRORS as earlier:
        cause = f"a stage before it fails: {messages.first_line(earlier)}"
        return Evidence(Finding("unknown", f"{event.stage} cannot be run here", cause=cause), None)
    if (error := error_of(element)) is None:
        return Evidence(Finding("unknown", f"here {event.stage} does not fail on the saved element"), None)
    with Patches() as patches:
        reader.lend_sources(element.index, patches)
        with unseen():
            making = saved.Reading(element.pipeline).failing()
        return recorded(event, making, error, dump_dir)
