"""The parts of a report that are told in words."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eagerdbg.analysis import overview, pipelines
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace
from eagerdbg.views import finding_view, run_view
from eagerdbg.views.output import Line

_MAX_NOTICES = 20


@dataclass(frozen=True)
class Contents:
    """Any text that can quote data reaches the page through this, so `no_values` decides on all of it."""

    finding: Finding
    #: The finding's lines, by their label.
    sections: dict[str, list[Line]]
    facts: dict[str, str]
    gaps: list[overview.Gap]
    notices: list[str]
    #: These give what may be shown of an element's sources, and of a failed element.
    sources: Callable[[Sequence[Source]], tuple[Source, ...]]
    failure: Callable[[pipelines.Failure], pipelines.Failure]


def in_full(trace: Trace, finding: Finding, about: overview.Overview) -> Contents:
    facts = run_view.facts(trace, about)
    facts.pop("non-finite", None)
    return Contents(
        finding=finding,
        sections=finding_view.sections(finding),
        facts=facts,
        gaps=overview.gaps(trace),
        notices=trace.notices[:_MAX_NOTICES],
        sources=tuple,
        failure=dataclasses.replace,
    )
