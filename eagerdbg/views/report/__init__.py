"""One offline page about a run."""

import base64
import dataclasses
import hashlib

from eagerdbg import __version__
from eagerdbg.analysis import layers, overview
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace.trace import Trace
from eagerdbg.views import finding_view, html, run_view
from eagerdbg.views.report import answer, diagram, layer_map, listings
from eagerdbg.views.report.op_table import OpTable


@dataclasses.dataclass(frozen=True)
class Report:
    html: str
    #: How many of the trace's ops the page has.
    ops: int


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def render(trace: Trace, finding: Finding, with_values: bool) -> Report:
    """Without values, the page has no number or string that a tensor held, nor a message that may quote one."""
    about = overview.overview(trace)
    facts = run_view.facts(trace, about)
    facts.pop("non-finite", None)
    if "state" in facts:
        facts["state"] = facts["state"] if with_values else ": ".join(facts["state"].split(": ")[:2])
    sections = finding_view.sections(finding)
    if not with_values:
        is_message = finding.status == "found" and (finding.origin is None or finding.origin.error is not None)
        sections = {
            label: sections[label] for label in ("element", "fix", *["cause"] * (not is_message)) if label in sections
        }
    health = layers.layer_health(trace, finding.origin, with_values)
    origin = layers.key_of(trace.ops._site(finding.origin.index)) if finding.origin else None
    table, script = OpTable(trace, finding, with_values), html.asset("report.js")
    page = html.render(
        "report.html",
        version=__version__,
        name=trace.path.absolute().name,
        facts=facts,
        gaps=overview.gaps(trace),
        notices=[] if not with_values else trace.notices[:20],
        with_values=with_values,
        finding=finding,
        sections=sections,
        last_op=trace.ops[-1] if len(trace.ops) and overview.is_cut_off(trace) else None,
        excerpt=listings.excerpt(trace, finding.file, finding.line),
        path=answer.path(finding, table.kept),
        health=health,
        layer_map=layer_map.rows(health, origin) if trace._has_statistics or about.failed_ops else [],
        pipelines=diagram.diagram(trace, with_values),
        files=listings.files(trace, finding, table.kept),
        total_ops=len(trace.ops),
        has_statistics=trace._has_statistics,
        table=table,
        style=html.asset("report.css"),
        script=script,
        script_digest=_digest(script),
    )
    return Report(page, len(table.kept))
