"""The process in which `replay --with` runs the edited script, inside a sandbox."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from eagerdbg._python import frames, imports, notices, sandbox
from eagerdbg._python.patches import Patches
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.cli import program
from eagerdbg.errors import EagerdbgError
from eagerdbg.replay.doubts import not_tried
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.views import finding_view, summary, terminal

if TYPE_CHECKING:
    from eagerdbg.guard.search.evidence import Evidence
    from eagerdbg.replay.edited import Trial

__tracebackhide__ = True

#: In the shared folder: the exit status and the trace's folder, written last; and the finding, if JSON is wanted.
OUTCOME = "outcome.json"
FINDING = "finding.json"


class _ScriptRun:
    def __init__(self, shared: Path, trusted: bool, as_json: bool) -> None:
        """`shared` has the saved step."""
        self._shared = shared
        self._trusted = trusted
        self._as_json = as_json
        self._stdout = sys.stdout
        self._patches = Patches()
        self._trial: Trial | None = None

    def _show(self, finding: Finding) -> int:
        view = finding_view.view(finding)
        if self._as_json:
            with (self._shared / FINDING).open("w", encoding="utf-8") as file:
                terminal.show(view, True, file)
        else:
            with contextlib.suppress(BrokenPipeError):
                terminal.show(view, False, self._stdout)
        return view.status

    def _end(self, outcome: "Evidence | Finding | EagerdbgError") -> NoReturn:
        """At once, so that the script does not get to train."""
        try:
            self._flush()
            trace = None
            if isinstance(outcome, EagerdbgError):
                notices.notice(str(outcome))
                status = 2
            elif isinstance(outcome, Finding):
                status = self._show(outcome)
            else:
                status = self._show(outcome.finding)
                trace = outcome.path and str(outcome.path)
            self._flush()
            (self._shared / OUTCOME).write_text(json.dumps({"status": status, "trace": trace}))
        finally:
            os._exit(0)

    def _flush(self) -> None:
        for stream in sys.stdout, self._stdout, sys.stderr:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()

    def _start(self, has_arguments: bool) -> None:
        from eagerdbg.replay import edited

        traces = DumpDir.of(self._shared / "traces")
        try:
            self._trial = edited.Trial(self._shared, self._trusted, traces, has_arguments, self._end, self._patches)
        except EagerdbgError as error:
            self._end(error)

    def run(self, script: str, arguments: list[str]) -> NoReturn:
        sandbox.settle_in(self._shared, self._patches)
        imports.when_tensorflow_is_imported(lambda: self._start(bool(arguments)), self._patches)
        fix = None
        try:
            program.run_script(script, arguments)
            awaited = self._trial.awaited if self._trial else "a compiled training step"
            cause = f"{script} ended without getting to {awaited}"
        except program.CannotStart as error:
            self._end(error)
        except (Exception, SystemExit) as error:
            place = frames.raised_at(error)
            where = f" at {summary.place(*place)}" if place else ""
            first_line = next(iter(str(error).strip().splitlines()), "")[:300]
            cause = f"{script} raised {type(error).__name__}{where} before its step: {first_line}"
            if not sandbox.redirects_writes():
                fix = "on this system its writes and connections are refused; leave them out, or try it on Linux"
        if self._trial and self._trial.refusal:
            cause += f"; {self._trial.refusal}"
        self._end(not_tried(cause, fix))


def command(shared: Path, trusted: bool, as_json: bool, script: list[str]) -> list[str]:
    """What starts this process. `script` is the script with its arguments."""
    return [sys.executable, "-m", __name__, str(shared), json.dumps([trusted, as_json]), *script]


if __name__ == "__main__":
    _ScriptRun(Path(sys.argv[1]), *json.loads(sys.argv[2])).run(sys.argv[3], sys.argv[4:])
