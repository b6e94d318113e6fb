"""Says whether a pipeline can go on after an element's error, and what else that error has cost."""

from eagerdbg.data_mode.compiled.failed_element import PipelineFailure
from eagerdbg.data_mode.pipeline.elements import How
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.trace import tags
from eagerdbg.trace.events import ProofKind


def _stages(failure: PipelineFailure) -> tuple[Stage | None, list[Stage]]:
    """The stage that has failed, and all that its elements go through from there on."""
    stages = stage_of(failure.pipeline.plain).upstream() if failure.pipeline else []
    failed = next((stage for stage in stages if failure.call and stage.call.site is failure.call.site), None)
    return failed, [stage for stage in stages if failed in stage.upstream()]


def obstacle(failure: PipelineFailure) -> str | None:
    """Why the program must not go on without the element."""
    failed, onward = _stages(failure)
    if failure.call is None:
        return "a generator cannot go on after an error"
    if failed is None:
        return "its place in the pipeline is not known"
    if failure.proof is not None and failure.proof.how in (ProofKind.MANY, ProofKind.TOGETHER):
        return "no single element is to blame"
    for pairing in (stage for stage in onward if stage.pairs_inputs):
        between = [stage for stage in onward if stage is not pairing and stage in pairing.upstream()]
        # It drops the partner of an element that fails, but only if both arrive in the same turn.
        if not all(stage.keeps_count and not stage.has_state for stage in between):
            return f"the inputs of {pairing.label.brief} would no longer be in pairs"
    return None


def also_lost(failure: PipelineFailure) -> str | None:
    failed, onward = _stages(failure)
    assert failed is not None
    if failed.reads_files:
        return None if failed.reads_on_after(failure.error) else "the rest of that file"
    making = failure.making
    if failed.gathers_rows or (making and making.how is How.CALL and tags.is_batch(making.inputs[0].tag)):
        return "the rest of its batch"
    is_spared = failure.pipeline is not None and failure.pipeline.keeps_rows_on_error
    return "the rows before it in its batch" if not is_spared and any(stage.gathers_rows for stage in onward) else None
