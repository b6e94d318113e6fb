"""The process in which `check` runs a script."""

import dataclasses
import os
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

from eagerdbg._python import imports, notices
from eagerdbg.cli import program, script_process
from eagerdbg.cli.script_process import Answer, Process
from eagerdbg.views import diagnosis_view
from eagerdbg.views.output import ExitCode

if TYPE_CHECKING:
    from eagerdbg.checkup.script import Checkup

__tracebackhide__ = True

#: How long the script may go on after its training has been ended.
_SECONDS_AFTER = 5.0


class _ScriptRun:
    def __init__(self, process: Process, steps: int | None, seconds: float, ignored: list[str]) -> None:
        """`seconds` are for the walks of the pipelines."""
        self._process = process
        self._steps = steps
        self._seconds = seconds
        self._ignored = ignored
        self._checkup: Checkup | None = None

    def _start(self) -> None:
        from eagerdbg.checkup.script import Checkup

        process = self._process
        self._checkup = Checkup(process.shared / "trace", self._steps, self._set_alarm, process.patches)

    def _set_alarm(self) -> None:
        """It rings again and again, for a script that catches everything."""
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_AFTER, 1.0)

    def _ring(self, number: int, frame: object) -> None:
        """The first time, the script is left to get to its next op, where no library is in the middle of something."""
        from eagerdbg.checkup.short_run import Enough

        assert self._checkup is not None
        if self._checkup.run.is_over:
            raise Enough
        self._checkup.run.is_over = True

    def _run_script(self) -> BaseException | None:
        """Gives what has ended the script before its time."""
        try:
            program.run_script(self._process.script, self._process.arguments)
        except SystemExit as error:
            return error if error.code else None
        except BaseException as error:
            return error
        finally:
            if hasattr(signal, "setitimer"):
                signal.setitimer(signal.ITIMER_REAL, 0)
        return None

    def _answer(self, error: BaseException | None) -> Answer:
        script = self._process.script
        if self._checkup is None:
            cause = script_process.raised(script, error) if error else f"{script} ended"
            notices.notice(f"there is nothing to check: before it imported TensorFlow, {cause}")
            return {"status": ExitCode.BAD_USAGE}
        if isinstance(error, SystemExit) and not self._checkup.run.steps:  # As on arguments that it does not know.
            notices.notice(f"there is nothing to check: before it trained, {script} exited with {error.code!r}")
            return {"status": ExitCode.BAD_USAGE}
        found, notes = self._checkup.finish(error, self._seconds)
        kept = tuple(problem for problem in found.problems if problem.kind not in self._ignored)
        ignored = [problem for problem in found.problems if problem.kind in self._ignored]
        view = diagnosis_view.of_script(dataclasses.replace(found, problems=kept), ignored, notes)
        return script_process.packed(view)

    def run(self) -> NoReturn:
        os.environ["MPLBACKEND"] = "agg"  # A plot's window would wait for the user.
        self._process.patches.set(sys, "breakpointhook", lambda *args, **kwargs: None)
        if hasattr(signal, "SIGALRM"):
            signal.signal(signal.SIGALRM, self._ring)
        imports.when_tensorflow_is_imported(self._start, self._process.patches)
        error = self._run_script()
        self._process.end(lambda: self._answer(error))


if __name__ == "__main__":
    _process = Process()
    _ScriptRun(_process, **_process.request).run()
