"""Checks for images that a decoder warns about."""

from collections.abc import Iterator

from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.trace import events, query, tags
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Source
from eagerdbg.trace.trace import Trace


def _problem(trace: Trace, warned: list[tuple[Op, str]]) -> Problem:
    first, text = warned[0]
    sources: list[Source] = list(dict.fromkeys(s for op, _ in warned if op.element for s in op.element.sources))
    what = tags.describe(sources, 3) if sources else f"the image of {first.name}, which came from no pipeline"
    message = f"the decoder warns about {what}: {text}"
    fix = "encode the image again, or remove it"
    stage = first.element.stage if first.element else None
    return problem(
        ProblemKind.DECODER_WARNING, "certain", line_of(trace, first), message, fix, stage=stage, sources=sources
    )


def decoder_warning(trace: Trace) -> Iterator[Problem]:
    by_line: dict[events.Place, list[tuple[Op, str]]] = {}
    for process in query.processes(trace):
        for warning in process.events(events.DecoderWarning):
            if (index := process.index_of_serial(warning.op)) is not None:
                op = trace.ops[index]
                by_line.setdefault((op.file or "", op.line or 0), []).append((op, warning.text))
    return (_problem(trace, warned) for warned in by_line.values())
