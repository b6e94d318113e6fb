"""One offline page about a run."""

import base64
import dataclasses
import hashlib

from eagerdbg import __version__
from eagerdbg.analysis import layers, overview
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace import events, query
from eagerdbg.trace.trace import Trace
from eagerdbg.views import finding_view, html, run_view
from eagerdbg.views.report import answer, diagram, layer_map, listings
from eagerdbg.views.report.op_table import OpTable


@dataclasses.dataclass(frozen=True)
class Report:
    html: str
    #: How many of the trace's ops the page has.
    ops: int


def render(trace: Trace, finding: Finding, with_values: bool) -> Report:
    """Without values, the page has no number or string that a tensor held, nor a message that may quote one."""
    about = overview.Overview(trace)
    facts = run_view.facts(trace, about, with_message=with_values)
    facts.pop("non-finite", None)
    sections = finding_view.sections(finding)
    if not with_values:
        is_message = finding.status == "found" and (finding.origin is None or finding.origin.error is not None)
        safe = ("layer", "element", "fix") if is_message else ("layer", "element", "fix", "cause")
        sections = {label: sections[label] for label in safe if label in sections}
    health = layers.layer_health(trace, finding.origin, with_values)
    table, script = OpTable(trace, finding, with_values), html.asset("report.js")
    page = html.render(
        "report.html",
        version=__version__,
        name=trace.path.absolute().name,
        facts=facts,
        gaps=overview.gaps(trace),
        notices=trace.notices[:20] if with_values else [],
        with_values=with_values,
        finding=finding,
        problems=diagnosis.diagnose(trace).problems if finding.origin else finding.problems,
        sections=sections,
        is_guarded=bool(query.events(trace, events.GuardFault)),
        is_cut_off=overview.is_cut_off(trace),
        last_op=trace.ops[-1] if len(trace.ops) and overview.is_cut_off(trace) else None,
        excerpt=listings.excerpt(trace, finding.file, finding.line),
        path=answer.path(finding, table.kept),
        health=health,
        layer_map=layer_map.layer_map(health) if query.has_statistics(trace) or about.failed_ops else None,
        pipelines=diagram.diagram(trace),
        files=listings.files(trace, finding, table.kept),
        total_ops=len(trace.ops),
        has_statistics=query.has_statistics(trace),
        table=table,
        style=html.asset("report.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return Report(page, len(table.kept))
