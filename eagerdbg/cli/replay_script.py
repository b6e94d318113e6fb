"""The process in which `replay --with` runs the edited script, inside a sandbox."""

from typing import TYPE_CHECKING, NoReturn

from eagerdbg._python import imports, notices, sandbox
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.cli import program, script_process
from eagerdbg.cli.script_process import Answer, Process
from eagerdbg.errors import EagerdbgError
from eagerdbg.replay.doubts import not_tried
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.views import finding_view
from eagerdbg.views.output import ExitCode

if TYPE_CHECKING:
    from eagerdbg.guard.search.evidence import Evidence
    from eagerdbg.replay.edited import Trial

__tracebackhide__ = True


def _answer(outcome: "Evidence | Finding | EagerdbgError") -> Answer:
    if isinstance(outcome, EagerdbgError):
        notices.notice(str(outcome))
        return {"status": ExitCode.BAD_USAGE}
    if isinstance(outcome, Finding):
        return script_process.packed(finding_view.view(outcome))
    return {**script_process.packed(finding_view.view(outcome.finding)), "trace": outcome.path and str(outcome.path)}


class _ScriptRun:
    def __init__(self, process: Process, trusted: bool) -> None:
        """The shared folder has the saved step."""
        self._process = process
        self._trusted = trusted
        self._trial: Trial | None = None

    def _end(self, outcome: "Evidence | Finding | EagerdbgError") -> NoReturn:
        self._process.end(lambda: _answer(outcome))

    def _start(self) -> None:
        from eagerdbg.replay import edited

        process = self._process
        traces = DumpDir.of(process.shared / "traces")
        has_arguments = bool(process.arguments)
        try:
            self._trial = edited.Trial(process.shared, self._trusted, traces, has_arguments, self._end, process.patches)
        except EagerdbgError as error:
            self._end(error)

    def run(self) -> NoReturn:
        script = self._process.script
        imports.when_tensorflow_is_imported(self._start, self._process.patches)
        fix = None
        try:
            program.run_script(script, self._process.arguments)
            awaited = self._trial.awaited if self._trial else "a compiled training step"
            cause = f"{script} ended without getting to {awaited}"
        except program.CannotStart as error:
            self._end(error)
        except (Exception, SystemExit) as error:
            cause = f"before its step, {script_process.raised(script, error)}"
            if not sandbox.redirects_writes():
                fix = "on this system its writes and connections are refused; leave them out, or try it on Linux"
        if self._trial and self._trial.refusal:
            cause += f"; {self._trial.refusal}"
        self._end(not_tried(cause, fix))


if __name__ == "__main__":
    _process = Process()
    _ScriptRun(_process, **_process.request).run()
