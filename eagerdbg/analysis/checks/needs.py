"""What checks need of a trace. Each function says what is missing, or gives None."""

from collections.abc import Callable

from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import training
from eagerdbg.analysis.overview import GapKind
from eagerdbg.trace import events, query
from eagerdbg.trace.settings import Functions
from eagerdbg.trace.sites import DECODERS
from eagerdbg.trace.trace import Trace

Need = Callable[[Trace], str | None]
RECORD_AGAIN = "the trace lacks the facts; record again with `eagerdbg run`"
_HIDE_OPS = (
    GapKind.STATISTICS, GapKind.FILTER, GapKind.FUNCTIONS, GapKind.DAMAGE, GapKind.BACKEND, GapKind.TRIMMED,
    GapKind.GUARD,
)  # fmt: skip


def _gap(trace: Trace, *kinds: GapKind) -> str | None:
    return next((f"not observed: {gap}" for gap in overview.gaps(trace) if gap.kind in kinds), None)


def all_ops(trace: Trace) -> str | None:
    if query.run(trace).tfdbg is not None:
        return "TensorFlow wrote this dump, which has too few facts; record with `eagerdbg run`"
    return _gap(trace, *_HIDE_OPS)


def all_steps(trace: Trace) -> str | None:
    return _gap(trace, GapKind.STEPS)


def a_loss(trace: Trace) -> str | None:
    if missing := all_ops(trace):
        return missing
    if not training.losses(trace):
        return _gap(trace, GapKind.COMPILED) or "no tape took the gradients of variables"
    return None


def steps(count: int) -> Need:
    def need(trace: Trace) -> str | None:
        most = max(len(loss.passes) for loss in training.losses(trace))
        return f"it takes {count} training steps to tell, and the trace has {most}" if most < count else None

    return need


def new_events(trace: Trace) -> str | None:
    if query.run(trace).diagnosable:
        return None
    return _gap(trace, GapKind.GUARD) or RECORD_AGAIN


def tracing(trace: Trace) -> str | None:
    if query.run(trace).functions == Functions.OP_BY_OP:
        return "tf.functions ran as Python, and were not traced; record with --functions traced"
    return None


def a_pipeline(trace: Trace) -> str | None:
    if missing := new_events(trace) or _gap(trace, GapKind.TRIMMED):
        return missing
    if not any(process.store.first_events(events.StageBuilt, 1) for process in query.processes(trace)):
        return "the run read no tf.data pipeline in debug mode"
    return None


def an_image(trace: Trace) -> str | None:
    return None if any(site.type in DECODERS for site in query.sites(trace)) else "no recorded op decoded an image"
