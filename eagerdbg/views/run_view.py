"""Shows a run in brief."""

import shlex
from collections.abc import Iterator
from typing import Any

from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.trace import dump_dirs, events, query
from eagerdbg.trace.trace import Trace
from eagerdbg.views import finding_view, summary
from eagerdbg.views.output import HEADING, Line, Output, Styled

_RUNS_SHOWN = 10


def _steps(about: overview.Overview) -> str:
    steps = about.steps
    if not steps:
        return ""
    text = f"{len(steps):,} ({steps[0]} to {steps[-1]})" if len(steps) > 1 else f"1 (step {steps[0]})"
    if about.step_after_training is not None:
        text += f"; ops that ran afterwards have the number {about.step_after_training}"
    return text


def facts(trace: Trace, about: overview.Overview) -> dict[str, str]:
    run = query.run(trace)
    error = overview.ending(trace)
    state = overview.state(trace)
    first = about.first_non_finite
    known = {
        "trace": summary.run_place(trace.path),
        "program": shlex.join(map(str, run.argv)),
        "mode": f"{trace.mode}, written by {'TensorFlow' if run.tfdbg else 'eagerdbg'}",
        "TensorFlow": run.tensorflow,
        "state": f"{state}: {error.type}: {error.message[:200]}" if error else state,
        "ops": f"{about.ops:,} in {about.seconds:,.1f} s",
        "steps": _steps(about),
        "most run": ", ".join(f"{name} {count:,}" for name, count in about.op_types[:5]),
        "workers": ", ".join(trace.workers),
        "threads": ", ".join(about.threads[:8]),
        "devices": ", ".join(trace.devices),
        "non-finite": first
        and f"{summary.count_of(about.non_finite_ops, 'op')}, first {first.name} in step {first.step}; "
        "`eagerdbg why` tells whether it mattered",
        "raised": about.failed_ops and summary.count_of(about.failed_ops, "op"),
        "dropped": about.dropped_elements and summary.count_of(about.dropped_elements, "element"),
    }
    return {label: str(text) for label, text in known.items() if text}


def view(trace: Trace) -> Output:
    about = overview.Overview(trace)
    error = overview.ending(trace)
    gaps = overview.gaps(trace)
    state = overview.state(trace)
    notes = diagnosis.gradient_notes(trace)
    first = about.first_non_finite

    def lines() -> Iterator[Line]:
        yield from (f"{label:<12}{text}" for label, text in facts(trace, about).items())
        sections: dict[str, list[str]] = {
            "session runs": [
                f"step {run['step']}: fetches {run.get('fetches')}, feeds {run.get('input_names')}"
                for run in trace.session_runs[:_RUNS_SHOWN]
            ],
            "gradient health": [finding_view.note_text(note) for note in notes],
            "notices": [
                notice.text for notice in query.events(trace, events.Notice) if not overview.gap_told_by(notice)
            ],
            "not observed": list(map(str, gaps)) or ["nothing that the trace knows of"],
        }
        for title, texts in sections.items():
            if texts:
                yield Styled(title, HEADING)
                yield from (f"  {text}" for text in texts)

    def data() -> dict[str, Any]:
        return {
            "path": dump_dirs.location(trace.path),
            "mode": trace.mode,
            "state": state,
            "error": error and {key: v for key, v in vars(error).items() if v is not None or key == "place"},
            **vars(about),
            "op_types": dict(about.op_types),
            "first_non_finite": first and summary.op_data(first),
            **{name: getattr(trace, name) for name in ("workers", "devices", "notices", "damage", "session_runs")},
            "gradient_health": notes,
            "not_observed": gaps,
        }

    return Output(lines, data)
