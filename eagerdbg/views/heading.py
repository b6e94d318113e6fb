"""The one word that heads a finding on a page or a card."""

import enum

from eagerdbg.analysis.why.finding import Finding


class Heading(enum.StrEnum):
    FOUND = enum.auto()
    UNKNOWN = enum.auto()
    #: In these, `why` found no NaN and no error. Only the last is an all-clear.
    PROBLEM = enum.auto()
    INCOMPLETE = enum.auto()
    WARNING = enum.auto()
    CLEAN = enum.auto()


def heading(finding: Finding, is_incomplete: bool = False, has_warnings: bool = False) -> Heading:
    """Takes a finding, and what else is shown with it: that part of the run was not seen, or a warning."""
    if finding.status == "found":
        return Heading.FOUND
    if finding.status != "clean":
        return Heading.UNKNOWN
    if finding.problems:
        return Heading.PROBLEM
    if is_incomplete:
        return Heading.INCOMPLETE
    if has_warnings or finding.notes:
        return Heading.WARNING
    return Heading.CLEAN
