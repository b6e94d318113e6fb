"""Collects what a trial of an edited script has left out, and so what its outcome does not show."""

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING

from eagerdbg._python import notices
from eagerdbg.analysis.why.finding import Finding

if TYPE_CHECKING:
    from eagerdbg._tf.data import Variant
    from eagerdbg.data_mode.compiled.passage import Passage

_REAL_RUN = "run the edited script under `eagerdbg run --guard`"


def not_tried(cause: str, fix: str | None = None) -> Finding:
    return Finding("unknown", "the edit was not tried", cause=cause, fix=fix)


class Edit(enum.IntEnum):
    NONE = 0
    #: Only inside the functions that the saved graphs came from, which a trial runs.
    INSIDE = 1
    OUTSIDE = 2


class Doubts:
    def __init__(self, edit: Edit, has_arguments: bool, has_changed_data: Callable[[], bool] = bool) -> None:
        """The saved step does not say what the real run's command line was, so any argument may be an edit."""
        self._edit = edit
        self._has_arguments = has_arguments
        self._has_changed_data = has_changed_data
        self._of_a_pass: list[str] = []
        self._of_a_fault: list[str] = []

    @property
    def is_same_program(self) -> bool:
        return self._edit is Edit.NONE and not self._has_arguments

    def of_both(self, reason: str) -> None:
        self._of_a_pass.append(reason)
        self._of_a_fault.append(reason)

    def of_a_pass(self, reason: str) -> None:
        """Something that the fault may need is missing from the trial."""
        self._of_a_pass.append(reason)

    def of_no_edit(self, reason: str) -> None:
        """The fault may stay away by chance, which is all that can explain a pass of the same program."""
        if self.is_same_program:
            self._of_a_pass.append(reason)

    def of_any_edit(self, reason: str) -> None:
        """The fault comes again wherever the fix is."""
        if not self.is_same_program:
            self._of_a_fault.append(reason)

    def saved_value_used(self, reason: str) -> None:
        """The trial has a value from the real run, which the edited script might no longer get to."""
        if self._edit is Edit.OUTSIDE or self._has_arguments:
            self._of_a_fault.append(reason)

    def saved_data_used(self, reason: str) -> None:
        """The same for a value that may be from a file."""
        self.saved_value_used(reason)
        if self._has_changed_data():
            self._of_a_fault.append(reason)

    def saved_input_used(self, reason: str) -> None:
        """The step's input is that of the real run, so nothing that the script does to make it has been tried."""
        self.saved_data_used(reason)
        if self._edit is Edit.OUTSIDE:
            self._of_a_pass.append(reason)

    def of_passage(self, passage: "Passage", whole: "Variant") -> None:
        """For the way of the saved records through the script's pipeline, once they have gone it."""
        if untried := passage.untried(whole):
            self.of_both(untried)
        if passage.has_stale_records:
            self.saved_data_used("the records are the saved ones, and the script may give others")
        if passage.may_be_chance and not self._has_changed_data():
            self.of_no_edit("the code is the same, and may have left the records out by a random split or order")
        for name in passage.edited_variables:
            notices.notice(f"{name} keeps the script's value, as the real run began with another")
            self.of_no_edit(f"the code is the same, and starts {name} at another value than it did")
        if passage.repaired:
            notices.notice(f"the script's present data are used, which differ for {'; '.join(passage.repaired)}")

    def applied_to(self, finding: Finding) -> Finding:
        """The finding if it stands, or else one that is "unknown" and has no origin."""
        if finding.status == "clean":
            reasons = self._of_a_pass
            seen = "the saved step shows no fault"
        else:
            reasons = self._of_a_fault
            seen = f"on the saved values, {finding.summary}"
        if not reasons:
            return finding
        cause = "; ".join(dict.fromkeys(reasons))
        return Finding("unknown", f"the edit could not be tried in full; {seen}", cause=cause, fix=_REAL_RUN)
