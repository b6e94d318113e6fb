"""The process in which `follow` runs the script, until its pipelines are there."""

import bdb
import os
import sys
import traceback
from typing import TYPE_CHECKING, NoReturn

from eagerdbg._python import imports, notices
from eagerdbg.cli import program, script_process
from eagerdbg.cli.script_process import Answer, Process
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace.journey import Journey
from eagerdbg.trace.wanted import Wanted
from eagerdbg.views import journey_view
from eagerdbg.views.output import ExitCode

if TYPE_CHECKING:
    from eagerdbg.data_mode.follow.script import ScriptWatch

__tracebackhide__ = True

#: A folder in the shared one.
PICTURES = "pictures"


class _ScriptRun:
    def __init__(self, process: Process, what: str, stops: bool, output: str | None) -> None:
        """`output` is the folder that the pictures are going to be moved to."""
        self._process = process
        self._what = what
        self._stops = stops
        self._output = output
        self._watch: ScriptWatch | None = None

    def _shown(self, journey: Journey) -> Answer:
        files = {}
        if self._output is not None:
            (self._process.shared / PICTURES).mkdir()
            for key, name, png in journey_view.picture_files(journey):
                (self._process.shared / PICTURES / name).write_bytes(png)
                files[key] = os.path.join(self._output, name)
        return script_process.packed(journey_view.view(journey, files))

    def _answer(self, outcome: Journey | BaseException) -> Answer:
        if isinstance(outcome, Journey):
            return self._shown(outcome)
        if isinstance(outcome, bdb.BdbQuit):
            return {"status": ExitCode.COULD_NOT_TELL}
        if isinstance(outcome, EagerdbgError):
            notices.notice(str(outcome))
            return {"status": ExitCode.BAD_USAGE if isinstance(outcome, ValueError) else ExitCode.COULD_NOT_TELL}
        traceback.print_exception(outcome)
        return {"status": ExitCode.COULD_NOT_TELL}

    def _end(self, outcome: Journey | BaseException) -> NoReturn:
        self._process.end(lambda: self._answer(outcome))

    def _start(self) -> None:
        from eagerdbg.data_mode.follow.script import ScriptWatch
        from eagerdbg.debugger import function_stops

        stop_in = function_stops.call_in_debugger if self._stops else None
        self._watch = ScriptWatch(Wanted.parse(self._what), stop_in, self._end, self._process.patches)

    def run(self) -> NoReturn:
        script = self._process.script
        # The script's own calls would stop while its functions are traced, and for every element.
        self._process.patches.set(sys, "breakpointhook", lambda *args, **kwargs: None)
        imports.when_tensorflow_is_imported(self._start, self._process.patches)
        failure = None
        try:
            program.run_script(script, self._process.arguments)
        except program.CannotStart as error:
            self._end(error)
        except SystemExit as error:
            if error.code:
                failure = f"{script} exited with {error.code!r}"
        except Exception as error:
            failure = script_process.raised(script, error)
        if self._watch is None:
            self._end(program.CannotStart(failure or f"{script} did not import TensorFlow, so it has no pipeline"))
        self._watch.script_ended(failure)


if __name__ == "__main__":
    _process = Process()
    _ScriptRun(_process, **_process.request).run()
