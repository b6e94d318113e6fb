"""Checks that a report without values holds no data, by putting a marker in all that is not known to be free of it."""

import contextlib
import dataclasses
import enum
from unittest import mock

import eagerdbg
from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.why import root_cause
from eagerdbg.trace import records
from eagerdbg.views import report

MARKER = "7319-confidential"
#: These hold names from the code, and paths. A text in any other field, also in one that is added later, is marked.
NAMES = {"status", "kind", "certainty", "stage", "file", "type", "_built_at_code", "_batch_role", "_cause_kind"}


def marked(value):
    """A finding, a problem or the like, with the marker at both ends of each of its texts."""
    if isinstance(value, enum.Enum | records.Op | records.Tensor) or hasattr(value, "_fields"):
        return value
    if isinstance(value, str):
        return f"{MARKER} {value} {MARKER}"
    if isinstance(value, tuple | list):
        return type(value)(map(marked, value))
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.name not in NAMES]
        return dataclasses.replace(value, **{name: marked(getattr(value, name)) for name in fields})
    return value


def pages(trace, finding, problems=()):
    """The report with values and the one without, where the analyses give this finding and these problems, marked."""
    results = {
        (root_cause, "why"): marked(finding),
        (diagnosis, "diagnose"): diagnosis.Diagnosis(marked(problems), (), ()),
        (overview, "gaps"): marked(overview.gaps(trace)),
        (overview, "ending"): marked(overview.ending(trace)),
    }
    with contextlib.ExitStack() as patches:
        for (module, name), result in results.items():
            patches.enter_context(mock.patch.object(module, name, return_value=result))
        # The source of the tests spells the marker out.
        patches.enter_context(mock.patch.object(eagerdbg.Trace, "source", return_value=()))
        return report.render(trace, None, True).html, report.render(trace, None, False).html


def assert_no_leak(trace, finding, problems=()):
    with_values, without = pages(trace, finding, problems)
    assert MARKER in with_values
    assert MARKER not in without
