"""Tries a saved element on the pipeline of an edited script, beside the saved functions as the control."""

import dataclasses
from collections.abc import Iterator

from eagerdbg.analysis.why.finding import Finding
from eagerdbg.data_mode.compiled import edited, saved
from eagerdbg.data_mode.compiled.passage import Passage
from eagerdbg.data_mode.compiled.pipelines import Pipeline
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.guard.search.evidence import Evidence
from eagerdbg.replay import element as saved_element
from eagerdbg.replay.doubts import Doubts
from eagerdbg.replay.reader import SavedElement
from eagerdbg.replay.same_place import SamePlace
from eagerdbg.replay.transplant import CannotTry
from eagerdbg.trace import tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.training import variables

__tracebackhide__ = True

#: For a pipeline that draws at random, or calls Python.
_TRIES = 10


def _ends(element: SavedElement, pipeline: Pipeline) -> Iterator[Stage]:
    """How far the element may be taken, the farthest first. It cannot pass a zip, whose other input is not saved."""
    last = stage_of(pipeline.plain)
    yield last
    same = SamePlace(element.index.sources)
    stages = [stage for stage in last.upstream() if not stage.is_inner]
    at_its_line = [stage for stage in stages if same.line(element.index.element.place, stage.label.place)]
    failed = [stage for stage in at_its_line if stage.label.name == element.index.element.stage]
    if len(failed) == 1:
        yield from (stage for stage in reversed(stages[:-1]) if failed[0] in stage.upstream())


def _passage(element: SavedElement, pipeline: Pipeline) -> Passage:
    reading = saved.Reading(element.pipeline)
    outlines = [*reading.outlines(of_controls=True), *reading.outlines()]
    misfit = None
    for end in _ends(element, pipeline):
        # The stage that failed may come before the batch.
        for given in outlines, [edited.outline(outlines)]:
            try:
                return Passage(element.pipeline, end.variant, given)
            except edited.Misfit as reason:
                misfit = misfit or reason
    raise CannotTry(f"the saved element cannot be taken through this script's pipeline: {misfit}")


def _clean(element: SavedElement, made: list[Element], doubts: Doubts) -> Evidence:
    failed = tags.sources(element.index.element.tag)
    kept = [given for given in made if not set(failed).isdisjoint(tags.sources(given.tag))]
    if not all(variables.is_finite(tensor) for given in kept for tensor in given.tensors):
        doubts.of_a_pass("the pipeline no longer raises, but what it makes of the element is not finite")
    what = "goes through the pipeline" if kept else "no longer comes out of the pipeline"
    return Evidence(Finding("clean", f"the fault is gone: {tags.describe(failed, 3)} {what}"), None)


def tried(element: SavedElement, pipeline: Pipeline, doubts: Doubts, dump_dir: DumpDir) -> Evidence:
    event = element.index.element
    # A function that calls Python is not saved. The guard has seen it fail on the element several times.
    if not saved_element.is_only_in_python(element) and saved_element.error_of(element) is None:
        raise CannotTry(
            "the saved functions do not fail on the element here, so those of the script would show nothing"
        )
    passage = _passage(element, pipeline)
    passage.set_variables()
    try:
        made = passage()
        for _ in range(_TRIES - 1 if passage.seeded or saved.calls_python(element.pipeline) else 0):
            passage()
    except edited.Misfit as reason:
        raise CannotTry(f"the saved element cannot be taken through this script's pipeline: {reason}") from None
    except edited.Raised as raised:
        failure = raised.failure
        again = dataclasses.replace(failure.event, step=event.step)
        if failure.proof is None and set(tags.sources(event.tag)) <= set(tags.sources(failure.tag)):
            again = dataclasses.replace(again, tag=event.tag, proof=event.proof)
        return saved_element.recorded(again, failure.making, failure.error, dump_dir)
    finally:
        doubts.of_passage(passage, pipeline.plain)
    return _clean(element, made, doubts)
