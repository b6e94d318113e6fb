"""One offline page about a run."""

import base64
import dataclasses
import hashlib

from eagerdbg._version import __version__
from eagerdbg.analysis import layers, overview
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.why import blamed_input, root_cause
from eagerdbg.analysis.why.finding import Finding, Status
from eagerdbg.trace import events, history, query
from eagerdbg.trace.trace import Trace
from eagerdbg.views import html, journey_view
from eagerdbg.views.heading import Heading, heading
from eagerdbg.views.report import answer, charts, contents, diagram, layer_map, listings, no_values
from eagerdbg.views.report.op_table import OpTable


@dataclasses.dataclass(frozen=True)
class Report:
    html: str
    #: How many of the trace's ops the page has.
    ops: int
    #: That of its finding.
    status: Status
    headline: str


def _heading(trace: Trace, finding: Finding, about: overview.Overview, is_of_one_tensor: bool) -> Heading:
    """It answers for the whole page, which shows more than the finding does."""
    is_incomplete = overview.is_cut_off(trace) or overview.ending(trace) is not None
    has_warnings = bool(about.dropped_elements or query.events(trace, events.ElementFailed))
    return heading(finding, is_incomplete or is_of_one_tensor, has_warnings)


def render(trace: Trace, tensor: str | None, with_values: bool) -> Report:
    """Takes the tensor to start the finding from, if any. Without values, the page has only what `no_values` allows."""
    finding = root_cause.why(trace, tensor)
    if finding.origin or tensor:
        finding = dataclasses.replace(finding, problems=diagnosis.diagnose(trace).problems)
    about = overview.Overview(trace)
    word = _heading(trace, finding, about, tensor is not None)
    shown = (contents.in_full if with_values else no_values.contents)(trace, finding, about)
    journey = blamed_input.journey(trace, finding) if with_values else None
    finding = shown.finding
    health = layers.layer_health(trace, finding.origin, with_values)
    table = OpTable(trace, shown, with_values)
    whole = history.of_run(trace.path)
    script = html.asset("report.js")
    page = html.render(
        "report.html",
        version=__version__,
        name=trace.path.absolute().name,
        heading=word,
        facts=shown.facts,
        gaps=shown.gaps,
        notices=shown.notices,
        with_values=with_values,
        finding=finding,
        sections=shown.sections,
        is_guarded=bool(query.events(trace, events.GuardFault)),
        is_cut_off=overview.is_cut_off(trace),
        last_op=trace.ops[-1] if len(trace.ops) and overview.is_cut_off(trace) else None,
        excerpt=listings.excerpt(trace, finding.file, finding.line),
        path=answer.path(finding, table.kept),
        journey=journey,
        journey_html=journey and journey_view.as_html(journey, in_report=True),
        history=whole and charts.charts(whole, with_values),
        health=health,
        step_after_training=about.step_after_training,
        layer_map=layer_map.layer_map(health) if query.has_statistics(trace) or about.failed_ops else None,
        pipelines=diagram.diagram(trace, shown),
        files=listings.files(trace, finding, table.kept, whole=with_values),
        total_ops=len(trace.ops),
        has_statistics=query.has_statistics(trace),
        table=table,
        style=html.asset("report.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return Report(page, len(table.kept), finding.status, f"{word}: {finding.summary}")
